"""Payments and exchange rates."""

import datetime as dt
from decimal import Decimal
from typing import Literal

from msgspec import Struct


class Allocation(Struct, frozen=True):
    customer: str
    invoice: str | None
    amount: Decimal


class Payment(Struct, frozen=True):
    id: int
    date: dt.date
    amount: Decimal
    currency: str
    received_amount: Decimal | None
    received_currency: str | None
    bank_fees: Decimal | None
    status: Literal["allocated", "undone"]
    allocations: list[Allocation]


class ExchangeRate(Struct, frozen=True):
    """One unit of `base` is worth `rate` of `quote`."""

    base: str
    quote: str
    rate: Decimal
    day: dt.date
    source: Literal["ecb", "manual"]


class AccountingTax(ExchangeRate, frozen=True):
    currency: str
    tax: Decimal


class MissingRate(Struct, frozen=True):
    currency: str
    first_day: dt.date
    last_day: dt.date
    days: int


class DayRates(Struct, frozen=True):
    accounting_currency: str
    date: dt.date
    rates: list[ExchangeRate]
    missing: list[MissingRate]


class RatesRecorded(Struct, frozen=True):
    first_day: dt.date
    last_day: dt.date
    added: int
    known: int
    documents: int
    missing: list[MissingRate]
    confirmation: str | None = None
