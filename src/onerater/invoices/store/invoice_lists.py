"""Choosing the invoices of a list, a page at a time."""

from datetime import date, datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.core.paging import contains_pattern
from onerater.invoices.store.invoices import Invoice, InvoiceFilter, InvoiceStatus
from onerater.rating.raters import Rater


class Listed(NamedTuple):
    """What a long list needs of a document."""

    id: int
    issued_at: datetime
    line_count: int
    number: str
    issue_date: date
    issuer: Rater
    customer: str
    status: InvoiceStatus
    total: Decimal
    amount_due: Decimal
    currency: str


def choose_invoices(
    connection: Connection,
    which: InvoiceFilter,
    today: date,
    last: Invoice | Listed | None,
    limit: int,
) -> list[Listed]:
    """Returns a page of the chosen documents. `last` is the one that ended the page before."""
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
    return fetch_all(
        connection,
        Listed,
        f"SELECT {', '.join(Listed._fields)} FROM invoices WHERE {conditions or 'true'}"
        f" ORDER BY issued_at {order}, id {order} LIMIT %(limit)s",
        dict(which)
        | {"search": which.search and contains_pattern(which.search)}
        | {"today": today, "limit": limit}
        | ({"after_time": last.issued_at, "after_id": last.id} if last else {}),
        # The best index depends on the values: most invoices may be open, or hardly any.
        prepare=False,
    )
