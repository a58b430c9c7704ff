"""Discounts on fees, in words."""

from collections.abc import Iterable
from decimal import Decimal
from functools import reduce

from onerater.languages.phrases import Phrase, wording_in
from onerater.rating.fees import FeeDiscount
from onerater.rating.money import format_quantity, round_money


def discounts_phrase(discounts: Iterable[FeeDiscount], currency: str) -> Phrase | None:
    phrases = [_phrase(each, currency) for each in discounts]
    if not phrases:
        return None
    return reduce(lambda a, b: Phrase("line.then", {"first": a, "second": b}), phrases)


def describe_discounts(discounts: Iterable[FeeDiscount], currency: str) -> str:
    """Words them in English, as in `10%, then 5.00 EUR a period`."""
    phrase = discounts_phrase(discounts, currency)
    return wording_in("en").text_of(phrase) if phrase else ""


def _phrase(discount: FeeDiscount, currency: str) -> Phrase:
    if discount.percent is not None:
        return Phrase("line.percent", {}, {"percent": Decimal(format_quantity(discount.percent))})
    amount = round_money(discount.amount or Decimal(0), currency)
    return Phrase("line.amount_a_period", {"currency": currency}, {"amount": amount})
