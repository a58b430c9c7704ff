"""The money in a CSV row, however its bank shows the direction."""

from decimal import Decimal
from functools import cached_property

from onerater.bank.readers.csv.layout import Layout
from onerater.bank.readers.csv.mapping import CsvMapping
from onerater.bank.readers.csv.words import folded
from onerater.errors import InvalidInputError
from onerater.rating.money import round_money
from onerater.spreadsheets import NumberReader
from onerater.spreadsheets.records import Record

_AMOUNT_MAX = Decimal(10) ** 15


class Amounts:
    def __init__(self, layout: Layout, mapping: CsvMapping, rows: list[Record]) -> None:
        self._mapping = mapping
        self._rows = rows
        columns = (mapping.amount_column, mapping.credit_column, mapping.debit_column)
        self._positions = [layout.position(column) for column in columns if column is not None]
        others = (
            mapping.direction_column,
            mapping.balance_column,
            mapping.fee_column,
            mapping.gross_column,
        )
        self._direction_at, self._balance_at, self._fee_at, self._gross_at = (
            None if column is None else layout.position(column) for column in others
        )
        self._signs = {folded(value): 1 for value in mapping.credit_values}
        self._signs |= {folded(value): -1 for value in mapping.debit_values}
        evidence = [at for at in (*self._positions, self._balance_at) if at is not None]
        self._numbers = NumberReader(
            lambda: ((line, cells[at]) for line, cells in rows for at in evidence),
            mapping.decimal_mark,
        )

    def written(self, cells: list[str]) -> list[str]:
        """Returns the row's amount cells that are not blank."""
        return [cells[at] for at in self._positions if at < len(cells) and cells[at].strip("-")]

    def payment_and_fee(
        self, line: int, cells: list[str], currency: str
    ) -> tuple[Decimal, Decimal]:
        """Returns both with money in positive. Together they are what the account moved by."""
        payment, fee = self._signed(line, cells), Decimal(0)
        if self._gross_at is not None and cells[self._gross_at]:
            gross = self._number(line, cells[self._gross_at])
            payment, fee = gross, payment - gross
        if self._fee_at is not None:
            fee -= abs(self._number(line, cells[self._fee_at]))
        for amount in (payment, fee):
            if abs(amount) >= _AMOUNT_MAX or amount != round_money(amount, currency):
                raise InvalidInputError(
                    f"Line {line}: {amount} is not an amount of {currency}."
                    " Check which column is the amount, and the decimal mark."
                )
        return payment, fee

    def are_totals(self, line: int, cells: list[str], rows: list[Record]) -> bool:
        """Says whether each of the row's amounts is the sum of its column in `rows`."""
        return all(
            abs(self._number(line, cells[at]))
            == abs(sum(self._number(number, row[at]) for number, row in rows))
            for at in self._positions
        )

    def balance(self, line: int, cells: list[str]) -> Decimal | None:
        if self._balance_at is None or not cells[self._balance_at]:
            return None
        return self._number(line, cells[self._balance_at])

    def _signed(self, line: int, cells: list[str]) -> Decimal:
        if self._mapping.amount_column is None:
            credit, debit = (self._number(line, cells[at]) for at in self._positions)
            if credit and debit:
                raise InvalidInputError(
                    f"Line {line} has both a debit and a credit. Check the row and the mapping."
                )
            if credit and self._mapping.credits_are_negative:
                return -credit
            return credit or (debit if self._debits_are_negative else -debit)
        amount = self._number(line, cells[self._positions[0]])
        if self._direction_at is None:
            return -amount if self._mapping.debits_are_negative is False else amount
        sign = self._signs.get(folded(cells[self._direction_at]))
        if sign is None or (sign > 0 > amount and not self._mapping.credits_are_negative):
            raise InvalidInputError(
                f"Line {line}: {cells[self._direction_at][:60]!r} does not say which way {amount}"
                " went. Add it to the words for money in (credit_values) or out (debit_values)."
            )
        return abs(amount) * sign

    def _number(self, line: int, text: str) -> Decimal:
        return read_money(self._numbers, line, text)

    @cached_property
    def _debits_are_negative(self) -> bool:
        if self._mapping.debits_are_negative is not None:
            return self._mapping.debits_are_negative
        at = self._positions[1]
        lines = {
            debit < 0: line
            for line, cells in self._rows
            if (debit := self._number(line, cells[at]))
        }
        if len(lines) > 1:
            raise InvalidInputError(
                f"The debit is negative on line {lines[True]} and positive on line {lines[False]}."
                " Say which sign money out has (debits_are_negative)."
            )
        return True in lines


def read_money(numbers: NumberReader, line: int, text: str) -> Decimal:
    """Reads an amount. A blank is 0, and CR or DR after a number is its sign."""
    if not text.strip("-"):
        return Decimal(0)
    if text[-2:].upper() == "CR":
        return numbers.read(text[:-2].strip(), line)
    if text[-2:].upper() == "DR" and not text[-3:-2].isalpha():
        return -abs(numbers.read(text[:-2].strip(), line))
    return numbers.read(text, line)
