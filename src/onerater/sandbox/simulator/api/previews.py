"""Previews of the next invoice of a subscription, a changed one, a new one or a customer."""

from copy import copy

from .. import discounts, drafts, renewals, tax
from ..changes import rehearse_change
from ..errors import Refusal, missing_parameter
from ..records import Customer, Discount, Invoice, Json, Plain, Subscription
from ..routing import Call, pick, route, set_fields
from ..subscription_lines import charge_lines
from ..timeline import MICROSECONDS_PER_SECOND, Timeline, cycle_containing
from ..world import ACCOUNT_CURRENCY, World
from . import settings, subscriptions, terms
from .customers import ADDRESS
from .invoice_items import new_line
from .subscription_updates import rehearse_update
from .tax_ids import check_tax_id

_SETTINGS = ("automatic_tax", "discounts", "on_behalf_of")


@route(
    "POST /v1/invoices/create_preview",
    f"""automatic_tax{{enabled!}} currency customer {discounts.PARAMETER} on_behalf_of preview_mode
    customer_details{{{ADDRESS} tax_exempt tax_ids[type! value!]}} subscription
    invoice_items[amount currency description discountable metadata period{{start! end!}} quantity
    quantity_decimal tax_behavior tax_code tax_rates[] unit_amount_decimal]
    subscription_details{{billing_cycle_anchor{{type! timestamp}} billing_mode{{type!}} cancel_at
    cancel_at_period_end default_tax_rates[] items[id deleted {terms.ITEM_PARAMETERS}]
    proration_behavior proration_date start_date trial_end}}""",
)
def preview_invoice(call: Call) -> Invoice:
    world, params = call.world, call.params
    details = params.get("subscription_details") or {}
    if params.get("subscription"):
        invoice = _next_invoice(world, world.get(Subscription, params["subscription"]), params)
    elif details.get("items"):
        invoice = _first_invoice(world, params)
    else:
        invoice = _one_off(world, params)
    if params.get("preview_mode") == "recurring":
        invoice = _recurring(world, invoice)
    if "discounts" in params and not params["discounts"]:
        invoice.discounts = ()
    for item in params.get("invoice_items") or ():
        line = new_line(world, invoice.customer, invoice.currency, item)
        tax.refuse_incompatible(world, invoice, line)
        invoice.lines += (line,)
    invoice.id, invoice.auto_advance = world.new_id("upcoming_in"), False
    world.previews[invoice.id] = invoice
    return invoice


def _customer(world: World, params: Json, known: Customer | None = None) -> Customer:
    """Return a copy of the customer with `customer_details` applied, or a stand-in made of them."""
    if known is None and params.get("customer"):
        known = world.get(Customer, params["customer"])
    now = world.timeline.now
    customer = copy(known or Customer(id=world.new_id("cus"), created=now, timeline=world.timeline))
    details = params.get("customer_details") or {}
    set_fields(customer, details, ("address", "tax_exempt"))
    if details.get("tax_ids"):
        for tax_id in details["tax_ids"]:
            check_tax_id(tax_id)
        customer.tax_ids = tuple(
            Plain(id="", object="tax_id", created=now, fields=each) for each in details["tax_ids"]
        )
    return customer


def _next_invoice(world: World, subscription: Subscription, params: Json) -> Invoice:
    renewals.catch_up(world, subscription)
    before = copy(subscription)
    before.customer = _customer(world, params, subscription.customer)
    if before.status in renewals.RUNNING:
        update = (params.get("subscription_details") or {}) | pick(params, _SETTINGS)
        changed, change = rehearse_update(world, before, update)
        if changed.cancel_at != changed.period_end or (change and change.invoiced):
            if change:
                return rehearse_change(world, changed, change)
            return renewals.rehearse_renewal(world, changed)
    raise _nothing_upcoming(subscription.customer)


def _first_invoice(world: World, params: Json) -> Invoice:
    customer, details = _customer(world, params), params["subscription_details"]
    request = details | pick(params, ("currency", *_SETTINGS))
    request["billing_cycle_anchor"] = (details.get("billing_cycle_anchor") or {}).get("timestamp")
    if isinstance(start := details.get("start_date"), int):
        if start > customer.timeline.now:
            customer.timeline = Timeline(start * MICROSECONDS_PER_SECOND)
        request["backdate_start_date"] = start
    subscription = subscriptions.unsaved_subscription(world, customer, request)
    prorate = details.get("proration_behavior") != "none"
    if lines := subscriptions.first_lines(world, subscription, prorate):
        return renewals.rehearse_invoice(world, subscription, lines, customer.timeline.now)
    return renewals.rehearse_renewal(world, subscription)


def _one_off(world: World, params: Json) -> Invoice:
    if not params.get("customer") and not params.get("customer_details"):
        raise missing_parameter("customer")
    customer = _customer(world, params)
    if not params.get("invoice_items"):
        raise Refusal("Pass a subscription, subscription_details.items or invoice_items.")
    currency = params.get("currency") or customer.currency or ACCOUNT_CURRENCY
    invoice = drafts.new_draft(world, customer, currency, "upcoming")
    settings.apply_settings(world, invoice, pick(params, _SETTINGS))
    tax.follow_customer(world, invoice)
    return invoice


def _recurring(world: World, first: Invoice) -> Invoice:
    """Return a whole period in the long run: no prorations, invoice items or discounts that end."""
    subscription = first.subscription
    if subscription is None or subscription.status == "trialing" or subscription.cancel_at:
        raise Refusal("A recurring estimate needs a subscription with no trial or cancellation.")
    for item in subscription.items:
        item.discounts = _permanent(item.discounts)
    start, end = cycle_containing(subscription.anchor, subscription.interval, first.created)
    first.lines = tuple(charge_lines(world, subscription, start, end))
    first.discounts = _permanent(first.discounts)
    return first


def _permanent(given: tuple[Discount, ...]) -> tuple[Discount, ...]:
    return tuple(discount for discount in given if discount.coupon["duration"] == "forever")


def _nothing_upcoming(customer: Customer) -> Refusal:
    message = f"No upcoming invoices for customer: {customer.id}"
    return Refusal(message, status=404, code="invoice_upcoming_none")
