"""Payments and refunds that a person records, moves or undoes."""

import datetime as dt
from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from onerater.activity import record_activity
from onerater.db.pool import Connection
from onerater.engine import Engine
from onerater.errors import InvalidInputError, RefusedError
from onerater.inputs import Id, Input, Text
from onerater.invoicing.views import find_invoice
from onerater.receivables.allocating import (
    Allocation,
    Payment,
    add_payment,
    allocate,
    load_payment,
)
from onerater.receivables.reversing import take_back
from onerater.receivables.settling import (
    Amount,
    at_most,
    credit_of,
    in_currency,
    ledger_transaction,
    past_day,
)
from onerater.receivables.views import PaymentView, view_payments
from onerater.subscriptions.customers import load_customer

CurrencyCode = Annotated[str, StringConstraints(pattern="^[A-Za-z]{3}$", to_upper=True)]


class NewPayment(Allocation):
    amount: Amount
    currency: CurrencyCode | None = Field(
        default=None, description="By default that of the invoices."
    )
    date: dt.date | None = Field(
        default=None, description="When the money arrived; today by default."
    )
    note: Text | None = None

    @model_validator(mode="after")
    def _has_a_payer(self) -> Self:
        if not (self.invoices or self.customer):
            raise ValueError("name the invoices that it pays, or the customer")
        return self


class NewRefund(Input):
    customer: Id
    amount: Amount | None = Field(
        default=None, description="By default all of the customer's credit."
    )
    currency: CurrencyCode | None = None
    date: dt.date | None = Field(default=None, description="When the money left; today by default.")
    note: Text | None = None


class PaymentUndo(Input):
    returned_on: dt.date | None = Field(
        default=None,
        description="When the money went back. Leave it out if the payment was a mistake.",
    )


def record_payment(engine: Engine, request: NewPayment) -> PaymentView:
    """If it shows up on a statement later, that entry is offered for linking to it."""
    with ledger_transaction(engine) as connection:
        currency = request.currency
        if currency is None and request.invoices:
            currency = find_invoice(connection, request.invoices[0].invoice).currency
        currency = currency or _only_currency(connection, request.customer or "")
        day, amount = (
            past_day(connection, engine, request.date),
            in_currency(request.amount, currency),
        )
        payment = Payment(0, day, amount, currency, "manual", request.note)
        payment = add_payment(connection, engine, payment, request)
        return _recorded(connection, engine, "payment recorded", payment)


def record_refund(engine: Engine, request: NewRefund) -> PaymentView:
    """Records money paid back out of a customer's credit; it does not send any."""
    with ledger_transaction(engine) as connection:
        customer = load_customer(connection, request.customer).id
        currency = request.currency or _only_currency(connection, customer)
        credit = credit_of(connection, customer, currency)
        what = f"in the {currency} credit of {customer}"
        amount = at_most(request.amount, credit, currency, what)
        day = past_day(connection, engine, request.date)
        refund = Payment(0, day, -amount, currency, "manual", request.note)
        refund = add_payment(connection, engine, refund, Allocation(customer=customer))
        return _recorded(connection, engine, "refund recorded", refund)


def reallocate_payment(engine: Engine, payment_id: int, allocation: Allocation) -> PaymentView:
    """Moves the whole payment to these invoices instead of where it is."""
    with ledger_transaction(engine) as connection:
        payment = load_payment(connection, payment_id)
        take_back(connection, engine, payment)
        allocate(connection, engine, payment, allocation)
        return _recorded(connection, engine, "payment reallocated", payment)


def undo_payment(engine: Engine, payment_id: int, request: PaymentUndo) -> PaymentView:
    """Its invoices are open again. After a mistake, so is the bank entry that showed it."""
    with ledger_transaction(engine) as connection:
        payment = load_payment(connection, payment_id)
        if request.returned_on:
            if past_day(connection, engine, request.returned_on) < payment.date:
                raise RefusedError(f"The payment is from {payment.date}; give a later date.")
            take_back(connection, engine, payment, request.returned_on)
            return _recorded(connection, engine, "payment reversed", payment)
        take_back(connection, engine, payment)
        connection.execute(
            "UPDATE bank_entries SET state = 'unmatched', payment = NULL, note = NULL"
            " WHERE payment = %s",
            [payment.id],
        )
        return _recorded(connection, engine, "payment undone", payment)


def _recorded(connection: Connection, engine: Engine, action: str, payment: Payment) -> PaymentView:
    [view] = view_payments(connection, [payment.id])
    shares = [share.model_dump() for share in view.allocations]
    subject = f"payment:{payment.id}"
    record_activity(connection, engine, action, subject, amount=view.amount, allocations=shares)
    return view


def _only_currency(connection: Connection, customer: str) -> str:
    load_customer(connection, customer)
    rows = connection.execute(
        "SELECT currency FROM invoices WHERE customer = %(id)s"
        " UNION SELECT currency FROM subscriptions WHERE customer = %(id)s"
        " UNION SELECT currency FROM customer_credits WHERE customer = %(id)s",
        {"id": customer},
    ).fetchall()
    if len(rows) != 1:
        raise InvalidInputError(f"Give the currency: {customer} has no single one.")
    return str(rows[0].currency)
