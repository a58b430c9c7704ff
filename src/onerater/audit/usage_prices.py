"""Which price a period's usage should have had, and which one a measurement says it had."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from onerater.audit.history import History
from onerater.catalog.pricebook import PriceBook
from onerater.rating.prices import UsagePrice, parse_usage_price


class PeriodPrices(NamedTuple):
    ours: dict[str, UsagePrice]
    rated_by_stripe: set[str]
    # Stripe had it on a price that the catalog does not name.
    is_unknown: bool


def prices_in(history: History, book: PriceBook, period: Any) -> PeriodPrices:
    start, end = period.period_start, period.period_end
    terms = {start: history.term_at(start)}
    for term in history.terms:
        if start < term.starts_at < end:
            terms[term.starts_at] = term
    ours: dict[str, UsagePrice] = {}
    metered: set[str] = set()
    is_unknown = False
    for term in terms.values():
        metered.update(term.metered_prices)
        if term.plan is None:
            is_unknown = True
            continue
        listed = book.plan_at(term.plan, start).plan.usage
        ours.update(listed)
        for meter in listed if history.negotiated else ():
            if (own := history.negotiated_at(term.plan, meter, start)) and own.usage_price:
                ours[meter] = parse_usage_price(own.usage_price)
    if not metered:
        return PeriodPrices(ours, metered, is_unknown)
    named = book.meter_of_stripe_price
    by_stripe = {named[price] for price in metered if price in named}
    return PeriodPrices(ours, by_stripe, is_unknown or not metered <= named.keys())


def recorded_price(
    book: PriceBook, negotiated: Iterable[Any], measurement: Any
) -> UsagePrice | None:
    for own in negotiated:
        if own.id == measurement.negotiated_price and own.usage_price:
            return parse_usage_price(own.usage_price)
    version = book.versions.get(measurement.catalog_version)
    plan = version.catalog.plans.get(measurement.plan) if version else None
    return plan.usage.get(measurement.meter) if plan else None
