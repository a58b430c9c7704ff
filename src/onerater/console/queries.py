"""Reads that only pages need. None counts or sorts a whole table unless its result is stored."""

from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from typing import Any

from dateutil.relativedelta import relativedelta
from pydantic import BaseModel

from onerater.catalog.days import today
from onerater.catalog.model import Plan
from onerater.catalog.pricebook import load_price_book
from onerater.core.db.bulk import text_array
from onerater.core.db.planner import use_indexes
from onerater.core.engine import Engine
from onerater.core.paging import contains_pattern
from onerater.invoices.views import InvoiceView, view_invoices
from onerater.rating.raters import Rater
from onerater.subscriptions.customer_details import Customer
from onerater.subscriptions.store.customers import load_customers

MONTHS_SHOWN = 6
_CUSTOMERS_WALKED_MAX = 3_000


class Billed(BaseModel):
    currency: str
    month: date
    issuer: Rater
    rater: Rater
    amount: Decimal


class Overdue(BaseModel):
    currency: str
    invoices: int
    amount: Decimal


class Takings(BaseModel):
    months: list[date]
    billed: list[Billed]
    overdue: list[Overdue]


def takings(engine: Engine) -> Takings:
    """Lines are net of tax, and credit notes come off. Stripe's void invoices billed nothing."""
    day = today(engine)
    this_month = day.replace(day=1)
    months = [this_month - relativedelta(months=n) for n in reversed(range(MONTHS_SHOWN))]
    billed = """
        SELECT i.currency, date_trunc('month', i.issue_date)::date AS month, i.issuer, l.rater,
               sum(l.amount) AS amount
        FROM invoices i JOIN invoice_lines l ON l.invoice = i.id
        WHERE i.issue_date >= %s AND (i.issuer, i.status) <> ('stripe', 'void')
          AND (i.issuer = 'stripe' OR i.series IS NOT NULL)
        GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4
    """
    overdue = """
        SELECT currency, count(*) AS invoices, sum(amount_due) AS amount FROM invoices
        WHERE status = 'open' AND due_date < %s GROUP BY 1 ORDER BY 2 DESC, 1
    """
    amounts = [Billed(**row._asdict()) for row in _rows(engine, billed, months[0])]
    first = min((each.month for each in amounts), default=this_month)
    return Takings(
        months=[month for month in months if month >= first],
        billed=amounts,
        overdue=[Overdue(**row._asdict()) for row in _rows(engine, overdue, day)],
    )


def are_books_small(engine: Engine) -> bool:
    """Whether any total can be worked out while a page waits."""
    [row] = _rows(
        engine,
        "SELECT NOT EXISTS (SELECT FROM subscriptions OFFSET 200)"
        " AND NOT EXISTS (SELECT FROM invoices OFFSET 3000)"
        " AND (SELECT last_value < 30000 FROM event_seq) AS are_small",
    )
    return bool(row.are_small)


def first_steps(engine: Engine) -> Any:
    return _rows(
        engine,
        "SELECT EXISTS (SELECT FROM catalogs) AS has_catalog,"
        " EXISTS (SELECT FROM customers) AS has_customer,"
        " EXISTS (SELECT FROM subscriptions) AS has_subscription",
    )[0]


def plans_on_sale(engine: Engine) -> dict[str, Plan]:
    with engine.db.connection() as connection:
        return dict(load_price_book(connection).catalog.plans)


def seller_name(engine: Engine) -> str:
    rows = _rows(
        engine, "SELECT content #>> '{seller,name}' FROM catalogs ORDER BY version DESC LIMIT 1"
    )
    return str(rows[0][0]) if rows else ""


def customer_names(engine: Engine, ids: Iterable[str | None]) -> dict[str, str]:
    query = "SELECT id, name FROM customers WHERE id = ANY(%s::text[])"
    return dict(_rows(engine, query, text_array(each for each in ids if each)))


def customer_standing(engine: Engine, ids: Iterable[str]) -> dict[str, Any]:
    """By customer: the raters of their live subscriptions, and what they owe in each currency."""
    query = """
        SELECT c.id,
               ARRAY(SELECT DISTINCT CASE WHEN stripe_sub_id IS NULL THEN 'onerater'
                                          ELSE 'stripe' END
                     FROM subscriptions WHERE customer = c.id AND status || '' <> 'canceled'
                     ORDER BY 1) AS raters,
               ARRAY(SELECT ARRAY[sum(amount_due)::text, currency] FROM invoices
                     WHERE customer = c.id AND status || '' = 'open' GROUP BY currency) AS due
        FROM unnest(%s::text[]) c (id)
    """
    return {row.id: row for row in _rows(engine, query, text_array(ids))}


