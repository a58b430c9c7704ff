"""The discount stage: it gathers what `rating/discounts.py` needs to know of a period."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from itertools import groupby

from msgspec import Struct

from onerater.rating.discounts import (
    Discount,
    Portion,
    costs_after_discounts,
    taken_by_other_discounts,
    usage_discount,
)
from onerater.subscriptions.model import Subscription
from onerater.usage.stages.fees import Fee
from onerater.usage.stages.period import Span, StagedPeriod

_NONE = Fraction(0)


class DiscountBasis(Struct, frozen=True):
    """What a period's discount was worked out from. Fractions are kept exactly, as text."""

    usage: Decimal
    # For each phase in the period: when it ended, its share of the time, and its usage's cost.
    portions: list[tuple[datetime, str, str]]
    taken_by_fees: str


def measure_discount(staged: StagedPeriod, fees: Sequence[Fee], now: datetime) -> None:
    usage = staged.total("usage")
    portions = [
        Portion(staged.share_of(span.start, span.end), cost, span.phase.discounts)
        for span, cost in zip(staged.spans, staged.costs(), strict=True)
    ]
    taken = _taken_by_fees(staged, fees) if fees else _NONE
    staged.discounted = costs_after_discounts(portions, taken)
    off = min(staged.rounded(usage_discount(Fraction(usage), staged.discounted)), usage)
    kept = [(s.end, str(p.share), str(p.cost)) for s, p in zip(staged.spans, portions, strict=True)]
    staged.measure("discount", -off, DiscountBasis(usage, kept, str(taken)), now)


def _taken_by_fees(staged: StagedPeriod, fees: Sequence[Fee]) -> Fraction:
    """Returns how much of the fees' discount came from amounts on all."""
    spans = staged.spans
    if not any(each.is_shared_with_fees for span in spans for each in span.phase.discounts):
        return _NONE
    charged = [fee for fee in fees if not fee.is_discount]
    by_others = _NONE
    # The fees' own discount is worked out for each run of phases that discount them alike.
    for discounts, run in groupby(spans, _discounts_on_fees):
        alike = list(run)
        start, end = alike[0].start, alike[-1].end
        share = staged.share_of(start, _paid_until(staged.subscription, charged, end))
        by_others += taken_by_other_discounts(staged.fees_in(charged, start, end), share, discounts)
    in_all = -staged.fees_in(
        [fee for fee in fees if fee.is_discount], spans[0].start, spans[-1].end
    )
    return in_all - Fraction(staged.rounded(by_others))


def _paid_until(subscription: Subscription, fees: Sequence[Fee], end: datetime) -> datetime:
    """Returns how far the fees up to `end` reach. An end that gives none back leaves them whole."""
    s = subscription
    if end != s.ends_at or s.credit_unused_seats or s.stripe_sub_id:
        return end
    return max([end, *(fee.end for fee in fees if fee.start < end)])


def _discounts_on_fees(span: Span) -> list[Discount]:
    phase = span.phase
    return [] if phase.is_paused else [each for each in phase.discounts if each.on != "usage"]
