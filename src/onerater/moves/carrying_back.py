"""The agreed prices and discounts that give a subscription the same fees here as in Stripe."""

from collections.abc import Sequence
from decimal import Decimal

from onerater.catalog.items import BASE, SEATS, addon_item, addon_of
from onerater.catalog.pricebook import PriceBook
from onerater.moves.bills import Ours
from onerater.moves.in_stripe.quotes import QuoteLine
from onerater.rating.fees import FeeDiscount
from onerater.rating.money import from_stripe
from onerater.stripe.client.gateway import Json
from onerater.stripe.payloads.prices import addon_for, is_base_fee, plan_of
from onerater.stripe.payloads.subscriptions import StripeSubscription, price_of
from onerater.subscriptions.agreed_fees import AgreedFees

_ZERO = Decimal(0)
_PRICE_PLACES_MAX = 12


def with_names(lines: Sequence[QuoteLine], ours: Ours, book: PriceBook) -> list[QuoteLine]:
    """Gives each line of Stripe's the item that we would bill in its place, if there is one."""
    fees, names = ours.fees[0], dict[str | None, str]()
    own = [line for line in lines if plan_of(book, [line.price]) == ours.term.plan]
    base = next((line for line in lines if is_base_fee(line.price)), None)
    if base is None and BASE in fees:
        # The plan's own price is its base fee if it has no other, or if another is for the seats.
        is_alone = len(own) == 1 and SEATS not in fees
        fitting = (x for x in own if is_alone or (len(own) > 1 and x.amount == fees[BASE].amount))
        base = next((line for line in fitting if line.quantity == 1), None)
    if base:
        names[base.price] = BASE
    if seats := next((x for x in own if x is not base and x.quantity == ours.term.seats), None):
        names[seats.price] = SEATS
    for line in lines:
        if (addon := addon_for(book, line.price)) and addon in ours.term.addons:
            names[line.price] = addon_item(addon)
    named = [line._replace(item=names.get(line.price)) for line in lines]
    return sorted(named, key=lambda line: line.item != SEATS)


def lines_without_a_quote(remote: StripeSubscription, payload: Json) -> list[QuoteLine]:
    """Returns the lines that its prices tell by themselves, for when Stripe has no next invoice."""
    lines = []
    for item, price in zip(remote.items, map(price_of, payload["items"]["data"]), strict=True):
        is_net = price["currency"].upper() == remote.currency and not item.is_tax_inclusive
        if is_net and _is_for_each(price) and price.get("unit_amount") is not None:
            amount = from_stripe(price["unit_amount"], remote.currency) * item.quantity
            lines.append(QuoteLine(item.price, "", item.quantity, amount, _ZERO, _ZERO))
    return lines


def agreed_as_in_stripe(
    ours: Ours, lines: Sequence[QuoteLine], payload: Json, discounts: tuple[FeeDiscount, ...]
) -> AgreedFees:
    """Returns what is agreed, with each price of Stripe's that differs, and the discounts."""
    prices = {price["id"]: price for price in map(price_of, payload["items"]["data"])}
    agreed, fees = ours.term.agreed, ours.fees[0]
    changes: Json = {"discounts": discounts, "addon_prices": dict(agreed.addon_prices)}
    for name in {line.item for line in lines if line.item}:
        own = [line for line in lines if line.item == name]
        amount, quantity = sum((x.amount for x in own), _ZERO), sum(x.quantity for x in own)
        is_same = amount == (fees[name].amount if name in fees else _ZERO)
        if is_same or not quantity or len(own) > 1 or not _is_for_each(prices[own[0].price]):
            continue
        each = amount / quantity
        if round(each, _PRICE_PLACES_MAX) != each:
            continue
        if addon := addon_of(name):
            changes["addon_prices"][addon] = each
        else:
            changes["seat_price" if name == SEATS else "base_price"] = each
    # Stripe charges no base fee, unless it is among the lines that we cannot name.
    if (
        BASE in fees
        and len(lines) == len(prices)
        and all(x.item not in (None, BASE) for x in lines)
    ):
        changes["base_price"] = _ZERO
    return agreed.model_copy(update=changes)


def _is_for_each(price: Json) -> bool:
    return price.get("billing_scheme") != "tiered" and not price.get("transform_quantity")