def search_customers(engine: Engine, text: str, after: str | None, limit: int) -> list[Customer]:
    # The index can find one or two letters only at the start of a word.
    text = f" {text}" if len(text) < 3 and text.isascii() else text
    # Common text soon fills a page in the order of ids, and for any other the index is quicker.
    # The planner cannot choose: it takes matches to be evenly spread, and those by id are not.
    matches = "search_text(id, name, email) LIKE lower(%(pattern)s)"
    walked = f"""
        SELECT id FROM (SELECT id, name, email FROM customers WHERE id > %(after)s
                        ORDER BY id LIMIT {_CUSTOMERS_WALKED_MAX}) following
        WHERE {matches} ORDER BY id LIMIT %(limit)s
    """
    looked_up = f"""
        SELECT id FROM (SELECT id FROM customers WHERE {matches} OFFSET 0) matching
        WHERE id > %(after)s ORDER BY id LIMIT %(limit)s
    """
    asked = {"pattern": contains_pattern(text), "after": after or "", "limit": limit}
    with engine.db.transaction() as connection:
        use_indexes(connection)
        rows = connection.execute(walked, asked, prepare=False).fetchall()
        if len(rows) < limit:
            rows = connection.execute(looked_up, asked, prepare=False).fetchall()
        found = load_customers(connection, [row.id for row in rows])
    return [found[name] for name in sorted(found)]


def search_subscriptions(
    engine: Engine, text: str, customers: Iterable[str], limit: int
) -> list[str]:
    """Those whose id starts so, the one that Stripe knows by it, and these customers' own."""
    query = """
        (SELECT id FROM subscriptions WHERE starts_with(id, %s) ORDER BY id LIMIT %s)
        UNION SELECT id FROM subscriptions WHERE stripe_sub_id = %s OR customer = ANY(%s::text[])
        ORDER BY id LIMIT %s
    """
    return [row.id for row in _rows(engine, query, text, limit, text, text_array(customers), limit)]


def search_invoices(engine: Engine, text: str, limit: int) -> list[InvoiceView]:
    """By the number's digits, so that `inv 12` finds INV-000012, or by Stripe's id."""
    with engine.db.connection() as connection:
        rows = connection.execute(
            """
            SELECT id FROM invoices WHERE number = %(text)s OR stripe_id = %(text)s
               OR significant_digits(number) = nullif(significant_digits(%(text)s), '')
            ORDER BY number <> %(text)s, number LIMIT %(limit)s
            """,
            {"text": text, "limit": limit},
            prepare=False,
        )
        return view_invoices(connection, [row.id for row in rows])


def invoice_setting(engine: Engine, invoice: InvoiceView) -> Any:
    """The zone of its periods, its credit notes and whether it has a PDF."""
    query = """
        SELECT coalesce(s.timezone, i.buyer ->> 'timezone', 'UTC') AS zone,
               i.issuer = 'onerater' AND i.series IS NOT NULL
                                     AND i.catalog_version IS NOT NULL AS has_pdf,
               ARRAY(SELECT coalesce(stripe_id, number) FROM invoices
                     WHERE credits = i.id ORDER BY id) AS credit_notes
        FROM invoices i LEFT JOIN subscriptions s ON s.id = i.subscription
        WHERE i.number = %s AND i.issuer = %s AND i.stripe_id IS NOT DISTINCT FROM %s
    """
    return _rows(engine, query, invoice.number, invoice.issuer, invoice.stripe_id)[0]


def move_under_way(engine: Engine, subscription: str) -> str | None:
    """Where the subscription is going, or "card" while its customer is being asked for one."""
    query = """
        SELECT destination FROM rater_moves WHERE subscription = %s AND state IN ('ready', 'sent')
        UNION ALL SELECT 'card' FROM card_collections WHERE subscription = %s AND state <> 'closed'
    """
    return next((row.destination for row in _rows(engine, query, subscription, subscription)), None)


def next_run_rows(engine: Engine, after_rank: int, limit: int) -> list[Any]:
    query = """
        SELECT r.*, s.customer, s.timezone, s.set_aside,
               (SELECT name FROM customers WHERE id = s.customer) AS name,
               s.current_period_end > r.due_at AND s.status <> 'canceled' AS is_past
        FROM (SELECT * FROM next_run_invoices WHERE rank > %s ORDER BY rank LIMIT %s) r
        JOIN subscriptions s ON s.id = r.subscription ORDER BY rank
    """
    return _rows(engine, query, after_rank, limit)


def _rows(engine: Engine, query: str, *parameters: object) -> list[Any]:
    with engine.db.connection() as connection:
        return connection.execute(query, parameters or None, prepare=False).fetchall()
