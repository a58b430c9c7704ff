"""Hand-overs, each of which is one call that gives usage to Stripe, and their lines.

A hand-over adds lines to a draft or, for a correction, makes a credit note. Its states:

    ready     Committed, and certainly not executed.
    sent      It may have been executed, so it is never sent again.
    answered  We have Stripe's reply, or have read the draft since.
    closed    What became of each of its lines is known. This is final.

    from         to        by                    when
                 ready     insert_*              before anything is sent
    ready        sent      mark_sent             just before the call; only one process can
    sent         ready     mark_unsent           on proof that Stripe executed nothing
    sent         answered  mark_answered         Stripe took the lines
    sent         answered  mark_refused          Stripe refused, perhaps after taking some
    sent, ready  answered  mark_read             we read the draft; if ready, it showed a line
                 answered  presume_handed_over   a draft has a line that a restore made us forget
    any          closed    close_settled         the invoice is out of draft, and no line is open
    any          closed    close_credited        a correction's credit note is recorded
    any          closed    abandon               a correction's credit note was not made

A line names a measurement. It is `open` until it has `landed` on an issued document or is `freed`
for a later one, and the schema allows a measurement only one line that is not freed.
"""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Literal, NamedTuple
from uuid import UUID, uuid4

from onerater.core.db.bulk import as_json, copy_rows
from onerater.core.db.planner import looked_up
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_column
from onerater.stripe.payloads.invoices import StripeLine
from onerater.usage.store.measurements import recording_items_while

State = Literal["ready", "sent", "answered", "closed"]

# To follow hand-overs `h`, and then their lines `l`.
THEIR_LINES = f"{looked_up('hand_over_lines', 'hand_over = h.id')} l"
THEIR_MEASUREMENTS = f"{looked_up('measurements', 'id = l.measurement')} m"
THEIR_INVOICES = f"{looked_up('stripe_invoices', 'id = h.stripe_invoice')} i"

# Written as <>, it lets the planner read the whole index of open hand-overs: a burst's worth.
# A correction's hand-over names the invoice that it credits, and is closed by its credit note.
OPEN_ON_INVOICE = """
    stripe_invoice = %(invoice)s AND state IS DISTINCT FROM 'closed' AND correction IS NULL
"""
_RECORD_ITEM_IDS = recording_items_while("""
    SELECT FROM hand_over_lines l WHERE l.measurement = seen.id AND l.outcome = 'open'
       AND (SELECT stripe_invoice FROM hand_overs WHERE id = l.hand_over) = %s
    FOR SHARE
""")


class Piece(NamedTuple):
    """The part of a correction that one credit note gives back, from one of Stripe's lines."""

    measurement: UUID
    stripe_invoice: str
    stripe_line: str
    amount: Decimal
    # Only the first of a correction's hand-overs has the measurement as a line.
    is_first: bool


class Correction(NamedTuple):
    """A hand-over that makes a credit note."""

    id: UUID
    subscription: str
    state: State
    sent_at: datetime | None
    meter: str
    rate: str
    period_start: datetime
    measurement: UUID
    stripe_invoice: str
    stripe_line: str
    amount: Decimal
    is_first: bool

    @property
    def piece(self) -> Piece:
        return Piece(
            self.measurement, self.stripe_invoice, self.stripe_line, self.amount, self.is_first
        )


def insert_for_draft(
    connection: Connection,
    subscription: str,
    stripe_invoice: str,
    measurements: Sequence[UUID],
    now: datetime,
    *,
    is_second_try: bool = False,
) -> None:
    id = uuid4()
    connection.execute(
        "INSERT INTO hand_overs (id, subscription, stripe_invoice, state, created_at,"
        " is_second_try) VALUES (%s, %s, %s, 'ready', %s, %s)",
        [id, subscription, stripe_invoice, now, is_second_try],
    )
    lines = [(id, measurement) for measurement in measurements]
    copy_rows(connection, "hand_over_lines", "hand_over, measurement", lines)


def insert_correction(
    connection: Connection, subscription: str, piece: Piece, now: datetime
) -> None:
    id, (measurement, stripe_invoice, stripe_line, amount, is_first) = uuid4(), piece
    connection.execute(
        "INSERT INTO hand_overs (id, subscription, state, created_at, correction, stripe_invoice,"
        " credited_line, credited_amount) VALUES (%s, %s, 'ready', %s, %s, %s, %s, %s)",
        [id, subscription, now, measurement, stripe_invoice, stripe_line, amount],
    )
    if is_first:
        connection.execute("INSERT INTO hand_over_lines VALUES (%s, %s)", [id, measurement])


def mark_sent(connection: Connection, id: UUID, now: datetime) -> bool:
    """Returns whether this process won the right to send it."""
    return _move(connection, id, "ready", "sent", now)


def mark_unsent(connection: Connection, id: UUID) -> None:
    _move(connection, id, "sent", "ready", None)


def mark_answered(connection: Connection, id: UUID, now: datetime) -> None:
    _move(connection, id, "sent", "answered", now)


