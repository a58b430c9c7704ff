"""Giving corrected usage back, by a credit note on each line that billed it.

Stripe Tax takes no negative line, and only a credit note has the tax that was charged. One is
committed first and sent at most once, like any hand-over. Callers have the customer's lock.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from decimal import Decimal

from onerater.catalog.pricebook import load_price_book
from onerater.errors import RefusedError
from onerater.invoices.usage_credits import credit_usage_billed_here
from onerater.pauses.current import current_pauses
from onerater.rating.money import to_stripe
from onerater.stripe.client.gateway import (
    Caller,
    Json,
    NotPermittedError,
    StripeRefusedError,
    UnknownOutcomeError,
    if_offered,
    is_not_offered,
)
from onerater.stripe.client.session import Session
from onerater.stripe.findings.refresh import review
from onerater.stripe.handover.correction_plans import plan_corrections
from onerater.stripe.handover.sending import free_measurements, post_once
from onerater.stripe.handover.usage_lines import describe
from onerater.stripe.invoices.credits import apply_credit_note, catch_up_credit_notes
from onerater.stripe.payloads.fields import is_tax_automatic
from onerater.stripe.payloads.invoices import included_tax, read_lines
from onerater.stripe.payloads.tags import write_rest_tag, write_tag
from onerater.stripe.store import hand_over_reads, hand_overs, stripe_subscriptions
from onerater.stripe.store.hand_over_reads import open_corrections
from onerater.stripe.store.hand_overs import Correction
from onerater.stripe.store.owed import Owed
from onerater.stripe.store.stripe_subscriptions import Link, load_link
from onerater.subscriptions.customer_wording import wording_for_subscription
from onerater.subscriptions.loading import load_subscription, lock_subscription
from onerater.usage.measurements import Measurement
from onerater.usage.store.measurements import find_measurements

_NO_CREDIT_NOTES = "Stripe does not let us make a credit note."

_RETRY_INTERVAL = timedelta(hours=6)
_LOOK_INTERVAL = timedelta(minutes=15)
# A call that Stripe answered with an error may still take effect. A person decides after this.
_UNANSWERED_FOR = timedelta(days=1)

# A reconciliation has no grace, and tries again at once.
CORRECTIONS_OWED = Owed(
    """
    SELECT id, stripe_customer FROM {rows} l
    WHERE role = 'holder' AND subscription IN (
          SELECT subscription FROM measurements
          WHERE invoiced_on IS NULL AND amount + already_credited + set_off < 0
          UNION ALL
          SELECT subscription FROM hand_overs WHERE correction IS NOT NULL AND state <> 'closed')
      AND (coalesce(correction_retry_at <= %(now)s, true) OR %(grace)s = interval '0')
    ORDER BY id
    """,
    "stripe_subscriptions",
)


def fit_for_lines(waiting: Sequence[Measurement], is_tax_automatic: bool) -> list[Measurement]:
    """Returns those that can be lines: a negative one only beside the usage it takes back."""
    fitting: list[Measurement] = []
    beside: dict[object, Decimal] = defaultdict(Decimal)
    for m in waiting:
        rest = beside[m.strand, m.period_start] + m.line_amount
        if m.line_amount >= 0 or (rest >= 0 and not is_tax_automatic):
            beside[m.strand, m.period_start] = rest
            fitting.append(m)
    return fitting


def give_corrections(session: Session, stripe_sub_id: str) -> list[str]:
    """Credits the subscription's waiting corrections, and returns why any cannot be."""
    connection = session.connection
    link = load_link(connection, stripe_sub_id)
    if link is None or current_pauses(connection):
        return []
    name = link.subscription
    # A person's credit note, one that was not answered, or one that a restore has made us forget.
    planned = plan_corrections(connection, free_measurements(connection, name))
    concerned = {
        h.stripe_invoice for h in open_corrections(connection, name)
    } | planned.stripe_invoices
    for stripe_invoice in sorted(concerned):
        with if_offered():
            catch_up_credit_notes(session, invoice=stripe_invoice)
    if load_subscription(connection, name).blocked_reason:
        _note_progress(session, link, None, _LOOK_INTERVAL)
        return []
    obstacles = [*_commit(session, link), *_send_all(session, name)]
    wait = (
        _LOOK_INTERVAL
        if open_corrections(connection, name)
        else _RETRY_INTERVAL
        if obstacles
        else None
    )
    _note_progress(session, link, min(obstacles, default=None), wait)
    return obstacles


