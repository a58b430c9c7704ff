"""What closed periods would have cost on given terms, by the code that bills them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

import msgspec

from onerater.billing.drafting import Bill, fees_read_by_stages
from onerater.billing.fee_periods import opening_lines
from onerater.catalog.pricebook import ALWAYS, PriceBook
from onerater.core.db.pool import Connection
from onerater.invoices.lines import ZERO, net_of
from onerater.rating.periods import Period
from onerater.subscriptions.model import Subscription
from onerater.usage.measuring import measure
from onerater.usage.periods import UsagePeriod
from onerater.usage.pricing import price_period
from onerater.usage.store.usage_tallies import FROM_TALLIES


class Side(NamedTuple):
    """One side of a comparison: subscriptions as they stand `at` an instant, and their prices."""

    book: PriceBook
    subscriptions: Sequence[Subscription]
    at: datetime


@dataclass(slots=True)
class Cost:
    """Net of tax, after discounts and minimums, and before prepaid credit."""

    fees: Decimal = ZERO
    usage: Decimal = ZERO
    # Why some of the usage could not be priced.
    problem: str | None = None

    @property
    def total(self) -> Decimal:
        return self.fees + self.usage


def costs_of(
    connection: Connection,
    side: Side,
    periods: Mapping[str, Sequence[UsagePeriod]],
    watermark: int,
) -> dict[str, Cost]:
    """Prices each subscription's periods afresh, as if nothing had been billed for them."""
    book, costs = side.book.as_if_always(), defaultdict[str, Cost](Cost)
    subscriptions = [_as_if_always(s, side.at, watermark) for s in side.subscriptions]
    subscriptions = [s for s in subscriptions if s.id in periods]
    bills = [_fees(s, book, periods[s.id]) for s in subscriptions if not s.stripe_sub_id]
    for bill in bills:
        costs[bill.subscription.id].fees = net_of(bill.lines)
    closing = [replace(period) for s in subscriptions for period in periods[s.id]]
    fees = fees_read_by_stages(bills)
    rating = measure(
        connection,
        book,
        subscriptions,
        closing,
        watermark,
        side.at,
        FROM_TALLIES,
        drafted_fees=fees,
        is_replay=True,
    )
    for measurement in rating.measurements:
        # Credit pays for a cost, and does not change it.
        if measurement.stage != "prepaid":
            costs[measurement.subscription].usage += measurement.amount
    unrated = {period.subscription: period for period in closing if not period.is_rated}
    for s in subscriptions:
        if period := unrated.get(s.id):
            costs[s.id].problem = price_period(s, book, period.start, period.end).blocked_reason
    return costs


def _as_if_always(subscription: Subscription, at: datetime, watermark: int) -> Subscription:
    """Returns a copy that has had, from its start, whatever it has at the instant."""
    s, phases = subscription, []
    if phase := s.phase_at(at):
        # A few periods say nothing about a minimum for a whole phase.
        minimum = phase.minimum if phase.minimum and phase.minimum.per == "period" else None
        phases = [msgspec.structs.replace(phase, start=ALWAYS, end=None, minimum=minimum)]
    return replace(
        s,
        terms=[replace(s.term_at(at), starts_at=s.terms[0].starts_at)],
        phases=phases,
        negotiated=[
            replace(each, effective_from=ALWAYS)
            for each in s.negotiated
            if each.effective_from <= at
        ],
        kept_prices=[k._replace(starts_at=ALWAYS) for k in s.kept_prices if k.ends_at is None],
        usage_watermark=watermark,
        billed_early_through=None,
        has_prepaid=False,
    )


def _fees(subscription: Subscription, book: PriceBook, periods: Sequence[UsagePeriod]) -> Bill:
    """Returns the fees for the periods' time: of a yearly fee, their share."""
    bill = Bill(subscription, periods[-1].end)
    for period in periods:
        bill.lines += opening_lines(subscription, book, Period(period.start, period.end))
    return bill
