"""The exchange rates that the books need and do not have."""

from datetime import date
from itertools import groupby

from pydantic import BaseModel, Field

from onerater.core.db.pool import Connection
from onerater.currencies.rates import MissingRate, Rates, accounting_currency
from onerater.currencies.unvalued import needed_rates
from onerater.findings.store.findings import Finding
from onerater.findings.wording import command, counted


class MissingRateView(BaseModel):
    currency: str
    accounting_currency: str
    first_day: date
    last_day: date
    days: int = Field(description="How many days between these need a rate.")

    @property
    def sentence(self) -> str:
        when = f"{counted(self.days, 'day')} from {self.first_day} to {self.last_day}"
        return (
            f"No exchange rate between {self.currency} and {self.accounting_currency} is known for "
            f"{when if self.days > 1 else self.first_day}."
        )


def missing_rates(
    connection: Connection, accounting: str, through: date = date.max
) -> list[MissingRate]:
    """Returns, by currency and day, what keeps anything up to that day from being valued."""
    rates = Rates(connection)
    return [
        MissingRate(currency, accounting, day)
        for currency, day in needed_rates(connection, accounting, through)
        if not rates.find(currency, accounting, day)
    ]


def view_missing_rates(
    connection: Connection, accounting: str, through: date = date.max
) -> list[MissingRateView]:
    """Sums the same up, currency by currency."""
    missing = missing_rates(connection, accounting, through)
    by_currency = {code: [*each] for code, each in groupby(missing, lambda rate: rate.currency)}
    return [
        MissingRateView(
            currency=currency,
            accounting_currency=accounting,
            first_day=rates[0].day,
            last_day=rates[-1].day,
            days=len(rates),
        )
        for currency, rates in by_currency.items()
    ]


def missing_rate_findings(connection: Connection, kind: str) -> list[Finding]:
    accounting = accounting_currency(connection)
    return [
        Finding(
            kind,
            each.currency,
            f"{each.sentence} Billing goes on, but documents cannot state their VAT in "
            f"{accounting}, and the journal has no amounts in it.",
            f"Import the ECB's file: `{command('exchange-rates import', 'FILE')}`. Or enter it: "
            + command("exchange-rates set", accounting, each.currency, "RATE", date=each.first_day),
            size={"days": each.days},
        )
        for each in view_missing_rates(connection, accounting)
    ]
