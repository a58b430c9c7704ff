"""Putting rated usage on a Stripe draft: committed first, then sent at most once.

A fault here can make usage one invoice late, but never doubles or loses it.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from onerater.catalog.pricebook import load_price_book
from onerater.core.db.planner import use_indexes
from onerater.core.db.pool import Connection
from onerater.errors import UnavailableError
from onerater.stripe.client.session import Session
from onerater.stripe.handover.correction_lines import corrections_taxed_like
from onerater.stripe.handover.corrections import fit_for_lines, give_corrections
from onerater.stripe.handover.sending import free_measurements, note_obstacle, send_ready
from onerater.stripe.handover.setting_off import set_off_within_periods
from onerater.stripe.invoices.credits import find_forgotten_corrections
from onerater.stripe.invoices.following import refresh_invoice, refresh_invoices_of, settle_invoice
from onerater.stripe.invoices.unknown import is_blocked_by_an_invoice
from onerater.stripe.store import hand_over_reads, hand_overs, stripe_invoices, stripe_subscriptions
from onerater.stripe.store.stripe_invoices import StoredInvoice
from onerater.stripe.store.stripe_subscriptions import Link, load_link
from onerater.subscriptions.loading import lock_subscription
from onerater.subscriptions.model import Subscription
from onerater.usage.blocked import blocked_usage_of
from onerater.usage.measurements import Measurement
from onerater.usage.measuring import measure
from onerater.usage.periods import UsagePeriod
from onerater.usage.prepaid.drawing import FOR_GOOD
from onerater.usage.ratings import store_rating
from onerater.usage.store.usage_periods import has_unrated_period
from onerater.usage.waiting import take_in_waiting_events
from onerater.usage.watermark import read_watermark

LINES_PER_HAND_OVER_MAX = 50
ITEMS_PER_INVOICE_MAX = 250

_SETTLED_FOR = timedelta(minutes=5)


def offer_usage(session: Session, stripe_invoice: str) -> None:
    """Rates the usage that a draft wants, and hands it over.

    It is safe to repeat after any failure. The caller has the customer's lock.
    """
    connection = session.connection
    draft = stripe_invoices.find(connection, stripe_invoice)
    if draft is None or draft.status != "draft":
        return
    _read_if_in_doubt(session, draft)
    has_corrections = False
    link = load_link(connection, draft.stripe_sub_id) if draft.wants_usage else None
    if link:
        if draft.purpose == "renewal":
            if link.invoices_seen_through < draft.period_end:
                refresh_invoices_of(session, link)
                find_forgotten_corrections(session, link.remote.customer)
            settle_earlier_hand_overs(session, link.subscription, stripe_invoice)
        has_corrections = _commit_hand_overs(session, stripe_invoice)
    send_ready(session, stripe_invoice)
    if link and has_corrections:
        # Now, so that this invoice uses the credit. The worker does whatever fails.
        with suppress(UnavailableError):
            if give_corrections(session, link.remote.id):
                _offer_corrections(session, stripe_invoice, link.subscription)


def _read_if_in_doubt(session: Session, draft: StoredInvoice) -> None:
    """Reads the draft if its tax or a call's outcome is unknown. The call is never made again."""
    sent = hand_over_reads.on_invoice(session.connection, draft.id, "sent")
    if sent or draft.is_tax_automatic is None:
        refresh_invoice(session, draft.id)


def _offer_corrections(session: Session, stripe_invoice: str, subscription: str) -> None:
    """Sends as negative lines the corrections that got no credit note, where the tax is alike."""
    connection = session.connection
    invoice = refresh_invoice(session, stripe_invoice)
    if invoice is None or invoice.status != "draft":
        return
    alike = corrections_taxed_like(session, invoice, subscription)
    with connection.transaction():
        lock_subscription(connection, subscription)
        waiting = [m for m in free_measurements(connection, subscription) if m.id in alike]
        draft = stripe_invoices.load(connection, stripe_invoice)
        _insert_hand_overs(session, draft, subscription, waiting)
    send_ready(session, stripe_invoice)


def settle_earlier_hand_overs(session: Session, subscription: str, but_not: str = "") -> None:
    since = session.now() - _SETTLED_FOR
    for id in hand_over_reads.invoices_to_settle(session.connection, subscription, but_not, since):
        settle_invoice(session, id)


def prepare_to_rate(session: Session, link: Link) -> int:
    """Takes in the customer's waiting events, and returns the watermark."""
    take_in_waiting_events(session.engine, [link.subscription])
    return read_watermark(session.connection)


