"""Invoices, apart from their lines."""

from copy import copy

from msgspec.structs import replace

from .. import collection, drafts, payments, tax
from ..common_shapes import PAYMENT_SETTINGS
from ..errors import Refusal, missing_parameter, no_payment_method, payment_failed
from ..records import Customer, Invoice, Json, Subscription, adopt
from ..routing import PAGING, Call, Page, page, retrievable, route, set_fields
from ..shapes import deleted_shape
from ..world import ACCOUNT_CURRENCY, World
from . import settings

PARAMETERS = f"""{settings.PARAMETERS} account_tax_ids[] application_fee_amount auto_advance
    automatically_finalizes_at {settings.CUSTOM_FIELDS} due_date footer issuer{{type! account}}
    payment_settings{{default_mandate payment_method_types[]
    payment_method_options{{{settings.PAYMENT_METHOD_OPTIONS} card{{request_three_d_secure}}}}}}
    transfer_data{{destination! amount}}"""
PLAIN_FIELDS = ("account_tax_ids", "custom_fields", "description", "footer", "issuer", "metadata")
EDITABLE_WHEN_FINAL = {
    "auto_advance",
    "default_payment_method",
    "description",
    "footer",
    "metadata",
    "payment_settings",
}

retrievable("/v1/invoices", "invoice")


@route(
    "POST /v1/invoices",
    f"""{PARAMETERS} currency customer from_invoice{{action! invoice!}}
    pending_invoice_items_behavior subscription""",
)
def create_invoice(call: Call) -> Invoice:
    world, params = call.world, call.params
    source = params.get("from_invoice")
    original = world.get(Invoice, source["invoice"]) if source else None
    invoice = _unsaved_revision(world, original) if original else _unsaved_invoice(world, params)
    _apply(world, invoice, params)
    takes_pending = params.get("pending_invoice_items_behavior") == "include" and not original
    items = drafts.pending_items(world, invoice.customer, invoice.currency, invoice.subscription)
    lines = [item.line for item in items] if takes_pending else []
    if world.quirks.automatic_tax_by_default and not (original or params.get("automatic_tax")):
        own_rates = invoice.default_tax_rates or any(line.tax_rates for line in lines)
        invoice.automatic_tax = tax.is_possible(world, invoice.customer) and not own_rates
    for line in lines:
        tax.refuse_incompatible(world, invoice, line)
    tax.follow_customer(world, invoice)
    drafts.store_draft(world, invoice)
    if original:
        _copy_lines(world, original, invoice)
    elif takes_pending:
        drafts.attach_pending_items(world, invoice)
    collection.announce_draft(world, invoice)
    return invoice


def _unsaved_invoice(world: World, params: Json) -> Invoice:
    subscription_id = params.get("subscription")
    subscription = world.get(Subscription, subscription_id) if subscription_id else None
    customer_id = params.get("customer") or (subscription and subscription.customer.id)
    if not customer_id:
        raise missing_parameter("customer")
    customer = world.get(Customer, customer_id)
    if subscription and subscription.customer is not customer:
        raise Refusal(f"{subscription.id} belongs to another customer.", param="subscription")
    currency = params.get("currency") or (subscription or customer).currency or ACCOUNT_CURRENCY
    invoice = drafts.new_draft(world, customer, currency, "manual", subscription)
    if subscription and world.quirks.one_off_inherits_from_subscription:
        drafts.inherit(invoice, subscription)
    return invoice


