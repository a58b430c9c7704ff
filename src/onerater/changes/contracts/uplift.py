"""Raising a contract's own prices at a renewal."""

from decimal import Decimal
from typing import Any

from msgspec.structs import replace

from onerater.changes.contracts.faults import fault
from onerater.changes.contracts.inheritance import Terms
from onerater.rating.money import EXACT, format_quantity, round_money
from onerater.rating.price_keys import PriceKeys

_FINEST = Decimal("1e-12")
_PRICE_MAX = 10**15


def uplifted(terms: Terms, percent: Decimal, currency: str) -> Terms:
    """Returns the terms with each price that they name, and their minimum, raised."""

    def fee(price: Decimal) -> Decimal:
        exact = _raised(price, percent)
        return round_money(exact, currency) if price == round_money(price, currency) else exact

    raised: Terms = {key: fee(terms[key]) for key in ("seat_price", "base_price") if key in terms}
    if prices := terms.get("addon_prices"):
        raised["addon_prices"] = {addon: fee(price) for addon, price in prices.items()}
    if minimum := terms.get("minimum"):
        raised["minimum"] = replace(minimum, amount=fee(minimum.amount))
    raised["usage"] = {
        meter: PriceKeys(**_with_prices_raised(keys.model_dump(exclude_unset=True), percent))
        for meter, keys in terms["usage"].items()
    }
    return terms | raised


def _with_prices_raised(value: Any, percent: Decimal, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _with_prices_raised(each, percent, name) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_with_prices_raised(each, percent) for each in value]
    is_price = key in ("price", "flat") and isinstance(value, Decimal)
    return _raised(value, percent) if is_price else value


def _raised(price: Decimal, percent: Decimal) -> Decimal:
    exact = EXACT.multiply(price, 1 + percent / 100)
    if exact >= _PRICE_MAX:
        raise fault("renewal.uplift_percent", "it raises a price beyond what can be billed")
    return Decimal(format_quantity(exact.quantize(_FINEST)))
