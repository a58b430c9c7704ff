"""What a price comes to: in each of its currencies, by the unit or in tiers."""

from decimal import Decimal

from .errors import Refusal
from .records import Json, Plain


def option_of(price: Plain, currency: str) -> Json:
    """Return the price's amounts and tax behaviour in `currency`."""
    assert price.on_request is not None, "bug: every price lists its currencies"
    option: Json | None = price.on_request["currency_options"].get(currency)
    if option is None:
        raise Refusal(f"The price {price.id} is not offered in {currency}.")
    return option


def unit_amount(price: Plain, currency: str) -> Decimal | None:
    """Return the price of one unit, or None for a price in tiers."""
    text = option_of(price, currency)["unit_amount_decimal"]
    return None if text is None else Decimal(text)


def cost(price: Plain, currency: str, quantity: int) -> Decimal:
    if packs := price["transform_quantity"]:
        whole, rest = divmod(quantity, packs["divide_by"])
        quantity = whole + (packs["round"] == "up" and rest > 0)
    if (each := unit_amount(price, currency)) is not None:
        return each * quantity
    total, below = Decimal(0), 0
    for tier in option_of(price, currency)["tiers"]:
        top = quantity if tier["up_to"] is None else min(quantity, tier["up_to"])
        each, flat = (Decimal(tier[name] or 0) for name in ("unit_amount", "flat_amount"))
        if price["tiers_mode"] == "volume":
            total = each * quantity + flat
        else:
            total += each * (top - below) + flat
        if top == quantity:
            break
        below = top
    return total
