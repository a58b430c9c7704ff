"""Putting a payment on invoices. All of it goes somewhere: the rest is the customer's credit."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated

from pydantic import Field, field_validator

from onerater.catalog.days import Days, load_days
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Id, Input, Text
from onerater.errors import RefusedError
from onerater.invoices.store.invoices import replacement_of
from onerater.ledger.entries import post_entries
from onerater.ledger.open_items import OpenItem, open_item
from onerater.ledger.store.ledger_entries import LedgerEntry
from onerater.receivables.settling import ZERO, Amount, at_most, credit_of, money_text, our_invoice
from onerater.receivables.store.payments import Payment, draw_payment_ids, store_payments
from onerater.subscriptions.store.customers import load_customer


class Share(Input):
    invoice: Text
    amount: Amount | None = Field(
        default=None, description="By default as much as the invoice can take."
    )


class Allocation(Input):
    invoices: Annotated[list[Share], Field(max_length=1000)] = Field(
        default=[], description="Numbers, or numbers with amounts; paid in this order."
    )
    customer: Id | None = Field(
        default=None, description="Gets the rest as credit; by default the invoices' customer."
    )

    @field_validator("invoices", mode="before")
    @classmethod
    def _may_be_plain_numbers(cls, shares: object) -> object:
        if not isinstance(shares, list):
            return shares
        return [{"invoice": share} if isinstance(share, str) else share for share in shares]


class Settling(Allocation):
    """Where money that has just arrived goes."""

    settles: Amount | None = Field(
        default=None,
        description="For invoices in another currency: how much of that the money is worth. By "
        "default its worth at the day's rate or, within 3% of what is unpaid, all of that.",
    )
    bank_fees: bool = Field(default=False, description="Book what it leaves due as bank fees.")


def add_payment(
    connection: Connection, engine: Engine, payment: Payment, allocation: Allocation
) -> Payment:
    """Gives it an id, stores it and allocates it."""
    payment = payment._replace(id=draw_payment_ids(connection, 1)[0])
    store_payments(connection, [payment], engine.now())
    allocate(connection, engine, payment, allocation)
    return payment


def allocate(
    connection: Connection, engine: Engine, payment: Payment, allocation: Allocation
) -> None:
    if allocation.customer:
        load_customer(connection, allocation.customer)
    if payment.amount < 0:
        post_entries(connection, engine, [_refund_entry(connection, payment, allocation)])
        return
    items: dict[int, OpenItem] = {}
    fixed: dict[int, Decimal] = {}
    for share in allocation.invoices:
        invoice = our_invoice(connection, share.invoice, "mark it as paid out of band")
        invoice = replacement_of(connection, invoice.id) or invoice
        if invoice.currency != payment.currency:
            raise RefusedError(
                f"{invoice.number} is in {invoice.currency}, and this payment settles "
                f"{payment.currency}. A payment goes to invoices of one currency: record another."
            )
        if invoice.id in items:
            raise RefusedError(f"{invoice.number} is named twice.")
        item = items[invoice.id] = open_item(connection, invoice.id)
        if share.amount:
            what = f"unpaid on {item.number}"
            fixed[item.id] = at_most(share.amount, item.unpaid, item.currency, what)
    days = load_days(connection)
    entries = payment_entries(payment, list(items.values()), fixed, allocation.customer, days)
    post_entries(connection, engine, entries)


def payment_entries(
    payment: Payment,
    items: Sequence[OpenItem],
    fixed: dict[int, Decimal],
    customer: str | None,
    days: Days,
) -> list[LedgerEntry]:
    """Shares the payment out: to invoices in `fixed` that amount, to others what they can take."""
    at, entries = days.start_of(payment.date), []
    rest = payment.amount - sum(fixed.values(), ZERO)
    if rest < 0:
        raise RefusedError(
            f"The amounts add up to {money_text(-rest, payment.currency)} more than the payment."
        )
    for item in items:
        if (amount := fixed.get(item.id)) is None:
            amount = min(rest, item.unpaid)
            rest -= amount
        entries += item.settle("payment", amount, at, payment=payment.id)
    if rest:
        customers = {customer} if customer else {item.customer for item in items}
        if len(customers) != 1:
            raise RefusedError(
                f"{money_text(rest, payment.currency)} is left over: name an invoice for it, "
                "or the customer who gets it as credit."
            )
        owner = (customers.pop(), payment.currency)
        entries.append(LedgerEntry(*owner, "payment", -rest, at, payment=payment.id))
    return entries


def _refund_entry(connection: Connection, refund: Payment, allocation: Allocation) -> LedgerEntry:
    customer, currency = allocation.customer, refund.currency
    if allocation.invoices or customer is None:
        raise RefusedError(
            "Money going out is a refund from a customer's credit, or takes back a payment: "
            "name the customer or the payment, and no invoice."
        )
    credit = credit_of(connection, customer, currency)
    amount = at_most(-refund.amount, credit, currency, f"in the {currency} credit of {customer}")
    at = load_days(connection).start_of(refund.date)
    return LedgerEntry(customer, currency, "refund", amount, at, payment=refund.id)
