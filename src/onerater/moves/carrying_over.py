"""The items and coupons that give a subscription the same fees in Stripe as it has with us."""

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.items import BASE, SEATS, addon_item
from onerater.catalog.pricebook import PriceBook
from onerater.errors import RefusedError
from onerater.moves.bills import Ours
from onerater.moves.in_stripe.coupons import fits_a_coupon
from onerater.moves.in_stripe.offers import Price, choose_price, price_like
from onerater.moves.in_stripe.quotes import QuoteLine
from onerater.rating.fees import FeeDiscount
from onerater.stripe.client.session import Session


class StripeItem(NamedTuple):
    # Its name on our invoices.
    name: str
    price: Price
    quantity: int


def items_for_stripe(
    session: Session, ours: Ours, book: PriceBook, chosen: str | None
) -> list[StripeItem]:
    """Returns the plan's item, then the base fee and each add-on that Stripe has a price for."""
    term, fees = ours.term, ours.fees[0]
    listed = book.plan(str(term.plan)).stripe_prices
    if not listed or (chosen and chosen not in listed):
        raise RefusedError(
            f"Add {chosen or 'a price'} to the stripe_prices of plan {term.plan!r} first."
        )
    # A plan's own price in Stripe stands for its base fee only if there are no seats to count.
    name = BASE if BASE in fees and SEATS not in fees and term.seats == 1 else SEATS
    price = _choose(session, ours, name, [chosen] if chosen else listed)
    items = [StripeItem(name, price if chosen else _as_agreed(ours, name, price), term.seats)]
    if (
        name == SEATS
        and BASE in fees
        and (base := price_like(price, fees[BASE].unit_price, is_base_fee=True))
    ):
        items.append(StripeItem(BASE, base, 1))
    for addon, count in sorted(term.addons.items()):
        name = addon_item(addon)
        # One that is left out is a difference.
        with suppress(RefusedError):
            if listed := book.plan(name).stripe_prices:
                price = _choose(session, ours, name, listed)
                items.append(StripeItem(name, _as_agreed(ours, name, price), count))
    return items


def coupons_for_stripe(ours: Ours) -> tuple[FeeDiscount, ...]:
    currency = ours.subscription.currency
    return tuple(each for each in ours.term.agreed.discounts if fits_a_coupon(each, currency))


def with_names(lines: Sequence[QuoteLine], items: Sequence[StripeItem]) -> list[QuoteLine]:
    """Gives each quoted line its item. In a preview, a price of ours has no id to be known by."""
    names = {item.price.id: item.name for item in items if not item.price.is_ours}
    made = sorted((i for i in items if i.price.is_ours), key=_cost)
    others = sorted((line for line in lines if line.price not in names), key=lambda x: x.amount)
    named = [line._replace(item=names[line.price]) for line in lines if line.price in names]
    named += [line._replace(item=item.name) for line, item in zip(others, made, strict=True)]
    order = {item.name: place for place, item in enumerate(items)}
    return sorted(named, key=lambda line: order[str(line.item)])


def _cost(item: StripeItem) -> Decimal:
    return (item.price.amount or Decimal(0)) * item.quantity


def _unit_price(ours: Ours, name: str) -> Decimal | None:
    line = ours.fees[0].get(name)
    return line.unit_price if line else Decimal(0)


def _choose(session: Session, ours: Ours, name: str, listed: Sequence[str]) -> Price:
    currency, months = ours.subscription.currency, ours.cycle.months
    return choose_price(session, listed, currency, months, _unit_price(ours, name))


def _as_agreed(ours: Ours, name: str, listed: Price) -> Price:
    """Returns a price of ours where ours was agreed, or where the base fee is all that is due."""
    fees, amount = ours.fees[0], _unit_price(ours, name)
    is_own = ours.is_agreed(fees[name]) if name in fees else name == SEATS and BASE in fees
    return (price_like(listed, amount) if is_own and listed.amount != amount else None) or listed
