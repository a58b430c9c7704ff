"""Closing hand-overs: what landed on the invoice is known, and the rest may be freed."""

from collections.abc import Sequence
from datetime import timedelta
from uuid import UUID

from onerater.core.db.planner import THEIR_INVOICES, THEIR_LINES, THEIR_MEASUREMENTS
from onerater.core.db.pool import Connection
from onerater.stripe.client.session import Session
from onerater.stripe.payloads.fields import to_seconds
from onerater.stripe.payloads.invoices import StripeInvoice, read_lines
from onerater.stripe.payloads.tags import measurement_named_in, read_tag

_ITEM_AGE_MARGIN = timedelta(days=1)
_STRAY_LOOK_INTERVAL = timedelta(hours=6)

# Written as <>, it lets the planner read the whole index of open hand-overs: a burst's worth.
# A correction's hand-over names the invoice that it credits, and is closed by its credit note.
_OPEN_ON_INVOICE = """
    stripe_invoice = %(invoice)s AND state IS DISTINCT FROM 'closed' AND correction IS NULL
"""


def has_open_hand_over(connection: Connection, stripe_invoice: str) -> bool:
    query = f"SELECT 1 FROM hand_overs WHERE {_OPEN_ON_INVOICE} LIMIT 1"
    return connection.execute(query, {"invoice": stripe_invoice}).fetchone() is not None


def fetch_lines(session: Session, invoice: StripeInvoice) -> None:
    invoice.lines = read_lines(
        session.each("/v1/invoices/{id}/lines", invoice.id), invoice.currency
    )
    invoice.has_more_lines = False


def fetch_tags(session: Session, invoice: StripeInvoice) -> None:
    """Stripe does not promise that a line shows its item's metadata."""
    untagged = [line for line in invoice.lines if line.is_added and line.measurement is None]
    if not untagged:
        return
    items = {item["id"]: item for item in session.each("/v1/invoiceitems", invoice=invoice.id)}
    for line in untagged:
        # A revision may borrow the original's items.
        item = items.get(line.item) or session.find("/v1/invoiceitems/{id}", str(line.item)) or {}
        line.measurement = measurement_named_in(item.get("metadata"))
        line.tag = read_tag(item.get("metadata"))


def find_freeable(
    session: Session, stripe_invoice: str, stripe_customer: str, seen: set[UUID | None]
) -> list[UUID]:
    """Handed over, not `seen` among the final lines, and on none of the customer's items."""
    rows = session.connection.execute(
        f"""
        SELECT m.id, m.stripe_item_id, i.created_at
        FROM hand_overs h, {THEIR_INVOICES}, {THEIR_LINES}, {THEIR_MEASUREMENTS}
        WHERE h.stripe_invoice = %s AND h.correction IS NULL AND l.outcome = 'open'
        ORDER BY m.period_start, m.meter, m.part
        """,
        [stripe_invoice],
    )
    if not (missing := [row for row in rows if row.id not in seen]):
        return []
    # By Stripe's own clock: an item that the list misses would be billed again.
    since = to_seconds(missing[0].created_at - _ITEM_AGE_MARGIN)
    existing: set[object] = set()
    for item in session.each("/v1/invoiceitems", customer=stripe_customer, created={"gte": since}):
        existing |= {item["id"], measurement_named_in(item.get("metadata"))}
    existing.discard(None)
    return [row.id for row in missing if existing.isdisjoint((row.id, row.stripe_item_id))]


def close_hand_overs(session: Session, stripe_invoice: str, freeable: Sequence[UUID]) -> None:
    """In the transaction that has recorded the invoice as out of draft."""
    connection, now = session.connection, session.now()
    free_lines(connection, stripe_invoice, freeable)
    parameters = {"invoice": stripe_invoice, "now": now, "later": now + _STRAY_LOOK_INTERVAL}
    connection.execute(
        f"""
        UPDATE hand_overs h SET state = 'closed', closed_at = %(now)s
        WHERE {_OPEN_ON_INVOICE} AND 'open' <> ALL (
            SELECT outcome FROM hand_over_lines WHERE hand_over = h.id)
        """,
        parameters,
    )
    # A stray item may yet be deleted, or land on another invoice.
    connection.execute(
        f"""
        UPDATE stripe_invoices SET read_at = %(now)s, wants_usage = false,
            look_at = (SELECT %(later)s FROM hand_overs WHERE {_OPEN_ON_INVOICE} LIMIT 1)
        WHERE id = %(invoice)s
        """,
        parameters,
    )


def free_lines(connection: Connection, stripe_invoice: str, measurements: Sequence[UUID]) -> None:
    """The only thing that may clear `stripe_item_id`."""
    if not measurements:
        return
    freed = connection.execute(
        """
        UPDATE hand_over_lines l SET outcome = 'freed' FROM hand_overs h
        WHERE h.id = l.hand_over AND h.stripe_invoice = %s AND l.outcome = 'open'
          AND l.measurement = ANY(%s)
        RETURNING l.measurement
        """,
        [stripe_invoice, list(measurements)],
    )
    connection.execute(
        "UPDATE measurements SET stripe_item_id = NULL WHERE id = ANY(%s)",
        [[row.measurement for row in freed]],
    )
