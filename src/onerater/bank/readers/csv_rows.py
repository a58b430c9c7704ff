"""A bank's CSV, read with a mapping."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from onerater.bank.readers.csv_amounts import Amounts
from onerater.bank.readers.csv_layout import Layout, find_layout
from onerater.bank.readers.csv_mapping import CsvMapping
from onerater.bank.readers.csv_words import CURRENCIES, folded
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
from onerater.tables import DateReader
from onerater.tables.dates import looks_like_date
from onerater.tables.numbers import looks_like_number
from onerater.tables.records import Record

_BALANCE_LABEL = re.compile(
    r"(opening|closing|beginning|ending|starting) balance( as of [\d/.-]+)?"
    r"|balance (brought|carried) forward|(anfangs|end|schluss|begin|eind)saldo"
    r"|(ancien|nouveau) solde|solde (initial|final|precedent)"
    r"|saldo (anterior|inicial|final|iniziale|finale|poczatkowe|koncowe)|(alg|lopp)saldo|kaive"
    r"|(alter|neuer) kontostand|likutis (pradziai|pabaigai)|apyvarta|(sakuma|beigu) atlikums"
    r"|apgrozijums|turnover|(ingaende|utgaende) saldo|s a l d o",
    re.IGNORECASE,
)
_SUMMARY_LABEL = re.compile(
    r"((sub|grand |umsatz)?total\w*|totaal|sum|summe|gesamt\w*|saldo|solde|balance|kontostand)"
    r"( (debits?|credits?|amount|vom|am|per|au"
    r"|at (start|end) of period|of column|spalte|(de la |della )?colonn[ea]))?[\d\W]*",
    re.IGNORECASE,
)
_WORD = re.compile(r"[^\W\d]{4}|\w \w \w")
_ACCOUNT_NUMBER = re.compile(r"[A-Z]{2}\d\d\w{10,30}")
# A row written with another separator lands in one cell.
_SOME_ENTRY = re.compile(r"\d[-./]\d\d?[-./]\d{1,4}\"?[,;\t|]|[,;\t|]\"?\d{1,4}[-./]\d\d?[-./]\d")


def read_csv(data: bytes, mapping: CsvMapping) -> list[Statement]:
    """One statement for each currency in the file."""
    reader = _Reader(find_layout(data, mapping.encoding, mapping.names()), mapping)
    by_currency: dict[str | None, list[Entry]] = defaultdict(list)
    for entry in reader.entries():
        by_currency[entry.currency].append(entry)
    statements: list[Statement] = []
    for currency, rows in (by_currency or {mapping.currency: []}).items():
        oldest_first = _oldest_first(rows)
        # An opening balance worked out from the only row would check nothing.
        opening = oldest_first[0].balance_before if len(rows) > 1 else None
        statements.append(
            Statement(
                format="csv",
                account=mapping.account,
                currency=currency,
                opening=opening,
                closing=oldest_first[-1].balance if rows else None,
                entries=with_day_openings(oldest_first)[:: 1 if oldest_first is rows else -1],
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
        self._sort_out(layout)

    def entries(self) -> Iterator[Entry]:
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
            yield Entry(
                booking_date=dates.read_day(cells[self._date_at], line),
                amount=self._amounts.amount(line, cells, currency),
                currency=currency,
                counterparty=joined(self._cell(cells, mapping.counterparty_column)),
                counterparty_iban=compact(self._cell(cells, mapping.counterparty_iban_column)),
                text=joined(self._text(cells), *self._continuations.get(line, ())),
                references=(reference,) if reference else (),
                bank_reference=unless_placeholder(self._cell(cells, mapping.bank_reference_column)),
                balance=self._amounts.balance(line, cells),
            )

    def _sort_out(self, layout: Layout) -> None:
        """Keep the booked rows. A row that may be money is never passed over in silence."""
        next_line = unchecked = None
        for line, cells in layout.rows():
            has_amount = bool(self._amounts.written(cells))
            if self._is_summary(cells, has_amount):
                continue
            # A footer must not join the last entry's text: it would change the entry's identity.
            if line == next_line and self._is_only_text(cells):
                self._continuations[self._rows[-1][0]].append(self._text(cells))
                next_line = line + 1
                continue
            status = folded(written := self._cell(cells, self._mapping.status_column))
            if status in self._pending or self._is_pending(cells[self._date_at]):
                self.not_booked += 1
            elif has_amount and status in self._booked:
                self._rows.append((line, cells))
                check_count(len(self._rows))
                next_line, unchecked = line + 1, None
            elif has_amount:
                raise InvalidInputError(
                    f"Line {line}: the status {written[:60]!r} is unknown."
                    " Add it to the statuses that are booked (booked_values) or left out"
                    " (pending_values)."
                )
            elif looks_like_date(cells[self._date_at]):
                # Before the first entry, or with a balance after the last, nothing would miss it.
                if not self._rows:
                    raise _no_amount(line)
                self.without_amount.append(line)
                if self._amounts.balance(line, cells) is not None:
                    unchecked = unchecked or line
            elif _SOME_ENTRY.search(" ".join(cells)):
                raise _no_amount(line)
        if unchecked:
            raise _no_amount(unchecked)

    def _is_pending(self, date: str) -> bool:
        return not date[:1].isdigit() and folded(date) in self._pending

    def _is_only_text(self, cells: list[str]) -> bool:
        texts = {self._at[column] for column in self._mapping.text_columns}
        filled = {at for at, cell in enumerate(cells) if cell}
        mapped = filled.intersection(self._at.values())
        return bool(mapped) and mapped <= texts and not _SOME_ENTRY.search(" ".join(cells))

    def _is_summary(self, cells: list[str], has_amount: bool) -> bool:
        if has_amount and looks_like_date(cells[self._date_at]):
            # A payer may write "closing balance" too, but a payment's row says more than that.
            words = [
                cell for cell in cells if _WORD.search(cell) and not _ACCOUNT_NUMBER.fullmatch(cell)
            ]
            return len(words) == 1 and bool(_BALANCE_LABEL.fullmatch(folded(words[0])))
        return any(
            _SUMMARY_LABEL.fullmatch(cell) or _BALANCE_LABEL.fullmatch(folded(cell))
            for cell in cells
        )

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


def _oldest_first(rows: list[Entry]) -> list[Entry]:
    """By the running balance, whichever way round the bank lists its rows."""

    def fit(ordered: list[Entry]) -> tuple[int, bool]:
        steps = sum(
            before.balance is not None and before.balance == entry.balance_before
            for before, entry in pairwise(ordered)
        )
        return steps, ordered[0].booking_date <= ordered[-1].booking_date

    return max(rows, rows[::-1], key=fit) if rows else rows
