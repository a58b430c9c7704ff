"""Which exchange rate holds on a day."""

from collections import defaultdict
from datetime import date, timedelta
from decimal import ROUND_HALF_UP, Context
from typing import NamedTuple

from onerater.catalog.pricebook import load_price_book
from onerater.core.db.pool import Connection
from onerater.currencies.store.exchange_rates import rates_between
from onerater.rating.exchange import ExchangeRate

# The ECB's longest break, from the Thursday before Easter, needs four.
RATE_AGE_DAYS_MAX = 7
EURO = "EUR"
# A cross rate is rounded, so that the rate on a document gives the amount beside it.
_CROSS_RATE = Context(prec=6, rounding=ROUND_HALF_UP)


class MissingRate(NamedTuple):
    currency: str
    accounting_currency: str
    day: date


def accounting_currency(connection: Connection) -> str:
    """Returns the currency of the books. Until there is a catalog, that is the euro."""
    book = load_price_book(connection)
    return book.seller.books_currency if book.versions else EURO


class Rates:
    """Looks rates up, reading each day's only once. It has none for a day after `through`."""

    def __init__(self, connection: Connection, through: date = date.max) -> None:
        self._connection, self._through = connection, through
        self._by_day: dict[date, dict[frozenset[str], ExchangeRate]] = {}
        self._found: dict[tuple[str, str, date], ExchangeRate | None] = {}

    def find(self, currency: str, into: str, day: date) -> ExchangeRate | None:
        """Returns the day's rate, or else the last earlier one that is not too old."""
        if (key := (currency, into, day)) not in self._found:
            self._found[key] = self._look_up(*key) if day <= self._through else None
        return self._found[key]

    def _look_up(self, currency: str, into: str, day: date) -> ExchangeRate | None:
        self._read(day)
        for each in _days_before(day):
            pairs = self._by_day[each]
            if rate := pairs.get(frozenset((currency, into))) or _cross(pairs, currency, into):
                return rate
        return None

    def currencies(self, day: date) -> set[str]:
        """Returns those that have a rate against any other, on the day or shortly before."""
        self._read(day)
        return {code for each in _days_before(day) for pair in self._by_day[each] for code in pair}

    def _read(self, day: date) -> None:
        if unread := [each for each in _days_before(day) if each not in self._by_day]:
            found = defaultdict[date, dict[frozenset[str], ExchangeRate]](dict)
            stored = rates_between(self._connection, min(unread), max(unread))
            for rate in sorted(stored, key=lambda rate: rate.source == "manual"):
                found[rate.day][frozenset((rate.base, rate.quote))] = rate
            self._by_day |= {each: found[each] for each in unread}


def _days_before(day: date) -> list[date]:
    return [day - timedelta(days=age) for age in range(RATE_AGE_DAYS_MAX + 1)]


def _cross(
    pairs: dict[frozenset[str], ExchangeRate], currency: str, into: str
) -> ExchangeRate | None:
    """Works the rate out from both currencies' rates against the euro."""
    first, second = (pairs.get(frozenset((EURO, code))) for code in (currency, into))
    if not (first and second):
        return None
    rate = _CROSS_RATE.divide(*(first.factor(EURO) * second.factor(into)).as_integer_ratio())
    source = first.source if first.source == second.source else "manual"
    return ExchangeRate(first.day, currency, into, rate, source)
