"""Turning drafts into numbered, final invoices and credit notes."""

from collections.abc import Callable, Sequence
from datetime import date, timedelta

import msgspec

from onerater.catalog.days import seller_days
from onerater.catalog.pricebook import PriceBook
from onerater.core.db.bulk import copy_rows
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.invoices.drafts import Draft
from onerater.invoices.lines import ZERO, Line, LineKey
from onerater.invoices.mail_queue import queue_issued
from onerater.invoices.numbering import Number, payment_reference, take_numbers
from onerater.invoices.settlement import settle
from onerater.subscriptions.customer_details import buyer_snapshot

_INVOICE_COLUMNS = """
    id, number, series, sequence, issuer, kind, customer, subscription, credits, replaces,
    issued_at, issue_date, due_date, currency, line_count, subtotal, tax, total, tax_category,
    tax_percent, tax_exemption_reason, catalog_version, buyer, po_number, note, reference,
    amount_due, status
"""
_LINE_COLUMNS = """
    invoice, position, kind, rater, subscription, meter, description, quantity, unit_price, amount,
    period_start, period_end, plan, catalog_version, negotiated_price, measurement,
    adjusts_invoice, adjusts_position, rest_of_invoice, rest_of_position,
    type, term, seats, seat_price, tax_category, tax_percent, tax_exemption_reason
"""
_LINE_TYPES = """
    int8 int4 text text text text text numeric numeric numeric
    timestamptz timestamptz text int4 int8 uuid
    int8 int4 int8 int4
    text int8 int4 numeric text numeric text
"""
_TAX_COLUMNS = "invoice, position, category, percent, exemption_reason, net, tax, tax_given_back"
_TAX_TYPES = "int8 int4 text numeric text numeric numeric numeric"
_CORRECTION_COLUMNS = """
    invoice, position, corrected_invoice, corrected_position, amount, tax, is_inferred
"""


def issue(
    connection: Connection,
    engine: Engine,
    book: PriceBook,
    drafts: Sequence[Draft],
    store_measurements: Callable[[], None] = lambda: None,
) -> None:
    """Numbers and stores the drafts in order, and settles them.

    `store_measurements` runs once `invoiced_on` is set in memory and before the lines are written.
    """
    numbers = {
        kind: iter(take_numbers(connection, kind, sum(draft.kind == kind for draft in drafts)))
        for kind in ("invoice", "credit_note")
    }
    ids = connection.execute(
        "SELECT nextval('invoices_id_seq') AS id FROM generate_series(1, %s)", [len(drafts)]
    )
    # Read after the series is locked, so that a later number never has an earlier time.
    now, rows = engine.now(), []
    today = seller_days(book).day_of(now)
    for draft, (invoice_id,) in zip(drafts, ids.fetchall(), strict=True):
        number = next(numbers[draft.kind])
        draft.key.id, draft.key.number = invoice_id, number.text
        rows.append(_invoice_row(draft, number, book, now.isoformat(), draft.issue_date or today))
        for line in draft.lines:
            if line.measurement:
                line.measurement.invoiced_on = draft.id
    copy_rows(connection, "invoices", _INVOICE_COLUMNS, rows)
    store_measurements()
    _store_lines(connection, drafts)
    settle(connection, engine, drafts)
    queue_issued(connection, engine, [draft.id for draft in drafts if draft.total])


def due_date(draft: Draft, book: PriceBook, today: date) -> date | None:
    if draft.kind == "credit_note":
        return None
    days = draft.customer.payment_terms_days
    return today + timedelta(days=book.seller.payment_terms_days if days is None else days)


def _store_lines(connection: Connection, drafts: Sequence[Draft]) -> None:
    lines = [_line_row(draft, line) for draft in drafts for line in draft.lines]
    copy_rows(connection, "invoice_lines", _LINE_COLUMNS, lines, _LINE_TYPES)
    taxes = [
        (draft.id, position, *each.rule, each.net, each.tax, each.tax_given_back)
        for draft in drafts
        for position, each in enumerate(draft.taxes, 1)
    ]
    copy_rows(connection, "invoice_taxes", _TAX_COLUMNS, taxes, _TAX_TYPES)
    corrections = [
        (*line.key.stored, *each.of.stored, each.amount, each.tax, each.is_inferred)
        for draft in drafts
        for line in draft.lines
        for each in line.corrects
    ]
    copy_rows(connection, "line_corrections", _CORRECTION_COLUMNS, corrections)


def _invoice_row(
    draft: Draft, number: Number, book: PriceBook, now: str, today: date
) -> tuple[object, ...]:
    kind, total = draft.kind, draft.total
    only_rate = draft.taxes[0].rule if len(draft.taxes) == 1 else (None, None, None)
    return (
        draft.id,
        number.text,
        number.series,
        number.sequence,
        "onerater",
        kind,
        draft.customer.id,
        draft.subscription,
        draft.credits and draft.credits.id,
        draft.replaces and draft.replaces.id,
        now,
        today,
        due_date(draft, book, today),
        draft.currency,
        len(draft.lines),
        draft.subtotal,
        draft.tax,
        total,
        *only_rate,
        book.version,
        msgspec.json.encode(buyer_snapshot(draft.customer)).decode(),
        draft.po_number,
        draft.note,
        payment_reference(number.text) if kind == "invoice" else None,
        max(total, ZERO),
        "open" if total > 0 else "paid",
    )


def _line_row(draft: Draft, line: Line) -> tuple[object, ...]:
    assert line.tax is not None
    return (
        *line.key.stored,
        line.kind,
        "onerater",
        draft.subscription,
        line.meter,
        line.description,
        line.quantity,
        line.unit_price,
        line.amount,
        line.period_start,
        line.period_end,
        line.plan,
        line.catalog_version,
        line.negotiated_price,
        line.measurement and line.measurement.id,
        *_named(line.adjusts),
        *_named(line.rest_of),
        line.type,
        line.term,
        line.seats,
        line.seat_price,
        *line.tax,
    )


def _named(line: LineKey | None) -> tuple[int | None, int | None]:
    return line.stored if line else (None, None)
