"""What payments, credit notes and write-offs share: the lock, and checks of what was typed."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from decimal import Decimal
from typing import Annotated

from pydantic import Field

from onerater.catalog.days import load_days
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.errors import RefusedError
from onerater.invoices.store.invoices import Invoice, find_invoice
from onerater.invoices.store.number_series import lock_series
from onerater.ledger.store.customer_credits import credit_balances
from onerater.rating.money import format_money, parse_money

ZERO = Decimal(0)
_YEAR_MIN = 2000

Amount = Annotated[Decimal, Field(gt=0, max_digits=24, decimal_places=6)]
RowId = Annotated[int, Field(ge=1, lt=2**63)]


@contextmanager
def ledger_transaction(engine: Engine) -> Iterator[Connection]:
    """Opens a transaction that waits for any other on the ledger, the issuing of invoices too."""
    with engine.db.transaction() as connection:
        lock_series(connection)
        yield connection


def our_invoice(connection: Connection, number: str, in_stripe: str) -> Invoice:
    """Returns the invoice if it is ours. `in_stripe` says what to do if it is Stripe's."""
    invoice = find_invoice(connection, number)
    if invoice.issuer == "stripe":
        raise RefusedError(
            f"{invoice.number} is Stripe's: {in_stripe} in Stripe's dashboard, "
            "and it will be recorded here."
        )
    if invoice.kind != "invoice":
        raise RefusedError(f"{invoice.number} is a credit note; name an invoice.")
    return invoice


def credit_of(connection: Connection, customer: str, currency: str) -> Decimal:
    """Locks the credit that we keep for the customer, and returns it."""
    return credit_balances(connection, [customer], lock=True).get((customer, currency), ZERO)


def in_currency(amount: Decimal, currency: str) -> Decimal:
    """Refuses an amount that is finer than the currency."""
    return parse_money(f"{amount:f}", currency)


def at_most(wanted: Decimal | None, available: Decimal, currency: str, what: str) -> Decimal:
    """Returns `wanted` if it is available, or by default all. `what` reads like "due on INV-1"."""
    if available <= 0:
        raise RefusedError(f"Nothing is {what}.")
    amount = available if wanted is None else in_currency(wanted, currency)
    if amount > available:
        raise RefusedError(f"Only {money_text(available, currency)} is {what}.")
    return amount


def money_text(amount: Decimal, currency: str) -> str:
    return f"{format_money(amount, currency)} {currency}"


def past_day(connection: Connection, engine: Engine, day: date | None) -> date:
    """Returns the day, by default the seller's today. Tomorrow passes: it is today further east."""
    today = load_days(connection).day_of(engine.now())
    if day and (day - today).days > 1:
        raise RefusedError(f"{day} is in the future; record it once it has happened.")
    if day and day.year < _YEAR_MIN:
        raise RefusedError(f"{day} is before {_YEAR_MIN}; check the year.")
    return day or today
