"""One subscription's stored facts, read for all subscriptions at once in step by id."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from itertools import chain, islice
from typing import Any, Generic, TypeVar

from onerater.audit.checks.rows import (
    Agreement,
    Contract,
    KeptPrices,
    Ownership,
    Phase,
    Subscription,
    Term,
)
from onerater.core.db.pool import Connection
from onerater.core.db.rows import stream
from onerater.findings.store.findings import Finding

_Row = TypeVar("_Row")
_Keyed = TypeVar("_Keyed", bound=tuple[Any, ...])


def started(rows: Iterator[_Row]) -> Iterator[_Row]:
    """Runs as far as the first row at once, and gives the same rows."""
    return chain(list(islice(rows, 1)), rows)


class BySubscription(Generic[_Keyed]):
    """Rows in order of their first column, a subscription's id or rank, taken in that order."""

    def __init__(self, rows: Iterator[_Keyed]) -> None:
        self._rows = rows
        self._next = next(rows, None)

    def take(self, subscription: str | int) -> list[_Keyed]:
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
    subscription: Subscription
    terms: list[Term]
    ownerships: list[Ownership]
    negotiated: list[Agreement]
    phases: list[Phase]
    kept_prices: list[KeptPrices]
    was_ever_stripes: bool = field(init=False)

    def __post_init__(self) -> None:
        self.was_ever_stripes = any(ownership.rater == "stripe" for ownership in self.ownerships)

    @property
    def has_fee_discounts(self) -> bool:
        return any(term.agreed.get("discounts") for term in self.terms)

    def term_at(self, instant: datetime) -> Term:
        for term in reversed(self.terms):
            if term.starts_at <= instant:
                return term
        return self.terms[0]

    def phase_at(self, instant: datetime) -> dict[str, Any]:
        """Returns the contract's terms then, as they are stored."""
        return next((p.terms for p in reversed(self.phases) if p.start <= instant), {})

    def kept_version(self, plan: str, period_start: datetime) -> int | None:
        """Returns the last catalog that counts for the plan in a period, if later ones do not."""
        begun = [k for k in self.kept_prices if k.plan == plan and k.starts_at <= period_start]
        running = (k.catalog_version for k in begun if not k.ends_at or period_start < k.ends_at)
        return min(running, default=None)

    def agreed(
        self, plan: str, meter: str | None, period_start: datetime, decided_by: int | None = None
    ) -> list[Agreement]:
        """Returns the agreements in force for a period, oldest first; by default, as of today."""
        agreements: list[Agreement] = []
        struck_out = set()
        for row in reversed(self.negotiated):
            if (row.plan, row.meter) != (plan, meter) or row.id > (decided_by or row.id):
                continue
            if row.starts_at > period_start or row.id in struck_out:
                continue
            if row.withdraws:
                struck_out.add(row.withdraws)
            elif row.seat_price is None and row.usage_price is None:
                break
            else:
                agreements.insert(0, row)
        return agreements

    def finding(
        self, kind: str, detail: str, cause: str, remedy: str, amount: Decimal | None = None
    ) -> Finding:
        s = self.subscription
        return Finding(
            kind, f"{s.id} {detail}", cause, remedy, s.customer, s.id, amount, s.currency
        )


_SUBSCRIPTIONS = """
    SELECT id, customer, currency, timezone, status, stripe_sub_id, started_at, trial_end, ends_at,
           credit_unused_seats, rest_of_period_minimum, rest_of_phase_minimum,
           current_period_end, billed_through, usage_from,
           usage_closed_through, usage_watermark, reprices_through,
           fees_in_arrears, prorated_start, r.subscription IS NOT NULL AS awaits_rerouting
    FROM subscriptions
    LEFT JOIN (SELECT DISTINCT subscription FROM routing_changes) r ON r.subscription = id
    WHERE %(only)s::text IS NULL OR id = %(only)s ORDER BY id
"""
_TERMS = """
    SELECT subscription, id, starts_at, plan, seats, anchor, is_settled, metered_prices,
           array_remove(plan || extra_plans, NULL) AS plans,
           coalesce(addons, '{}') AS addons, coalesce(agreed, '{}') AS agreed
    FROM terms
    WHERE %(only)s::text IS NULL OR subscription = %(only)s ORDER BY subscription, starts_at, id
"""
_OWNERSHIPS = """
    SELECT subscription, rater, starts_at, ends_at FROM ownerships
    WHERE %(only)s::text IS NULL OR subscription = %(only)s
    ORDER BY subscription, starts_at, ends_at, id
"""
_NEGOTIATED = """
    SELECT s.id AS subscription, n.id, n.plan, n.meter, n.seat_price, n.usage_price,
           n.named_keys, n.withdraws,
           coalesce((n.starts ->> s.id)::timestamptz, n.effective_from) AS starts_at
    FROM subscriptions s
    JOIN negotiated_prices n ON n.customer = s.customer AND n.currency = s.currency
    WHERE %(only)s::text IS NULL OR s.id = %(only)s
    -- Undated rows are the oldest, and among them the later start wins.
    ORDER BY s.id, CASE WHEN n.decided_at IS NOT NULL THEN n.id END NULLS FIRST,
             n.effective_from, n.id
"""
_CONTRACTS = """
    SELECT s.id AS subscription, c.phases FROM subscriptions s JOIN contracts c ON c.id = s.contract
    WHERE %(only)s::text IS NULL OR s.id = %(only)s ORDER BY s.id
"""
_KEPT_PRICES = """
    SELECT subscription, plan, catalog_version, starts_at, ends_at FROM kept_prices
    WHERE %(only)s::text IS NULL OR subscription = %(only)s ORDER BY subscription
"""


def read_histories(connection: Connection, only: str | None = None) -> Iterator[History]:
    chosen = {"only": only}
    terms = BySubscription(stream(connection, Term, _TERMS, chosen))
    ownerships = BySubscription(stream(connection, Ownership, _OWNERSHIPS, chosen))
    negotiated = BySubscription(stream(connection, Agreement, _NEGOTIATED, chosen))
    contracts = BySubscription(stream(connection, Contract, _CONTRACTS, chosen))
    kept_prices = BySubscription(stream(connection, KeptPrices, _KEPT_PRICES, chosen))
    return (
        History(
            s,
            terms.take(s.id),
            ownerships.take(s.id),
            negotiated.take(s.id),
            _phases(contracts.take(s.id)),
            kept_prices.take(s.id),
        )
        for s in started(stream(connection, Subscription, _SUBSCRIPTIONS, chosen))
    )


def _phases(contracts: list[Contract]) -> list[Phase]:
    return [Phase(datetime.fromisoformat(p["start"]), p) for c in contracts for p in c.phases]
