"""Discounts on usage and shortfalls are what the contract makes of the usage and fees billed.

The usage that they start from is checked against the events in `usage.py`.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import groupby, pairwise
from typing import Any

from onerater.audit.checks.remedies import settle_difference
from onerater.audit.checks.rows import FeeLine, Part
from onerater.audit.checks.usage import UsageAudit, agrees
from onerater.findings.store.findings import Finding
from onerater.findings.wording import span
from onerater.rating.money import round_money

_NONE = Fraction(0)
_TICK = timedelta(microseconds=1)
_NAMES = {"discount": "discount on usage", "shortfall": "shortfall"}

# Only for contracts that read their fees.
FEE_LINES = """
    SELECT l.subscription, l.period_start, l.period_end, part.amount, part.is_discount
    FROM subscriptions s JOIN contracts c ON c.id = s.contract
    JOIN invoices i ON i.customer = s.customer AND (i.issuer = 'onerater' OR i.status <> 'void')
    JOIN invoice_lines l ON l.invoice = i.id AND l.subscription = s.id
    LEFT JOIN stripe_line_reductions r ON (r.invoice, r.position) = (l.invoice, l.position)
    JOIN LATERAL (VALUES (l.amount - coalesce(r.tax, 0), l.type = 'fee_discount'),
                         (-r.discount, true)) part (amount, is_discount) ON part.amount IS NOT NULL
    WHERE (c.phases @? '$[*].minimum ? (@.counts == "all")'
           OR c.phases @? '$[*].discounts[*] ? (@.on == "all" && exists(@.amount))')
      AND l.type IN ('seats', 'base_fee', 'addon', 'unused_time', 'remaining_time', 'proration',
                     'fee_discount')
      AND l.period_start < l.period_end
    ORDER BY l.subscription
"""


@dataclass(slots=True)
class _Piece:
    """A period's time under one phase."""

    start: datetime
    end: datetime
    terms: dict[str, Any]
    # Of the whole period's length.
    share: Fraction
    # What its usage costs: at first before discounts, and then after them.
    cost: Fraction = _NONE


