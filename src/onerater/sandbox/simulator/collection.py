"""An invoice's life from draft to paid."""

from copy import copy
from functools import partial

from . import disputes, funds, payments, tax
from .balances import balance_of, change_balance
from .drafts import stop_advancing
from .records import Invoice, Plain, Subscription
from .statuses import fall_behind, set_subscription_status
from .timeline import DAY, HOUR
from .totals import invoice_total
from .world import World

UNDELIVERED_DRAFT_SECONDS = 72 * HOUR
MINIMUM_CHARGES = {"gbp": 30}
MINIMUM_CHARGE_DEFAULT = 50


def announce_draft(world: World, invoice: Invoice) -> None:
    """Send `invoice.created`; the draft's hour starts once every endpoint has accepted it."""
    world.emit("invoice.created", invoice, on_accepted=partial(_start_hour, world, invoice))
    if invoice.webhooks_delivered_at is None:
        schedule_finalization(world, invoice)


def _start_hour(world: World, invoice: Invoice) -> None:
    invoice.webhooks_delivered_at = invoice.timeline.now
    schedule_finalization(world, invoice)


def schedule_finalization(world: World, invoice: Invoice) -> None:
    if invoice.status == "draft" and invoice.auto_advance:
        due = _finalization_time(world, invoice)
        invoice.timeline.schedule(due, _finalize_if_due, world, invoice)


def _finalization_time(world: World, invoice: Invoice) -> int:
    if invoice.finalizes_at is not None:
        return invoice.finalizes_at
    if invoice.webhooks_delivered_at is None:
        return invoice.created + UNDELIVERED_DRAFT_SECONDS
    return invoice.webhooks_delivered_at + world.quirks.draft_seconds


def _finalize_if_due(world: World, invoice: Invoice) -> None:
    waiting = invoice.status == "draft" and invoice.auto_advance and not invoice.deleted
    due = waiting and _finalization_time(world, invoice) <= invoice.timeline.now
    if due and not revises_paid_invoice(world, invoice) and finalize(world, invoice):
        collect(world, invoice)


def revises_paid_invoice(world: World, invoice: Invoice) -> bool:
    source = invoice["from_invoice"]
    original = world.get(Invoice, source["invoice"]) if source else None
    return original is not None and (original.status == "paid" or original.processing)


def finalize(world: World, invoice: Invoice) -> bool:
    """Open the invoice, and settle it if nothing is to be charged. False if that fails."""
    tax.follow_customer(world, invoice)
    unplaced = invoice.assessment is not None and not invoice.assessment.rates
    if unplaced and invoice.subscription and world.quirks.tax_is_dropped_without_location:
        _drop_automatic_tax(world, invoice, invoice.subscription)
    elif unplaced or not world.failing_finalization.isdisjoint((invoice.id, invoice.customer.id)):
        invoice.update(last_finalization_error=tax.LOCATION_ERROR)
        _ask_for_attention(invoice, invoice.timeline.now)
        world.emit("invoice.finalization_failed", invoice)
        return False
    if invoice["last_finalization_error"]:
        invoice.update(last_finalization_error=None)
        _ask_for_attention(invoice, None)
    if invoice["from_invoice"]:
        void(world, world.get(Invoice, invoice["from_invoice"]["invoice"]))
    customer, now = invoice.customer, invoice.timeline.now
    customer.invoice_count += 1
    invoice.number = f"{customer.id[-8:].upper()}-{customer.invoice_count:04}"
    invoice.finalized_at = now
    _apply_balance(world, invoice)
    _set_status(world, invoice, "open")
    if invoice.amount_due:
        invoice.payment = payments.request_payment(world, invoice)
    if not invoice.charges_card:
        invoice.due_date = invoice.due_date or now + (invoice.days_until_due or 0) * DAY
        invoice.timeline.schedule(invoice.due_date, _mark_overdue, world, invoice)
    world.emit("invoice.finalized", invoice)
    if not invoice.amount_due:
        mark_paid(world, invoice)
    return True


