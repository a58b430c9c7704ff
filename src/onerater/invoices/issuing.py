"""Turning drafts into numbered, final invoices and credit notes."""

from collections.abc import Callable, Sequence
from datetime import date, timedelta
from decimal import Decimal

import msgspec

from onerater.catalog.days import seller_days
from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.currencies.documents import fix_rates
from onerater.invoices.drafts import Draft
from onerater.invoices.lines import ZERO, Line, LineKey
from onerater.invoices.numbering import Number, payment_reference, take_numbers
from onerater.invoices.settlement import settle
from onerater.invoices.store.invoice_lines import StoredLine, store_lines
from onerater.invoices.store.invoice_taxes import StoredTax, store_taxes
from onerater.invoices.store.invoices import NewInvoice, draw_invoice_ids, store_invoices
from onerater.invoices.store.line_corrections import StoredCorrection, store_corrections
from onerater.invoices.withholding import queue_issued
from onerater.journal.store.journal import post_documents
from onerater.languages.phrases import Wording, to_stored
from onerater.subscriptions.customer_details import buyer_snapshot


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
    ids = draw_invoice_ids(connection, len(drafts))
    # Read after the series is locked, so that a later number never has an earlier time.
    now, rows = engine.now(), []
    today = seller_days(book).day_of(now)
    for draft, invoice_id in zip(drafts, ids, strict=True):
        number = next(numbers[draft.kind])
        draft.key.id, draft.key.number = invoice_id, number.text
        rows.append(_invoice_row(draft, number, book, now.isoformat(), draft.issue_date or today))
        for line in draft.lines:
            if line.measurement:
                line.measurement.invoiced_on = draft.id
    store_invoices(connection, rows)
    store_measurements()
    _store_lines(connection, book, drafts)
    post_documents(connection, ids)
    settle(connection, engine, drafts)
    accounting = book.seller.books_currency
    foreign = {each.id: each.exchange_rate for each in drafts if each.currency != accounting}
    fix_rates(connection, accounting, foreign)
    queue_issued(connection, engine, [draft.id for draft in drafts if draft.total])


def due_date(draft: Draft, book: PriceBook, today: date) -> date | None:
    if draft.kind == "credit_note":
        return None
    days = draft.customer.payment_terms_days
    return today + timedelta(days=book.seller.payment_terms_days if days is None else days)


def _store_lines(connection: Connection, book: PriceBook, drafts: Sequence[Draft]) -> None:
    worded = ((draft, draft.words(book.seller)) for draft in drafts)
    rows = (_line_row(draft, line, words) for draft, words in worded for line in draft.lines)
    store_lines(connection, rows)
    taxes = [
        StoredTax(draft.id, position, *each.rule, each.net, each.tax, each.tax_given_back)
        for draft in drafts
        for position, each in enumerate(draft.taxes, 1)
    ]
    store_taxes(connection, taxes)
    corrections = (
        StoredCorrection(*line.key.stored, *each.of.stored, each.amount, each.tax, each.is_inferred)
        for draft in drafts
        for line in draft.lines
        for each in line.corrects
    )
    store_corrections(connection, corrections)


def _invoice_row(
    draft: Draft, number: Number, book: PriceBook, now: str, today: date
) -> NewInvoice:
    kind, total, words = draft.kind, draft.total, draft.words(book.seller)
    only_rate = draft.taxes[0].rule if len(draft.taxes) == 1 else (None, None, None)
    return NewInvoice(
        draft.id,
        number.text,
        kind,
        draft.customer.id,
        msgspec.json.encode(buyer_snapshot(draft.customer) | {"language": words.language}).decode(),
        now,
        today,
        due_date(draft, book, today),
        draft.currency,
        len(draft.lines),
        draft.subtotal,
        draft.tax,
        total,
        max(total, ZERO),
        "open" if total > 0 else "paid",
        payment_reference(number.text) if kind == "invoice" else None,
        draft.po_number,
        words.text_of(draft.note) if draft.note else None,
        number.series,
        number.sequence,
        draft.subscription,
        draft.credits.id if draft.credits else None,
        draft.replaces.id if draft.replaces else None,
        book.version,
        *only_rate,
    )


def _line_row(draft: Draft, line: Line, words: Wording) -> StoredLine:
    assert line.tax is not None
    return StoredLine(
        *line.key.stored,
        line.kind,
        line.type,
        "onerater",
        words.text_of(line.wording),
        Decimal(line.quantity),
        line.amount,
        line.unit_price,
        draft.subscription,
        line.meter,
        line.rate,
        line.period_start,
        line.period_end,
        line.plan,
        line.catalog_version,
        line.negotiated_price,
        line.measurement.id if line.measurement else None,
        line.term,
        line.item,
        line.seats,
        line.seat_price,
        *_named(line.adjusts),
        *_named(line.rest_of),
        line.tax.category,
        line.tax.percent,
        line.tax.exemption_reason,
        to_stored(line.wording),
    )


def _named(line: LineKey | None) -> tuple[int | None, int | None]:
    return line.stored if line else (None, None)
