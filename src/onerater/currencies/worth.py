"""What one entry of the journal is worth in the accounting currency, with its exchange difference.

A receivable stays at its invoice's rate, and money is worth what it was on its day.
"""

from collections import defaultdict
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from onerater.catalog.accounts import Account
from onerater.currencies.store.foreign_balances import Balance, Holding
from onerater.currencies.unvalued import Row, Unvalued
from onerater.rating.exchange import ExchangeRate
from onerater.rating.money import round_money

ZERO = Decimal(0)
# A customer's balance on these comes to nothing in both currencies at once.
_OF_CUSTOMERS: tuple[Account, ...] = ("receivables", "prepaid_credit")
# So does a document's on these.
_OF_DOCUMENTS: tuple[Account, ...] = ("deferred_revenue", "accrued_revenue")


class Worth(NamedTuple):
    amounts: list[Decimal]
    differences: list[Row]

    def mirrored(self) -> "Worth":
        return Worth(self.amounts, [Row(d.credit, d.debit, d.amount) for d in self.differences])


def worth_at(
    rate: ExchangeRate, accounting: str, rows: list[Row], waiting: dict[Account, Balance]
) -> Worth:
    """Converts each row, so that no cent is lost to rounding.

    What is owed comes to its converted total. The release that empties one of the document's
    `waiting` balances takes all that is left of it.
    """
    factor = rate.factor(accounting)
    amounts = [round_money(Fraction(row.amount) * factor, accounting) for row in rows]
    signs = [row.sign("receivables") for row in rows]
    charges = [n for n, row in enumerate(rows) if signs[n] and not row.sign("tax")]
    if charges and len(rows) > 1:
        owed = sum((sign * row.amount for sign, row in zip(signs, rows, strict=True)), ZERO)
        rest = round_money(Fraction(owed) * factor, accounting)
        rest -= sum(sign * amount for sign, amount in zip(signs, amounts, strict=True))
        largest = max(charges, key=lambda n: rows[n].amount)
        amounts[largest] += signs[largest] * rest
    for n, row in enumerate(rows):
        for account in _OF_DOCUMENTS:
            if sign := row.sign(account):
                balance = waiting.setdefault(account, Balance())
                balance.amount += sign * row.amount
                if not balance.amount and not signs[n]:
                    amounts[n] = -sign * balance.accounting_amount
                balance.accounting_amount += sign * amounts[n]
    return Worth(amounts, [])


def worth_of_money(
    entry: Unvalued, row: Row, value: Decimal, invoice_rate: ExchangeRate | None, accounting: str
) -> Worth:
    """Values a payment or a refund that was worth `value` on its day."""
    if entry.currency == accounting:
        return Worth([row.amount], _difference("bank", row.sign("bank") * (value - row.amount)))
    owed = invoice_rate.convert(row.amount, accounting) if invoice_rate else value
    return Worth([value], _difference("receivables", row.sign("receivables") * (owed - value)))


def worth_of_conversion(
    rate: ExchangeRate, accounting: str, rows: list[Row], other_side: Decimal
) -> Worth:
    """Values one side of a conversion by Stripe or the bank, whose rate is not the day's."""
    amounts = worth_at(rate, accounting, rows, {}).amounts
    short = rows[0].sign("currency_exchange") * (other_side - amounts[0])
    return Worth(amounts, _difference("currency_exchange", short))


def keep_balances(
    entry: Unvalued, rows: list[Row], worth: Worth, balances: defaultdict[Holding, Balance]
) -> Worth:
    """Adds the entry to its customer's balances. If one is settled, its value is written off too.

    That is the difference on credit that arose at one rate, and was spent or refunded at another.
    """
    differences = list(worth.differences)
    for account in _OF_CUSTOMERS:
        moves = [
            (s, r, v) for r, v in zip(rows, worth.amounts, strict=True) if (s := r.sign(account))
        ]
        if not (moves and entry.customer):
            continue
        balance = balances[Holding(entry.customer, entry.currency, account)]
        for sign, row, value in moves:
            balance.amount += sign * row.amount
            balance.accounting_amount += sign * value
        balance.accounting_amount += sum(each.sign(account) * each.amount for each in differences)
        if not balance.amount:
            differences += _difference(account, -balance.accounting_amount)
            balance.accounting_amount = ZERO
    return Worth(worth.amounts, differences)


def _difference(account: Account, debit: Decimal) -> list[Row]:
    """Returns the gain or loss that debits the account by this much, which may be negative."""
    if debit > 0:
        return [Row(account, "exchange_gains", debit)]
    return [Row("exchange_losses", account, -debit)] if debit else []