def _ask_for_attention(invoice: Invoice, failed_at: int | None) -> None:
    reason = "failed_invoice_finalization"
    attention = {"reason": reason, reason: {"failed_at": failed_at, "invoice": invoice.id}}
    if invoice.subscription:
        details = {"requires_attention": attention if failed_at else None}
        invoice.subscription.update(collection_details=details)


def _drop_automatic_tax(world: World, invoice: Invoice, subscription: Subscription) -> None:
    previous = copy(subscription)
    invoice.assessment = None
    invoice.automatic_tax = subscription.automatic_tax = False
    invoice.tax_disabled_reason = "finalization_requires_location_inputs"
    subscription.tax_disabled_reason = "requires_location_inputs"
    world.emit("customer.subscription.updated", subscription, previous)


def _apply_balance(world: World, invoice: Invoice) -> None:
    """Apply the customer's balance to the invoice.

    A credit, or a sum too small to charge, is carried in the customer's balance.
    """
    customer = invoice.customer
    invoice.starting_balance = balance_of(customer, invoice.currency)
    owed = invoice_total(invoice) + invoice.starting_balance
    invoice.amount_due = _if_chargeable(owed, invoice.currency)
    invoice.ending_balance = owed - invoice.amount_due
    change = invoice.ending_balance - invoice.starting_balance
    kind = "invoice_too_small" if invoice.ending_balance > 0 else "applied_to_invoice"
    change_balance(world, customer, invoice.currency, change, kind, invoice=invoice.id)


def chargeable(invoice: Invoice) -> int:
    """Return what a draft would ask for if it were finalised now."""
    owed = invoice_total(invoice) + balance_of(invoice.customer, invoice.currency)
    return _if_chargeable(owed, invoice.currency)


def _if_chargeable(owed: int, currency: str) -> int:
    return owed if owed >= MINIMUM_CHARGES.get(currency, MINIMUM_CHARGE_DEFAULT) else 0


def schedule_charge(world: World, invoice: Invoice, at: int) -> None:
    if invoice.status == "open" and invoice.auto_advance and invoice.charges_card:
        invoice.next_payment_attempt = at
        invoice.timeline.schedule(at, _collect_if_due, world, invoice, at)


def _collect_if_due(world: World, invoice: Invoice, at: int) -> None:
    if invoice.next_payment_attempt == at:
        collect(world, invoice)


def collect(world: World, invoice: Invoice, on_session: bool = False) -> None:
    """Make stripe's own attempt to be paid, with its retries."""
    subscription = invoice.subscription
    invoice.next_payment_attempt = None
    if invoice.status != "open" or not invoice.charges_card or invoice.processing:
        return
    if subscription and subscription.status == "unpaid":
        return
    if not pay(world, invoice, payments.method_for(world, invoice), on_session):
        _after_failure(world, invoice)


def _after_failure(world: World, invoice: Invoice) -> None:
    subscription = invoice.subscription
    first_invoice = subscription is not None and subscription.status == "incomplete"
    waits = () if first_invoice or invoice.on_outcome else world.quirks.payment_retry_days
    exhausted = invoice.attempt_count > len(waits)
    if exhausted:
        invoice.auto_advance = False
    else:
        retry_at = invoice.timeline.now + waits[invoice.attempt_count - 1] * DAY
        schedule_charge(world, invoice, retry_at)
    status = world.quirks.after_failed_payments if exhausted else "past_due"
    waited_for = invoice.on_outcome is not None
    announce_failure(world, invoice)
    if not waited_for:
        fall_behind(world, invoice, status)


def announce_failure(world: World, invoice: Invoice) -> None:
    world.emit("invoice.payment_failed", invoice)
    if invoice.on_outcome:
        invoice.on_outcome("failed")


