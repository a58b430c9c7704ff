"""What a mapping screen shows: a CSV's first rows, and a mapping for a person to confirm."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from onerater.bank.readers.csv_layout import explaining_encoding, find_layout
from onerater.bank.readers.csv_mapping import (
    BOOKED_VALUES,
    CREDIT_VALUES,
    CURRENCIES,
    DEBIT_VALUES,
    PENDING_VALUES,
    Encoding,
)
from onerater.bank.readers.statement import check_size
from onerater.errors import InvalidInputError
from onerater.tables import DateReader, NumberReader
from onerater.tables.dates import looks_like_date
from onerater.tables.numbers import looks_like_number
from onerater.tables.records import Record, column_key

_ROWS_SHOWN = 10
_ROWS_STUDIED = 1000

# Patterns for a header's `column_key`, the likeliest first.
_DATE = ("book|buchung|boek|post|compta|bogf|completed", "^(transaction)?dat(e|um|o)$", "")
_MONEY = "(amount|betrag|bedrag|montant|importe|importo|bel[oø]b|belopp|kwota|umsatz)"
_OUT = "(d[eé]b[ie]t|withdraw|paidout|moneyout|soll|belastung|af$|out$)"
_IN = "(cr[eé]dit|deposit|paidin|moneyin|haben|gutschrift|bij$|in$)"
# "Amount debit" is one side only; "Amount debit/credit" is both.
_AMOUNT = (f"^{_MONEY}(?!{_OUT}(?!{_IN})|{_IN}(?!{_OUT}))",)
_DEBIT = (f"^{_MONEY}?{_OUT}",)
_CREDIT = (f"^{_MONEY}?{_IN}",)
_BALANCE = ("balance|saldo|solde|kontostand",)
_CURRENCY = ("^(currency|ccy|w[aä]e?hrung|munt|monn|devise|valuta|divisa|moneda|waluta|$)",)
_COUNTERPARTY = (
    "(name?|naam)(tegenpartij|zahlungsbet)|counterparty(name)?$|payer(name)?$"
    "|zahlungspflichtig|auftraggeber",
    "payee|beg[uü]e?nstigte|empf[aä]e?nger|partnername|^(name|naam)",
)
_COUNTERPARTY_IBAN = (
    "(iban|account|rekening).*(tegenpartij|zahlungsbet)|tegenrek|(partner|counterparty|payer)iban",
)
_REFERENCE = ("gestructureerd|structured|creditorref|betalingskenmerk",)
_TEXT = (
    "descri|detail|narrative|memo|reference|referenz|remittance|purpose|message|text|tekst"
    "|verwendungszweck|mitteilung|omschrijving|mededeling|libell|communication|concepto|causale"
)


@dataclass(frozen=True)
class CsvPreview:
    columns: tuple[str | int, ...]
    """Each column as a mapping refers to it: by name, or by position if it has none of its own."""
    rows: tuple[tuple[str, ...], ...]
    suggested: dict[str, Any]
    """Fields for `CsvMapping`. The account, and whatever the file does not show, are left out."""


def preview_csv(data: bytes, encoding: Encoding = "utf-8") -> CsvPreview:
    check_size(data)
    with explaining_encoding(encoding):
        layout = find_layout(data, encoding)
        rows = list(islice(layout.rows(), _ROWS_STUDIED))
    names = layout.header or [""] * layout.width
    keys = list(map(column_key, names))
    columns = tuple(
        name if key and keys.count(key) == 1 else at
        for at, (name, key) in enumerate(zip(names, keys, strict=True))
    )
    study = _Study(keys, [row for row in rows if any(map(looks_like_date, row[1]))])
    positions = {field: at for field, at in study.positions().items() if at is not None}
    suggested: dict[str, Any] = {field: columns[at] for field, at in positions.items()}
    suggested["text_columns"] = [columns[at] for at in study.text_positions()]
    suggested["encoding"] = encoding
    suggested |= {field: value for field, value in study.styles(positions, names).items() if value}
    return CsvPreview(columns, tuple(tuple(cells) for _, cells in rows[:_ROWS_SHOWN]), suggested)


class _Study:
    """Hands each column to the first field that both its name and its values fit."""

    def __init__(self, keys: list[str], rows: list[Record]) -> None:
        self._keys = keys
        self._rows = rows
        self._free = list(range(len(keys)))

    def positions(self) -> dict[str, int | None]:
        found = {
            "date_column": self._take(_DATE, looks_like_date),
            "balance_column": self._take(_BALANCE, looks_like_number),
            "amount_column": self._take(_AMOUNT, looks_like_number),
        }
        if found["amount_column"] is None:
            debit = self._take(_DEBIT, looks_like_number, may_be_empty=True)
            credit = self._take(_CREDIT, looks_like_number, may_be_empty=True)
            if debit is None and credit is None:
                found["amount_column"] = self._take(("^$",), looks_like_number)
            else:
                found |= {"debit_column": debit, "credit_column": credit}
        amount = found["amount_column"]
        if amount is not None and not any("-" in text for text in self._values(amount)):
            found["direction_column"] = self._take(("",), _one_of(*CREDIT_VALUES, *DEBIT_VALUES))
        return found | {
            "status_column": self._take(
                ("^(status|state|info)$",), _one_of(*BOOKED_VALUES, *PENDING_VALUES)
            ),
            "currency_column": self._take(_CURRENCY, CURRENCIES.__contains__),
            "counterparty_iban_column": self._take(_COUNTERPARTY_IBAN, bool, may_be_empty=True),
            "counterparty_column": self._take(_COUNTERPARTY, bool, may_be_empty=True),
            "reference_column": self._take(_REFERENCE, bool, may_be_empty=True),
        }

    def text_positions(self) -> list[int]:
        return [at for at in self._free if re.search(_TEXT, self._keys[at])] or [
            at
            for at in self._free
            if not all(
                looks_like_date(text) or looks_like_number(text) for text in self._values(at)
            )
        ]

    def styles(self, positions: dict[str, int], names: list[str]) -> dict[str, str | None]:
        def cells(*fields: str) -> list[tuple[int, str]]:
            used = [positions[field] for field in fields if field in positions]
            return [(line, row[at]) for line, row in self._rows for at in used]

        money = ("amount_column", "debit_column", "credit_column", "balance_column")
        headings = " ".join(names[positions[field]] for field in money if field in positions)
        codes = set(re.findall(r"\b[A-Z]{3}\b", headings.replace("€", " EUR "))) & CURRENCIES
        styles: dict[str, str | None] = {}
        if len(codes) == 1:
            styles["currency"] = codes.pop()
        # A column at odds with itself gets no suggestion; reading it says what is wrong.
        with suppress(InvalidInputError):
            styles["date_order"] = DateReader(lambda: cells("date_column")).order()
        with suppress(InvalidInputError):
            styles["decimal_mark"] = NumberReader(lambda: cells(*money)).decimal_mark()
        return styles

    def _take(
        self,
        patterns: tuple[str, ...],
        fits: Callable[[str], bool],
        may_be_empty: bool = False,
    ) -> int | None:
        for pattern in patterns:
            for at in self._free:
                if not re.search(pattern, self._keys[at]):
                    continue
                values = self._values(at)
                if sum(map(fits, values)) >= max(len(values) * 2 // 3, 1) or (
                    may_be_empty and not values
                ):
                    self._free.remove(at)
                    return at
        return None

    def _values(self, at: int) -> list[str]:
        return [cells[at] for _, cells in self._rows if cells[at].strip("-")]


def _one_of(*values: str) -> Callable[[str], bool]:
    known = set(map(str.casefold, values))
    return lambda text: text.casefold() in known
