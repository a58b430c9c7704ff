"""The payments table: money that came in or went out. The ledger says where each one went."""

import datetime as dt
from collections.abc import Sequence
from decimal import Decimal
from typing import Literal, NamedTuple

from onerater.core.db.bulk import copy_rows
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_column, find_one
from onerater.errors import NotFoundError

PaymentSource = Literal["bank", "manual"]


class Payment(NamedTuple):
    """A negative amount is a refund."""

    id: int
    date: dt.date
    amount: Decimal
    currency: str
    source: PaymentSource
    note: str | None = None
    # What arrived, if that is in another currency than the invoices that it settles.
    received_amount: Decimal | None = None
    received_currency: str | None = None

    @property
    def received(self) -> tuple[Decimal, str]:
        """The amount and currency that the bank shows."""
        return self.received_amount or self.amount, self.received_currency or self.currency

    def is_reversed_by(self, amount: Decimal) -> bool:
        return (amount > 0) != (self.amount > 0)


# The columns of `Payment`.
PAYMENT = ", ".join(Payment._fields)


def draw_payment_ids(connection: Connection, count: int) -> list[int]:
    query = "SELECT nextval('payments_id_seq') FROM generate_series(1, %s)"
    return fetch_column(connection, int, query, [count])


def store_payments(connection: Connection, payments: Sequence[Payment], now: dt.datetime) -> None:
    rows = [(*payment, now) for payment in payments]
    copy_rows(connection, "payments", f"{PAYMENT}, recorded_at", rows)


def load_payment(connection: Connection, payment_id: int) -> Payment:
    query = f"SELECT {PAYMENT} FROM payments WHERE id = %s"
    if payment := find_one(connection, Payment, query, [payment_id]):
        return payment
    raise NotFoundError(f"There is no payment {payment_id}.")