def pay(world: World, invoice: Invoice, method: Plain | None, on_session: bool = False) -> bool:
    """Make one attempt. False if it fails at once; a debit takes days to succeed or fail."""
    invoice.attempt_count += 1
    outcome = payments.outcome_of(invoice, method, on_session)
    invoice.customer.delinquent = outcome in ("failed", "requires_action")
    if method is None:
        return False
    if outcome == "requires_action":
        payments.intent_of(world, invoice).update(status=outcome)
        world.emit("invoice.payment_action_required", invoice)
        return False
    charge = payments.start_charge(world, invoice, method)
    if outcome == "failed":
        payments.fail(world, charge)
    elif outcome == "succeeded":
        _receive(world, invoice, charge)
        if payments.last4(method) == payments.DISPUTED_LAST4:
            disputes.open_dispute(world, charge)
    else:
        invoice.processing, invoice.next_payment_attempt = True, None
        funds.take_in(world, charge)
        world.emit("charge.pending", charge)
        due = invoice.timeline.now + world.quirks.debit_days * DAY
        invoice.timeline.schedule(due, _finish_debit, world, invoice, charge, method)
        if invoice.subscription and invoice.subscription.status == "incomplete":
            set_subscription_status(world, invoice.subscription, "active")
    return outcome != "failed"


def _receive(world: World, invoice: Invoice, charge: Plain) -> None:
    payments.succeed(world, invoice, charge)
    invoice.amount_paid = invoice.amount_due
    mark_paid(world, invoice)


def _finish_debit(world: World, invoice: Invoice, charge: Plain, method: Plain) -> None:
    invoice.processing = False
    paid = payments.last4(method) not in payments.FAILING_LAST4
    first = invoice.billing_reason == "subscription_create"
    if paid:
        _receive(world, invoice, charge)
    else:
        payments.fail(world, charge)
        invoice.customer.delinquent = True
        if first and world.quirks.failed_first_debit_voids_invoice:
            announce_failure(world, invoice)
            void(world, invoice)
        else:
            _after_failure(world, invoice)
    if listener := world.on_first_payment.pop(invoice.id, None):
        listener(paid)


def mark_paid(world: World, invoice: Invoice) -> None:
    invoice.paid_at = invoice.timeline.now
    _close(world, invoice, "paid", "invoice.paid")
    if not invoice["amount_paid_off_stripe"]:
        world.emit("invoice.payment_succeeded", invoice)


def void(world: World, invoice: Invoice) -> None:
    if invoice.status == "void":
        return
    invoice.voided_at = invoice.timeline.now
    change, kind = (
        invoice.starting_balance - (invoice.ending_balance or 0),
        "unapplied_from_invoice",
    )
    change_balance(world, invoice.customer, invoice.currency, change, kind, invoice=invoice.id)
    _close(world, invoice, "void", "invoice.voided")


def mark_uncollectible(world: World, invoice: Invoice) -> None:
    invoice.marked_uncollectible_at = invoice.timeline.now
    _close(world, invoice, "uncollectible", "invoice.marked_uncollectible")


def _close(world: World, invoice: Invoice, status: str, event_type: str) -> None:
    _set_status(world, invoice, status)
    stop_advancing(invoice)
    if status != "uncollectible":
        payments.cancel_payment(invoice)
    world.emit(event_type, invoice)
    subscription = invoice.subscription
    if invoice.on_outcome:
        invoice.on_outcome(status)
        return
    if subscription is None or subscription.latest_invoice != invoice.id:
        return
    if subscription.status == "incomplete" and status == "void":
        subscription.ended_at = invoice.timeline.now
        set_subscription_status(world, subscription, "incomplete_expired")
    elif subscription.status in ("incomplete", "past_due", "unpaid"):
        set_subscription_status(world, subscription, "active")


def _set_status(world: World, invoice: Invoice, status: str) -> None:
    world.refile(invoice, invoice.status, status)
    invoice.status = status


def _mark_overdue(world: World, invoice: Invoice) -> None:
    if invoice.status == "open":
        fall_behind(world, invoice, "past_due")
