"""Testing a way of reading a CSV's amounts against its running balance."""

from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise

from onerater.bank.readers.csv.columns import Column, Sheet
from onerater.bank.readers.csv.words import DEBIT_VALUES, Meaning, folded

# One step can fit by chance where any column may be the balance.
UNNAMED_STEPS_MIN = 2

Money = dict[str, Column]
"""The columns that give a row's amount, by the mapping's field."""


def signed_amounts(money: Money) -> list[Decimal]:
    """Signs each row's amount as the reader would, near enough to test a balance against."""
    numbers = {name: each.numbers or [Decimal(0)] * len(each.cells) for name, each in money.items()}
    if "amount_column" not in money:
        sides = zip(numbers["credit_column"], numbers["debit_column"], strict=True)
        return [credit - abs(debit) for credit, debit in sides]
    amounts = numbers["amount_column"]
    if direction := money.get("direction_column"):
        out = set(map(folded, DEBIT_VALUES))
        words = zip(amounts, direction.cells, strict=True)
        amounts = [-abs(amount) if folded(word) in out else amount for amount, word in words]
    if "fee_column" in money:
        amounts = [a - abs(fee) for a, fee in zip(amounts, numbers["fee_column"], strict=True)]
    return amounts


def is_borne_out(sheet: Sheet, money: Money, balance: Column, steps_min: int = 1) -> bool:
    """Says whether most steps of the balance fit. Pending or missing rows break the others."""
    fitting, checked = steps_that_fit(sheet, signed_amounts(money), balance)
    return fitting >= steps_min and fitting * 2 > checked


def balance_before_rows(sheet: Sheet, money: Money) -> Column | None:
    """Finds the column that always has the balance from before its row's amount."""
    if len(sheet.time_steps) != 1:
        return None
    amounts = signed_amounts(money)
    for column in sheet.meaning(Meaning.BALANCE, Meaning.UNKNOWN):
        if column.is_money and column not in money.values():
            undone = [-amount for amount in amounts]
            fitting, checked = _count(undone, column, -sheet.time_steps[0])
            if fitting == checked >= UNNAMED_STEPS_MIN:
                return column
    return None


def steps_that_fit(sheet: Sheet, amounts: Sequence[Decimal], balance: Column) -> tuple[int, int]:
    """Counts how many rows move the balance by their amount, and how many could be checked.

    Only forwards in time: backwards, a balance from before each row fits the opposite signs.
    """
    return max(_count(amounts, balance, step) for step in sheet.time_steps)


def _count(amounts: Sequence[Decimal], balance: Column, step: int) -> tuple[int, int]:
    rows = list(zip(amounts, balance.numbers or (), balance.cells, strict=False))[::step]
    steps = [
        before + amount == after
        for (_, before, has_before), (amount, after, has_after) in pairwise(rows)
        if amount and has_before and has_after
    ]
    return sum(steps), len(steps)
