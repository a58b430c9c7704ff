"""Our copy of a Stripe credit note. The caller supplies the transaction."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from onerater.core.db.bulk import copy_rows
from onerater.core.db.pool import Connection
from onerater.stripe.invoices.line_rows import (
    LineRow,
    store_corrections,
    store_lines,
    usage_of,
    usage_row,
)
from onerater.stripe.invoices.recording import (
    TAG_COLUMNS,
    hold_for_unknown_tags,
    insert_document,
    land,
    lock_measurements,
    tag_as_json,
)
from onerater.stripe.invoices.taxes import Taxed
from onerater.stripe.payloads.invoices import CreditLine, StripeCreditNote

# A revision's copy of a usage line is unlinked, so its credit is put down to the original.
_CREDITED_LINES = """
    SELECT l.stripe_line_id, l.subscription, l.meter, l.period_start, l.period_end,
           coalesce(original.invoice, l.invoice) AS invoice,
           coalesce(original.position, l.position) AS position
    FROM invoice_lines l LEFT JOIN LATERAL (
        SELECT o.* FROM stripe_tags t JOIN invoice_lines o ON o.measurement = t.measurement
        JOIN invoices voided ON voided.id = o.invoice AND voided.status = 'void'
        WHERE t.stripe_invoice = %s AND t.stripe_line_id = l.stripe_line_id) original ON true
    WHERE l.invoice = %s
"""


def record_credit_note(
    connection: Connection,
    note: StripeCreditNote,
    taxed: Sequence[Taxed],
    invoice: Any,
    now: datetime,
) -> None:
    """`invoice` is the stored one that it credits."""
    measurement = note.tag.measurement if note.tag else note.rest_of
    known = lock_measurements(connection, [measurement]).get(measurement) if measurement else None
    [(customer,)] = connection.execute(
        "SELECT customer FROM invoices WHERE id = %s", [invoice.invoice]
    )
    name, lines = invoice.subscription, note.lines
    note_id = insert_document(
        connection, note.payload, customer, name, note.created, taxed, invoice.invoice
    )
    credited = {
        row.stripe_line_id: row
        for row in connection.execute(_CREDITED_LINES, [invoice.id, invoice.invoice])
    }
    if measurement and len(lines) == 1 and (corrected := credited.get(lines[0].credits_line)):
        row = _correction_row(connection, note, note_id, known, corrected)
        store_lines(connection, note_id, [row], taxed)
        tax = sum(tax.amount for tax in lines[0].taxes)
        given = (note_id, 1, corrected.invoice, corrected.position, lines[0].amount, tax)
        store_corrections(connection, [given])
        connection.execute(
            """
            UPDATE hand_overs h SET state = 'closed', closed_at = %s
            WHERE (subscription, correction) = (%s, %s) AND state <> 'closed' AND (
                credited_line = %s OR 'landed' IN (
                    SELECT outcome FROM hand_over_lines WHERE hand_over = h.id))
            """,
            [now, corrected.subscription, measurement, lines[0].credits_line],
        )
    else:
        rows = [_credit_row(line, credited.get(line.credits_line), name) for line in lines]
        store_lines(connection, note_id, rows, taxed)
    connection.execute(
        "INSERT INTO stripe_credit_notes VALUES (%s, %s, %s, %s)",
        [note_id, note.to_balance, note.refunded, note.out_of_band],
    )


def _credit_row(line: CreditLine, credited: Any, subscription: str | None) -> LineRow:
    row = LineRow(
        "adjustment", "credit", "stripe", line.id, line.description, -line.quantity, -line.amount
    )
    if credited is None:
        return replace(row, subscription=subscription)
    where = {"adjusts_invoice": credited.invoice, "adjusts_position": credited.position}
    return replace(row, **usage_of(credited), **where)


def _correction_row(
    connection: Connection, note: StripeCreditNote, note_id: int, known: Any, corrected: Any
) -> LineRow:
    """It adjusts nothing, or rating would take it for a person's credit and deduct it again."""
    [line] = note.lines
    description = note.payload.get("memo") or line.description
    if note.tag is None:
        first = connection.execute(
            "SELECT invoice AS rest_of_invoice, position AS rest_of_position FROM stripe_tags"
            " WHERE measurement = %s ORDER BY invoice LIMIT 1",
            [note.rest_of],
        ).fetchone()
        row = LineRow(
            "usage", "usage_correction", "onerater", line.id, description, 0, -line.amount
        )
        return replace(row, **usage_of(corrected), **(first._asdict() if first else {}))
    tag, is_linked = note.tag, known is not None and known.invoiced_on is None
    if is_linked:
        land(connection, note_id, {tag.measurement: line.id})
    where = (note.invoice, line.id, line.id, note_id, 1)
    about = (tag.measurement, tag.subscription, tag_as_json(tag))
    copy_rows(connection, "stripe_tags", TAG_COLUMNS, [(*where, *about)])
    if known is None:
        hold_for_unknown_tags(connection, {tag.subscription})
    return usage_row(known or tag, line.id, description, -line.amount, is_linked)
