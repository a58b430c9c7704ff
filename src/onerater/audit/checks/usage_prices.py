"""Which prices a period's usage should have had, and which ones a measurement says it had."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from decimal import Decimal, localcontext
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

from onerater.audit.checks.history import History
from onerater.audit.checks.rows import Agreement, ClosedPeriod
from onerater.catalog.pricebook import PriceBook
from onerater.errors import InvalidInputError
from onerater.rating.money import EXACT
from onerater.rating.prices import UsagePrice, parse_usage_price

_ZERO = Decimal(0)
_OF_ANY_MODEL = {"included", "included_per_seat", "rates"}


class Leg(NamedTuple):
    """A plan's turn at pricing a meter. Both are None while no plan prices it."""

    starts_at: datetime
    plan: str | None
    price: UsagePrice | None
    # The most seats in the period, for an allowance per seat.
    seats: int = 0
    # A rate's running total as the leg began. The leg before may have had other rates.
    passed: Decimal | None = None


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
    seats = max(term.seats for term in terms.values())
    for meter in {meter for prices in asked.values() for meter in prices}:
        legs = ours[meter] = []
        repriced_at = start
        for at, prices in asked.items():
            plan, price = prices.get(meter, (None, None))
            if legs and legs[-1].plan == plan:
                continue
            if not legs or not (at in repricing or book.meters[meter].aggregation == "latest"):
                legs.append(Leg(at, plan, price, seats))
            elif price:
                legs[:], repriced_at = [Leg(start, plan, price, seats)], at
        if history.phases:
            is_latest = book.meters[meter].aggregation == "latest"
            since = end - timedelta.resolution if is_latest else repriced_at
            ours[meter] = _under_contract(history, meter, legs, since, end)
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
        price = _with_contracts_keys(price, share.get("keys"))
        legs.append(Leg(start, share["plan"], price, share.get("seats", 0)))
        if "until" in share:
            start = datetime.fromisoformat(share["until"])
    return legs if any(leg.price for leg in legs) else []


def at_rate(leg: Leg, rate: str) -> Leg:
    """Returns the leg with one rate's price, or with none if it lacks the rate."""
    if rate and leg.price:
        price = next((each.as_price for each in leg.price.rates if each.key == rate), None)
        leg = leg._replace(price=price)
    if leg.price and leg.price.included_per_seat:
        included = EXACT.add(
            leg.price.included, EXACT.multiply(leg.price.included_per_seat, leg.seats)
        )
        keys = {"included": included, "included_per_seat": _ZERO}
        leg = leg._replace(price=leg.price.model_copy(update=keys))
    return leg


def spans_of(legs: Sequence[Leg], totals: Sequence[Decimal]) -> list[tuple[Leg, Decimal, Decimal]]:
    """Pairs each leg with the running totals at its start and, from `totals`, at its end."""
    return [
        (leg, before if leg.passed is None else leg.passed, reached)
        for leg, before, reached in zip(legs, (_ZERO, *totals), totals, strict=False)
    ]


def quantity_in(legs: Sequence[Leg], totals: Sequence[Decimal]) -> Decimal:
    with localcontext(EXACT):
        return sum((reached - passed for _, passed, reached in spans_of(legs, totals)), _ZERO)


def rises(legs: Sequence[Leg], totals: Sequence[Decimal]) -> list[Decimal]:
    """Prices each leg, unrounded."""
    return [
        max(EXACT.subtract(leg.price.amount(reached), leg.price.amount(passed)), _ZERO)
        if leg.price
        else _ZERO
        for leg, passed, reached in spans_of(legs, totals)
    ]


def owed_for(legs: Sequence[Leg], totals: Sequence[Decimal]) -> Decimal:
    return reduce(EXACT.add, rises(legs, totals), _ZERO)


def _under_contract(
    history: History, meter: str, legs: list[Leg], since: datetime, end: datetime
) -> list[Leg]:
    """Begins a leg wherever a phase changes the price. The keys at `since` reach back."""
    cut: list[Leg] = []
    for leg, until in zip(legs, [*(each.starts_at for each in legs[1:]), end], strict=True):
        first = max(leg.starts_at, since)
        for at in (first, *(p.start for p in history.phases if first < p.start < until)):
            keys = history.phase_at(at).get("usage", {}).get(meter)
            price = _with_contracts_keys(leg.price, keys)
            if at == first or price != cut[-1].price:
                cut.append(
                    leg._replace(starts_at=leg.starts_at if at == first else at, price=price)
                )
    return cut


def _with_contracts_keys(
    price: UsagePrice | None, named: Mapping[str, Any] | None
) -> UsagePrice | None:
    """Returns None where the keys do not fit the price, so that it cannot be billed."""
    if not (price and named):
        return price
    is_same_model = named.get("model", price.model) == price.model
    keys = price.model_dump(include=None if is_same_model else _OF_ANY_MODEL)
    try:
        return parse_usage_price(keys | dict(named))
    except InvalidInputError:
        return None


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
        kept = history.kept_version(plan, start)
        for meter, (_, current) in listed.items():
            price = _kept_price(book, plan, currency, meter, kept) if kept else current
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


def _kept_price(book: PriceBook, plan: str, currency: str, meter: str, kept: int) -> UsagePrice:
    """Returns the meter's price in the catalog that is kept, or else its first one after that."""
    versions = book.priced_versions.get((plan, currency)) or book.plan_versions[plan]
    then = [version for version in versions if version.number <= kept][-1:]
    later = [version for version in versions if version.number > kept]
    return next(v.plan.usage[meter] for v in (*then, *later) if meter in v.meters)


def _with_agreed_keys(price: UsagePrice, agreements: Iterable[Agreement]) -> UsagePrice:
    for row in agreements:
        assert row.usage_price, "an agreement on a meter has a usage price"
        agreed, keys = dict(parse_usage_price(row.usage_price)), dict(price)
        named = {key: agreed[key] for key in row.named_keys or agreed}
        if agreed["model"] != price.model and not named.keys() <= _OF_ANY_MODEL:
            keys = agreed | {key: keys[key] for key in _OF_ANY_MODEL}
        price = parse_usage_price(keys | named)
    return price
