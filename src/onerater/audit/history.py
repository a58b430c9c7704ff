"""One subscription's stored facts, read for all subscriptions at once in step by id."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from itertools import count
from typing import Any

from onerater.db.pool import Connection
from onerater.findings.store import Finding

_ROWS_PER_FETCH = 5_000
_cursor_numbers = count()


def stream(connection: Connection, query: str, parameters: Any = None) -> Iterator[Any]:
    """Through a server-side cursor, so memory stays flat. It needs a transaction."""
    with connection.cursor(f"audit_{next(_cursor_numbers)}", binary=True) as cursor:
        cursor.execute(query, parameters)
        while rows := cursor.fetchmany(_ROWS_PER_FETCH):
            yield from rows


class BySubscription:
    """Rows in order of their first column, a subscription's id, taken in the same order."""

    def __init__(self, rows: Iterator[Any]) -> None:
        self._rows = rows
        self._next = next(rows, None)

    def take(self, subscription: str) -> list[Any]:
        taken, row = [], self._next
        # Python compares strings as the "C" collation does.
        while row is not None and row[0] <= subscription:
            if row[0] == subscription:
                taken.append(row)
            row = next(self._rows, None)
        self._next = row
        return taken


@dataclass(slots=True)
class History:
    subscription: Any
    terms: list[Any]
    ownerships: list[Any]
    negotiated: list[Any]

    @property
    def was_ever_stripes(self) -> bool:
        return any(ownership.rater == "stripe" for ownership in self.ownerships)

    def term_at(self, instant: datetime) -> Any:
        return next((t for t in reversed(self.terms) if t.starts_at <= instant), self.terms[0])

    def negotiated_at(self, plan: str, meter: str | None, period_start: datetime) -> Any:
        for price in reversed(self.negotiated):
            if (price.plan, price.meter) == (plan, meter) and price.effective_from <= period_start:
                return price
        return None

    def finding(
        self, kind: str, detail: str, cause: str, remedy: str, amount: Decimal | None = None
    ) -> Finding:
        s = self.subscription
        return Finding(
            kind, f"{s.id} {detail}", cause, remedy, s.customer, s.id, amount, s.currency
        )


_SUBSCRIPTIONS = """
    SELECT id, customer, currency, timezone, status, stripe_sub_id, started_at, trial_end, ends_at,
           credit_unused_seats, current_period_end, billed_through, usage_from,
           usage_closed_through, usage_watermark,
           id IN (SELECT subscription FROM routing_changes) AS awaits_rerouting
    FROM subscriptions WHERE %(only)s::text IS NULL OR id = %(only)s ORDER BY id
"""
_TERMS = """
    SELECT subscription, starts_at, plan, seats, anchor, is_settled, metered_prices FROM terms
    WHERE %(only)s::text IS NULL OR subscription = %(only)s ORDER BY subscription, starts_at, id
"""
_OWNERSHIPS = """
    SELECT subscription, rater, starts_at, ends_at FROM ownerships
    WHERE %(only)s::text IS NULL OR subscription = %(only)s
    ORDER BY subscription, starts_at, ends_at, id
"""
_NEGOTIATED = """
    SELECT s.id AS subscription, n.* FROM subscriptions s JOIN negotiated_prices n USING (customer)
    WHERE %(only)s::text IS NULL OR s.id = %(only)s ORDER BY s.id, n.effective_from, n.id
"""


def read_histories(connection: Connection, only: str | None = None) -> Iterator[History]:
    parts = [
        BySubscription(stream(connection, query, {"only": only}))
        for query in (_TERMS, _OWNERSHIPS, _NEGOTIATED)
    ]
    for subscription in stream(connection, _SUBSCRIPTIONS, {"only": only}):
        yield History(subscription, *(part.take(subscription.id) for part in parts))
