"""Usage periods tile, measurements add up to the price of the events, and no event is lost."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from functools import cache

from onerater.audit.checks.history import History
from onerater.audit.checks.rates import Counted, RateRecounts
from onerater.audit.checks.recount import Recount, Summary, recount_at, recount_until
from onerater.audit.checks.remedies import RESTORE, settle_difference
from onerater.audit.checks.rows import ClosedPeriod, Part
from onerater.audit.checks.usage_prices import (
    Leg,
    PeriodPrices,
    at_rate,
    owed_for,
    prices_in,
    quantity_in,
    recorded_legs,
)
from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.findings.store.findings import Finding
from onerater.findings.wording import command, counted, span
from onerater.rating.money import format_quantity, places, round_for_stripe, round_money
from onerater.rating.periods import format_time
from onerater.rating.rates import usage_name

_ZERO = Decimal(0)

PERIODS = """
    SELECT subscription, period_start, period_end, full_seconds, is_trial, is_rated
    FROM usage_periods ORDER BY subscription, period_start
"""
MEASUREMENTS = """
    SELECT m.subscription, m.stage, m.meter, m.rate, m.period_start, m.quantity, m.amount, m.plan,
           m.catalog_version, m.negotiated_price, m.shares, m.watermark,
           m.replaces IS NOT NULL AS is_reoffer, i.number, r.replaces IS NOT NULL AS is_replaced,
           m.period_end, m.timing IS NOT DISTINCT FROM 'early' AS is_early, m.full_seconds,
           m.contract
    FROM measurements m LEFT JOIN invoices i ON i.id = m.invoiced_on
    LEFT JOIN (SELECT DISTINCT replaces FROM measurements WHERE replaces IS NOT NULL) r
           ON r.replaces = m.id
    ORDER BY m.subscription, m.period_start, m.meter, m.part
