"""Which prices apply to a meter in one period of one subscription, and what they come to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from functools import lru_cache, reduce
from typing import NamedTuple

from onerater.catalog.aggregations import AGGREGATIONS
from onerater.catalog.agreements import agreed_usage_price, decided_for
from onerater.catalog.items import addon_of
from onerater.catalog.pricebook import PriceBook
from onerater.errors import InvalidInputError
from onerater.rating.money import EXACT
from onerater.rating.periods import format_time
from onerater.rating.price_keys import PriceKeys
from onerater.rating.prices import UsagePrice
from onerater.subscriptions.calendar import INSTANT
from onerater.subscriptions.model import Subscription, Term

_ZERO = Decimal(0)


class Stretch(NamedTuple):
    """The part of a period in which one plan prices a meter, or none does."""

    until: datetime
    price: UsagePrice | None = None
    plan: str | None = None
    catalog_version: int | None = None
    negotiated_price: int | None = None
    # A rate's running total as the stretch began. The one before may have had other rates.
    passed: Decimal | None = None
    # The seats whose allowance the price includes, if it has one per seat.
    seats: int | None = None
    # A phase ends here but the price goes on, so only a discount or a minimum needs the total.
    goes_on: bool = False
    # What the contract changed of the price.
    keys: PriceKeys | None = None


@dataclass(slots=True)
class PeriodPricing:
    # For each meter, stretches that follow one another from the period's start to its end.
    prices: dict[str, list[Stretch]] = field(default_factory=dict)
    # Meters that a metered Stripe price stands for. We never rate these.
    rated_by_stripe: set[str] = field(default_factory=set)
    # Why no meter can be rated yet, if so.
    all_blocked: str | None = None
    # Why a single meter cannot.
    blocked_meters: dict[str, str] = field(default_factory=dict)

    @property
    def blocked_reason(self) -> str | None:
        """Why some or all of the period's usage has to wait."""
        return self.all_blocked or next(iter(self.blocked_meters.values()), None)


def price_period(
    subscription: Subscription, book: PriceBook, start: datetime, end: datetime
) -> PeriodPricing:
    """Finds each meter's prices: those of the plan then in force, unless a later one reprices."""
    pricing = PeriodPricing(all_blocked=subscription.blocked_reason)
    terms: list[Term] = []
    for term in subscription.terms_during(start, end):
        _note_stripes_prices(pricing, book, term)
        # A change of seats alone is no change of plan.
        if not terms or terms[-1].plans != term.plans:
            terms.append(term)
    is_old = subscription.reprices_through is not None and start <= subscription.reprices_through
    # For each meter whose last plan reprices it, when that plan began.
    repriced: dict[str, datetime] = {}
    for index, term in enumerate(terms):
        until = terms[index + 1].starts_at if index + 1 < len(terms) else end
        priced = _price_term(pricing, subscription, book, term, (start, end), until)
        if index == 0:
            pricing.prices = {meter: [stretch] for meter, stretch in priced.items()}
            continue
        reprices = is_old or any(
            book.plan_at(plan, term.starts_at).plan.on_plan_change == "reprice"
            for plan in term.plans
            if plan not in terms[index - 1].plans
        )
        for meter in pricing.prices.keys() | priced.keys():
            rule = AGGREGATIONS[book.meters[meter].aggregation]
            pricing.prices[meter] = _followed_by(
                pricing.prices.get(meter) or [Stretch(term.starts_at)],
                priced.get(meter) or Stretch(until),
                reprices=reprices or not rule.has_running_total,
            )
            if len(stretches := pricing.prices[meter]) == 1 and stretches[0] is priced.get(meter):
                repriced[meter] = term.starts_at
    for meter in pricing.prices if subscription.phases else ():
        is_cut = AGGREGATIONS[book.meters[meter].aggregation].has_running_total
        since = repriced.get(meter, start) if is_cut else end - INSTANT
        _lay_phases_over(pricing, subscription, meter, start if is_cut else end, since)
    for meter in pricing.rated_by_stripe:
        pricing.blocked_meters.pop(meter, None)
    return pricing


def stretch_costs(stretches: Sequence[Stretch], totals: Sequence[Decimal]) -> list[Decimal]:
    """Returns what each stretch adds, unrounded. `totals` run from the period's start."""
    costs, before = [], _ZERO
    for stretch, total in zip(stretches, totals, strict=True):
        added, before = _ZERO, before if stretch.passed is None else stretch.passed
        if price := stretch.price:
            added = price.amount(total)
            if before:
                added = max(EXACT.subtract(added, price.amount(before)), _ZERO)
        costs.append(added)
        before = total
    return costs


def joined(stretches: list[Stretch], totals: list[Decimal]) -> tuple[list[Stretch], list[Decimal]]:
    """Joins the stretches that a phase cut without changing the price."""
    if len(stretches) < 2:
        return stretches, totals
    kept, first = [], 0
    for index, stretch in enumerate(stretches):
        if not stretch.goes_on or index + 1 == len(stretches):
            kept.append((stretch._replace(passed=stretches[first].passed), totals[index]))
            first = index + 1
    return [stretch for stretch, _ in kept], [total for _, total in kept]


