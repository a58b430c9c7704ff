"""The last stage of a rating: drawing on grants for what it adds, and giving back what it takes.

Only what a rating adds to a period is drawn for. So what was billed in money stays so, whatever
credit is granted or returned later.
"""

from collections import defaultdict
from collections.abc import Mapping, MutableMapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.rating.money import smallest_step
from onerater.rating.prepaid import Credit, drawing_order, draws, returns
from onerater.subscriptions.model import Subscription
from onerater.usage.differences import stage_measurement
from onerater.usage.measurements import Measured, MeasuredPeriods, Measurement, PeriodKey, Strand
from onerater.usage.periods import UsagePeriod
from onerater.usage.prepaid.recurring import recurring_grants
from onerater.usage.store.prepaid_grants import NewGrantRow, credits_of

_ZERO = Decimal(0)


class Drawing(NamedTuple):
    """How a rating treats grants. One that is going to be stored must lock them."""

    is_for_good: bool = False
    # For a forecast in batches: by grant, what the earlier ones would draw. Each adds its own.
    foreseen: MutableMapping[str, Decimal] | None = None


FOR_GOOD = Drawing(is_for_good=True)
FORECAST = Drawing()


class Drawn(NamedTuple):
    measurements: Sequence[Measurement] = ()
    # Recurring grants that are not stored yet. They must be, before the measurements.
    grants: Sequence[NewGrantRow] = ()


class _Changed(NamedTuple):
    """A period whose cost, after discounts and minimums, this rating changes by `rise`."""

    subscription: Subscription
    period: UsagePeriod
    before: Mapping[Strand, Measured]
    rise: Decimal

    def owed(self) -> Decimal:
        earlier = (each.amount for strand, each in self.before.items() if strand.stage != "prepaid")
        return sum(earlier, self.rise)

    def drawn(self) -> dict[str, Decimal]:
        """Returns what it has drawn so far, by grant."""
        return {
            strand.rate: -each.amount
            for strand, each in self.before.items()
            if strand.stage == "prepaid" and each.amount
        }


def draw_credit(
    connection: Connection,
    book: PriceBook,
    subscriptions: Sequence[Subscription],
    periods: Sequence[UsagePeriod],
    before: MeasuredPeriods,
    added: Sequence[Measurement],
    now: datetime,
    drawing: Drawing,
) -> Drawn:
    """Works out the draws and returns that follow from the measurements `added` to `periods`."""
    recurring = recurring_grants(book, subscriptions, periods, now)
    customers = {s.customer for s in subscriptions if s.has_prepaid}
    customers.update(grant.customer for grant in recurring)
    if not customers:
        return Drawn()
    paying = {s.id: s for s in subscriptions if s.customer in customers}
    changed = _changed_periods(paying, periods, before, added)
    if not (changed or recurring):
        return Drawn()
    named = [grant.id for grant in recurring]
    named += [grant for each in changed if each.rise < 0 for grant in each.drawn()]
    since = min((each.period.start for each in changed), default=now)
    found = credits_of(connection, customers, since, named, lock=drawing.is_for_good)
    credits = {credit.id: credit for credit in found}
    new = [grant for grant in recurring if grant.id not in credits]
    credits |= {grant.id: _as_credit(grant) for grant in new}
    foreseen = {} if drawing.foreseen is None else drawing.foreseen
    for credit in credits.values() if foreseen else ():
        credit.available -= foreseen.get(credit.id, _ZERO)
    measurements = _settle(changed, credits, now)
    for m in measurements:
        foreseen[m.rate] = foreseen.get(m.rate, _ZERO) - m.amount
    return Drawn(measurements, new)


def _changed_periods(
    paying: Mapping[str, Subscription],
    periods: Sequence[UsagePeriod],
    before: MeasuredPeriods,
    added: Sequence[Measurement],
) -> list[_Changed]:
    """Returns the periods whose cost changes, in the order in which they ended."""
    rises: dict[PeriodKey, Decimal] = defaultdict(Decimal)
    for m in added:
        if m.subscription in paying:
            rises[m.subscription, m.period_start] += m.amount
    changed = [
        _Changed(paying[p.subscription], p, before.get(key, {}), rise)
        for p in periods
        if (rise := rises.get(key := (p.subscription, p.start)))
    ]
    return sorted(changed, key=lambda each: (each.period.end, each.period.subscription))


def _settle(
    changed: Sequence[_Changed], credits: Mapping[str, Credit], now: datetime
) -> list[Measurement]:
    """Makes all returns first, so that the same rating can draw on what they give back."""
    accounts: dict[tuple[str, str], list[Credit]] = defaultdict(list)
    for credit in sorted(credits.values(), key=drawing_order):
        accounts[credit.customer, credit.currency].append(credit)
    measurements = []
    for each in changed:
        if each.rise < 0:
            drawn = [(credits[grant], amount) for grant, amount in each.drawn().items()]
            for credit, amount in returns(each.owed(), drawn):
                credit.available += amount
                measurements.append(_measurement(each, credit, amount, now))
    for each in changed:
        if each.rise > 0:
            s, period = each.subscription, each.period
            account = accounts.get((s.customer, s.currency), ())
            covering = (c for c in account if c.covers(s.id, period.start, period.end))
            step = smallest_step(s.currency, in_stripe=s.stripe_sub_id is not None)
            for credit, amount in draws(each.rise, covering, step):
                credit.available -= amount
                measurements.append(_measurement(each, credit, -amount, now))
    return measurements


def _measurement(changed: _Changed, credit: Credit, amount: Decimal, now: datetime) -> Measurement:
    strand = Strand("prepaid", "", credit.id)
    earlier = changed.before.get(strand)
    return stage_measurement(changed.subscription, changed.period, strand, earlier, amount, now)


def _as_credit(g: NewGrantRow) -> Credit:
    return Credit(g.id, g.customer, g.currency, g.starts_at, g.expires_at, g.subscription, g.amount)
