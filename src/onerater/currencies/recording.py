"""Importing exchange rates, and entering them by hand."""

import datetime as dt
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Self

from pydantic import BaseModel, Field, model_validator

from onerater.catalog.days import load_days
from onerater.catalog.fields import Currency
from onerater.core.activity import record_activity
from onerater.core.db.locks import Lock, lock_until_commit
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Input
from onerater.currencies.documents import fix_waiting_rates
from onerater.currencies.ecb import read_ecb_rates
from onerater.currencies.missing import MissingRateView, view_missing_rates
from onerater.currencies.plausible import refuse_moved_points
from onerater.currencies.rates import Rates, accounting_currency
from onerater.currencies.store.exchange_rates import append_rates, rates_between
from onerater.errors import InvalidInputError, RefusedError
from onerater.findings.wording import counted
from onerater.rating.exchange import ExchangeRate

_DAYS_MAX = 366
_FIRST_YEAR = 1999
# Further off a known rate than this, it is more likely mistyped or upside down.
_PERCENT_OFF_MAX = 10


class NewRate(Input):
    """One unit of `base` is worth `rate` of `quote`, as in 1 EUR = 1.085 USD."""

    base: Currency
    quote: Currency
    rate: Annotated[Decimal, Field(gt=0, max_digits=22, decimal_places=12)]
    date: dt.date | None = Field(default=None, description="Today by default.")
    through: dt.date | None = Field(
        default=None, description="The last day, as for a month's rate."
    )
    is_checked: bool = Field(default=False, description="Take it though a known rate is far off.")

    @model_validator(mode="after")
    def _has_two_currencies(self) -> Self:
        if self.base == self.quote:
            raise ValueError("name two different currencies")
        return self


class RatesRecorded(BaseModel):
    first_day: dt.date
    last_day: dt.date
    added: int
    known: int = Field(description="Stored before, and skipped.")
    documents: int = Field(description="Those that waited for a rate, and now keep one for good.")
    missing: list[MissingRateView] = Field(description="The rates that are still needed.")

    @property
    def summary(self) -> str:
        days = f"{self.first_day}" + (f" to {self.last_day}" * (self.last_day > self.first_day))
        sentences = [f"{counted(self.added, 'new rate')} for {days}."]
        sentences += [f"Known before: {self.known:,}."] * bool(self.known)
        if self.documents:
            sentences.append(f"Given a rate for good: {counted(self.documents, 'document')}.")
        return " ".join([*sentences, *(each.sentence for each in self.missing)])


def import_rates(engine: Engine, data: bytes) -> RatesRecorded:
    """Stores the rates of an ECB file. Importing one twice changes nothing."""
    with engine.db.connection() as connection:
        today = load_days(connection).day_of(engine.now())
    rates = read_ecb_rates(data, today)
    with engine.db.transaction() as connection:
        refuse_moved_points(connection, rates)
        return _record(connection, engine, "exchange rates imported", rates)


def enter_rate(engine: Engine, request: NewRate) -> RatesRecorded:
    """Stores a rate that counts before the ECB's of its day, for whatever has no rate yet."""
    with engine.db.transaction() as connection:
        today = load_days(connection).day_of(engine.now())
        first = request.date or today
        count = ((request.through or first) - first).days + 1
        if first.year < _FIRST_YEAR or (first - today).days > _DAYS_MAX:
            raise InvalidInputError(f"{first} is too far from today; check the year.")
        if not 1 <= count <= _DAYS_MAX:
            raise InvalidInputError(f"The last day must be within the year from {first}.")
        rate = ExchangeRate(first, request.base, request.quote, request.rate, "manual")
        if not request.is_checked:
            _refuse_if_far_off(connection, rate)
        rates = [rate._replace(day=first + dt.timedelta(days=n)) for n in range(count)]
        return _record(connection, engine, "exchange rate entered", rates, rate=str(rate))


def _refuse_if_far_off(connection: Connection, rate: ExchangeRate) -> None:
    known = Rates(connection).find(rate.base, rate.quote, rate.day)
    if known and abs(Fraction(rate.rate) / known.factor(rate.quote) - 1) * 100 > _PERCENT_OFF_MAX:
        raise RefusedError(
            f"{rate} is over {_PERCENT_OFF_MAX}% off the rate of {known.day}, {known}. Check the "
            "order of the currencies and the decimal point. If it is right, mark it as checked."
        )


def _record(
    connection: Connection,
    engine: Engine,
    action: str,
    rates: Sequence[ExchangeRate],
    **detail: str,
) -> RatesRecorded:
    accounting = accounting_currency(connection)
    first, last = min(rate.day for rate in rates), max(rate.day for rate in rates)
    lock_until_commit(connection, Lock.EXCHANGE_RATES)
    latest = {_slot(rate): rate for rate in rates_between(connection, first, last)}
    new = [rate for rate in rates if latest.get(_slot(rate)) != rate]
    append_rates(connection, new, engine.now())
    if new:
        days = {"first_day": first.isoformat(), "last_day": last.isoformat()}
        record_activity(
            connection, engine, action, "exchange_rates", **detail, **days, rates=len(new)
        )
    return RatesRecorded(
        first_day=first,
        last_day=last,
        added=len(new),
        known=len(rates) - len(new),
        documents=fix_waiting_rates(connection, accounting),
        missing=view_missing_rates(connection, accounting),
    )


def _slot(rate: ExchangeRate) -> tuple[object, ...]:
    """Returns what a rate shares with those that it supersedes."""
    return rate.day, rate.source, *sorted((rate.base, rate.quote))