def quantity_of(stretches: Sequence[Stretch], totals: Sequence[Decimal]) -> Decimal:
    """Returns the period's quantity. A rate's is what it gained in each stretch."""
    if not stretches or stretches[0].passed is None:
        return totals[-1] if totals else _ZERO
    gains = (
        EXACT.subtract(total, s.passed or _ZERO) for s, total in zip(stretches, totals, strict=True)
    )
    return reduce(EXACT.add, gains)


def cost_of(stretches: Sequence[Stretch], totals: Sequence[Decimal]) -> Decimal:
    return reduce(EXACT.add, stretch_costs(stretches, totals), _ZERO)


def meters_ever_priced(subscription: Subscription, book: PriceBook) -> frozenset[str]:
    return frozenset[str]().union(
        *(book.meters_ever_priced[plan] for term in subscription.terms for plan in term.plans)
    )


def _followed_by(stretches: list[Stretch], new: Stretch, *, reprices: bool) -> list[Stretch]:
    *earlier, last = stretches
    if reprices and new.price and new.plan != last.plan:
        return [new]
    if reprices or new.plan == last.plan:
        return [*earlier, last._replace(until=new.until)]
    return [*stretches, new]


def _lay_phases_over(
    pricing: PeriodPricing, subscription: Subscription, meter: str, start: datetime, since: datetime
) -> None:
    """Cuts the meter's stretches where a phase begins after `start`, and gives each its keys.

    Time before `since` takes the keys in force then, as it takes the plan that reprices it.
    """
    pieces: list[Stretch] = []
    for stretch in pricing.prices[meter]:
        cuts = [phase.start for phase in subscription.phases if start < phase.start < stretch.until]
        for until in (*cuts, stretch.until):
            phase, price = subscription.phase_at(max(until - INSTANT, since)), stretch.price
            keys = phase.usage.get(meter) if price and phase else None
            if price and keys:
                try:
                    price = _laid_over(keys, price)
                except InvalidInputError as error:
                    pricing.blocked_meters[meter] = (
                        f"its contract's price for {meter} does not fit plan {stretch.plan}; "
                        f"amend the contract. {error}"
                    )
            if cuts and until != cuts[0] and price == pieces[-1].price:
                pieces[-1] = pieces[-1]._replace(goes_on=True)
            pieces.append(stretch._replace(until=until, price=price, keys=keys))
        start = stretch.until
    pricing.prices[meter] = pieces


# Validating is slow, and many contracts agree the same prices.
_laid_over = lru_cache(maxsize=4096)(PriceKeys.laid_over)


def _note_stripes_prices(pricing: PeriodPricing, book: PriceBook, term: Term) -> None:
    for price in term.metered_prices:
        if meter := book.meter_of_stripe_price.get(price):
            pricing.rated_by_stripe.add(meter)
        else:
            pricing.all_blocked = (
                f"Stripe meters usage on {price}, which no meter's stripe_prices name"
            )
    if term.plan is None:
        pricing.all_blocked = "Stripe has it on a price that no plan's stripe_prices name"


def _price_term(
    pricing: PeriodPricing,
    subscription: Subscription,
    book: PriceBook,
    term: Term,
    period: tuple[datetime, datetime],
    until: datetime,
) -> dict[str, Stretch]:
    """Finds what the term's plans ask for each meter, and notes in `pricing` what is in the way."""
    (start, end), currency = period, subscription.currency
    offers: dict[str, list[Stretch]] = {}
    for plan in term.plans:
        if not book.is_sold_in(plan, currency):
            key = f"addons.{addon}" if (addon := addon_of(plan)) else f"plans.{plan}"
            pricing.all_blocked = (
                f"plan {plan} is in {book.plan(plan).currency}, but it is in {currency}; "
                f"give its prices under [{key}.currencies.{currency}]"
            )
        listed = book.usage_prices(
            plan, currency, start, end, subscription.kept_version(plan, start)
        )
        for meter, (version, price) in listed.items():
            decision = None
            if subscription.negotiated:
                decisions = decided_for(subscription.negotiated, plan, meter, start)
                price, decision = agreed_usage_price(price, decisions)
            offers.setdefault(meter, []).append(Stretch(until, price, plan, version, decision))
    priced = {}
    for meter, rivals in offers.items():
        chosen = rivals[0] if len(rivals) == 1 else _settle(book, meter, rivals, start)
        if chosen is None:
            pricing.blocked_meters[meter] = (
                f"plans {' and '.join(str(rival.plan) for rival in rivals)} each price {meter}; "
                "leave it to one of them in the catalog, or agree a price for it on one of them "
                f"with --effective-from {format_time(start)}"
            )
        priced[meter] = chosen or rivals[0]
    return priced


def _settle(book: PriceBook, meter: str, rivals: list[Stretch], start: datetime) -> Stretch | None:
    """Picks the one plan with an agreed price, or else the one that a later catalog left it to."""
    agreed = [rival for rival in rivals if rival.negotiated_price]
    if len(agreed) == 1:
        return agreed[0]
    for version in book.versions.values():
        if version.effective_from > start:
            left = [
                rival
                for rival in rivals
                if meter in book.plan_at(str(rival.plan), version.effective_from).plan.usage
            ]
            if len(left) == 1:
                return left[0]
    return None
