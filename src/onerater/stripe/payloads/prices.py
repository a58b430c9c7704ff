"""What a Stripe price stands for: by the catalog, or by the id that a move gave it."""

import hashlib
import re
from collections.abc import Iterable, Mapping

from onerater.catalog.pricebook import PriceBook

# A line names its price only by id, so the id itself says which listed price it is made from.
_MADE = re.compile(r"onerater-(?P<kind>price|base)-[0-9a-f]{12}-(?P<listed>.+)")


def made_price_id(listed: str, terms: str, *, is_base_fee: bool) -> str:
    """Returns the id of a price like `listed` on other terms, or of its plan's base fee."""
    digest = hashlib.sha256(terms.encode()).hexdigest()[:12]
    return f"onerater-{'base' if is_base_fee else 'price'}-{digest}-{listed}"


def is_base_fee(price: str | None) -> bool:
    return (made := _MADE.fullmatch(price or "")) is not None and made["kind"] == "base"


def plan_of(book: PriceBook, prices: Iterable[str | None]) -> str | None:
    """Returns the plan of the first price that is for a plan's seats."""
    for price in prices:
        if plan := book.plan_of_stripe_price.get(_listed(price)):
            return plan
    return None


def addon_for(book: PriceBook, price: str | None) -> str | None:
    return book.addon_of_stripe_price.get(_listed(price))


def addons_among(book: PriceBook, quantities: Mapping[str, int]) -> dict[str, int]:
    """Counts each add-on, over all its prices. No count is zero."""
    counts: dict[str, int] = {}
    for price, quantity in quantities.items():
        if quantity and (addon := addon_for(book, price)):
            counts[addon] = counts.get(addon, 0) + quantity
    return counts


def _listed(price: str | None) -> str:
    made = _MADE.fullmatch(price or "")
    return made["listed"] if made and made["kind"] == "price" else price or ""
