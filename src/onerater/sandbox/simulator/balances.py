"""Customers' credit balances, one for each currency. A negative balance is a credit."""

from .records import Customer, Plain
from .world import ACCOUNT_CURRENCY, World


def balance_of(customer: Customer, currency: str | None = None) -> int:
    return customer.balances.get(currency or customer.currency or ACCOUNT_CURRENCY, 0)


def change_balance(
    world: World, customer: Customer, currency: str | None, amount: int, kind: str, **more: object
) -> Plain | None:
    """Add `amount` to the balance, and return the transaction unless it is zero."""
    if not amount:
        return None
    currency = currency or customer.currency or ACCOUNT_CURRENCY
    ending = balance_of(customer, currency) + amount
    customer.balances = customer.balances | {currency: ending}
    fields = {
        **dict.fromkeys(("checkout_session", "credit_note", "description", "invoice")),
        "amount": amount,
        "created": customer.timeline.now,
        "currency": currency,
        "customer": customer.id,
        "ending_balance": ending,
        "metadata": {},
        "type": kind,
        **more,
    }
    return world.add_plain("customer_balance_transaction", "cbtxn", fields, customer.id)
