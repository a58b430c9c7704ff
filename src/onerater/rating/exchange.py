"""Converting an amount at an exchange rate."""

from datetime import date
from decimal import Decimal
from fractions import Fraction
from typing import Literal, NamedTuple

from onerater.rating.money import format_quantity, round_money

RateSource = Literal["ecb", "manual"]


class ExchangeRate(NamedTuple):
    """One unit of `base` was worth `rate` of `quote` on `day`."""

    day: date
    base: str
    quote: str
    rate: Decimal
    source: RateSource

    def factor(self, into: str) -> Fraction:
        """Returns exactly what one unit of the other currency is worth in this one."""
        assert into in (self.base, self.quote), "a rate converts between its own two currencies"
        return Fraction(self.rate) if into == self.quote else 1 / Fraction(self.rate)

    def convert(self, amount: Decimal, into: str) -> Decimal:
        return round_money(Fraction(amount) * self.factor(into), into)

    def __str__(self) -> str:
        return f"1 {self.base} = {format_quantity(self.rate)} {self.quote}"
