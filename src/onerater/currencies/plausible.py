"""Catching slips in amounts and rates, since a rate that has valued something stays."""

from collections.abc import Sequence
from datetime import date, timedelta
from decimal import Decimal

from onerater.core.db.pool import Connection
from onerater.currencies.rates import Rates
from onerater.currencies.store.exchange_rates import rates_between
from onerater.errors import InvalidInputError, RefusedError
from onerater.rating.exchange import ExchangeRate
from onerater.rating.money import format_money

# Neither a bank's spread nor a rate agreed months ago is further off than this.
_PERCENT_OFF_MAX = 25
# A decimal point that is lost or moved changes a rate tenfold at least.
_LEAP_MAX = 5
_EARLIER = timedelta(days=92)
_SAVED_AGAIN = (
    "A spreadsheet has probably taken the decimal point for a thousands mark. Import the file as "
    "the ECB gives it, without opening and saving it."
)


def refuse_unless_worth(
    connection: Connection, arrived: tuple[Decimal, str], stated: tuple[Decimal, str], day: date
) -> None:
    """Refuses an amount that is far from the worth of what arrived, if a rate is known."""
    (amount, currency), (claimed, into) = arrived, stated
    if not (rate := Rates(connection).find(currency, into, day)):
        return
    worth = rate.convert(abs(amount), into)
    if abs(abs(claimed) - worth) * 100 > worth * _PERCENT_OFF_MAX:
        raise RefusedError(
            f"{format_money(abs(amount), currency)} {currency} is worth "
            f"{format_money(worth, into)} {into} at {rate}, and "
            f"{format_money(abs(claimed), into)} {into} is over {_PERCENT_OFF_MAX}% off that. "
            f"If the rate is at fault, enter the right one for {day}."
        )


def refuse_moved_points(connection: Connection, rates: Sequence[ExchangeRate]) -> None:
    """Refuses a file of the euro's rates in which one leaps from the rate before it."""
    first = min(rate.day for rate in rates)
    earlier = rates_between(connection, first - _EARLIER, first - timedelta(days=1))
    by_day = sorted(earlier, key=lambda rate: rate.day)
    before = {rate.quote: rate for rate in by_day if rate.source == "ecb"}
    for rate in sorted(rates, key=lambda rate: rate.day):
        last = before.get(rate.quote)
        if last and _is_leap(rate.rate, last.rate):
            raise InvalidInputError(
                f"The file has {rate} on {rate.day}, after {last} on {last.day}. {_SAVED_AGAIN}"
            )
        # This tells even in a first file of one day: a euro has always been about a dollar.
        if rate.quote == "USD" and _is_leap(rate.rate, Decimal(1)):
            raise InvalidInputError(f"The file has {rate} on {rate.day}. {_SAVED_AGAIN}")
        before[rate.quote] = rate


def _is_leap(one: Decimal, other: Decimal) -> bool:
    return max(one, other) > _LEAP_MAX * min(one, other)