def _unsaved_revision(world: World, original: Invoice) -> Invoice:
    if original.status not in ("open", "uncollectible") or original.processing:
        raise Refusal("Only an open or uncollectible invoice can be revised.")
    if original.credited_before_payment:
        raise Refusal("An invoice with credit notes cannot be revised.")
    latest = world.records.get(original["latest_revision"] or "")
    if latest and not latest.deleted:
        raise Refusal(f"This invoice already has the revision {latest.id}.")
    invoice = drafts.new_draft(
        world, original.customer, original.currency, original.billing_reason, original.subscription
    )
    for name in (
        *("period_start", "period_end", "collection_method", "days_until_due", "due_date"),
        *("default_payment_method", "default_tax_rates", "automatic_tax", "discounts"),
    ):
        setattr(invoice, name, getattr(original, name))
    set_fields(invoice, original.fields, (*PLAIN_FIELDS, "on_behalf_of", "payment_settings"))
    invoice.update(from_invoice={"action": "revision", "invoice": original.id})
    return invoice


def _copy_lines(world: World, original: Invoice, revision: Invoice) -> None:
    original.update(latest_revision=revision.id)
    for line in original.lines:
        clone = replace(line, id=world.new_id("il"))
        if line.item_id and not world.quirks.revision_keeps_item_ids:
            drafts.create_item(world, revision.customer, revision.currency, clone, revision)
        else:
            drafts.append_line(revision, clone)


def _apply(world: World, invoice: Invoice, params: Json) -> None:
    invoice.due_date = params.get("due_date", invoice.due_date)
    settings.apply_settings(world, invoice, params)
    settings.check_display(world, params)
    settings.merge_settings(invoice, params, {"payment_settings": PAYMENT_SETTINGS})
    set_fields(invoice, params, PLAIN_FIELDS)
    if params.get("automatic_tax"):
        for line in invoice.lines:
            tax.refuse_incompatible(world, invoice, line)
        tax.follow_customer(world, invoice)
    if params.get("auto_advance") is False:
        drafts.stop_advancing(invoice)
    elif params.get("auto_advance"):
        if invoice.status not in ("draft", "open"):
            raise Refusal(f"auto_advance cannot be set on an invoice that is {invoice.status}.")
        invoice.auto_advance = True
    if at := params.get("automatically_finalizes_at"):
        if not invoice.auto_advance or at <= invoice.timeline.now:
            raise Refusal("automatically_finalizes_at needs auto_advance and a future time.")
        invoice.finalizes_at = at


@route("POST /v1/invoices/{id}", PARAMETERS)
def update_invoice(call: Call) -> Invoice:
    world = call.world
    invoice = world.get(Invoice, call.id)
    if set(call.params) - EDITABLE_WHEN_FINAL:
        require_draft(invoice)
    previous, changed = copy(invoice), copy(invoice)
    _apply(world, changed, call.params)
    adopt(invoice, changed)
    if invoice.auto_advance and not previous.auto_advance:
        # Switched back on, a draft counts its hour from its creation.
        invoice.finalizes_at = invoice.finalizes_at or invoice.created + world.quirks.draft_seconds
        _schedule_charge(world, invoice)
    collection.schedule_finalization(world, invoice)
    world.emit("invoice.updated", invoice, previous)
    return invoice


def require_draft(invoice: Invoice, code: str | None = "invoice_not_editable") -> None:
    if invoice.status != "draft":
        raise Refusal(f"The invoice {invoice.id} is no longer editable.", code=code)


def _schedule_charge(world: World, invoice: Invoice) -> None:
    at = invoice.timeline.now + world.quirks.charge_delay_seconds
    collection.schedule_charge(world, invoice, at)


@route("DELETE /v1/invoices/{id}")
def delete_invoice(call: Call) -> Json:
    world = call.world
    invoice = _invoice_that_is(call, "deleted", "draft")
    if invoice.billing_reason != "manual" and not invoice["from_invoice"]:
        raise Refusal("You can't delete invoices created by subscriptions.")
    for line in invoice.lines:
        if item := drafts.own_item(world, invoice, line):
            drafts.delete_item(world, item)
    if invoice["from_invoice"]:
        world.records[invoice["from_invoice"]["invoice"]].update(latest_revision=None)
    world.emit("invoice.deleted", invoice)
    invoice.deleted = True
    return deleted_shape(invoice)