def credit_again(session: Session, stripe_invoice: str) -> list[Decimal]:
    """Commits anew the invoice's credit notes that were not answered, on an operator's word.

    The caller has just read its credit notes, and supplies the transaction. Returns their amounts.
    """
    connection = session.connection
    lost = [
        h
        for subscription in hand_over_reads.subscriptions_on(connection, stripe_invoice)
        for h in open_corrections(connection, subscription)
        if (h.state, h.stripe_invoice) == ("sent", stripe_invoice)
    ]
    for h in lost:
        assert h.sent_at, "bug: a hand-over that was sent has the time of sending"
        if h.sent_at > session.now() - _UNANSWERED_FOR:
            raise RefusedError("Stripe may yet make that credit note: wait a day from sending it.")
        hand_overs.abandon(connection, [h], session.now())
        hand_overs.insert_correction(connection, h.subscription, h.piece, session.now())
        stripe_subscriptions.retry_corrections(connection, h.subscription)
        review(connection, session.now(), [h.subscription])
    return [-h.amount for h in lost]


def credit_for_line(stripe: Caller, stripe_invoice: str, stripe_line: str, amount: int) -> Json:
    """Returns a credit note's parameters. What exceeds the unpaid amount goes to the balance."""
    invoice = stripe.get("/v1/invoices/{id}", stripe_invoice)
    if is_tax_automatic(invoice):
        amount = round(amount * _net_share(stripe, invoice, stripe_line))
    line = {"type": "invoice_line_item", "invoice_line_item": stripe_line, "amount": amount}
    note: Json = {"invoice": stripe_invoice, "lines": [line]}
    # Only Stripe knows the total, with the line's tax and discount.
    total = stripe.get("/v1/credit_notes/preview", **note)["total"]
    unpaid = 0 if invoice["status"] == "paid" else invoice["amount_remaining"]
    return note | ({"credit_amount": total - unpaid} if total > unpaid else {})


def _net_share(stripe: Caller, invoice: Json, stripe_line: str) -> Decimal:
    """Returns the part of a line's amount that is not tax.

    Stripe Tax takes a credit as net, even on an old line whose amount included its tax.
    """
    payloads = stripe.each("/v1/invoices/{id}/lines", invoice["id"])
    for line in read_lines(payloads, invoice["currency"]):
        if line.id == stripe_line and line.is_tax_inclusive and line.net:
            return line.net / (line.net + included_tax(line.taxes))
    return Decimal(1)


def _commit(session: Session, link: Link) -> list[str]:
    """Commits hand-overs for the waiting corrections, and returns why any can have none."""
    connection = session.connection
    with connection.transaction():
        subscription = lock_subscription(connection, link.subscription)
        if subscription.stripe_sub_id != link.remote.id:
            return []
        waiting = free_measurements(connection, subscription.id)
        plan = plan_corrections(connection, waiting, open_corrections(connection, subscription.id))
        if plan.ours:
            credit_usage_billed_here(connection, session.engine, subscription, plan.ours)
        for piece in plan.pieces:
            hand_overs.insert_correction(connection, subscription.id, piece, session.now())
    return plan.obstacles


def _send_all(session: Session, subscription: str) -> Iterator[str]:
    """Sends the ready credit notes, and yields Stripe's refusals.

    The rest of a correction follows only its first credit note.
    """
    connection, stopped = session.connection, set()
    unclosed = open_corrections(connection, subscription)
    for hand_over in unclosed:
        if hand_over.measurement in stopped:
            continue
        note = None
        try:
            note = _send(session, hand_over) if hand_over.state == "ready" else None
        except (StripeRefusedError, NotPermittedError) as refusal:
            # A credit note is made whole or not at all.
            together = [h for h in unclosed if h.measurement == hand_over.measurement]
            refused = together if hand_over.is_first else [hand_over]
            with connection.transaction():
                hand_overs.abandon(connection, refused, session.now())
            yield _NO_CREDIT_NOTES if is_not_offered(refusal) else str(refusal)
        if note:
            apply_credit_note(session, note)
        elif hand_over.is_first:
            stopped.add(hand_over.measurement)


def _send(session: Session, hand_over: Correction) -> Json | None:
    """Makes the credit note and returns it, or None if the outcome is unknown."""
    connection = session.connection
    [m] = find_measurements(connection, [hand_over.measurement]).values()
    amount = to_stripe(hand_over.amount, m.currency)
    note = credit_for_line(session, hand_over.stripe_invoice, hand_over.stripe_line, amount)
    words = wording_for_subscription(connection, m.subscription)
    parameters = note | {
        "memo": describe(load_price_book(connection), m, words),
        "metadata": write_tag(m) if hand_over.is_first else write_rest_tag(m),
    }
    try:
        return post_once(session, hand_over.id, "/v1/credit_notes", "", parameters)
    except UnknownOutcomeError:
        return None


def _note_progress(
    session: Session, link: Link, obstacle: str | None, wait: timedelta | None
) -> None:
    retry_at = session.now() + wait if wait else None
    with session.connection.transaction():
        stripe_subscriptions.note_corrections(
            session.connection, link.remote.id, obstacle, retry_at
        )
        review(session.connection, session.now(), [link.subscription])
