"""Amounts, quantities, prices and days, as the page shows them."""

from datetime import date
from decimal import Decimal
from typing import NamedTuple

from onerater.documents.model import DocumentLine
from onerater.documents.presentation import decimal_text, money_text, shortened
from onerater.languages.phrases import Wording
from onerater.rating.money import EXACT, round_money

_MORE_PLACES_MAX = 9


class Figures(NamedTuple):
    words: Wording
    currency: str

    def money(self, amount: Decimal) -> str:
        # The code, not the symbol: many currencies share "$" or "kr".
        return f"{self.amount(amount)}\N{NO-BREAK SPACE}{self.currency}"

    def amount(self, amount: Decimal) -> str:
        return self._local(money_text(amount, self.currency, separator=","))

    def number(self, number: Decimal) -> str:
        return self._local(decimal_text(number, separator=","))

    def days(self, first_day: date | None, last_day: date | None) -> str:
        days = dict.fromkeys((first_day, last_day))
        return " – ".join(self.words.day(day) for day in days if day)

    def quantity(self, line: DocumentLine) -> str:
        """Rounds the quantity, but never so far that the unit price would give another amount."""
        price = line.unit_price
        for more_places in range(_MORE_PLACES_MAX):
            quantity = shortened(line.quantity, more_places)
            if price is None:
                return self.number(quantity)
            if round_money(EXACT.multiply(quantity, price), self.currency) == line.amount:
                return self.number(quantity)
        return self.number(line.quantity)

    def unit_price(self, line: DocumentLine) -> str:
        """Formats the price of one unit.

        Tiers, allowances and prorations have no one price, so they get their average.
        """
        if line.unit_price is not None or not line.amount:
            return self.amount(line.unit_price or Decimal(0))
        if line.quantity * line.amount <= 0:
            return "–"
        if abs(line.quantity) == 1:
            return self.amount(abs(line.amount))
        average = shortened(line.amount / line.quantity, 1)
        return self.words.say("page.average", price=self.amount(average))

    def _local(self, figure: str) -> str:
        return self.words.figure(figure).replace("-", "\N{MINUS SIGN}")
