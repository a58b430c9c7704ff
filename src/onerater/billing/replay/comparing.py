"""The difference that other prices make to the last periods, for any number of subscriptions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal

from pydantic import BaseModel, Field

from onerater.billing.batches import batches_that_fit
from onerater.billing.replay.costs import Cost, Side, costs_of
from onerater.core.db.pool import Connection
from onerater.rating.money import format_money
from onerater.rating.raters import Rater
from onerater.subscriptions.model import Subscription
from onerater.usage.periods import UsagePeriod
from onerater.usage.store.usage_periods import last_closed_periods
from onerater.usage.watermark import latest_seq

PERIODS_REPLAYED = 3
# In each currency.
LISTED_MAX = 100
REPLAY_SECONDS = 10
_BATCH_SIZE = 250


class Replayed(BaseModel):
    """Amounts are net of tax and discounts, without prepaid credit or minimums per phase."""

    customer: str
    subscription: str
    issuer: Rater = Field(description="On Stripe, the amounts are for usage alone.")
    currency: str
    timezone: str
    periods: int
    since: datetime
    until: datetime
    before: str
    after: str
    difference: str
    fees_difference: str
    usage_difference: str
    problem: str | None = Field(description="Why some usage could not be priced, and is left out.")


class ReplayTotal(BaseModel):
    currency: str
    before: str
    after: str
    difference: str


class Replay(BaseModel):
    terms_at: datetime = Field(description="The plan, seats and phase used are this instant's.")
    differences: list[Replayed] = Field(description="The largest first, in each currency.")
    totals: list[ReplayTotal] = Field(description="Of all that were replayed, listed or not.")
    replayed: int
    pay_more: int
    pay_less: int
    not_listed: int = Field(description="Further ones that differ, by less.")
    not_replayed: int = Field(description="Further ones, for which there was no time.")

    def firm_figures(self, previewed_at: datetime) -> dict[str, object]:
        """Returns what confirming must reproduce: nothing, as late usage keeps arriving."""
        return {}


class Comparison:
    """Takes subscriptions a batch at a time. It keeps only sums and the largest differences."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._watermark = connection, latest_seq(connection)
        self._largest: dict[str, list[Replayed]] = defaultdict(list)
        self._before: dict[str, Decimal] = defaultdict(Decimal)
        self._after: dict[str, Decimal] = defaultdict(Decimal)
        self._replayed = self._more = self._less = self._differing = 0

    def add(self, before: Side, after: Side) -> None:
        """Replays the same subscriptions on both sides, but none without a closed period."""
        periods: dict[str, list[UsagePeriod]] = defaultdict(list)
        ids = [s.id for s in after.subscriptions]
        for period in last_closed_periods(self._connection, ids, PERIODS_REPLAYED):
            periods[period.subscription].append(period)
        if not periods:
            return
        old, new = (
            costs_of(self._connection, x, periods, self._watermark) for x in (before, after)
        )
        for s in after.subscriptions:
            if s.id in periods:
                self._count(s, periods[s.id], old[s.id], new[s.id])
        for listed in self._largest.values():
            listed.sort(key=lambda row: (-abs(Decimal(row.difference)), row.subscription))
            del listed[LISTED_MAX:]

    def result(self, terms_at: datetime, not_replayed: int = 0) -> Replay:
        listed = [row for _, rows in sorted(self._largest.items()) for row in rows]
        return Replay(
            terms_at=terms_at,
            differences=listed,
            totals=[
                ReplayTotal(currency=currency, **_amounts(before, self._after[currency], currency))
                for currency, before in sorted(self._before.items())
            ],
            replayed=self._replayed,
            pay_more=self._more,
            pay_less=self._less,
            not_listed=self._differing - len(listed),
            not_replayed=not_replayed,
        )

    def _count(self, s: Subscription, periods: Sequence[UsagePeriod], old: Cost, new: Cost) -> None:
        self._replayed += 1
        self._before[s.currency] += old.total
        self._after[s.currency] += new.total
        self._more += new.total > old.total
        self._less += new.total < old.total
        if old == new and not new.problem:
            return
        self._differing += 1
        self._largest[s.currency].append(
            Replayed(
                customer=s.customer,
                subscription=s.id,
                issuer="stripe" if s.stripe_sub_id else "onerater",
                currency=s.currency,
                timezone=s.timezone,
                periods=len(periods),
                since=periods[0].start,
                until=periods[-1].end,
                **_amounts(old.total, new.total, s.currency),
                fees_difference=format_money(new.fees - old.fees, s.currency),
                usage_difference=format_money(new.usage - old.usage, s.currency),
                problem=new.problem or old.problem,
            )
        )


def batches_to_replay(
    connection: Connection, ids: Sequence[str], now: datetime
) -> Iterator[list[str]]:
    for first in range(0, len(ids), _BATCH_SIZE):
        page = ids[first : first + _BATCH_SIZE]
        yield from batches_that_fit(connection, page, now, PERIODS_REPLAYED)


def replay(connection: Connection, before: Side, after: Side) -> Replay:
    """Compares subscriptions that are few enough for one batch."""
    comparison = Comparison(connection)
    comparison.add(before, after)
    return comparison.result(after.at)


def _amounts(before: Decimal, after: Decimal, currency: str) -> dict[str, str]:
    amounts = {"before": before, "after": after, "difference": after - before}
    return {name: format_money(amount, currency) for name, amount in amounts.items()}