@route("POST /v1/invoices/{id}/finalize", "auto_advance")
def finalize_invoice(call: Call) -> Invoice:
    invoice = _invoice_that_is(call, "finalized", "draft")
    if call.params.get("auto_advance") is not None:
        invoice.auto_advance = call.params["auto_advance"]
    _finalize(call.world, invoice)
    _schedule_charge(call.world, invoice)
    return invoice


def _finalize(world: World, invoice: Invoice) -> None:
    if collection.revises_paid_invoice(world, invoice):
        raise Refusal("The invoice that this one revises has been paid.")
    if not collection.finalize(world, invoice):
        error = invoice["last_finalization_error"]
        raise Refusal(error["message"], code=error["code"])


@route("POST /v1/invoices/{id}/pay", "off_session paid_out_of_band payment_method")
def pay_invoice(call: Call) -> Invoice:
    world = call.world
    invoice = _invoice_that_is(call, "paid", "draft", "open", "uncollectible")
    chosen = settings.attached_method(world, invoice.customer, call.params.get("payment_method"))
    if invoice.status == "draft":
        _finalize(world, invoice)
        _schedule_charge(world, invoice)
    if invoice.status == "paid":
        return invoice
    if call.params.get("paid_out_of_band"):
        invoice.amount_paid = invoice.amount_due
        invoice.update(amount_paid_off_stripe=invoice.amount_due)
        collection.mark_paid(world, invoice)
        return invoice
    card = world.plain("payment_method", chosen) if chosen else payments.method_for(world, invoice)
    if card is None:
        raise no_payment_method()
    on_session = call.params.get("off_session") is False
    if not collection.pay(world, invoice, card, on_session):
        collection.announce_failure(world, invoice)
        raise payment_failed(payments.outcome_of(invoice, card, on_session))
    return invoice


@route("POST /v1/invoices/{id}/send")
def send_invoice(call: Call) -> Invoice:
    invoice = _invoice_that_is(call, "sent", "draft", "open", "paid")
    if invoice.charges_card:
        raise Refusal("Only an invoice with collection_method=send_invoice can be sent.")
    if invoice.status == "draft":
        _finalize(call.world, invoice)
    call.world.emit("invoice.sent", invoice)
    return invoice


@route("POST /v1/invoices/{id}/void")
def void_invoice(call: Call) -> Invoice:
    lenient = call.world.quirks.uncollectible_can_be_voided
    invoice = _invoice_that_is(call, "voided", "open", *(["uncollectible"] if lenient else []))
    if invoice.credited_before_payment:
        raise Refusal("Void this invoice's credit notes first.")
    collection.void(call.world, invoice)
    return invoice


@route("POST /v1/invoices/{id}/mark_uncollectible")
def mark_invoice_uncollectible(call: Call) -> Invoice:
    invoice = _invoice_that_is(call, "marked uncollectible", "open")
    collection.mark_uncollectible(call.world, invoice)
    return invoice


def _invoice_that_is(call: Call, action: str, *statuses: str) -> Invoice:
    invoice = call.world.get(Invoice, call.id)
    if invoice.status not in statuses:
        raise Refusal(f"This invoice cannot be {action}, because its status is {invoice.status}.")
    if invoice.processing:
        raise Refusal(f"This invoice cannot be {action} while a payment for it is processing.")
    return invoice


@route("GET /v1/invoices", f"{PAGING} collection_method created customer status subscription")
def list_invoices(call: Call) -> Page:
    get = call.params.get
    owner = get("subscription") or get("customer")

    def keep(invoice: Invoice) -> bool:
        return (
            bool(owner or invoice.timeline.test_clock is None)
            and get("customer") in (None, invoice.customer.id)
            and get("status") in (None, invoice.status)
            and get("collection_method") in (None, invoice.collection_method)
        )

    return page(call, call.world.filed("invoice", owner or get("status")), keep)
