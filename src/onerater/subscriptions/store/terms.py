"""The `terms` table: a subscription's plan and seats, from each date on."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from onerater.catalog.items import addon_item
from onerater.core.db.bulk import as_json, copy_rows, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.subscriptions.agreed_fees import NOTHING_AGREED, parse_agreed_fees
from onerater.subscriptions.model import Term

# Gives terms the plan that a later catalog has named for their price. Takes `plans_by_price`.
NAME_PLANS = """
    UPDATE terms t SET plan = p.plan
    FROM json_to_recordset(%s) AS p (price text, plan text)
    WHERE t.plan IS NULL AND p.price = ANY(t.stripe_prices) RETURNING t.subscription
"""


class StripeTerm(NamedTuple):
    starts_at: datetime
    plan: str | None
    seats: int
    anchor: datetime
    stripe_prices: list[str]
    metered_prices: list[str]
    extra_plans: list[str]
    addons: dict[str, int] | None


class _TermRow(NamedTuple):
    subscription: str
    starts_at: datetime
    plan: str | None
    seats: int
    anchor: datetime
    is_settled: bool
    id: int
    metered_prices: list[str]
    extra_plans: list[str]
    addons: dict[str, int] | None
    agreed: str | None


_STRIPE_COLUMNS = ", ".join(StripeTerm._fields)


def plans_by_price(plan_of_price: Mapping[str, str]) -> str:
    """Returns the parameter of `NAME_PLANS`."""
    return as_json({"price": price, "plan": plan} for price, plan in plan_of_price.items())


def terms_of(connection: Connection, subscriptions: Iterable[str]) -> list[Term]:
    """Returns their terms, oldest first."""
    query = """
        SELECT subscription, starts_at, plan, seats, anchor, is_settled, id, metered_prices,
               extra_plans, addons, agreed::text
        FROM terms WHERE subscription = ANY(%s::text[]) ORDER BY starts_at, id
    """
    return [
        Term(
            *row[:-2],
            row.addons or {},
            parse_agreed_fees(row.agreed) if row.agreed else NOTHING_AGREED,
        )
        for row in fetch_all(connection, _TermRow, query, [text_array(subscriptions)])
    ]


def stripe_terms_from(
    connection: Connection, subscription: str, start: datetime
) -> list[StripeTerm]:
    query = f"""
        SELECT {_STRIPE_COLUMNS} FROM terms WHERE subscription = %s AND starts_at >= %s
        ORDER BY starts_at, id
    """
    return fetch_all(connection, StripeTerm, query, [subscription, start])


def insert_terms(connection: Connection, terms: Iterable[Term]) -> None:
    """Stores terms of ours, which have no Stripe prices."""
    rows = [
        (
            *(t.subscription, t.starts_at, t.plan, t.seats, t.anchor, t.is_settled),
            text_array(map(addon_item, sorted(t.addons))),
            _counts(t.addons),
            t.agreed.stored(),
        )
        for t in terms
    ]
    columns = (
        "subscription, starts_at, plan, seats, anchor, is_settled, extra_plans, addons, agreed"
    )
    copy_rows(connection, "terms", columns, rows)


def insert_stripe_terms(
    connection: Connection, subscription: str, terms: Iterable[StripeTerm]
) -> None:
    """Stores them as settled, since Stripe does the charging."""
    rows = [(subscription, True, *term[:-1], _counts(term.addons)) for term in terms]
    copy_rows(connection, "terms", f"subscription, is_settled, {_STRIPE_COLUMNS}", rows)


def _counts(addons: Mapping[str, int] | None) -> str | None:
    return msgspec.json.encode(addons).decode() if addons else None


def mark_settled(connection: Connection, terms: Sequence[Term]) -> None:
    connection.cursor().executemany(
        "UPDATE terms SET is_settled = true WHERE subscription = %s AND id = %s",
        [(term.subscription, term.id) for term in terms],
    )


def delete_terms_from(connection: Connection, subscription: str, start: datetime) -> None:
    query = "DELETE FROM terms WHERE subscription = %s AND starts_at >= %s"
    connection.execute(query, [subscription, start])


def delete_terms_after(connection: Connection, subscription: str, instant: datetime) -> None:
    query = "DELETE FROM terms WHERE subscription = %s AND starts_at > %s"
    connection.execute(query, [subscription, instant])


def delete_unsettled_terms(
    connection: Connection, subscription: str, first: datetime, last: datetime | None = None
) -> None:
    """Deletes the changes not yet charged for that start from `first` up to and at `last`."""
    connection.execute(
        "DELETE FROM terms WHERE subscription = %s AND NOT is_settled"
        " AND starts_at BETWEEN %s AND coalesce(%s::timestamptz, 'infinity')",
        [subscription, first, last],
    )