def _move(
    connection: Connection, id: UUID, before: State, after: State, sent_at: datetime | None
) -> bool:
    cursor = connection.execute(
        "UPDATE hand_overs SET state = %s, sent_at = %s WHERE id = %s AND state = %s",
        [after, sent_at, id, before],
    )
    return cursor.rowcount == 1


def mark_refused(connection: Connection, id: UUID, refusal: str) -> None:
    connection.execute(
        "UPDATE hand_overs SET state = 'answered', refusal = %s WHERE id = %s", [refusal, id]
    )


def mark_read(connection: Connection, stripe_invoice: str, seen: list[UUID], now: datetime) -> None:
    """Marks as answered the draft's hand-overs that were sent, or have a line that was `seen`."""
    connection.execute(
        """
        UPDATE hand_overs h SET state = 'answered', sent_at = coalesce(sent_at, %s)
        WHERE stripe_invoice = %s AND (state = 'sent' OR state = 'ready' AND EXISTS (
            SELECT FROM hand_over_lines WHERE hand_over = h.id AND measurement = ANY(%s)))
        """,
        [now, stripe_invoice, seen],
    )


def presume_handed_over(
    connection: Connection, stripe_invoice: str, subscription: str, measurement: UUID, now: datetime
) -> None:
    """Gives a measurement that is on the draft an answered hand-over, unless it has one."""
    connection.execute(
        """
        WITH made AS (
            INSERT INTO hand_overs (id, subscription, stripe_invoice, state, created_at, sent_at)
            SELECT %(id)s, %(subscription)s, id, 'answered', created_at, %(now)s
            FROM stripe_invoices WHERE id = %(invoice)s AND NOT EXISTS (
                SELECT FROM hand_over_lines
                WHERE measurement = %(measurement)s AND outcome <> 'freed')
            RETURNING id)
        INSERT INTO hand_over_lines (hand_over, measurement) SELECT id, %(measurement)s FROM made
        """,
        {
            "id": uuid4(),
            "subscription": subscription,
            "invoice": stripe_invoice,
            "measurement": measurement,
            "now": now,
        },
    )


def close_settled(connection: Connection, stripe_invoice: str, now: datetime) -> None:
    connection.execute(
        f"""
        UPDATE hand_overs h SET state = 'closed', closed_at = %(now)s
        WHERE {OPEN_ON_INVOICE} AND 'open' <> ALL (
            SELECT outcome FROM hand_over_lines WHERE hand_over = h.id)
        """,
        {"invoice": stripe_invoice, "now": now},
    )


def close_credited(
    connection: Connection,
    subscription: str | None,
    correction: UUID,
    stripe_line: str | None,
    now: datetime,
) -> None:
    """Closes the correction's hand-over for this line, and any whose own line has landed."""
    connection.execute(
        """
        UPDATE hand_overs h SET state = 'closed', closed_at = %s
        WHERE (subscription, correction) = (%s, %s) AND state <> 'closed' AND (
            credited_line = %s OR 'landed' IN (
                SELECT outcome FROM hand_over_lines WHERE hand_over = h.id))
        """,
        [now, subscription, correction, stripe_line],
    )


def abandon(connection: Connection, corrections: Sequence[Correction], now: datetime) -> None:
    """Frees their lines and closes them."""
    ids = [correction.id for correction in corrections]
    connection.execute(
        "UPDATE hand_over_lines SET outcome = 'freed' WHERE hand_over = ANY(%s)", [ids]
    )
    connection.execute(
        "UPDATE hand_overs SET state = 'closed', closed_at = %s WHERE id = ANY(%s)", [now, ids]
    )


def record_item_ids(
    connection: Connection, stripe_invoice: str, lines: Sequence[StripeLine]
) -> None:
    """Notes Stripe's item on each line's measurement, but only while its hand-over is open.

    A slow writer must not flag what has been freed.
    """
    items = [{"id": line.measurement, "item": line.item} for line in lines if line.measurement]
    if items:
        parameters = [as_json(items), stripe_invoice, [item["id"] for item in items]]
        connection.execute(_RECORD_ITEM_IDS, parameters)


def land_lines(connection: Connection, measurements: list[UUID]) -> None:
    connection.execute(
        "UPDATE hand_over_lines SET outcome = 'landed'"
        " WHERE measurement = ANY(%s) AND outcome = 'open'",
        [measurements],
    )


def free_lines(
    connection: Connection, stripe_invoice: str, measurements: Sequence[UUID]
) -> list[UUID]:
    """Frees those of the measurements that are open on this invoice, and returns them."""
    query = """
        UPDATE hand_over_lines l SET outcome = 'freed' FROM hand_overs h
        WHERE h.id = l.hand_over AND h.stripe_invoice = %s AND l.outcome = 'open'
          AND l.measurement = ANY(%s)
        RETURNING l.measurement
    """
    return fetch_column(connection, UUID, query, [stripe_invoice, list(measurements)])
