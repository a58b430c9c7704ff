"""The percentages of Stripe's tax rates, which never change."""

from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all


class _Rate(NamedTuple):
    id: str
    percent: Decimal


def percents(connection: Connection, ids: Iterable[str]) -> dict[str, Decimal]:
    query = "SELECT id, percent FROM stripe_tax_rates WHERE id = ANY(%s::text[])"
    return dict(fetch_all(connection, _Rate, query, [text_array(ids)]))


def insert(connection: Connection, id: str, percent: Decimal) -> None:
    connection.execute(
        "INSERT INTO stripe_tax_rates VALUES (%s, %s) ON CONFLICT DO NOTHING", [id, percent]
    )
