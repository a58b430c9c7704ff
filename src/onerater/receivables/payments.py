"""Payments and refunds that a person records, moves or undoes."""

import datetime as dt
from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from onerater.core.activity import record_change
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_column
from onerater.core.engine import Engine
from onerater.core.inputs import Id, Input, Text
from onerater.core.unchanged import refuse_if_changed
from onerater.errors import InvalidInputError, RefusedError
from onerater.invoices.store.invoices import find_invoice
from onerater.ledger.store.customer_credits import credit_balances
from onerater.rating.money import format_money
from onerater.receivables.adjustments import unchanged_invoice
from onerater.receivables.allocating import Allocation, Settling, add_payment, allocate
from onerater.receivables.bank_fees import book_rest_as_bank_fees
from onerater.receivables.converting import in_invoices_currency
from onerater.receivables.reversing import take_back
from onerater.receivables.settling import (
    Amount,
    at_most,
    credit_of,
    in_currency,
    ledger_transaction,
    past_day,
)
from onerater.receivables.store.bank_entries import clear_notes_of_payment, unlink_payments
from onerater.receivables.store.payments import Payment, load_payment
from onerater.receivables.views import PaymentView, view_payments
from onerater.subscriptions.store.customers import load_customer

CurrencyCode = Annotated[str, StringConstraints(pattern="^[A-Za-z]{3}$", to_upper=True)]


class NewPayment(Settling):
    amount: Amount
    currency: CurrencyCode | None = Field(
        default=None, description="In which it arrived; by default that of the invoices."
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
    """Records and allocates it. A statement that shows it later offers its entry for linking."""
    with ledger_transaction(engine) as connection:
        for share in request.invoices:
            unchanged_invoice(connection, engine, share.invoice, "mark it as paid out of band")
        currency = request.currency
        if currency is None and request.invoices:
            currency = find_invoice(connection, request.invoices[0].invoice).currency
        currency = currency or _only_currency(connection, request.customer or "")
        day, amount = (
            past_day(connection, engine, request.date),
            in_currency(request.amount, currency),
        )
        payment = Payment(0, day, amount, currency, "manual", request.note)
        payment = receive(connection, engine, payment, request)
        return _recorded(connection, engine, "payment recorded", payment)


def receive(connection: Connection, engine: Engine, money: Payment, request: Settling) -> Payment:
    """Stores the money as a payment, converted if need be, and allocates it."""
    payment = in_invoices_currency(connection, money, request)
    payment = add_payment(connection, engine, payment, request)
    if request.bank_fees:
        book_rest_as_bank_fees(connection, engine, payment.id)
    return payment


def record_refund(engine: Engine, request: NewRefund) -> PaymentView:
    """Records money paid back out of a customer's credit; it does not send any."""
    with ledger_transaction(engine) as connection:
        customer = load_customer(connection, request.customer).id
        currency = request.currency or _only_currency(connection, customer)
        credit = credit_of(connection, customer, currency)
        refuse_if_changed(engine, f"the credit of:{customer}", _credits(connection, customer))
        what = f"in the {currency} credit of {customer}"
        amount = at_most(request.amount, credit, currency, what)
        day = past_day(connection, engine, request.date)
        refund = Payment(0, day, -amount, currency, "manual", request.note)
        refund = add_payment(connection, engine, refund, Allocation(customer=customer))
        return _recorded(connection, engine, "refund recorded", refund)


def reallocate_payment(engine: Engine, payment_id: int, allocation: Allocation) -> PaymentView:
    """Moves the whole payment to these invoices instead of where it is."""
    with ledger_transaction(engine) as connection:
        payment, before = _unchanged_payment(connection, engine, payment_id)
        take_back(connection, engine, payment)
        allocate(connection, engine, payment, allocation)
        # The entry's note says why it paid what it no longer pays.
        clear_notes_of_payment(connection, payment.id)
        return _recorded(connection, engine, "payment reallocated", payment, before)


def undo_payment(engine: Engine, payment_id: int, request: PaymentUndo) -> PaymentView:
    """Reopens what the payment paid and, after a mistake, the bank entry that showed it."""
    with ledger_transaction(engine) as connection:
        payment, before = _unchanged_payment(connection, engine, payment_id)
        if request.returned_on:
            if past_day(connection, engine, request.returned_on) < payment.date:
                raise RefusedError(f"The payment is from {payment.date}; give a later date.")
            take_back(connection, engine, payment, request.returned_on)
            return _recorded(connection, engine, "payment reversed", payment, before)
        take_back(connection, engine, payment)
        unlink_payments(connection, [payment.id])
        return _recorded(connection, engine, "payment undone", payment, before)


def shares_seen(payment: PaymentView) -> dict[str, dict[str, object]]:
    """Returns the `edits` of a form that moves or undoes the payment."""
    return {f"payment:{payment.id}": _shares(payment)}


def credit_seen(engine: Engine, customer: str) -> dict[str, dict[str, object]]:
    """Returns the `edits` of a form that refunds the customer's credit."""
    with engine.db.connection() as connection:
        return {f"the credit of:{customer}": _credits(connection, customer)}


def _shares(payment: PaymentView) -> dict[str, object]:
    return {s.invoice or f"credit of {s.customer}": s.amount for s in payment.allocations}


def _credits(connection: Connection, customer: str) -> dict[str, object]:
    balances = credit_balances(connection, [customer], lock=False)
    return {code: format_money(balance, code) for (_, code), balance in balances.items()}


def _unchanged_payment(
    connection: Connection, engine: Engine, payment_id: int
) -> tuple[Payment, dict[str, object]]:
    """Returns the payment and its shares, unless they differ from the form's."""
    payment = load_payment(connection, payment_id)
    shares = _shares(view_payments(connection, [payment.id])[0])
    refuse_if_changed(engine, f"payment:{payment.id}", shares)
    return payment, shares


def _recorded(
    connection: Connection,
    engine: Engine,
    action: str,
    payment: Payment,
    shares_before: Mapping[str, object] | None = None,
) -> PaymentView:
    [view] = view_payments(connection, [payment.id])
    changed = ({}, {}) if shares_before is None else (shares_before, _shares(view))
    detail = {"amount": view.amount, "allocations": [s.model_dump() for s in view.allocations]}
    record_change(connection, engine, action, f"payment:{payment.id}", *changed, **detail)
    return view


def _only_currency(connection: Connection, customer: str) -> str:
    load_customer(connection, customer)
    currencies = fetch_column(
        connection,
        str,
        "SELECT currency FROM invoices WHERE customer = %(id)s"
        " UNION SELECT currency FROM subscriptions WHERE customer = %(id)s"
        " UNION SELECT currency FROM customer_credits WHERE customer = %(id)s",
        {"id": customer},
    )
    if len(currencies) != 1:
        raise InvalidInputError(f"Give the currency: {customer} has no single one.")
    return currencies[0]
