"""Open invoices of an earlier system, kept so that their payments match."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import NamedTuple, Self

import msgspec
from pydantic import model_validator

from onerater.catalog.days import load_days
from onerater.core.activity import record_activity
from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.core.engine import Engine
from onerater.core.inputs import Id, Input, Text, parse_input
from onerater.errors import InvalidInputError, NotFoundError, OneraterError, RefusedError
from onerater.imports import cells
from onerater.imports.reports import Progress, RowsReport, differences, import_in_batches
from onerater.invoices.numbering import bare
from onerater.invoices.store.invoice_lines import StoredLine, store_lines
from onerater.invoices.store.invoice_taxes import StoredTax, store_taxes
from onerater.invoices.store.invoices import NewInvoice, draw_invoice_ids, store_invoices
from onerater.invoices.store.number_series import Series, load_series, lock_series
from onerater.journal.store.journal import post_documents
from onerater.ledger.entries import post_entries
from onerater.ledger.store.ledger_entries import LedgerEntry
from onerater.rating.money import parse_money
from onerater.spreadsheets import DateOrder, DecimalMark, Row, Table, open_table
from onerater.spreadsheets.table import Source
from onerater.subscriptions.customer_details import Customer, buyer_snapshot
from onerater.subscriptions.store.customers import load_customers

REQUIRED = ("number", "customer", "currency", "total")
OPTIONAL = ("tax", "amount_due", "issue_date", "due_date", "reference", "po_number")
PAID_BEFORE = "paid before the import"

_AMOUNTS = ("total", "tax", "amount_due")
_DATES = ("issue_date", "due_date")
_DESCRIPTION = "Invoice from an earlier system"

_STORED = """
    SELECT number, series, customer, currency, total, tax, issue_date, due_date,
           reference, po_number,
           total + (SELECT coalesce(sum(amount), 0) FROM ledger_entries e
                    WHERE e.invoice = i.id AND e.note = %s AND e.reverses IS NULL) AS amount_due
    FROM invoices i WHERE number = ANY(%s::text[]) AND issuer = 'onerater'
