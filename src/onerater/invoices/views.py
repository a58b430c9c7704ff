"""Invoices and credit notes of both issuers, as users see them."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from onerater.catalog.days import today
from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Input, Text
from onerater.core.paging import PAGE_SIZE_MAX, Page, contains_pattern
from onerater.invoices.line_views import (
    GivenBack,
    LineView,
    StoredLines,
    TaxView,
)
from onerater.invoices.store.invoices import InvoiceStatus, find_invoice
from onerater.rating.money import format_money, format_quantity
from onerater.rating.raters import Rater

_LINES_PER_PAGE_MAX = 20_000


class Amounts(BaseModel):
    """What an issued document and a preview share. A credit note's amounts are negative."""

    kind: Literal["invoice", "credit_note"]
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
    po_number: str | None
    note: str | None
    credits: str | None = Field(description="The number of the invoice that this one credits.")
    replaces: str | None = Field(description="The invoice that was cancelled to make way for it.")
    replaced_by: str | None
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


class InvoiceFilter(Input):
    customer: Text | None = None
    subscription: Text | None = None
    issuer: Rater | None = None
    status: InvoiceStatus | None = None
    kind: Literal["invoice", "credit_note"] | None = None
    overdue: bool = False
    disputed: bool = False
    issued_from: date | None = None
    issued_before: date | None = None
    search: Text | None = Field(
        default=None, description="Part of a number or of a customer's id or name."
    )
    newest_first: bool = False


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
    """Oldest first, unless the filter says otherwise. Very long invoices make a shorter page."""
    day = today(engine)
    with engine.db.connection() as connection:
        last = find_invoice(connection, after) if after else None
        rows = _chosen(connection, day, which, "id, line_count", last, limit + 1)
        items = view_invoices(connection, next(_id_batches(rows[:limit])))
    following = (items[-1].stripe_id or items[-1].number) if len(rows) > len(items) else None
    return Page[InvoiceView](items=items, next=following)


def all_invoices(engine: Engine, which: InvoiceFilter | None = None) -> Iterator[InvoiceView]:
    """Every page in turn, so memory stays flat."""
    for rows in _pages(engine, which, "id, issued_at, line_count"):
        for ids in _id_batches(rows):
            with engine.db.connection() as connection:
                views = view_invoices(connection, ids)
            yield from views


def invoice_summaries(engine: Engine, which: InvoiceFilter) -> Iterator[InvoiceSummary]:
    """The same invoices as `all_invoices`, without reading their lines."""
    columns = (
        "id, issued_at, issue_date, number, issuer, customer, status, total, amount_due, currency"
    )
    for rows in _pages(engine, which, columns):
        for _, _, day, number, issuer, customer, status, total, due, currency in rows:
            amounts = format_money(total, currency), format_money(due, currency)
            yield InvoiceSummary(number, day, issuer, customer, status, *amounts, currency)


def _id_batches(rows: Sequence[Any]) -> Iterator[list[int]]:
    """At least one, and none with more lines than is reasonable to hold."""
    ids: list[int] = []
    lines = 0
    for row in rows:
        if ids and lines + row.line_count > _LINES_PER_PAGE_MAX:
            yield ids
            ids, lines = [], 0
        ids.append(row.id)
        lines += row.line_count
    yield ids


def _pages(engine: Engine, which: InvoiceFilter | None, columns: str) -> Iterator[list[Any]]:
    last, day = None, today(engine)
    while True:
        with engine.db.connection() as connection:
            rows = _chosen(connection, day, which, columns, last, PAGE_SIZE_MAX)
        yield rows
        if len(rows) < PAGE_SIZE_MAX:
            return
        last = rows[-1]


def _chosen(
    connection: Connection,
    day: date,
    which: InvoiceFilter | None,
    columns: str,
    last: Any,
    limit: int,
) -> list[Any]:
    """`last` is the row that the page before ended with, if any."""
    which = which or InvoiceFilter()
    beyond, order = ("<", "DESC") if which.newest_first else (">", "ASC")
    filters = {
        "customer = %(customer)s": which.customer,
        # Only the customer is indexed, which keeps the sweep's writes down.
        "subscription = %(subscription)s AND customer ="
        " (SELECT customer FROM subscriptions WHERE id = %(subscription)s)": which.subscription,
        "issuer = %(issuer)s": which.issuer,
        "status = %(status)s": which.status,
        "kind = %(kind)s": which.kind,
        "status = 'open' AND due_date < %(today)s": which.overdue,
        "disputed_at IS NOT NULL": which.disputed,
        # The day of issue is within one of the instant's in UTC, which lets its index serve.
        "issue_date >= %(issued_from)s"
        " AND issued_at >= %(issued_from)s::date - 1": which.issued_from,
        "issue_date < %(issued_before)s"
        " AND issued_at < %(issued_before)s::date + 1": which.issued_before,
        "(number ILIKE %(search)s OR customer ILIKE %(search)s"
        " OR buyer ->> 'name' ILIKE %(search)s)": which.search,
        f"(issued_at, id) {beyond} (%(after_time)s, %(after_id)s)": last,
    }
    conditions = " AND ".join(condition for condition, value in filters.items() if value)
    return connection.execute(
        f"SELECT {columns} FROM invoices WHERE {conditions or 'true'}"
        f" ORDER BY issued_at {order}, id {order} LIMIT %(limit)s",
        dict(which)
        | {"search": which.search and contains_pattern(which.search)}
        | {"today": day, "limit": limit}
        | ({"after_time": last.issued_at, "after_id": last.id} if last else {}),
        # The best index depends on the values: most invoices may be open, or hardly any.
        prepare=False,
    ).fetchall()


def view_invoices(connection: Connection, ids: Sequence[int]) -> list[InvoiceView]:
    """In the order of `ids`."""
    rows = connection.execute(
        """
        SELECT i.*, (SELECT number FROM invoices c WHERE c.id = i.credits) AS credited_number,
               (SELECT number FROM invoices r WHERE r.id = i.replaces) AS replaced_number,
               (SELECT number FROM invoices r WHERE r.replaces = i.id) AS replaced_by
        FROM invoices i WHERE id = ANY(%s::bigint[])
        """,
        [text_array(map(str, ids))],
    ).fetchall()
    lines = StoredLines(connection, ids)
    views = {row.id: _invoice_view(row, lines) for row in rows}
    return [views[invoice_id] for invoice_id in ids]


def _invoice_view(row: Any, lines: StoredLines) -> InvoiceView:
    fields = row._asdict()
    for name in ("subtotal", "discount", "tax", "total", "amount_due"):
        fields[name] = format_money(fields[name], row.currency)
    fields["tax_percent"] = None if row.tax_percent is None else format_quantity(row.tax_percent)
    fields["customer_name"] = row.buyer.get("name", row.customer)
    fields["credits"], fields["replaces"] = row.credited_number, row.replaced_number
    fields["lines"], fields["taxes"] = lines.views(row), lines.taxes(row)
    return InvoiceView(**fields, given_back=lines.given_back(row))