def rate_usage(
    session: Session,
    subscription: Subscription,
    watermark: int,
    running: Sequence[UsagePeriod] = (),
) -> list[Measurement]:
    """Rates a locked subscription, and returns its measurements that are free to hand over."""
    connection = session.connection
    if subscription.blocked_reason:
        return []
    use_indexes(connection)
    book = load_price_book(connection)
    rating = measure(
        connection,
        book,
        [subscription],
        [],
        watermark,
        session.now(),
        running=running,
        drawing=FOR_GOOD,
    )
    set_off_within_periods(rating)
    store_rating(connection, [subscription], rating)
    return free_measurements(connection, subscription.id)


def obstacle_to(
    waiting: Sequence[Measurement], link: Link, currency: str, is_inclusive: bool
) -> str | None:
    """Returns why an invoice may not take the usage. A line has no currency, and is net."""
    if waiting and waiting[0].currency != currency:
        return f"Stripe bills it in {currency}, and the usage is priced in {waiting[0].currency}."
    if waiting and link.remote.is_collection_paused and not link.remote.ended_at:
        return "Its collection is paused in Stripe."
    if waiting and is_inclusive:
        return "Stripe's tax on it is inclusive, and the catalog's prices are net of tax."
    return None


def _commit_hand_overs(session: Session, stripe_invoice: str) -> bool:
    """Commits the draft's hand-overs, and returns whether corrections are left to credit."""
    rated: list[Measurement] = []
    waiting: list[Measurement] = []
    connection = session.connection
    draft = stripe_invoices.load(connection, stripe_invoice)
    link = load_link(connection, draft.stripe_sub_id)
    if link is None or not draft.wants_usage:
        return False
    watermark = prepare_to_rate(session, link)
    with connection.transaction():
        subscription, is_blocked = lock_subscription(connection, link.subscription), False
        if is_blocked_by_an_invoice(session, subscription.id):
            is_blocked = True
        elif subscription.stripe_sub_id == link.remote.id and _will_be_collected(draft, link):
            rated = rate_usage(session, subscription, watermark)
            waiting = fit_for_lines(rated, bool(draft.is_tax_automatic))
            if obstacle := obstacle_to(waiting, link, draft.currency, draft.is_tax_inclusive):
                note_obstacle(session, link.remote.id, obstacle)
            else:
                _insert_hand_overs(session, draft, subscription.id, waiting)
                is_blocked = _is_blocked(connection, subscription)
        # While usage is blocked, its cause may yet go before the draft does.
        stripe_invoices.set_wants_usage(connection, draft.id, is_blocked)
    return len(waiting) < len(rated)


def _will_be_collected(draft: StoredInvoice, link: Link) -> bool:
    """Says whether Stripe will go on to issue it. A cancellation stops the drafts that it finds."""
    ended_at = link.remote.ended_at
    is_stopped = ended_at is not None and (draft.period_end < ended_at or not draft.auto_advance)
    return draft.purpose == "usage_only" or not is_stopped


def _is_blocked(connection: Connection, subscription: Subscription) -> bool:
    return bool(
        subscription.blocked_reason
        or (
            has_unrated_period(connection, subscription.id)
            and blocked_usage_of(connection, [subscription.id])
        )
    )


def _insert_hand_overs(
    session: Session, draft: StoredInvoice, subscription: str, waiting: Sequence[Measurement]
) -> None:
    connection = session.connection
    if draft.purpose == "renewal":
        waiting = [m for m in waiting if m.period_end <= max(draft.period_end, draft.created_at)]
    if not waiting:
        return
    ours = hand_over_reads.count_lines(connection, draft.id)
    room = max(ITEMS_PER_INVOICE_MAX - draft.foreign_items - ours, 0)
    # Rates can fill every renewal, so what is left of them must not wait for one.
    has_overflow = len(waiting) > room and any(m.rate for m in waiting if m.meter)
    if has_overflow or draft.purpose == "usage_only":
        stripe_subscriptions.set_overflow(connection, draft.stripe_sub_id, has_overflow)
    waiting = waiting[:room]
    for first in range(0, len(waiting), LINES_PER_HAND_OVER_MAX):
        batch = [m.id for m in waiting[first : first + LINES_PER_HAND_OVER_MAX]]
        hand_overs.insert_for_draft(connection, subscription, draft.id, batch, session.now())
