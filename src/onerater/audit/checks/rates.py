"""Counting a meter's events again by rate.

Billing looks each event up in a tree of the rates. Here each different set of properties is tried
against every rate, so the two ways share no mistake.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal

from psycopg.types.json import Jsonb

from onerater.audit.checks.recount import Apart, Recount, recount_apart
from onerater.audit.checks.rows import ClosedPeriod
from onerater.audit.checks.usage_prices import Leg, at_rate
from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.rating.prices import Rate

_ZERO = Decimal(0)

_RATE_OF_EVENT = """(
    SELECT jsonb_object_agg(named::text, coalesce((
        SELECT r.key FROM jsonb_each(%(rates)s) r WHERE named @> r.value
        ORDER BY (SELECT count(*) FROM jsonb_object_keys(r.value)) DESC LIMIT 1), ''))
    FROM (SELECT DISTINCT {named} AS named FROM events
          WHERE subscription = %(only)s AND meter = %(meter)s) different
) ->> {named}::text"""

# A rate's legs, and its running total at the end of each.
Counted = tuple[list[Leg], list[Decimal]]


@dataclass(slots=True)
class RateRecounts:
    """One subscription's quantities by rate. One pass counts all its periods for a set of rates."""

    connection: Connection
    book: PriceBook
    periods: list[ClosedPeriod]
    # Its one period is not stored, so it is counted by its own dates.
    is_running: bool = False
    _counted: dict[object, dict[str, list[Decimal]]] = field(default_factory=dict)

    def divide(self, meter: str, index: int, legs: list[Leg], watermark: int) -> dict[str, Counted]:
        """Returns each rate that has events. A leg counts from the period's start, by its rates."""
        passed, reached = [], []
        ends = [*(leg.starts_at for leg in legs[1:]), self.periods[index].period_end]
        for leg, end in zip(legs, ends, strict=True):
            rates = leg.price.rates if leg.price else ()
            passed.append(self._totals(meter, rates, index, leg.starts_at, watermark))
            reached.append(self._totals(meter, rates, index, end, watermark))
        return {
            rate: _at_one_rate(rate, legs, passed, reached) for rate in set[str]().union(*reached)
        }

    def _totals(
        self, meter: str, rates: Sequence[Rate], index: int, end: datetime, watermark: int
    ) -> dict[str, Decimal]:
        period = self.periods[index]
        if end == period.period_start:
            return {}
        cut = (
            period._replace(period_end=end) if end < period.period_end or self.is_running else None
        )
        key = (meter, tuple(rate.key for rate in rates), cut, watermark)
        if key not in self._counted:
            name, book = period.subscription, self.book
            rows = recount_apart(self.connection, book, name, meter, _apart(rates), watermark, cut)
            recount, aggregation = Recount(rows), book.meters[meter].aggregation
            self._counted[key] = {
                rate: recount.quantities(rate, aggregation, [cut] if cut else self.periods)
                for rate in {row.meter for row in rows}
            }
        position = 0 if cut else index
        return {rate: q[position] for rate, q in self._counted[key].items() if q[position]}


def _at_one_rate(
    rate: str, legs: list[Leg], passed: list[dict[str, Decimal]], reached: list[dict[str, Decimal]]
) -> Counted:
    """Returns the rate's legs. One goes on where only the prices of other rates changed."""
    own, totals, last_terms = list[Leg](), list[Decimal](), None
    for leg, before, after in zip(legs, passed, reached, strict=True):
        one = at_rate(leg, rate)._replace(passed=before.get(rate, _ZERO))
        terms = None
        if leg.price and one.price and len(legs) > 1:
            keys = {each.key for each in leg.price.rates}
            terms = (leg.plan, keys, one.price.model_dump(exclude={"rates"}))
        if terms and terms == last_terms:
            totals.pop()
        else:
            own.append(one)
        totals.append(after.get(rate, _ZERO))
        last_terms = terms
    return own, totals


def _apart(rates: Sequence[Rate]) -> Apart:
    names = sorted({name for rate in rates for name in rate.where})
    parameters: dict[str, object] = {f"name_{n}": name for n, name in enumerate(names)}
    pairs = ", ".join(f"%({each})s::text, properties -> %({each})s::text" for each in parameters)
    parameters["rates"] = Jsonb({rate.key: rate.where for rate in rates})
    return Apart(_RATE_OF_EVENT.format(named=f"jsonb_build_object({pairs})"), parameters)