"""


class _Stored(NamedTuple):
    number: str
    series: int | None
    customer: str
    currency: str
    total: Decimal
    tax: Decimal
    issue_date: date
    due_date: date | None
    reference: str | None
    po_number: str | None
    # At the import.
    amount_due: Decimal


class _OldInvoice(Input):
    number: Id
    customer: Id
    currency: str
    total: Decimal
    tax: Decimal | None = None
    amount_due: Decimal | None = None
    issue_date: date | None = None
    due_date: date | None = None
    reference: Id | None = None
    po_number: Text | None = None

    @model_validator(mode="after")
    def _is_open(self) -> Self:
        if self.total <= 0:
            raise ValueError("total must be above zero; take a credit note off its amount_due")
        if not 0 <= (self.tax or 0) < self.total:
            raise ValueError("tax must be at least zero and below the total, which includes it")
        if self.amount_due is not None and not 0 < self.amount_due <= self.total:
            raise ValueError("amount_due must be above zero and at most the total")
        if self.issue_date and self.due_date and self.due_date < self.issue_date:
            raise ValueError("due_date is before issue_date")
        return self


def import_invoices(
    engine: Engine,
    source: Source,
    *,
    date_order: DateOrder | None = None,
    decimal_mark: DecimalMark | None = None,
    progress: Progress = lambda done, total: None,
) -> RowsReport:
    """Stores the good rows and reports the rest. It can be run again with the same file."""
    with open_table(source, REQUIRED, OPTIONAL) as table:
        report = RowsReport(dry_run=engine.is_preview, unknown_columns=list(table.unknown_columns))
        reader = _Reader(table, date_order, decimal_mark)
        total = cells.check_file(table, reader.invoice)
        importer = _Importer(engine, reader, report)
        import_in_batches(engine, table, importer, progress=lambda done: progress(done, total))
    return report


class _Reader:
    def __init__(self, table: Table, order: DateOrder | None, mark: DecimalMark | None) -> None:
        self._dates = table.dates(*_DATES, order=order)
        self._numbers = table.numbers(*_AMOUNTS, decimal_mark=mark)

    def invoice(self, row: Row) -> _OldInvoice:
        line, texts = row
        values: dict[str, object] = {name: text for name, text in texts.items() if text}
        values |= {name: self._dates.read_day(texts[name], line) for name in _DATES if texts[name]}
        amounts = {name: self._numbers.read(texts[name], line) for name in _AMOUNTS if texts[name]}
        cells.require(row, REQUIRED)
        cells.check_ids(row, ("number", "customer", "reference"))
        values["currency"] = currency = texts["currency"].upper()
        for name, amount in amounts.items():
            values[name] = parse_money(f"{amount:f}", currency)
            # 1.000 euros is a thousand, in a file that happens not to show it.
            if amount.as_tuple().exponent == -3 and str(values[name]) != str(amount):
                raise InvalidInputError(
                    f"{name}: {texts[name]!r} has three decimals, which {currency} has not."
                    " Write it like 1000.00, or set the decimal mark."
                )
        if texts["reference"]:
            values["reference"] = "".join(texts["reference"].upper().split())
        return parse_input(_OldInvoice, values)


@dataclass
class _Importer:
    engine: Engine
    reader: _Reader
    report: RowsReport

    def __call__(self, connection: Connection, rows: list[Row]) -> None:
        lock_series(connection)
        series = load_series(connection)
        customers = load_customers(connection, {row.cells["customer"] for row in rows})
        numbers = text_array(row.cells["number"] for row in rows)
        stored = {
            s.number: s._asdict()
            for s in fetch_all(connection, _Stored, _STORED, [PAID_BEFORE, numbers])
        }
        fresh, today = [], load_days(connection).day_of(self.engine.now())
        for row in rows:
            try:
                invoice = self.reader.invoice(row)
                if invoice.number in stored:
                    _refuse_a_difference(invoice, stored[invoice.number])
                    self.report.unchanged += 1
                    continue
                _check_new(invoice, customers, series, today)
            except OneraterError as error:
                self.report.reject(row.line, row.cells["number"], error)
            else:
                stored[invoice.number] = {**dict(invoice), "series": None}
                fresh.append(invoice)
        if fresh:
            _insert(connection, self.engine, fresh, customers)
            self.report.created += len(fresh)


def _refuse_a_difference(invoice: _OldInvoice, stored: dict[str, object]) -> None:
    if stored["series"] is not None:
        raise RefusedError(f"we have issued an invoice {invoice.number} ourselves.")
    if difference := differences(invoice.model_dump(exclude_none=True), stored):
        raise RefusedError(
            f"invoice {invoice.number} was imported otherwise: {difference}. An invoice is final;"
            " record a payment or write it off instead."
        )


def _check_new(
    invoice: _OldInvoice, customers: dict[str, Customer], series: Sequence[Series], today: date
) -> None:
    if invoice.customer not in customers:
        raise NotFoundError(
            f"there is no customer {invoice.customer!r}; import their subscription first."
        )
    if invoice.issue_date and not 2000 <= invoice.issue_date.year <= today.year + 1:
        raise InvalidInputError(f"issue_date {invoice.issue_date} cannot be right.")
    for one in series:
        sequence = _sequence_in(one, invoice.number)
        if sequence is None or sequence < one.first:
            continue
        if sequence < one.next:
            raise RefusedError(f"we have issued {one.number(sequence)} ourselves.")
        if one.is_current:
            kind = "" if one.kind == "invoice" else f" --kind {one.kind}"
            raise RefusedError(
                f"our own numbers would reach {invoice.number}. Move them past the old system's"
                f" last number first: onerater numbering start{kind} --prefix '{one.prefix}'"
                f" --digits {one.digits} --next NUMBER"
            )


def _sequence_in(series: Series, number: str) -> int | None:
    """Returns the number's place in the series, if it has one, whatever its case or punctuation."""
    prefix, text = bare(series.prefix), bare(number)
    digits = text.removeprefix(prefix)
    if not text.startswith(prefix) or not digits.isdigit() or len(digits) > max(series.digits, 9):
        return None
    return int(digits) if digits == f"{int(digits):0{series.digits}}" else None


def _insert(
    connection: Connection,
    engine: Engine,
    invoices: Sequence[_OldInvoice],
    customers: dict[str, Customer],
) -> None:
    ids = draw_invoice_ids(connection, len(invoices))
    rows, lines, taxes, payments = [], [], [], []
    days = load_days(connection)
    for old, invoice_id in zip(invoices, ids, strict=True):
        tax, owner = old.tax or Decimal(0), (old.customer, old.currency)
        issued_at, day = engine.now(), days.day_of(engine.now())
        if old.issue_date or old.due_date:
            day = old.issue_date or min(old.due_date or day, day)
            issued_at = days.start_of(day)
        net = old.total - tax
        row = NewInvoice(
            id=invoice_id,
            number=old.number,
            kind="invoice",
            customer=old.customer,
            buyer=msgspec.json.encode(buyer_snapshot(customers[old.customer])).decode(),
            issued_at=issued_at.isoformat(),
            issue_date=day,
            due_date=old.due_date or day,
            currency=old.currency,
            line_count=1,
            subtotal=net,
            tax=tax,
            total=old.total,
            amount_due=old.total,
            status="open",
            reference=old.reference,
            po_number=old.po_number,
        )
        rows.append(row)
        lines.append(
            StoredLine(
                invoice_id, 1, "adjustment", "imported", "onerater", _DESCRIPTION, Decimal(1), net
            )
        )
        taxes.append(StoredTax(invoice_id, 1, None, None, None, net, tax))
        paid = old.total - (old.amount_due or old.total)
        payments.append(
            LedgerEntry(*owner, "payment", -paid, issued_at, invoice_id, note=PAID_BEFORE)
        )
    store_invoices(connection, rows)
    store_lines(connection, lines)
    store_taxes(connection, taxes)
    post_documents(connection, ids)
    post_entries(connection, engine, payments)
    numbers = [old.number for old in invoices]
    record_activity(connection, engine, "invoices imported", "import", numbers=numbers)