"""


def agrees(measured: Decimal, price: Decimal, currency: str, *, on_stripe: bool) -> bool:
    """Says whether that is the price, rounded.

    Parts from both raters may be half Stripe's step off.
    """
    if measured == round_money(price, currency):
        return True
    return on_stripe and 2 * abs(measured - round_for_stripe(price, currency)) <= _step(currency)


@cache
def _step(currency: str) -> Decimal:
    steps = (Decimal(1).scaleb(-digits) for digits in range(places(currency) + 1))
    return min(step for step in steps if round_for_stripe(step, currency) == step)


@dataclass(slots=True)
class UsageAudit:
    """One subscription's usage. Each live event is added to `events` under one heading."""

    connection: Connection
    book: PriceBook
    history: History
    periods: list[ClosedPeriod]
    recount: Recount
    events: Counter[str]
    _earlier: dict[int, Recount] = field(default_factory=dict)
    _rates: RateRecounts | None = None

    def check(self, measurements: list[Part]) -> Iterator[Finding]:
        yield from self._check_tiling()
        parts: dict[tuple[str, datetime], list[Part]] = defaultdict(list)
        for measurement in measurements:
            if measurement.stage == "usage":
                parts[measurement.meter, measurement.period_start].append(measurement)
        prices = [prices_in(self.history, self.book, period) for period in self.periods]
        recount = self.recount
        for meter in sorted({meter for meter, _ in parts}.union(recount.closed, recount.unclosed)):
            yield from self._place_unclosed(meter)
            rows = recount.closed[meter]
            for index, quantity in enumerate(self._quantities(recount, meter)):
                own = parts.get((meter, self.periods[index].period_start), [])
                if row := rows.get(index):
                    yield from self._place_closed(row, index, prices, own)
                yield from self._check_rates(meter, index, prices[index], own, quantity)

    def by_rate(
        self, meter: str, index: int, legs: list[Leg], quantity: Decimal, watermark: int
    ) -> dict[str, Counted]:
        """Counts a period's legs for each rate that has usage. `quantity` is the whole meter's."""
        if any(leg.price and leg.price.rates for leg in legs):
            self._rates = self._rates or RateRecounts(self.connection, self.book, self.periods)
            return self._rates.divide(meter, index, legs, watermark)
        if not (legs and quantity):
            return {}
        period = self.periods[index]
        totals = [
            recount_until(self.connection, self.book, period, meter, leg.starts_at, watermark)
            for leg in legs[1:]
        ]
        return {"": ([at_rate(leg, "") for leg in legs], [*totals, quantity])}

    def costs_until(self, index: int, instant: datetime) -> dict[tuple[str, str], Decimal]:
        """Prices a period's events as far as an instant in it, unrounded, by meter and rate."""
        period, costs = self.periods[index], {}
        prices = prices_in(self.history, self.book, period)
        for meter in prices.ours.keys() - prices.rated_by_stripe:
            legs = [leg for leg in prices.ours[meter] if leg.starts_at < instant]
            if instant < period.period_end:
                # Only the last reading has a price.
                if self.book.meters[meter].aggregation == "latest":
                    continue
                legs.append(Leg(instant, None, None))
            quantity = self._quantities(self.recount, meter)[index]
            watermark = self.history.subscription.usage_watermark
            for rate, at_that_rate in self.by_rate(meter, index, legs, quantity, watermark).items():
                costs[meter, rate] = owed_for(*at_that_rate)
        return costs

    def _check_tiling(self) -> Iterator[Finding]:
        s = self.history.subscription
        ends = (s.usage_from, *(period.period_end for period in self.periods))
        starts = (*(period.period_start for period in self.periods), s.usage_closed_through)
        for end, start in zip(ends, starts, strict=True):
            if end != start:
                fault = "leave a gap" if end < start else "overlap"
                cause = f"The usage periods of {s.id} {fault} {span(*sorted((end, start)))}."
                yield self.history.finding("usage_periods", str(end), cause, RESTORE)
        is_over = s.status == "canceled" and s.stripe_sub_id is None
        if is_over and s.ends_at and s.usage_closed_through < s.ends_at:
            cause = f"{s.id} has ended, but its usage {span(ends[-1], s.ends_at)} was never rated."
            yield self.history.finding("usage_periods", "end", cause, RESTORE)

    def _place_unclosed(self, meter: str) -> Iterator[Finding]:
        early = others = after_end = misrouted = 0
        for row in self.recount.unclosed[meter]:
            early += row.early
            others += row.live - row.early
            after_end += row.after_end
            misrouted += row.misrouted
        self.events["before_billing_began"] += early
        # An event can be both, where a subscription ended before its usage became ours.
        stranded = min(after_end, others)
        self.events["waiting"] += others - stranded
        if stranded:
            yield from self._strand(meter, stranded, "after its end")
        if misrouted:
            yield self._misrouted(meter, None, misrouted)

    def _place_closed(
        self, row: Summary, index: int, all_prices: list[PeriodPrices], parts: list[Part]
    ) -> Iterator[Finding]:
        meter, period, prices = row.meter, self.periods[index], all_prices[index]
        if row.misrouted:
            yield self._misrouted(meter, period.period_start, row.misrouted)
        if period.is_trial:
            self.events["free_in_trial"] += row.live
        elif meter in prices.rated_by_stripe:
            self.events["rated_by_stripe"] += row.live
        elif period.is_rated and not (meter in prices.ours or prices.is_unknown):
            if heading := self._heading_of_carried(meter, all_prices[index + 1 :]):
                self.events[heading] += row.live
                return
            when = f"in the period from {format_time(period.period_start)}, which does not price it"
            yield from self._strand(meter, row.live, when)
        else:
            billed = row.live - row.late
            if not period.is_rated or None in [part.number for part in parts]:
                marks = [part.watermark for part in parts if part.number and part.watermark]
                then = self._recount_at(max(marks)).closed[meter][index] if marks else None
                billed = then.live - then.late if then else 0
            self.events["billed"] += billed
            self.events["waiting"] += row.live - billed

    def _heading_of_carried(self, meter: str, later: list[PeriodPrices]) -> str | None:
        """Says how an unpriced period's readings count, if their level can reach a priced one."""
        if not (meter in self.book.meters and self.book.meters[meter].is_level):
            return None
        if any(meter in p.ours or meter in p.rated_by_stripe or p.is_unknown for p in later):
            return "billed"
        s = self.history.subscription
        return "waiting" if s.ends_at is None or s.usage_closed_through < s.ends_at else None

    def _strand(self, meter: str, count: int, when: str) -> Iterator[Finding]:
        s = self.history.subscription
        self.events["waiting" if s.awaits_rerouting else "lost"] += count
        if count and not s.awaits_rerouting:
            cause = f"{s.id} will never bill {counted(count, 'event')} of {meter} {when}."
            listing = command("usage list", s.customer, meter=meter)
            remedy = f"Void or replace them. List them: {listing}"
            yield self.history.finding("event_lost", f"{meter} {when}", cause, remedy)

    def _misrouted(self, meter: str, period_start: datetime | None, count: int) -> Finding:
        s = self.history.subscription
        cause = f"{s.id} has {counted(count, 'event')} of another customer's {meter}."
        return self.history.finding("event_misrouted", f"{meter} {period_start}", cause, RESTORE)

    def _check_rates(
        self, meter: str, index: int, prices: PeriodPrices, parts: list[Part], quantity: Decimal
    ) -> Iterator[Finding]:
        period, watermark = self.periods[index], self.history.subscription.usage_watermark
        is_free = period.is_trial or meter in prices.rated_by_stripe
        legs = [] if is_free else prices.ours.get(meter, [])
        counted = self.by_rate(meter, index, legs, quantity, watermark) if period.is_rated else {}
        parts_by_rate: dict[str, list[Part]] = {rate: [] for rate in counted}
        for part in parts:
            parts_by_rate.setdefault(part.rate, []).append(part)
        for rate, own in sorted(parts_by_rate.items()):
            if finding := self._check_sum(meter, rate, index, legs, own, counted.get(rate)):
                yield finding

    def _check_sum(
        self,
        meter: str,
        rate: str,
        index: int,
        legs: list[Leg],
        parts: list[Part],
        counted: Counted | None,
    ) -> Finding | None:
        period, s = self.periods[index], self.history.subscription
        last = None
        for part in parts:
            if not part.is_reoffer:
                last = part
        # What a measurement adopted after a restore saw is no longer known.
        if (last and last.watermark is None) or not (last or period.is_rated):
            return None
        if last and last.is_early and not period.is_rated:
            # `early.py` checks these.
            return None
        if last and not period.is_rated:
            # It waits to be rated again, perhaps on another plan; so far the old price stands.
            shares = last.shares or [last._asdict()]
            legs = recorded_legs(self.book, self.history, meter, period.period_start, shares)
        quantity, owed = _priced(legs, counted)
        if period.is_rated and self._adds_up(parts, owed, quantity):
            return None
        kind = "usage_not_measured"
        if last and last.watermark is not None and not last.is_early:
            whole = self._quantities(self._recount_at(last.watermark), meter)[index]
            counted = self.by_rate(meter, index, legs, whole, last.watermark).get(rate)
            then, owed_then = _priced(legs, counted)
            if not self._adds_up(parts, owed_then, then):
                kind, quantity, owed = "usage_price", then, owed_then
            elif not period.is_rated:
                return None
        right = round_money(owed or _ZERO, s.currency)
        measured, amount = _sums(parts)
        cause = (
            f"The {usage_name(meter, rate)} of {s.id} "
            f"{span(period.period_start, period.period_end)} were measured "
            f"as {format_quantity(measured)} for {round_money(amount, s.currency):f} {s.currency}"
        ) + (
            f", but the events come to {format_quantity(quantity)}, which costs {right:f}."
            if legs
            else ", but they were not ours to charge for."
        )
        remedy = settle_difference(s.id, amount - right, last.number if last else None)
        if s.stripe_sub_id and amount != right:
            verb = "Credit" if amount > right else "Charge"
            remedy = f"{verb} the difference in Stripe's dashboard, then dismiss this finding."
        detail = f"{usage_name(meter, rate)} {period.period_start}"
        return self.history.finding(kind, detail, cause, remedy, abs(amount - right))

    def _adds_up(self, parts: list[Part], owed: Decimal | None, quantity: Decimal) -> bool:
        measured, amount = _sums(parts)
        if owed is None:
            return not amount
        currency, on_stripe = self.history.subscription.currency, self.history.was_ever_stripes
        return measured == quantity and agrees(amount, owed, currency, on_stripe=on_stripe)

    def _quantities(self, recount: Recount, meter: str) -> list[Decimal]:
        known = self.book.meters.get(meter)
        return recount.quantities(meter, known.aggregation if known else "sum", self.periods)

    def _recount_at(self, watermark: int) -> Recount:
        if watermark not in self._earlier:
            name = self.history.subscription.id
            self._earlier[watermark] = recount_at(self.connection, self.book, name, watermark)
        return self._earlier[watermark]


def _priced(legs: list[Leg], counted: Counted | None) -> tuple[Decimal, Decimal | None]:
    """Returns the quantity, and its unrounded price unless the meter is not ours to charge for."""
    if counted is None:
        return _ZERO, _ZERO if legs else None
    return quantity_in(*counted), owed_for(*counted)


def _sums(parts: list[Part]) -> tuple[Decimal, Decimal]:
    quantity = amount = _ZERO
    for part in parts:
        if not part.is_replaced:
            quantity, amount = quantity + part.quantity, amount + part.amount
    return quantity, amount
