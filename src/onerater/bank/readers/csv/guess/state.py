"""A guess at a mapping while it is being made, and what several of its steps ask of it."""

from collections.abc import Mapping
from typing import Any

from onerater.bank.readers.csv.columns import Column, Sheet
from onerater.bank.readers.csv.words import (
    BOOKED_VALUES,
    MOVEMENTS,
    PENDING_VALUES,
    Meaning,
    is_english,
)

MONEY_FIELDS = ("amount_column", "debit_column", "credit_column")


class Guess:
    def __init__(self, sheet: Sheet, given: Mapping[str, Any]) -> None:
        self.sheet = sheet
        self.given = given
        self.unproven: list[str] = []
        self.settings: dict[str, Any] = {}
        self.chosen = {
            name: sheet[column]
            for name, column in given.items()
            if name.endswith("_column") and isinstance(column, str | int)
        }

    @property
    def fields(self) -> dict[str, Any]:
        """The fields of a `CsvMapping`."""
        columns = {name: column.name for name, column in self.chosen.items()}
        return columns | self.settings | dict(self.given)

    def free(self, columns: list[Column]) -> list[Column]:
        return [each for each in columns if each not in self.chosen.values()]

    def choose(self, name: str, columns: list[Column]) -> Column | None:
        """Gives the field the first free column, unless it is settled. Returns its column."""
        if name not in self.given and name not in self.chosen and (free := self.free(columns)):
            self.chosen[name] = free[0]
        return self.chosen.get(name)


def status_columns(guess: Guess) -> list[Column]:
    sheet, words = guess.sheet, (*BOOKED_VALUES, *PENDING_VALUES)
    # "State" is part of an address too.
    named = [
        each
        for each in sheet.meaning(Meaning.STATUS)
        if each.header.casefold() != "state" or each.contains_any(*words)
    ]
    return named + [each for each in sheet.meaning(Meaning.UNKNOWN) if each.contains_only(*words)]


def is_in_another_language(money: list[Column]) -> bool:
    return any(each.meaning in MOVEMENTS and not is_english(each.header) for each in money)
