"""The `negotiated_prices` table: every decision about a customer's own prices. Rows are final."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

from psycopg.types.json import Jsonb

from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_value
from onerater.rating.prices import UsagePrice

# The order in which decisions lie over each other. Old rows have no date, and go by their start.
_IN_ORDER_OF_DECISION = "CASE WHEN decided_at IS NULL THEN effective_from END NULLS LAST, id"


class Decision(NamedTuple):
    """A decision to be stored. The schema explains each column."""

    plan: str
    meter: str | None
    currency: str
    effective_from: datetime
    starts: dict[str, datetime]
    seat_price: Decimal | None = None
    usage_price: UsagePrice | None = None
    named_keys: list[str] | None = None
    withdraws: int | None = None


class PriceRow(NamedTuple):
    """A stored decision, with its JSON not yet parsed."""

    id: int
    customer: str
    plan: str
    meter: str | None
    currency: str
    effective_from: datetime
    starts: dict[str, str]
    seat_price: Decimal | None
    usage_price: dict[str, Any] | None
    named_keys: list[str] | None
    withdraws: int | None


def decisions_of(connection: Connection, customers: Iterable[str]) -> list[PriceRow]:
    """Returns their decisions in the order in which they lie over each other."""
    query = f"""
        SELECT {", ".join(PriceRow._fields)} FROM negotiated_prices
        WHERE customer = ANY(%s::text[]) ORDER BY {_IN_ORDER_OF_DECISION}
    """
    return fetch_all(connection, PriceRow, query, [text_array(customers)])


def insert_decision(
    connection: Connection, customer: str, decision: Decision, now: datetime
) -> int:
    """Stores it, and returns its id."""
    values = decision._asdict() | {
        "customer": customer,
        "decided_at": now,
        "starts": Jsonb({name: start.isoformat() for name, start in decision.starts.items()}),
        "usage_price": decision.usage_price and decision.usage_price.model_dump_json(),
    }
    query = f"""
        INSERT INTO negotiated_prices ({", ".join(values)})
        VALUES ({", ".join(["%s"] * len(values))}) RETURNING id
    """
    return fetch_value(connection, int, query, list(values.values()))
