"""Putting rated usage on a Stripe draft: committed first, then sent at most once.

A fault here can make usage one invoice late, but never doubles or loses it.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any
from uuid import UUID, uuid4

from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.db.bulk import copy_rows, use_indexes
from onerater.db.pool import Connection
from onerater.rating.money import format_quantity, to_stripe
from onerater.stripe.drafts import record_item_ids
from onerater.stripe.findings import holds_on, review
from onerater.stripe.gateway import (
    Json,
    NotExecutedError,
    StripeRefusedError,
    UnknownOutcomeError,
)
from onerater.stripe.invoice_payloads import read_invoice
from onerater.stripe.invoices import (
    load_stored,
    refresh_invoice,
    refresh_invoices_of,
    settle_invoice,
)
from onerater.stripe.links import Link, load_link
from onerater.stripe.lookups import THEIR_INVOICES, THEIR_LINES, THEIR_MEASUREMENTS
from onerater.stripe.payloads import to_seconds
from onerater.stripe.session import BusyError, Session
from onerater.stripe.tags import write_tag
from onerater.subscriptions.model import Subscription, lock_subscription
from onerater.usage.inbox import drain_inbox
from onerater.usage.measurements import Measurement, uninvoiced_measurements
from onerater.usage.measuring import measure, store_rating
from onerater.usage.parking import reroute_events
from onerater.usage.watermark import read_watermark

LINES_PER_HAND_OVER_MAX = 50
ITEMS_PER_INVOICE_MAX = 250

_SETTLED_FOR = timedelta(minutes=5)


def offer_usage(session: Session, stripe_invoice: str) -> None:
    """Safe to repeat after any failure. The caller holds the customer's lock."""
    connection = session.connection
    draft = load_stored(connection, stripe_invoice)
    if draft is None or draft.status != "draft":
        return
    if _hand_overs(connection, stripe_invoice, "sent"):
        # Its outcome is unknown: only read and adopt.
        refresh_invoice(session, stripe_invoice)
    if draft.wants_usage and (link := load_link(connection, draft.stripe_sub_id)):
        if draft.purpose == "renewal":
            if link.invoices_seen_through < draft.period_end:
                refresh_invoices_of(session, link)
            settle_earlier_hand_overs(session, link.subscription, stripe_invoice)
        _commit_hand_overs(session, stripe_invoice)
    for hand_over in _hand_overs(connection, stripe_invoice, "ready"):
        if not _send(session, load_stored(connection, stripe_invoice), hand_over):
            break


def settle_earlier_hand_overs(session: Session, subscription: str, but_not: str = "") -> None:
    for row in session.connection.execute(
        f"""
        SELECT DISTINCT i.id FROM hand_overs h, {THEIR_INVOICES}
        WHERE h.subscription = %s AND h.state <> 'closed' AND i.id <> %s
          AND (i.read_at IS NULL OR i.read_at < %s)
        ORDER BY 1
        """,
        [subscription, but_not, session.now() - _SETTLED_FOR],
    ).fetchall():
        settle_invoice(session, row.id)


def prepare_to_rate(session: Session) -> int:
    """Takes in waiting events, and returns the watermark."""
    drain_inbox(session.engine)
    reroute_events(session.engine)
    return read_watermark(session.connection)


def rate_usage(session: Session, subscription: Subscription, watermark: int) -> list[Measurement]:
    """Rates a locked subscription, and returns its measurements that are free to hand over."""
    connection = session.connection
    if subscription.rating_hold:
        return []
    use_indexes(connection)
    book = load_price_book(connection)
    rating = measure(connection, book, [subscription], [], watermark, session.now())
    store_rating(connection, [subscription], rating)
    taken = connection.execute(
        f"SELECT l.measurement FROM hand_overs h, {THEIR_LINES}"
        " WHERE h.subscription = %s AND h.state <> 'closed' AND l.outcome = 'open'",
        [subscription.id],
    )
    handed_over = {row.measurement for row in taken}
    return [
        m for m in uninvoiced_measurements(connection, [subscription.id]) if m.id not in handed_over
    ]


def obstacle_to(waiting: Sequence[Measurement], currency: str, is_inclusive: bool) -> str | None:
    """A line has no currency of its own, and our prices are net."""
    if waiting and waiting[0].currency != currency:
        return f"Stripe bills it in {currency}, and the usage is priced in {waiting[0].currency}."
    if waiting and is_inclusive:
        return "Stripe's tax on it is inclusive, and the catalog's prices are net of tax."
    return None


def note_obstacle(session: Session, stripe_sub_id: str, obstacle: str | None) -> None:
    """The caller supplies the transaction."""
    rows = session.connection.execute(
        "UPDATE stripe_subscriptions SET obstacle = %(obstacle)s"
        " WHERE id = %(id)s AND obstacle IS DISTINCT FROM %(obstacle)s RETURNING subscription",
        {"id": stripe_sub_id, "obstacle": obstacle},
    )
    review(session.connection, session.now(), [row.subscription for row in rows])


def _commit_hand_overs(session: Session, stripe_invoice: str) -> None:
    connection, watermark = session.connection, prepare_to_rate(session)
    draft = load_stored(connection, stripe_invoice)
    link = load_link(connection, draft.stripe_sub_id)
    if link is None or not draft.wants_usage:
        return
    with connection.transaction():
        subscription, is_held = lock_subscription(connection, link.subscription), False
        if subscription.stripe_sub_id == link.remote.id and _will_be_collected(draft, link):
            waiting = rate_usage(session, subscription, watermark)
            if obstacle := obstacle_to(waiting, draft.currency, draft.is_tax_inclusive):
                note_obstacle(session, link.remote.id, obstacle)
            else:
                _insert_hand_overs(session, draft, waiting)
                is_held = _is_held(connection, subscription)
        # While usage is held, its cause may yet go before the draft does.
        connection.execute(
            "UPDATE stripe_invoices SET wants_usage = %s WHERE id = %s", [is_held, draft.id]
        )


