"""Which price applies to a meter in one period of one subscription."""

from datetime import datetime
from typing import NamedTuple

from onerater.catalog.pricebook import PriceBook
from onerater.rating.prices import UsagePrice
from onerater.subscriptions.model import Subscription


class MeterPrice(NamedTuple):
    price: UsagePrice
    plan: str
    catalog_version: int
    negotiated_price: int | None


class PeriodPricing(NamedTuple):
    prices: dict[str, MeterPrice]
    # Meters that a metered Stripe price stands for. We never rate these.
    rated_by_stripe: frozenset[str]
    # Why the period cannot be rated yet, if so.
    hold: str | None


def price_period(
    subscription: Subscription, book: PriceBook, start: datetime, end: datetime
) -> PeriodPricing:
    """Each meter is priced by the last plan in the period that prices it."""
    prices: dict[str, MeterPrice] = {}
    rated_by_stripe: set[str] = set()
    hold = subscription.rating_hold
    for term in subscription.terms_during(start, end):
        for stripe_price in term.metered_prices:
            if meter := book.meter_of_stripe_price.get(stripe_price):
                rated_by_stripe.add(meter)
            else:
                hold = f"Stripe meters usage on {stripe_price}, which no meter's stripe_prices name"
        if term.plan is None:
            hold = "Stripe has it on a price that no plan's stripe_prices name"
            continue
        version, _, plan = book.plan_at(term.plan, start)
        if plan.currency != subscription.currency:
            hold = f"plan {term.plan} is in {plan.currency}, but it is in {subscription.currency}"
        for meter, price in plan.usage.items():
            own = subscription.negotiated_at(term.plan, meter, start)
            if own and own.usage_price:
                prices[meter] = MeterPrice(own.usage_price, term.plan, version, own.id)
            else:
                prices[meter] = MeterPrice(price, term.plan, version, None)
    return PeriodPricing(prices, frozenset(rated_by_stripe), hold)


def meters_ever_priced(subscription: Subscription, book: PriceBook) -> frozenset[str]:
    return frozenset[str]().union(
        *(book.meters_ever_priced[term.plan] for term in subscription.terms if term.plan)
    )
