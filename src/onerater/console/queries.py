"""Reads that only pages need. None counts or sorts a whole table unless its result is stored."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple, TypeVar

from onerater.catalog.model import Meter
from onerater.catalog.plans import Addon, Plan
from onerater.catalog.pricebook import load_price_book
from onerater.core.db.bulk import text_array
from onerater.core.db.rows import fetch_all, fetch_value, find_value
from onerater.core.engine import Engine
from onerater.invoices.views import InvoiceView
from onerater.rating.raters import Rater
from onerater.subscriptions.store import customers

_Row = TypeVar("_Row")


class FirstSteps(NamedTuple):
    has_catalog: bool
    has_customer: bool
    has_subscription: bool


class Standing(NamedTuple):
    id: str
    raters: list[Rater]
    """Of the customer's live subscriptions."""
    due: list[list[str]]
    """Each amount that is owed, with its currency."""


class InvoiceSetting(NamedTuple):
    zone: str
    """That of its periods."""
    has_pdf: bool
    credit_notes: list[str]


class NextRunRow(NamedTuple):
    rank: int
    subscription: str
    currency: str
    due_at: datetime
    total: Decimal
    previous_number: str | None
    previous_total: Decimal | None
    customer: str
    timezone: str
    set_aside: str | None
    name: str
    is_past: bool


def are_books_small(engine: Engine) -> bool:
    """Says whether any total can be worked out while a page waits."""
    query = """
        SELECT NOT EXISTS (SELECT FROM subscriptions OFFSET 200)
           AND NOT EXISTS (SELECT FROM invoices OFFSET 3000)
           AND (SELECT last_value < 30000 FROM event_seq)
    """
    with engine.db.connection() as connection:
        return fetch_value(connection, bool, query, prepare=False)


def first_steps(engine: Engine) -> FirstSteps:
    return _rows(
        engine,
        FirstSteps,
        "SELECT EXISTS (SELECT FROM catalogs) AS has_catalog,"
        " EXISTS (SELECT FROM customers) AS has_customer,"
        " EXISTS (SELECT FROM subscriptions) AS has_subscription",
    )[0]


def plans_on_sale(engine: Engine) -> dict[str, Plan]:
    with engine.db.connection() as connection:
        return dict(load_price_book(connection).catalog.plans)


def addons_on_sale(engine: Engine) -> dict[str, Addon]:
    with engine.db.connection() as connection:
        return dict(load_price_book(connection).catalog.addons)


def meters(engine: Engine) -> dict[str, Meter]:
    with engine.db.connection() as connection:
        return dict(load_price_book(connection).catalog.meters)


def seller_name(engine: Engine) -> str:
    query = "SELECT content #>> '{seller,name}' FROM catalogs ORDER BY version DESC LIMIT 1"
    with engine.db.connection() as connection:
        return find_value(connection, str, query) or ""


def customer_names(engine: Engine, ids: Iterable[str | None]) -> dict[str, str]:
    with engine.db.connection() as connection:
        return customers.customer_names(connection, filter(None, ids))


def customer_standing(engine: Engine, ids: Iterable[str]) -> dict[str, Standing]:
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
    return {row.id: row for row in _rows(engine, Standing, query, text_array(ids))}


def invoice_setting(engine: Engine, invoice: InvoiceView) -> InvoiceSetting:
    query = """
        SELECT coalesce(s.timezone, i.buyer ->> 'timezone', 'UTC') AS zone,
               i.issuer = 'onerater' AND i.series IS NOT NULL
                                     AND i.catalog_version IS NOT NULL AS has_pdf,
               ARRAY(SELECT coalesce(stripe_id, number) FROM invoices
                     WHERE credits = i.id ORDER BY id) AS credit_notes
        FROM invoices i LEFT JOIN subscriptions s ON s.id = i.subscription
        WHERE i.number = %s AND i.issuer = %s AND i.stripe_id IS NOT DISTINCT FROM %s
    """
    identity = invoice.number, invoice.issuer, invoice.stripe_id
    return _rows(engine, InvoiceSetting, query, *identity)[0]


def move_under_way(engine: Engine, subscription: str) -> str | None:
    """Says where the subscription is going, or "card" while its customer is asked for one."""
    query = """
        SELECT destination FROM rater_moves WHERE subscription = %s AND state IN ('ready', 'sent')
        UNION ALL SELECT 'card' FROM card_collections WHERE subscription = %s AND state <> 'closed'
    """
    with engine.db.connection() as connection:
        return find_value(connection, str, query, [subscription, subscription], prepare=False)


def next_run_rows(engine: Engine, after_rank: int, limit: int) -> list[NextRunRow]:
    query = """
        SELECT r.rank, r.subscription, r.currency, r.due_at, r.total, r.previous_number,
               r.previous_total, s.customer, s.timezone, s.set_aside,
               (SELECT name FROM customers WHERE id = s.customer) AS name,
               s.current_period_end > r.due_at AND s.status <> 'canceled' AS is_past
        FROM (SELECT * FROM next_run_invoices WHERE rank > %s ORDER BY rank LIMIT %s) r
        JOIN subscriptions s ON s.id = r.subscription ORDER BY rank
    """
    return _rows(engine, NextRunRow, query, after_rank, limit)


def _rows(engine: Engine, row: type[_Row], query: str, *parameters: object) -> list[_Row]:
    with engine.db.connection() as connection:
        return fetch_all(connection, row, query, parameters, prepare=False)
