"""The last stage of a rating: drawing on grants for what it adds, and giving back what it takes.

Only what a rating adds to a period is drawn for. So what was billed in money stays so, whatever
credit is granted or returned later.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.rating.money import smallest_step
from onerater.rating.prepaid import Credit, drawing_order, draws, returns
from onerater.subscriptions.model import Subscription
from onerater.usage.measurements import Measured, Measurement, Strand
from onerater.usage.periods import UsagePeriod
from onerater.usage.prepaid.recurring import recurring_grants
from onerater.usage.stages import StagedPeriod
from onerater.usage.store.prepaid_grants import NewGrantRow, credits_of

_ZERO = Decimal(0)

_PeriodKey = tuple[str, datetime]


class Drawing(NamedTuple):
    """How a rating treats grants. One that is going to be stored must lock them."""

    is_for_good: bool = False
    # By grant, what the earlier batches of the same forecast would draw.
    foreseen: Mapping[str, Decimal] = {}


FOR_GOOD = Drawing(is_for_good=True)
FORECAST = Drawing()


class Drawn(NamedTuple):
    measurements: Sequence[Measurement] = ()
    # Recurring grants that are not stored yet. They must be, before the measurements.
    grants: Sequence[NewGrantRow] = ()


def draw_credit(
    connection: Connection,
    book: PriceBook,
    subscriptions: Sequence[Subscription],
    periods: Sequence[UsagePeriod],
    before: Mapping[_PeriodKey, Mapping[Strand, Measured]],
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
    named += [grant for each in changed for grant in _drawn_before(each)]
    since = min((each.period.start for each in changed), default=now)
    found = credits_of(connection, customers, since, named, lock=drawing.is_for_good)
    credits = {credit.id: credit for credit in found}
    new = [grant for grant in recurring if grant.id not in credits]
    credits |= {grant.id: _as_credit(grant) for grant in new}
    for credit in credits.values() if drawing.foreseen else ():
        credit.available -= drawing.foreseen.get(credit.id, _ZERO)
    return Drawn(_settle(changed, credits, now), new)


def foresee(foreseen: dict[str, Decimal], measurements: Iterable[Measurement | None]) -> None:
    """Adds a batch's draws to what a forecast's later batches must do without."""
    for m in measurements:
        if m and m.stage == "prepaid":
            foreseen[m.rate] = foreseen.get(m.rate, _ZERO) - m.amount


def _changed_periods(
    paying: Mapping[str, Subscription],
    periods: Sequence[UsagePeriod],
    before: Mapping[_PeriodKey, Mapping[Strand, Measured]],
    added: Sequence[Measurement],
) -> list[StagedPeriod]:
    """Returns the periods that have new measurements, in the order in which they ended."""
    fresh: dict[_PeriodKey, list[Measurement]] = defaultdict(list)
    for m in added:
        if m.subscription in paying:
            fresh[m.subscription, m.period_start].append(m)
    changed = [
        StagedPeriod(paying[p.subscription], p, before.get(key, {}), measurements=fresh[key])
        for p in periods
        if (key := (p.subscription, p.start)) in fresh
    ]
    return sorted(changed, key=lambda each: (each.period.end, each.period.subscription))


def _settle(
    changed: Sequence[StagedPeriod], credits: Mapping[str, Credit], now: datetime
) -> list[Measurement]:
    """Makes all returns first, so that the same rating can draw on what they give back."""
    accounts: dict[tuple[str, str], list[Credit]] = defaultdict(list)
    for credit in sorted(credits.values(), key=drawing_order):
        accounts[credit.customer, credit.currency].append(credit)
    rises = [sum((m.amount for m in each.measurements), _ZERO) for each in changed]
    for each, rise in zip(changed, rises, strict=True):
        if rise < 0:
            drawn = [(credits[grant], amount) for grant, amount in _drawn_before(each).items()]
            for credit, amount in returns(each.owed, drawn):
                credit.available += amount
                each.add("prepaid", amount, now, credit.id)
    for each, rise in zip(changed, rises, strict=True):
        if rise > 0:
            s, period = each.subscription, each.period
            account = accounts.get((s.customer, s.currency), ())
            covering = (c for c in account if c.covers(s.id, period.start, period.end))
            step = smallest_step(s.currency, in_stripe=s.stripe_sub_id is not None)
            for credit, amount in draws(rise, covering, step):
                credit.available -= amount
                each.add("prepaid", -amount, now, credit.id)
    return [m for each in changed for m in each.measurements if m.stage == "prepaid"]


def _drawn_before(staged: StagedPeriod) -> dict[str, Decimal]:
    return {
        strand.rate: -measured.amount
        for strand, measured in staged.before.items()
        if strand.stage == "prepaid" and measured.amount
    }


def _as_credit(g: NewGrantRow) -> Credit:
    return Credit(g.id, g.customer, g.currency, g.starts_at, g.expires_at, g.subscription, g.amount)