@dataclass(slots=True)
class StageAudit:
    """One subscription's discounts and shortfalls."""

    usage: UsageAudit
    fees: list[FeeLine]
    _billed: dict[tuple[int, str], Decimal] = field(default_factory=lambda: defaultdict(Decimal))
    _pieces: dict[int, list[_Piece]] = field(default_factory=dict)

    def check(self, parts: list[Part]) -> Iterator[Finding]:
        periods, phases = self.usage.periods, self.usage.history.phases
        has_terms = any("discounts" in p.terms or "minimum" in p.terms for p in phases)
        if not (has_terms or any(part.stage in _NAMES for part in parts)):
            return
        index_of = {period.period_start: index for index, period in enumerate(periods)}
        numbers = {}
        for part in parts:
            if not part.is_replaced and (index := index_of.get(part.period_start)) is not None:
                self._billed[index, part.stage] += part.amount
                numbers[index] = part.number
        owed: dict[tuple[int, str], Fraction | None] = {}
        for index, period in enumerate(periods):
            if period.is_rated:
                owed[index, "discount"] = _NONE if period.is_trial else -self._discount(index)
        for index, _ in list(owed):
            owed[index, "shortfall"] = _NONE if periods[index].is_trial else self._shortfall(index)
        for (index, stage), amount in owed.items():
            if amount is not None and not self._agrees(self._billed[index, stage], amount):
                yield self._finding(index, stage, amount, numbers.get(index))

    def _discount(self, index: int) -> Fraction:
        pieces = self._pieces[index] = self._divide(index)
        total = sum((piece.cost for piece in pieces), _NONE)
        spared = self._spared_by_fees(pieces)
        for discounts, run in groupby(pieces, _on_usage):
            alike = list(run)
            for each in discounts:
                is_left = sum(piece.cost for piece in alike) > 0
                for piece in alike:
                    if "amount" in each:
                        weight = spared if each["on"] == "all" else 1
                        piece.cost -= Fraction(each["amount"]) * piece.share * weight
                    elif is_left:
                        piece.cost *= 1 - Fraction(each["percent"]) / 100
        return total - min(max(sum((piece.cost for piece in pieces), _NONE), _NONE), total)

    def _divide(self, index: int) -> list[_Piece]:
        period, history = self.usage.periods[index], self.usage.history
        start, end = period.period_start, period.period_end
        cuts = [p.start for p in history.phases if start < p.start < end]
        billed, weights = Fraction(self._billed[index, "usage"]), [_NONE] * (len(cuts) + 1)
        if cuts and billed:
            costs = [{}, *(self.usage.costs_until(index, at) for at in (*cuts, end))]
            for key, final in costs[-1].items():
                # Nothing accrues while a volume price falls.
                so_far = (Fraction(each.get(key, 0)) for each in costs)
                rises = [max(y - x, _NONE) for x, y in pairwise(so_far)]
                for place, rise in enumerate(rises):
                    weights[place] += rise and Fraction(final) * rise / sum(rises)
        if not any(weights):
            weights[-1] = Fraction(1)
        whole, scale = Fraction(period.full_seconds) * 1_000_000, billed / sum(weights)
        return [
            _Piece(a, b, history.phase_at(a), (b - a) // _TICK / whole, scale * weight)
            for (a, b), weight in zip(pairwise([start, *cuts, end]), weights, strict=True)
        ]

    def _spared_by_fees(self, pieces: list[_Piece]) -> Fraction:
        """Returns the share of the amounts on all that did not come off the fees."""
        allowed = by_others = _NONE
        for (discounts, _), run in groupby(pieces, _on_fees):
            alike = list(run)
            start, end, share = alike[0].start, alike[-1].end, sum(p.share for p in alike)
            left = max(self._fees(start, end, are_discounts=False), _NONE)
            paid_for = share * _ratio(self._fees_kept_until(end) - start, end - start)
            for each in discounts:
                amount = Fraction(each.get("amount", 0))
                off = min(left, amount * paid_for or left * Fraction(each["percent"]) / 100)
                left -= off
                if amount and each["on"] == "all":
                    allowed += amount * share
                else:
                    by_others += off
        off_fees = -self._fees(pieces[0].start, pieces[-1].end, are_discounts=True)
        taken = max(off_fees - self._round(by_others), _NONE)
        return max(allowed - taken, _NONE) / allowed if allowed else _NONE

    def _fees_kept_until(self, end: datetime) -> datetime:
        s = self.usage.history.subscription
        keeps_them = end == s.ends_at and not (s.credit_unused_seats or s.stripe_sub_id)
        return max([end, *(f.period_end for f in self.fees if keeps_them and f.period_start < end)])

    def _shortfall(self, index: int) -> Fraction | None:
        """Returns None while a period that counts towards it is not rated."""
        pieces, short = self._pieces[index], _NONE
        start, end, s = pieces[0].start, pieces[-1].end, self.usage.history.subscription
        own = [(p, m) for p in pieces if (m := p.terms.get("minimum")) and m["per"] == "period"]
        if own:
            spent = self._net(index)
            if any(m["counts"] == "all" for _, m in own):
                apart = (self._net_fees(p.start, p.end) for p, m in own if m["counts"] != "all")
                spent += self._round(self._net_fees(start, end) - sum(apart))
            minimum = sum((Fraction(m["amount"]) * p.share for p, m in own), _NONE)
            if end == s.ends_at:
                spent -= Fraction(s.rest_of_period_minimum or 0)
            short += max(self._round(minimum) - spent, _NONE)
        agreed = {}
        for phase in self.usage.history.phases:
            if (m := phase.terms.get("minimum")) and m["per"] == "phase":
                agreed[datetime.fromisoformat(m["start"]), datetime.fromisoformat(m["end"])] = m
        for (first, last), m in agreed.items():
            since, until, free = self._billed_time(first, last)
            if since < until and start < until <= end:
                if (in_phase := self._spent(since, until)) is None:
                    return None
                if m["counts"] == "all":
                    in_phase += self._round(self._net_fees(since, until))
                minimum = Fraction(m["amount"]) * _ratio(until - since - free, last - first)
                if until == s.ends_at:
                    in_phase -= Fraction(s.rest_of_phase_minimum or 0)
                short += max(self._round(minimum) - in_phase, _NONE)
        return short

    def _billed_time(self, first: datetime, last: datetime) -> tuple[datetime, datetime, timedelta]:
        """Returns where a phase's billing begins and ends, and the trials and lapses in between."""
        s, free = self.usage.history.subscription, timedelta(0)
        since, until = max(first, s.usage_from), min(last, s.ends_at or last)
        trials = [(p.period_start, p.period_end) for p in self.usage.periods if p.is_trial]
        for start, end in reversed(trials):
            until = start if start < until <= end else until
        for start, end in trials:
            if start <= since < end:
                since = end
            elif since < start < until:
                free += end - start
        return since, until, free

    def _spent(self, since: datetime, until: datetime) -> Fraction | None:
        spent = _NONE
        for index, period in enumerate(self.usage.periods):
            if period.period_start < until and since < period.period_end:
                if not period.is_rated:
                    return None
                costs = [(max(p.cost, _NONE), p) for p in self._pieces.get(index, ())]
                if inside := sum(cost for cost, p in costs if p.start < until and since < p.end):
                    spent += self._net(index) * inside / sum(cost for cost, _ in costs)
        return self._round(spent)

    def _net(self, index: int) -> Fraction:
        return Fraction(self._billed[index, "usage"] + self._billed[index, "discount"])

    def _net_fees(self, start: datetime, end: datetime) -> Fraction:
        charged = self._fees(start, end, are_discounts=False)
        return charged + self._fees(start, end, are_discounts=True)

    def _fees(self, start: datetime, end: datetime, *, are_discounts: bool) -> Fraction:
        total, fees, periods = _NONE, self.fees, self.usage.periods
        is_an_end = end == self.usage.history.subscription.ends_at
        for lapse in (period for period in periods[1:] if period.is_trial):
            if lapse.period_end <= start:
                fees = [fee for fee in fees if fee.period_start >= lapse.period_end]
            elif lapse.period_start == end:
                fees, is_an_end = [f for f in fees if f.period_start < lapse.period_end], True
        if is_an_end and any(
            p.period_end == end and (end - p.period_start) // _TICK < p.full_seconds * 1_000_000
            for p in periods
        ):
            end = max([end, *(fee.period_end for fee in fees)])
        for _, first, last, amount, is_discount in fees:
            if is_discount == are_discounts and first < end and start < last:
                total += Fraction(amount) * _ratio(min(last, end) - max(first, start), last - first)
        return total

    def _round(self, amount: Fraction) -> Fraction:
        return Fraction(round_money(amount, self.usage.history.subscription.currency))

    def _agrees(self, billed: Decimal, owed: Fraction) -> bool:
        history = self.usage.history
        right = round_money(owed, currency := history.subscription.currency)
        return agrees(billed, right, currency, on_stripe=history.was_ever_stripes)

    def _finding(self, index: int, stage: str, owed: Fraction, number: str | None) -> Finding:
        history, period = self.usage.history, self.usage.periods[index]
        s = history.subscription
        billed, right = (round_money(x, s.currency) for x in (self._billed[index, stage], owed))
        cause = (
            f"The {_NAMES[stage]} of {s.id} {span(period.period_start, period.period_end)} was "
            f"measured as {billed:f} {s.currency}, but by its contract it is {right:f}."
        )
        remedy = settle_difference(s.id, billed - right, number)
        if s.stripe_sub_id:
            verb = "Credit" if billed > right else "Charge"
            remedy = f"{verb} the difference in Stripe's dashboard, then dismiss this finding."
        kind = "usage_discount" if stage == "discount" else stage
        return history.finding(kind, str(period.period_start), cause, remedy, abs(billed - right))


def _on_fees(piece: _Piece) -> tuple[list[dict[str, str]], bool]:
    """Returns them, and whether it is paused: that time has no fees to take them off."""
    discounts = [each for each in piece.terms.get("discounts", ()) if each["on"] != "usage"]
    return discounts, piece.terms.get("is_paused", False)


def _on_usage(piece: _Piece) -> list[dict[str, Any]]:
    """Returns them with their figures as numbers, so that 10 equals 10.00."""
    return [
        {key: value if key == "on" else Fraction(value) for key, value in each.items()}
        for each in piece.terms.get("discounts", ())
        if each["on"] != "fees"
    ]


def _ratio(part: timedelta, whole: timedelta) -> Fraction:
    return Fraction(part // _TICK, whole // _TICK)
