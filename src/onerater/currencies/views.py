"""Exchange rates, as users see them."""

import datetime as dt
from collections.abc import Mapping

from pydantic import BaseModel, Field

from onerater.catalog.days import load_days
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Input
from onerater.currencies.missing import MissingRateView, view_missing_rates
from onerater.currencies.rates import Rates, accounting_currency
from onerater.currencies.store.exchange_rates import last_day_with_rates
from onerater.currencies.store.invoice_rates import Converted, load_invoice_rates
from onerater.rating.exchange import ExchangeRate, RateSource
from onerater.rating.money import format_money, format_quantity


class RateView(BaseModel):
    """One unit of `base` is worth `rate` of `quote`."""

    base: str
    quote: str
    rate: str
    day: dt.date = Field(description="For which it was published or entered.")
    source: RateSource


class AccountingTax(RateView):
    """A foreign document's tax in the accounting currency, and the rate that it keeps."""

    currency: str
    tax: str

    def __str__(self) -> str:
        return (
            f"{self.tax} {self.currency}, at 1 {self.base} = {self.rate} {self.quote} of {self.day}"
        )


class RatesQuery(Input):
    date: dt.date | None = Field(
        default=None, ge=dt.date(1999, 1, 1), description="By default today."
    )


class DayRates(BaseModel):
    accounting_currency: str
    date: dt.date
    rates: list[RateView]
    last_known: dt.date | None = Field(description="The last day up to `date` that has any rate.")
    missing: list[MissingRateView] = Field(description="Whatever their day.")


def list_rates(engine: Engine, query: RatesQuery) -> DayRates:
    """Lists the rate that holds on a day between each currency and the accounting one."""
    with engine.db.connection() as connection:
        accounting, rates = accounting_currency(connection), Rates(connection)
        day = query.date or load_days(connection).day_of(engine.now())
        others = sorted(rates.currencies(day) - {accounting})
        found = filter(None, (rates.find(code, accounting, day) for code in others))
        return DayRates(
            accounting_currency=accounting,
            date=day,
            rates=list(map(_rate_view, found)),
            last_known=last_day_with_rates(connection, day),
            missing=view_missing_rates(connection, accounting),
        )


def accounting_taxes(
    connection: Connection, currencies: Mapping[int, str]
) -> dict[int, AccountingTax]:
    """Returns the converted tax of those of these documents, by id, that have one."""
    accounting = accounting_currency(connection)
    foreign = [invoice for invoice, currency in currencies.items() if currency != accounting]
    kept = load_invoice_rates(connection, foreign, accounting) if foreign else {}
    return {invoice: _accounting_tax(*each) for invoice, each in kept.items()}


def _accounting_tax(rate: ExchangeRate, converted: Converted) -> AccountingTax:
    currency = converted.accounting_currency
    tax = format_money(converted.tax, currency)
    return AccountingTax(**dict(_rate_view(rate)), currency=currency, tax=tax)


def _rate_view(rate: ExchangeRate) -> RateView:
    return RateView.model_validate(rate._asdict() | {"rate": format_quantity(rate.rate)})
