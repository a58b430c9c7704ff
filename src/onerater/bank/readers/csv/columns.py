"""A CSV's columns, each with what its header and its first values say about it."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cached_property
from itertools import groupby, islice
from typing import get_args

from onerater.bank.readers.csv.amounts import read_money
from onerater.bank.readers.csv.layout import Layout
from onerater.bank.readers.csv.words import (
    CURRENCIES,
    DATES,
    Meaning,
    currencies_in,
    folded,
    meaning_of,
)
from onerater.bank.readers.statement import PAYMENTS_MAX
from onerater.errors import InvalidInputError
from onerater.spreadsheets import DateOrder, DateReader, NumberReader
from onerater.spreadsheets.dates import looks_like_date
from onerater.spreadsheets.records import column_key

# Every row is looked at, as a fee or a second account may come late. Past this, reading refuses.
_ROWS_MAX = 2 * PAYMENTS_MAX
_VALUES_SAMPLED = 1000
_CENTS = re.compile(r"[.,]\d\d?(?!\d)")
_ACCOUNT_NUMBER = re.compile(r"\b[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?\b")
_PLAIN_NUMBER = re.compile(r"[-+\d.,]*")
_DIGITS = re.compile(r"\d{4}")
_BARE_NAME = re.compile("name|naam|namn|navn", re.IGNORECASE)
_ACCOUNT_LABEL = re.compile("konto|account|compte|rekening|cuenta|conto|karte|iban", re.IGNORECASE)
_BALANCE_LABEL = re.compile("stand|saldo|balance|solde", re.IGNORECASE)


@dataclass(eq=False)
class Column:
    name: str | int
    """As a mapping refers to it: by position if it has no name of its own."""
    at: int
    header: str
    meaning: Meaning
    cells: list[str]

    def __str__(self) -> str:
        if self.header:
            return f"the column {self.header[:60]!r}"
        # Not by position, which a form counts from 1 and a mapping from 0.
        return f"the column with {next(iter(self.values), '')[:60]!r}"

    @cached_property
    def values(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip("-")]

    @cached_property
    def numbers(self) -> list[Decimal] | None:
        """One for each row, with 0 for a blank; None unless the column has only numbers."""
        reader = NumberReader(lambda: enumerate(self.cells), point_is_usual=True)
        try:
            return [read_money(reader, 0, cell) for cell in self.cells]
        except InvalidInputError:
            return None

    @cached_property
    def is_money(self) -> bool:
        """Account numbers and ids are numbers too, but have no cents."""
        return any(map(_CENTS.search, self.values)) and any(self.numbers or ())

    @cached_property
    def is_dates(self) -> bool:
        return self.mostly(looks_like_date)

    @cached_property
    def days(self) -> dict[DateOrder, list[date]]:
        """Its dates from the top, without repeats, under each order in which they can be read."""
        texts = (text for text, _ in groupby(self.values[:_VALUES_SAMPLED]))
        dates = list(filter(looks_like_date, texts))
        readings = {}
        for order in get_args(DateOrder):
            reader = DateReader(tuple, order)
            with suppress(InvalidInputError):
                readings[order] = [day for day, _ in groupby(reader.read_day(t, 0) for t in dates)]
        return {order: days for order, days in readings.items() if days}

    @cached_property
    def closest_order(self) -> DateOrder | None:
        """The days of a statement lie close together, however else they could be read."""
        days = self.days
        return min(days, key=lambda order: max(days[order]) - min(days[order]), default=None)

    @cached_property
    def is_currencies(self) -> bool:
        return self.mostly(lambda text: text.upper() in CURRENCIES)

    def mostly(self, fits: Callable[[str], bool]) -> bool:
        sample = self.values[:_VALUES_SAMPLED]
        return sum(map(fits, sample)) >= max(len(sample) * 2 // 3, 1)

    def contains_only(self, *words: str) -> bool:
        known = set(map(folded, words))
        return bool(self.values) and all(folded(text) in known for text in set(self.values))

    def contains_any(self, *words: str) -> bool:
        return not set(map(folded, words)).isdisjoint(map(folded, set(self.values)))


class Sheet:
    """The columns of the rows that have a date."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.rows = [cells for _, cells in islice(layout.rows(), _ROWS_MAX)]
        dated = [cells for cells in self.rows if any(map(looks_like_date, cells))]
        headers = layout.header or [""] * layout.width
        keys = list(map(column_key, headers))
        self.columns = [
            Column(
                header if key and keys.count(key) == 1 else at,
                at,
                header,
                meaning_of(header),
                [cells[at] for cells in dated],
            )
            for at, (header, key) in enumerate(zip(headers, keys, strict=True))
        ]
        self._tell_accounts_apart()
        for column in self.meaning(Meaning.CURRENCY):
            # "Valuta" is the currency in Italian, and the value date in German.
            if column.is_dates:
                column.meaning = Meaning.OTHER_DATE

    def __getitem__(self, name: str | int) -> Column:
        return self.columns[self.layout.position(name)]

    def meaning(self, *meanings: Meaning) -> list[Column]:
        """Returns the columns with these meanings, in that order and then from left to right."""
        return [each for meaning in meanings for each in self.columns if each.meaning == meaning]

    @cached_property
    def time_steps(self) -> list[int]:
        """1 if the oldest row is first, -1 if it is last, and both if the dates do not tell."""
        dates = [each for each in self.meaning(*DATES, Meaning.UNKNOWN) if each.is_dates]
        days = dates[0].days[order] if dates and (order := dates[0].closest_order) else []
        if not days or days[0] == days[-1]:
            return [1, -1]
        return [1 if days[0] < days[-1] else -1]

    def own_accounts(self) -> set[str]:
        """Returns what the file calls the account that it is of."""
        names = {text for each in self.meaning(Meaning.OWN_ACCOUNT) for text in each.values}
        for _, cells in self.layout.above:
            names.update(_ACCOUNT_NUMBER.findall(" ; ".join(cells)))
            if _ACCOUNT_LABEL.search(cells[0]) and not _BALANCE_LABEL.search(cells[0]):
                names.update(cell for cell in cells[1:2] if _DIGITS.search(cell))
        # A name such as "Current" is shared by accounts that their numbers tell apart.
        numbers = {name for name in names if _DIGITS.search(name)}
        return {column_key(name) for name in numbers or names}

    def title_currencies(self) -> set[str]:
        cells = (cell for _, cells in self.layout.above for cell in cells)
        return {code for cell in cells for code in currencies_in(cell)}

    def _tell_accounts_apart(self) -> None:
        """Settles which columns have our account, and which the other party's.

        Banks put their customer's account before the other party, and that party's after.
        """
        for column in self.meaning(Meaning.PAYER):
            # Left of a "Name", a bare "Counterparty" or "Sender" is an account number.
            names = [
                each for each in self.meaning(Meaning.NAME) if _BARE_NAME.fullmatch(each.header)
            ]
            if any(each.at > column.at for each in names) and all(
                map(_DIGITS.search, column.values)
            ):
                column.meaning = Meaning.PAYER_ACCOUNT
        party = min((each.at for each in self.meaning(Meaning.PAYER, Meaning.NAME)), default=0)
        for column in self.meaning(Meaning.SOME_ACCOUNT):
            is_own = self.meaning(Meaning.PAYER_ACCOUNT) or (
                not self.meaning(Meaning.OWN_ACCOUNT)
                and (column.at < party or not self.meaning(Meaning.PAYER, Meaning.NAME))
                and len(set(column.cells)) == 1
            )
            column.meaning = Meaning.OWN_ACCOUNT if is_own else Meaning.PAYER_ACCOUNT


def stated_currencies(columns: Iterable[Column]) -> set[str]:
    """Returns the currencies written in the headers or the cells of these columns of money."""
    texts = {text for each in columns for text in (each.header, *each.values)}
    return {
        code for text in texts if not _PLAIN_NUMBER.fullmatch(text) for code in currencies_in(text)
    }
