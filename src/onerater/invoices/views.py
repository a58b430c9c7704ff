"""Invoices and credit notes of both issuers, as users see them."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime
from typing import NamedTuple

from pydantic import BaseModel, Field

from onerater.catalog.days import today
from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_pairs
from onerater.core.engine import Engine
from onerater.core.paging import PAGE_SIZE_MAX, Page
from onerater.currencies.views import AccountingTax, accounting_taxes
from onerater.documents.model import DocumentKind
from onerater.invoices.line_views import (
    GivenBack,
    LineView,
    StoredLines,
    TaxView,
)
from onerater.invoices.store.invoice_lists import Listed, choose_invoices
from onerater.invoices.store.invoices import (
    INVOICE,
    Invoice,
    InvoiceFilter,
    InvoiceStatus,
    find_invoice,
)
from onerater.languages.names import Language
from onerater.rating.money import format_money, format_quantity
from onerater.rating.raters import Rater
from onerater.subscriptions.customer_details import language_on_invoice

_LINES_PER_PAGE_MAX = 20_000

_WITH_TIES = f"""
    SELECT {INVOICE}, (SELECT number FROM invoices c WHERE c.id = i.credits) AS credits,
           (SELECT number FROM invoices r WHERE r.id = i.replaces) AS replaces,
           (SELECT number FROM invoices r WHERE r.replaces = i.id) AS replaced_by,
           (SELECT max(applied_at) FROM contracts c WHERE c.subscription = i.subscription)
               AS contract_applied_at,
           (SELECT json_build_object('ends_at', ends_at, 'period', rest_of_period_minimum::text,
                                     'phase', rest_of_phase_minimum::text)
            FROM subscriptions s WHERE s.id = i.subscription
              AND coalesce(rest_of_period_minimum, rest_of_phase_minimum) IS NOT NULL)
               AS rest_of_minimums
    FROM invoices i WHERE id = ANY(%s::bigint[])
"""


class _Ties(NamedTuple):
    """The documents that one is tied to, by number, and what a restore needs of its contract."""

    credits: str | None
    replaces: str | None
    replaced_by: str | None
    contract_applied_at: datetime | None
    rest_of_minimums: dict[str, str | None] | None


class Amounts(BaseModel):
    """What an issued document and a preview share. A credit note's amounts are negative."""

    kind: DocumentKind
    customer: str
    customer_name: str
    subscription: str | None
    currency: str
    subtotal: str
    tax: str
    total: str
    amount_due: str
    lines: list[LineView]
    taxes: list[TaxView] = Field(default=[], description="The tax, rate by rate.")


class InvoiceView(Amounts):
    number: str
    issuer: Rater
    status: InvoiceStatus
    reference: str | None
    issued_at: datetime
    issue_date: date = Field(description="In the seller's time zone.")
    due_date: date | None
    discount: str = Field(description="Taken off by Stripe, between subtotal and total.")
    tax_category: str | None = Field(description="Null if it has several rates: see `taxes`.")
    tax_percent: str | None
    accounting_tax: AccountingTax | None = Field(
        default=None, description="Null in the accounting currency, and while its rate is missing."
    )
    language: Language | None = Field(description="Null on Stripe's documents and imported ones.")
    po_number: str | None
    note: str | None
    credits: str | None = Field(description="The number of the invoice that this one credits.")
    replaces: str | None = Field(description="The invoice that was cancelled to make way for it.")
    replaced_by: str | None
    contract_applied_at: datetime | None = Field(
        description="When its subscription's contract was last applied. A restore checks it."
    )
    rest_of_minimums: dict[str, str | None] | None = Field(
        description="For a restore: its subscription's early end, and the minimums owed beyond it."
    )
    given_back: list[GivenBack] = Field(description="The credits and corrections of its lines.")
    disputed_at: datetime | None
    stripe_id: str | None
    stripe_url: str | None


