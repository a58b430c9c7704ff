"""Our copy of a Stripe credit note. The caller supplies the transaction."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.invoices.store.invoice_lines import StoredLine
from onerater.invoices.store.invoices import Invoice
from onerater.invoices.store.line_corrections import StoredCorrection, store_corrections
from onerater.journal.store.journal import post_stripe_document
from onerater.stripe.invoices.line_rows import store_taxed_lines, usage_row
from onerater.stripe.invoices.recording import (
    block_for_unknown_tags,
    insert_document,
    land,
    lock_measurements,
)
from onerater.stripe.invoices.taxes import Taxed
from onerater.stripe.payloads.invoices import CreditLine, StripeCreditNote
from onerater.stripe.store import (
    hand_overs,
    stripe_credit_notes,
    stripe_line_reductions,
    stripe_tags,
)
from onerater.stripe.store.stripe_tags import TaggedLine
from onerater.usage.measurements import Measurement

# A revision's copy of a usage line is unlinked, so its credit is put down to the original.
_CREDITED_LINES = """
    SELECT l.stripe_line_id, l.subscription, l.meter, l.rate, l.period_start, l.period_end,
           coalesce(original.invoice, l.invoice) AS invoice,
           coalesce(original.position, l.position) AS position
    FROM invoice_lines l LEFT JOIN LATERAL (
        SELECT o.* FROM stripe_tags t JOIN invoice_lines o ON o.measurement = t.measurement
        JOIN invoices voided ON voided.id = o.invoice AND voided.status = 'void'
        WHERE t.stripe_invoice = %s AND t.stripe_line_id = l.stripe_line_id) original ON true
    WHERE l.invoice = %s
"""


class _Credited(NamedTuple):
    stripe_line_id: str | None
    subscription: str | None
    meter: str | None
    rate: str | None
    period_start: datetime | None
    period_end: datetime | None
    invoice: int
    position: int


def record_credit_note(
    connection: Connection,
    note: StripeCreditNote,
    taxed: Sequence[Taxed],
    invoice: Invoice,
    subscription: str | None,
    now: datetime,
) -> None:
    """Stores the credit note on our copy `invoice`, and closes any hand-over that made it."""
    measurement = note.tag.measurement if note.tag else note.rest_of
    known = lock_measurements(connection, [measurement]).get(measurement) if measurement else None
    lines = note.lines
    note_id = insert_document(
        connection, note.payload, invoice.customer, subscription, note.created, taxed, invoice
    )
    credited = {
        row.stripe_line_id: row
        for row in fetch_all(connection, _Credited, _CREDITED_LINES, [note.invoice, invoice.id])
    }
    if measurement and len(lines) == 1 and (corrected := credited.get(lines[0].credits_line)):
        row = _correction_row(connection, note, note_id, known, corrected)
        store_taxed_lines(connection, [row], taxed)
        tax = sum((tax.amount for tax in lines[0].taxes), Decimal(0))
        given = StoredCorrection(
            note_id, 1, corrected.invoice, corrected.position, lines[0].amount, tax
        )
        store_corrections(connection, [given])
        hand_overs.close_credited(
            connection, corrected.subscription, measurement, lines[0].credits_line, now
        )
    else:
        rows = [
            _credit_row(note_id, position, line, credited.get(line.credits_line), subscription)
            for position, line in enumerate(lines, 1)
        ]
        store_taxed_lines(connection, rows, taxed)
    stripe_credit_notes.insert(connection, note_id, note)
    stripe_line_reductions.insert(connection, note_id, lines, sign=-1)
    post_stripe_document(connection, note_id)


def _credit_row(
    note_id: int,
    position: int,
    line: CreditLine,
    credited: _Credited | None,
    subscription: str | None,
) -> StoredLine:
    row = StoredLine(
        *(note_id, position, "adjustment", "credit", "stripe"),
        *(line.description, -line.quantity, -line.amount),
        subscription=subscription,
        stripe_line_id=line.id,
    )
    if credited is None:
        return row
    row = row._replace(adjusts_invoice=credited.invoice, adjusts_position=credited.position)
    return _with_usage_of(row, credited)


def _with_usage_of(row: StoredLine, credited: _Credited) -> StoredLine:
    return row._replace(
        subscription=credited.subscription,
        meter=credited.meter,
        rate=credited.rate,
        period_start=credited.period_start,
        period_end=credited.period_end,
    )


def _correction_row(
    connection: Connection,
    note: StripeCreditNote,
    note_id: int,
    known: Measurement | None,
    corrected: _Credited,
) -> StoredLine:
    """Returns the line of a credit note that we made.

    It adjusts nothing, or rating would take it for a person's credit and deduct it again.
    """
    [line] = note.lines
    description = note.payload.get("memo") or line.description
    if note.tag is None:
        first = stripe_tags.find_first(connection, note.rest_of)
        row = StoredLine(
            *(note_id, 1, "usage", "usage_correction", "onerater"),
            *(description, Decimal(0), -line.amount),
            rest_of_invoice=first.invoice if first else None,
            rest_of_position=first.position if first else None,
            stripe_line_id=line.id,
        )
        return _with_usage_of(row, corrected)
    tag, is_linked = note.tag, known is not None and known.invoiced_on is None
    if is_linked:
        land(connection, note_id, {tag.measurement: line.id})
    where = (note.invoice, line.id, line.id, note_id, 1)
    about = (tag.measurement, tag.subscription, stripe_tags.as_stored(tag))
    stripe_tags.insert(connection, [TaggedLine(*where, *about)])
    if known is None:
        block_for_unknown_tags(connection, {tag.subscription})
    return usage_row(note_id, 1, known or tag, line.id, description, -line.amount, is_linked)
