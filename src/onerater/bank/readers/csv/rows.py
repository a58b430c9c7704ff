"""A bank's CSV, read with a mapping."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from itertools import pairwise
from typing import Any, NamedTuple

from onerater.bank.readers.csv.amounts import Amounts
from onerater.bank.readers.csv.labels import heads_pending_rows, is_balance, is_heading, is_summary
from onerater.bank.readers.csv.layout import Layout, find_layout
from onerater.bank.readers.csv.mapping import CsvMapping
from onerater.bank.readers.csv.words import CURRENCIES, DATES, Meaning, folded, meaning_of
from onerater.bank.readers.statement import (
    Entry,
    Statement,
    check_count,
    compact,
    joined,
    unless_placeholder,
    with_day_openings,
)
from onerater.errors import InvalidInputError
from onerater.spreadsheets import DateReader
from onerater.spreadsheets.dates import looks_like_date
from onerater.spreadsheets.numbers import looks_like_number
from onerater.spreadsheets.records import Record

_TOTALLED_ROWS_MIN = 2
# A row written with another separator lands in one cell.
_SOME_ENTRY = re.compile(r"\d[-./]\d\d?[-./]\d{1,4}\"?[,;\t|]|[,;\t|]\"?\d{1,4}[-./]\d\d?[-./]\d")


class _Row(NamedTuple):
    net: Entry
    """What the account moved by."""
    payment: Decimal
    """The part of that which is not a fee."""

    def entries(self) -> list[Entry]:
        """Returns the payment and any fee apart, as the payer has paid all that they sent."""
        net, fee = self.net, self.net.amount - self.payment
        if not (fee and self.payment):
            return [net]
        balance = None if net.balance is None else net.balance - fee
        # Without the payer's words, or a fee that is given back would be matched as their money.
        payer: dict[str, Any] = {"counterparty": "", "counterparty_iban": "", "references": ()}
        return [
            replace(net, amount=self.payment, balance=balance),
            replace(net, amount=fee, text="Fee", **payer),
        ]


def read_csv(data: bytes, mapping: CsvMapping) -> list[Statement]:
    """Returns one statement for each currency in the file."""
    reader = _Reader(find_layout(data, mapping.encoding, mapping.names()), mapping)
    by_currency: dict[str | None, list[_Row]] = defaultdict(list)
    for row in reader.rows():
        by_currency[row.net.currency].append(row)
    statements: list[Statement] = []
    for currency, rows in (by_currency or {mapping.currency: []}).items():
        oldest_first = _oldest_first(rows)
        # An opening balance worked out from the only row would check nothing.
        opening = oldest_first[0].net.balance_before if len(rows) > 1 else None
        entries = with_day_openings(entry for row in oldest_first for entry in row.entries())
        statements.append(
            Statement(
                format="csv",
                account=mapping.account,
                currency=currency,
                opening=opening,
                closing=oldest_first[-1].net.balance if rows else None,
                entries=entries[:: 1 if oldest_first is rows else -1],
                not_booked=0 if statements else reader.not_booked,
            )
        )
    # A notice or the detail of a batch has no amount. The balances show whether that is so.
    if reader.without_amount and any(each.unexplained != 0 for each in statements):
        raise _no_amount(reader.without_amount[0])
    return statements


class _Reader:
    def __init__(self, layout: Layout, mapping: CsvMapping) -> None:
        self._mapping = mapping
        self._at = {column: layout.position(column) for column in mapping.columns()}
        self._date_at = self._at[mapping.date_column]
        self._booked = {"", *map(folded, mapping.booked_values)}
        self._pending = set(map(folded, mapping.pending_values))
        self._rows: list[Record] = []
        self._continuations: dict[int, list[str]] = defaultdict(list)
        self._amounts = Amounts(layout, mapping, self._rows)
        self.not_booked = 0
        self.without_amount: list[int] = []
        self._check_nothing_is_above(layout)
        dates = {
            at: kind for at, kind in enumerate(map(meaning_of, layout.header)) if kind in DATES
        }
        self._is_booking_date = dates.pop(self._date_at, None) == Meaning.BOOKING_DATE
        self._other_dates = list(dates)
        self._sort_out(layout)
        self._drop_totals()

    def rows(self) -> Iterator[_Row]:
        mapping = self._mapping
        dates = DateReader(
            lambda: ((line, cells[self._date_at]) for line, cells in self._rows), mapping.date_order
        )
        for line, cells in self._rows:
            currency = compact(self._cell(cells, mapping.currency_column)) or mapping.currency or ""
            if currency not in CURRENCIES:
                raise InvalidInputError(
                    f"Line {line}: {currency[:60]!r} is not a currency code like EUR."
                    " Check the mapping's currency column."
                )
            reference = unless_placeholder(self._cell(cells, mapping.reference_column))
            day = dates.read_day(cells[self._date_at], line)
            payment, fee = self._amounts.payment_and_fee(line, cells, currency)
            net = Entry(
                booking_date=day,
                amount=payment + fee,
                currency=currency,
                counterparty=joined(self._cell(cells, mapping.counterparty_column)),
                counterparty_iban=compact(self._cell(cells, mapping.counterparty_iban_column)),
                text=joined(self._text(cells), *self._continuations.get(line, ())),
                references=(reference,) if reference else (),
                bank_reference=unless_placeholder(self._cell(cells, mapping.bank_reference_column)),
                balance=self._amounts.balance(line, cells),
            )
            yield _Row(net, payment)

    def _sort_out(self, layout: Layout) -> None:
        """Keeps the booked rows. A row that may be money is never passed over in silence."""
        next_line = unchecked = unread = None
        for line, cells in self._candidates(layout):
            # A footer must not join the last entry's text: it would change the entry's identity.
            if line == next_line and self._is_only_text(cells):
                self._continuations[self._rows[-1][0]].append(self._text(cells))
                next_line = line + 1
            elif self._amounts.written(cells):
                self._check_status(line, cells)
                self._rows.append((line, cells))
                check_count(len(self._rows))
                next_line, unchecked = line + 1, None
            elif looks_like_date(cells[self._date_at]):
                # Before the first entry, or with a balance after the last, nothing would miss it.
                if not self._rows:
                    raise _no_amount(line)
                self.without_amount.append(line)
                if self._amounts.balance(line, cells) is not None:
                    unchecked = unchecked or line
            elif _SOME_ENTRY.search(" ".join(cells)):
                raise _no_amount(line)
            elif sum(map(bool, cells)) * 2 > len(cells) > 2:
                unread = unread or line
        if unchecked:
            raise _no_amount(unchecked)
        if unread and not (self._rows or self.not_booked):
            raise InvalidInputError(
                f"Line {unread} has neither a date nor an amount where the mapping expects them,"
                " and no other row has. Check the mapping's columns."
            )

    def _candidates(self, layout: Layout) -> Iterator[Record]:
        """Yields the rows that do not say that they are summaries, notices or not booked."""
        is_under_pending = any(heads_pending_rows(cells) for _, cells in layout.above[-1:])
        for line, cells in layout.rows():
            date, has_amount = cells[self._date_at], bool(self._amounts.written(cells))
            is_entry = has_amount and looks_like_date(date)
            if is_heading(cells):
                is_under_pending = heads_pending_rows(cells)
            if is_balance(cells) if is_entry else is_summary(cells, date):
                continue
            if (is_entry and is_under_pending) or self._is_pending(cells):
                self.not_booked += 1
            elif has_amount or not self._is_notice(cells):
                yield line, cells

    def _check_status(self, line: int, cells: list[str]) -> None:
        status = self._cell(cells, self._mapping.status_column)
        if folded(status) not in self._booked:
            raise InvalidInputError(
                f"Line {line}: the status {status[:60]!r} is unknown."
                " Add it to the statuses that are booked (booked_values) or left out"
                " (pending_values)."
            )

    def _drop_totals(self) -> None:
        """Drops a first or last row without a date that sums up the others, whatever its label."""
        for end in (-1, 0):
            if len(self._rows) > _TOTALLED_ROWS_MIN and not any(
                map(looks_like_date, self._rows[end][1])
            ):
                row = self._rows.pop(end)
                if not self._amounts.are_totals(*row, self._rows):
                    self._rows.insert(end and len(self._rows), row)

    def _is_pending(self, cells: list[str]) -> bool:
        """Tells a pending row by its status, a word for its date, or a missing booking date."""
        date, status = cells[self._date_at], self._cell(cells, self._mapping.status_column)
        if folded(status) in self._pending:
            return True
        if not date:
            has_another = any(looks_like_date(cells[at]) for at in self._other_dates)
            return self._is_booking_date and has_another and not status
        return not date[0].isdigit() and folded(date) in self._pending

    def _is_notice(self, cells: list[str]) -> bool:
        """Tells a message from the bank, which has a date but no currency or sum of money."""
        currency = self._mapping.currency_column
        if currency is None or self._cell(cells, currency):
            return False
        sums = (cell for cell in cells if looks_like_number(cell) and not cell.isdigit())
        return looks_like_date(cells[self._date_at]) and all(map(looks_like_date, sums))

    def _is_only_text(self, cells: list[str]) -> bool:
        texts = {self._at[column] for column in self._mapping.text_columns}
        filled = {at for at, cell in enumerate(cells) if cell}
        mapped = filled.intersection(self._at.values())
        return bool(mapped) and mapped <= texts and not _SOME_ENTRY.search(" ".join(cells))

    def _check_nothing_is_above(self, layout: Layout) -> None:
        # A title may be a small table with a header of its own.
        headed = {line + 1 for line, cells in layout.above if _is_header(cells, layout.width)}
        for line, cells in layout.above:
            if (
                len(cells) >= layout.width
                and line not in headed
                and looks_like_date(cells[self._date_at])
                and any(map(looks_like_number, self._amounts.written(cells)))
            ):
                raise InvalidInputError(
                    f"Line {line} looks like an entry but is above the header on line"
                    f" {layout.header_line}. Move the header to the top."
                )

    def _text(self, cells: list[str]) -> str:
        return joined(*(cells[self._at[column]] for column in self._mapping.text_columns))

    def _cell(self, cells: list[str], column: str | int | None) -> str:
        return "" if column is None else cells[self._at[column]]


def _is_header(cells: list[str], width: int) -> bool:
    return sum(map(bool, cells)) >= width and not any(map(looks_like_number, cells))


def _no_amount(line: int) -> InvalidInputError:
    return InvalidInputError(
        f"Line {line} has a date but no amount. Correct or remove it, or check the mapping's"
        " amount columns."
    )


def _oldest_first(rows: list[_Row]) -> list[_Row]:
    """Orders the rows by the running balance, whichever way round the bank lists them."""

    def fit(in_order: list[_Row]) -> tuple[int, bool]:
        ordered = [row.net for row in in_order]
        steps = sum(
            before.balance is not None and before.balance == entry.balance_before
            for before, entry in pairwise(ordered)
        )
        return steps, ordered[0].booking_date <= ordered[-1].booking_date

    return max(rows, rows[::-1], key=fit) if rows else rows