class InvoiceSummary(NamedTuple):
    number: str
    issued_on: date
    issuer: Rater
    customer: str
    status: InvoiceStatus
    total: str
    amount_due: str
    currency: str


def get_invoice(engine: Engine, number: str) -> InvoiceView:
    with engine.db.connection() as connection:
        return view_invoices(connection, [find_invoice(connection, number).id])[0]


def list_invoices(
    engine: Engine,
    which: InvoiceFilter | None = None,
    *,
    after: str | None = None,
    limit: int = 100,
) -> Page[InvoiceView]:
    """Lists a page, by default the oldest first. Very long invoices make a shorter page."""
    day = today(engine)
    with engine.db.connection() as connection:
        last = find_invoice(connection, after) if after else None
        rows = choose_invoices(connection, which or InvoiceFilter(), day, last, limit + 1)
        items = view_invoices(connection, next(_id_batches(rows[:limit])))
    following = (items[-1].stripe_id or items[-1].number) if len(rows) > len(items) else None
    return Page[InvoiceView](items=items, next=following)


def all_invoices(engine: Engine, which: InvoiceFilter | None = None) -> Iterator[InvoiceView]:
    """Yields every chosen invoice, reading a page at a time so that memory stays flat."""
    for rows in _pages(engine, which or InvoiceFilter()):
        for ids in _id_batches(rows):
            with engine.db.connection() as connection:
                views = view_invoices(connection, ids)
            yield from views


def invoice_summaries(engine: Engine, which: InvoiceFilter) -> Iterator[InvoiceSummary]:
    """Yields the same invoices as `all_invoices`, without reading their lines."""
    for rows in _pages(engine, which):
        for _, _, _, number, day, issuer, customer, status, total, due, currency in rows:
            amounts = format_money(total, currency), format_money(due, currency)
            yield InvoiceSummary(number, day, issuer, customer, status, *amounts, currency)


def _id_batches(rows: Sequence[Listed]) -> Iterator[list[int]]:
    """Splits the ids into one or more batches, each of a bounded number of lines."""
    ids: list[int] = []
    lines = 0
    for row in rows:
        if ids and lines + row.line_count > _LINES_PER_PAGE_MAX:
            yield ids
            ids, lines = [], 0
        ids.append(row.id)
        lines += row.line_count
    yield ids


def _pages(engine: Engine, which: InvoiceFilter) -> Iterator[list[Listed]]:
    last, day = None, today(engine)
    while True:
        with engine.db.connection() as connection:
            rows = choose_invoices(connection, which, day, last, PAGE_SIZE_MAX)
        yield rows
        if len(rows) < PAGE_SIZE_MAX:
            return
        last = rows[-1]


def view_invoices(connection: Connection, ids: Sequence[int]) -> list[InvoiceView]:
    """Returns the views of these documents, in the order of `ids`."""
    rows = fetch_pairs(connection, Invoice, _Ties, _WITH_TIES, [text_array(map(str, ids))])
    lines = StoredLines(connection, ids)
    views = {row.id: _invoice_view(row, ties, lines) for row, ties in rows}
    currencies = {row.id: row.currency for row, _ in rows}
    for invoice_id, tax in accounting_taxes(connection, currencies).items():
        views[invoice_id].accounting_tax = tax
    return [views[invoice_id] for invoice_id in ids]


def _invoice_view(row: Invoice, ties: _Ties, lines: StoredLines) -> InvoiceView:
    fields = row._asdict()
    for name in ("subtotal", "discount", "tax", "total", "amount_due"):
        fields[name] = format_money(fields[name], row.currency)
    fields["tax_percent"] = None if row.tax_percent is None else format_quantity(row.tax_percent)
    fields["customer_name"] = row.buyer.get("name", row.customer)
    fields["language"] = language_on_invoice(row.buyer) if row.series else None
    fields |= ties._asdict()
    fields["lines"], fields["taxes"] = lines.views(row), lines.taxes(row)
    return InvoiceView(**fields, given_back=lines.given_back(row))
