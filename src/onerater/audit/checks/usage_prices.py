"""Which prices a period's usage should have had, and which ones a measurement says it had."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal, localcontext
from itertools import pairwise
from typing import Any, NamedTuple

from onerater.audit.checks.history import History
from onerater.audit.checks.rows import Agreement, ClosedPeriod
from onerater.catalog.pricebook import PriceBook
from onerater.rating.money import EXACT
from onerater.rating.prices import UsagePrice, parse_usage_price


class Leg(NamedTuple):
    """A plan's turn at pricing a meter. Both are None while no plan prices it."""

    starts_at: datetime
    plan: str | None
    price: UsagePrice | None


class PeriodPrices(NamedTuple):
    ours: dict[str, list[Leg]]
    rated_by_stripe: set[str]
    # Stripe had it on a price that the catalog does not name.
    is_unknown: bool


def prices_in(history: History, book: PriceBook, period: ClosedPeriod) -> PeriodPrices:
    start, end = period.period_start, period.period_end
    terms = {start: history.term_at(start)}
    for term in history.terms:
        if start < term.starts_at < end:
            terms[term.starts_at] = term
    turns: dict[datetime, list[str]] = {}
    for at, term in terms.items():
        if not turns or term.plans != turns[max(turns)]:
            turns[at] = term.plans
    asked = {at: _asked(history, book, plans, period) for at, plans in turns.items()}
    repricing = _repricing_changes(history, book, turns)
    ours: dict[str, list[Leg]] = {}
    for meter in {meter for prices in asked.values() for meter in prices}:
        legs = ours[meter] = []
        for at, prices in asked.items():
            plan, price = prices.get(meter, (None, None))
            if legs and legs[-1].plan == plan:
                continue
            if not legs or not (at in repricing or book.meters[meter].aggregation == "latest"):
                legs.append(Leg(at, plan, price))
            elif price:
                legs[:] = [Leg(start, plan, price)]
    metered = {price for term in terms.values() for price in term.metered_prices}
    is_unknown = any(term.plan is None for term in terms.values())
    named = book.meter_of_stripe_price
    by_stripe = {named[price] for price in metered if price in named}
    return PeriodPrices(ours, by_stripe, is_unknown or not metered <= named.keys())


def recorded_legs(
    book: PriceBook,
    history: History,
    meter: str,
    period_start: datetime,
    shares: Sequence[Mapping[str, Any]],
) -> list[Leg]:
    """Returns the prices that a measurement names, if any. Without shares, it is its own one."""
    legs, start = [], period_start
    for share in shares:
        version = book.versions.get(share["catalog_version"])
        plan = version.catalog.plans.get(share["plan"]) if version else None
        plan = plan and plan.in_currency(history.subscription.currency)
        price = plan.usage.get(meter) if plan else None
        if price and (last := share["negotiated_price"]):
            agreed = history.agreed(share["plan"], meter, period_start, decided_by=last)
            price = _with_agreed_keys(price, agreed)
        legs.append(Leg(start, share["plan"], price))
        if "until" in share:
            start = datetime.fromisoformat(share["until"])
    return legs if any(leg.price for leg in legs) else []


def owed_for(legs: Sequence[Leg], totals: Sequence[Decimal]) -> Decimal:
    """Prices the legs, unrounded. `totals` has the period's running total at the end of each."""
    with localcontext(EXACT):
        rises = (
            leg.price.amount(reached) - leg.price.amount(passed)
            for leg, passed, reached in zip(legs, (Decimal(0), *totals), totals, strict=False)
            if leg.price
        )
        return sum((rise for rise in rises if rise > 0), Decimal(0))


def _repricing_changes(
    history: History, book: PriceBook, turns: dict[datetime, list[str]]
) -> set[datetime]:
    old_rule_through = history.subscription.reprices_through
    if old_rule_through and min(turns) <= old_rule_through:
        return set(turns)
    return {
        at
        for (_, earlier), (at, plans) in pairwise(turns.items())
        for plan in set(plans).difference(earlier)
        if book.plan_at(plan, at).plan.on_plan_change == "reprice"
    }


def _asked(
    history: History, book: PriceBook, plans: list[str], period: ClosedPeriod
) -> dict[str, tuple[str, UsagePrice]]:
    """Finds each meter's plan and price, but for one that several of these plans could claim."""
    start, currency = period.period_start, history.subscription.currency
    claims: dict[str, dict[str, UsagePrice]] = {}
    for plan in plans:
        listed = book.usage_prices(plan, currency, start, period.period_end)
        for meter, (_, price) in listed.items():
            agreed = history.agreed(plan, meter, start)
            claims.setdefault(meter, {})[plan] = _with_agreed_keys(price, agreed)
    asked = {}
    for meter, prices in claims.items():
        names = list(prices)
        if len(names) > 1:
            later = [v.effective_from for v in book.versions.values() if v.effective_from > start]
            shortlists = [[name for name in names if history.agreed(name, meter, start)]]
            shortlists += [
                [name for name in names if meter in book.plan_at(name, at).plan.usage]
                for at in later
            ]
            names = next((shortlist for shortlist in shortlists if len(shortlist) == 1), [])
        if names:
            asked[meter] = names[0], prices[names[0]]
    return asked


def _with_agreed_keys(price: UsagePrice, agreements: Iterable[Agreement]) -> UsagePrice:
    for row in agreements:
        keys, stored = price.model_dump(), row.usage_price
        assert stored, "an agreement on a meter has a usage price"
        named = {key: stored[key] for key in row.named_keys or stored}
        if stored["model"] != price.model and list(named) != ["included"]:
            keys = stored | {"included": price.included}
        price = parse_usage_price(keys | named)
    return price
