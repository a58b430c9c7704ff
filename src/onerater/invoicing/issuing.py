"""Turning drafts into numbered, final invoices and credit notes."""

from collections.abc import Callable, Sequence
from datetime import date, timedelta
from decimal import Decimal

import msgspec

from onerater.catalog.pricebook import PriceBook
from onerater.days import seller_days
from onerater.db.bulk import copy_rows
from onerater.db.pool import Connection
from onerater.engine import Engine
from onerater.invoicing.drafts import Draft, Line
from onerater.invoicing.numbering import Number, payment_reference, take_numbers
from onerater.mail.outbox import queue_issued
from onerater.receivables.ledger import APPLIED_AT_ISSUE, LedgerEntry, credit_balances, post_entries
from onerater.subscriptions.customers import buyer_snapshot

_INVOICE_COLUMNS = """
    id, number, series, sequence, issuer, kind, customer, subscription, credits, issued_at,
    issue_date, due_date, currency, line_count, subtotal, tax, total, tax_category, tax_percent,
    tax_exemption_reason, catalog_version, buyer, po_number, note, reference, amount_due, status
"""
_LINE_COLUMNS = """
    invoice, position, kind, rater, subscription, meter, description, quantity, unit_price, amount,
    period_start, period_end, plan, catalog_version, negotiated_price, measurement,
    adjusts_invoice, adjusts_position
"""
_LINE_TYPES = """
    int8 int4 text text text text text numeric numeric numeric
    timestamptz timestamptz text int4 int8 uuid
    int8 int4
"""
_ZERO = Decimal(0)


def issue(
    connection: Connection,
    engine: Engine,
    book: PriceBook,
    drafts: Sequence[Draft],
    store_measurements: Callable[[], None] = lambda: None,
) -> None:
    """Numbers and stores the drafts in order, and spends customers' credit on them.

    `store_measurements` runs once `invoiced_on` is set in memory and before the lines are written.
    The ledger entries of a credit note that names its invoice are the caller's to post.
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
        draft.id, draft.number = invoice_id, number.text
        rows.append(_invoice_row(draft, number, book, now.isoformat(), today))
        for position, line in enumerate(draft.lines, 1):
            if line.key:
                line.key.invoice, line.key.position = draft.id, position
            if line.measurement:
                line.measurement.invoiced_on = draft.id
    copy_rows(connection, "invoices", _INVOICE_COLUMNS, rows)
    store_measurements()
    lines = [_line_row(d, n, line) for d in drafts for n, line in enumerate(d.lines, 1)]
    copy_rows(connection, "invoice_lines", _LINE_COLUMNS, lines, _LINE_TYPES)
    _settle_with_credit(connection, engine, drafts)
    queue_issued(connection, engine, [draft.id for draft in drafts if draft.total])


def spend_credit(drafts: Sequence[Draft], credit: dict[tuple[str, str], Decimal]) -> list[Decimal]:
    """How much credit each draft takes, in order. A negative total adds to `credit`."""
    spent = []
    for draft in drafts:
        account = (draft.customer.id, draft.currency)
        taken = _ZERO if draft.credits else min(credit.get(account, _ZERO), draft.total)
        if taken:
            credit[account] = credit.get(account, _ZERO) - taken
        spent.append(max(taken, _ZERO))
    return spent


def due_date(draft: Draft, book: PriceBook, today: date) -> date | None:
    if draft.kind == "credit_note":
        return None
    days = draft.customer.payment_terms_days
    return today + timedelta(days=book.seller.payment_terms_days if days is None else days)


def _settle_with_credit(connection: Connection, engine: Engine, drafts: Sequence[Draft]) -> None:
    credit = credit_balances(connection, {draft.customer.id for draft in drafts}, lock=True)
    now, entries = engine.now(), []
    for draft, spent in zip(drafts, spend_credit(drafts, credit), strict=True):
        owner = (draft.customer.id, draft.currency)
        if draft.total < 0 and not draft.credits:
            entries.append(
                LedgerEntry(*owner, "credit_note", draft.total, now, credit_note=draft.id)
            )
        elif spent:
            entries.append(LedgerEntry(*owner, "credit_applied", spent, now))
            entries.append(
                LedgerEntry(*owner, "credit_applied", -spent, now, draft.id, note=APPLIED_AT_ISSUE)
            )
    post_entries(connection, engine, entries)


def _invoice_row(
    draft: Draft, number: Number, book: PriceBook, now: str, today: date
) -> tuple[object, ...]:
    kind, total = draft.kind, draft.total
    return (
        draft.id,
        number.text,
        number.series,
        number.sequence,
        "onerater",
        kind,
        draft.customer.id,
        draft.subscription,
        draft.credits,
        now,
        today,
        due_date(draft, book, today),
        draft.currency,
        len(draft.lines),
        draft.subtotal,
        draft.tax,
        total,
        *draft.tax_rule,
        book.version,
        msgspec.json.encode(buyer_snapshot(draft.customer)).decode(),
        draft.po_number,
        draft.note,
        payment_reference(number.text) if kind == "invoice" else None,
        max(total, _ZERO),
        "open" if total > 0 else "paid",
    )


def _line_row(draft: Draft, position: int, line: Line) -> tuple[object, ...]:
    return (
        draft.id,
        position,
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
        line.adjusts and line.adjusts.invoice,
        line.adjusts and line.adjusts.position,
    )
