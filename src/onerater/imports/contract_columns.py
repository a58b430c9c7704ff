"""The columns that give an imported subscription a contract of one phase."""

import re
from collections.abc import Mapping
from typing import Any

from onerater.catalog.pricebook import PriceBook
from onerater.errors import InvalidInputError
from onerater.imports import cells
from onerater.spreadsheets import DateReader, NumberReader, Row, Table
from onerater.subscriptions.contract import Contract
from onerater.subscriptions.contract_file import parse_contract

# Each column, and where it goes in the contract's file. `phase` is its only phase.
_KEYS = {
    "seat_price": "phase.seat_price",
    "base_price": "phase.base_price",
    "discount_percent": "phase.discount.percent",
    "discount_amount": "phase.discount.amount",
    "discount_on": "phase.discount.on",
    "minimum": "phase.minimum.amount",
    "minimum_per": "phase.minimum.per",
    "minimum_counts": "phase.minimum.counts",
    "prepaid": "phase.prepaid.amount",
    "prepaid_roll_over": "phase.prepaid.roll_over",
    "committed_until": "committed_until",
    "renewal_months": "renewal.months",
    "uplift_percent": "renewal.uplift_percent",
    "notice_days": "renewal.notice_days",
    "bill_on_first_of_month": "bill_on_first_of_month",
    "fees_in_arrears": "fees_in_arrears",
    "spend_threshold": "spend_threshold",
}
COLUMNS = tuple(_KEYS)
# As in addons.sso, addon_prices.sso, usage.sms.price and usage.sms.included.
NAMED_COLUMNS = re.compile(
    r"(addons|addon_prices)\.(.+)|usage\.(.+)\.(price|included)", re.IGNORECASE
)

_TEXTS = ("discount_on", "minimum_per", "minimum_counts")
_FLAGS = ("prepaid_roll_over", "bill_on_first_of_month", "fees_in_arrears")
_COUNTS = ("renewal_months", "notice_days")
_PERCENTS = ("discount_percent", "uplift_percent")
_ANSWERS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}


def number_columns(table: Table) -> list[str]:
    others = (*_TEXTS, *_FLAGS, "committed_until")
    return [column for column in _columns_of(table) if column not in others]


class ContractReader:
    def __init__(
        self, table: Table, book: PriceBook, dates: DateReader, numbers: NumberReader
    ) -> None:
        self._paths = {column: _path(column, book) for column in _columns_of(table)}
        self._dates, self._numbers = dates, numbers

    def terms(self, row: Row) -> dict[str, Any]:
        """Reads the cells that contain anything, nested as in a contract's file."""
        terms: dict[str, Any] = {}
        for column, (*tables, key) in self._paths.items():
            if row.cells[column] and (value := self._value(row, column, tables)) is not False:
                inner = terms
                for name in tables:
                    inner = inner.setdefault(name, {})
                inner[key] = value
        return terms

    def _value(self, row: Row, column: str, tables: list[str]) -> object:
        text = row.cells[column]
        if column in _TEXTS:
            return text
        if column in _FLAGS:
            if text.lower() not in _ANSWERS:
                raise InvalidInputError(f"{column}: write yes or no, not {text[:40]!r}.")
            return _ANSWERS[text.lower()]
        if column == "committed_until":
            return self._dates.read(text, row.line).isoformat()
        if column in _COUNTS or tables == ["phase", "addons"]:
            return cells.read_count(row, column, self._numbers)
        if column in _PERCENTS:
            return cells.read_percent(row, column, self._numbers) or False
        number = self._numbers.read(text, row.line)
        # A spreadsheet fills these with 0 where there is none. A price of 0 is a price.
        return number or False if column in ("discount_amount", "minimum", "prepaid") else number


def contract_of(values: Mapping[str, object], terms: Mapping[str, Any]) -> Contract:
    """Joins a row's terms with its subscription's own columns."""
    keys, phase = dict(terms), dict(terms.get("phase", {}))
    keys.pop("phase", None)
    if discount := phase.pop("discount", None):
        phase["discounts"] = [discount]
    for name, value in values.items():
        owner = phase if name in ("start", "plan", "seats") else keys
        owner["subscription" if name == "id" else name] = value
    try:
        return parse_contract(keys | {"phases": [phase]})
    except InvalidInputError as error:
        raise in_columns(error) from None


def in_columns(error: InvalidInputError) -> InvalidInputError:
    """Returns a contract's refusal on one line, naming columns in place of the file's keys."""
    text = "; ".join(str(error).split("\n  ")[1:]) or str(error)
    text = text.replace("phases[1].discounts[1]", "phase.discount").replace("phases[1]", "phase")
    for column, key in _KEYS.items():
        text = text.replace(key, column)
    return InvalidInputError(text.replace("phase.", ""))


def _columns_of(table: Table) -> list[str]:
    return [name for name in table.columns if name in _KEYS or NAMED_COLUMNS.fullmatch(name)]


def _path(column: str, book: PriceBook) -> list[str]:
    if (named := NAMED_COLUMNS.fullmatch(column)) is None:
        return _KEYS[column].split(".")
    table, addon, meter, key = named.groups()
    if table:
        return ["phase", table.lower(), cells.catalog_name(addon, book.catalog.addons)]
    return ["phase", "usage", cells.catalog_name(meter, book.meters), key.lower()]