def _will_be_collected(draft: Any, link: Link) -> bool:
    """A cancellation stops the drafts that it finds."""
    ended_at = link.remote.ended_at
    is_stopped = ended_at is not None and (draft.period_end < ended_at or not draft.auto_advance)
    return draft.purpose == "usage_only" or not is_stopped


def _is_held(connection: Connection, subscription: Subscription) -> bool:
    unrated = "SELECT 1 FROM usage_periods WHERE subscription = %s AND NOT is_rated LIMIT 1"
    return bool(
        subscription.rating_hold
        or (
            connection.execute(unrated, [subscription.id]).fetchone()
            and holds_on(connection, [subscription.id])
        )
    )


def _insert_hand_overs(session: Session, draft: Any, waiting: Sequence[Measurement]) -> None:
    connection = session.connection
    if draft.purpose == "renewal":
        waiting = [m for m in waiting if m.period_end <= max(draft.period_end, draft.created_at)]
    if not waiting:
        return
    [(ours,)] = connection.execute(
        f"SELECT count(*) FROM hand_overs h, {THEIR_LINES} WHERE h.stripe_invoice = %s",
        [draft.id],
    )
    waiting = waiting[: max(ITEMS_PER_INVOICE_MAX - draft.foreign_items - ours, 0)]
    for first in range(0, len(waiting), LINES_PER_HAND_OVER_MAX):
        hand_over = uuid4()
        connection.execute(
            "INSERT INTO hand_overs (id, subscription, stripe_invoice, state, created_at)"
            " VALUES (%s, %s, %s, 'ready', %s)",
            [hand_over, draft.subscription, draft.id, session.now()],
        )
        lines = [(hand_over, m.id) for m in waiting[first : first + LINES_PER_HAND_OVER_MAX]]
        copy_rows(connection, "hand_over_lines", "hand_over, measurement", lines)


def _hand_overs(connection: Connection, stripe_invoice: str, state: str) -> list[UUID]:
    rows = connection.execute(
        f"""
        SELECT h.id FROM hand_overs h, {THEIR_LINES}, {THEIR_MEASUREMENTS}
        WHERE h.stripe_invoice = %s AND h.state = %s
        GROUP BY h.id ORDER BY min(m.period_start), min(m.meter), min(m.part)
        """,
        [stripe_invoice, state],
    )
    return [row.id for row in rows]


def _send(session: Session, draft: Any, hand_over: UUID) -> bool:
    """Returns whether the draft took the lines."""
    connection, book = session.connection, load_price_book(session.connection)
    rows = connection.execute(
        "SELECT measurement FROM hand_over_lines WHERE hand_over = %s", [hand_over]
    )
    ids = {row.measurement for row in rows}
    measurements = uninvoiced_measurements(connection, [draft.subscription])
    lines = [_line(book, m, draft.tax_rates) for m in measurements if m.id in ids]
    parameters = {"lines": lines, "idempotency_key": f"onerater-hand-over-{hand_over}"}
    is_sent = False

    def commit_sent() -> None:
        nonlocal is_sent
        is_sent = _move(session, hand_over, "ready", "sent")
        if not is_sent:
            raise BusyError(f"Another process has sent the usage for {draft.id}.")

    try:
        reply = session.request(
            "post", "/v1/invoices/{id}/add_lines", draft.id, parameters, commit_sent
        )
    except NotExecutedError:
        if is_sent:
            _move(session, hand_over, "sent", "ready")
        raise
    except UnknownOutcomeError:
        return False
    except StripeRefusedError as refusal:
        # The lines before a faulty one may have been stored, so this is not sent again either.
        invoice = refresh_invoice(session, draft.id)
        if invoice and invoice.status == "draft":
            with connection.transaction():
                note_obstacle(session, draft.stripe_sub_id, str(refusal))
        return False
    with connection.transaction():
        record_item_ids(connection, draft.id, read_invoice(reply).lines)
        _move(session, hand_over, "sent", "answered")
        note_obstacle(session, draft.stripe_sub_id, None)
    session.changes += 1
    return True


def _move(session: Session, hand_over: UUID, before: str, after: str) -> bool:
    cursor = session.connection.execute(
        "UPDATE hand_overs SET state = %s, sent_at = %s WHERE id = %s AND state = %s",
        [after, None if after == "ready" else session.now(), hand_over, before],
    )
    return cursor.rowcount == 1


def _line(book: PriceBook, measurement: Measurement, tax_rates: Sequence[str]) -> Json:
    amount = to_stripe(measurement.line_amount, measurement.currency)
    plan = measurement.plan and book.plan_at(measurement.plan, measurement.period_start).plan
    start, end = to_seconds(measurement.period_start), to_seconds(measurement.period_end)
    return {
        "amount": amount,
        "description": f"{measurement.description(book)}: {format_quantity(measurement.quantity)}",
        "period": {"start": start, "end": end},
        "discountable": bool(plan and plan.discountable and amount >= 0),
        "metadata": write_tag(measurement),
        **({"tax_rates": list(tax_rates)} if tax_rates else {}),
    }
