"""What in a CSV file speaks against reading it with a mapping."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property

from onerater.bank.readers.csv.balances import (
    balance_before_rows,
    is_borne_out,
    signed_amounts,
    steps_that_fit,
)
from onerater.bank.readers.csv.cards import CardSigns
from onerater.bank.readers.csv.columns import Column, Sheet, stated_currencies
from onerater.bank.readers.csv.guess.state import MONEY_FIELDS
from onerater.bank.readers.csv.labels import ends_as_pending, may_be_a_balance
from onerater.bank.readers.csv.mapping import CsvMapping
from onerater.bank.readers.csv.words import (
    AMOUNTS,
    BOOKED_VALUES,
    DEBIT_VALUES,
    PENDING_VALUES,
    Meaning,
    folded,
)
from onerater.spreadsheets.records import column_key

_DOLLARS = re.compile("..D$|MXN|ARS|CLP|COP|BRL|UYU")
_SPENDING = re.compile(
    r"(direct )?debit( card)?|purchase|sale|pos|atm|(card|bill)[ _]payment|fee|charge"
    r"|\w*lastschrift|kartenzahlung|entgelt|prelevement|incasso|betaalautomaat|addebito|adeudo"
    r"|(.* )?(sent|outgoing|outbound|withdrawal|paid out|ausgang|uitgaand|emis|wychodzacy)( .*)?"
)
_SAYS_PENDING = re.compile(r"(pending|vorgemerkt)\b", re.IGNORECASE)
_NO = ("0", "false", "no", "n", "ne", "nee", "nein", "non")
_CODE_LENGTH_MAX = 2

Objection = tuple[str, str]
"""A key under which a person's answer is remembered, and the objection in words."""


def find_objections(
    sheet: Sheet, mapping: CsvMapping, *, is_amount_chosen: bool, is_first_file: bool
) -> dict[str, str]:
    """Finds the columns that the mapping passes over, but that could change what a row means.

    Which way the amounts go is settled with an account's first file. A later one may well have
    nothing but money coming in.
    """
    check = _Check(sheet, mapping)
    rivals = () if is_amount_chosen else check.other_amounts()
    signs = check.signs(is_first_file)
    return dict(
        [*rivals, *check.fees(), *signs, *check.currencies(), *check.rows(), *check.accounts()]
    )


def account_marks(sheet: Sheet, mapping: CsvMapping) -> dict[str, list[str]]:
    """Returns what the file says about whose it is: the account's names, and its currencies."""
    check = _Check(sheet, mapping)
    marks = {"account": sheet.own_accounts(), "currency": check.file_currencies()}
    return {kind: sorted(values) for kind, values in marks.items() if values}


class _Check:
    def __init__(self, sheet: Sheet, mapping: CsvMapping) -> None:
        self._sheet = sheet
        self._mapping = mapping
        self._used = {
            name: sheet[column]
            for name, column in mapping
            if name.endswith("_column") and column is not None
        }
        self._figures = [self._used[name] for name in MONEY_FIELDS if name in self._used]
        parts = (*MONEY_FIELDS, "direction_column", "fee_column")
        self._money = {name: self._used[name] for name in parts if name in self._used}
        self._amounts = signed_amounts(self._money)
        self._balance = self._used.get("balance_column")

    def fees(self) -> Iterator[Objection]:
        for column in self._unused(Meaning.FEE):
            if any(column.numbers or column.values) and not self._accounts_for(column):
                yield _key("fee", column), f"Nothing shows whether the amounts include {column}."

    def other_amounts(self) -> Iterator[Objection]:
        if self._is_borne_out:
            return
        sizes = list(map(abs, self._amounts))
        is_net = self._figures[0].meaning == Meaning.NET
        for column in self._unused(Meaning.UNKNOWN, *([] if is_net else AMOUNTS)):
            numbers = zip(column.numbers or (), sizes, strict=False)
            differs = any(number and abs(number) != size for number, size in numbers)
            # An amount that only some rows have is what they came to in another currency.
            if column.is_money and differs and (all(column.cells) or column.meaning not in AMOUNTS):
                yield _key("amount", column), f"There are other amounts in {column}."

    def signs(self, is_first_file: bool) -> Iterator[Objection]:
        amount = self._used.get("amount_column")
        is_said = "direction_column" in self._used or self._mapping.debits_are_negative is not None
        if is_said or self._figures[0].meaning in (Meaning.DEBIT, Meaning.CREDIT):
            return
        is_borne_out = self._is_borne_out
        if is_first_file and CardSigns(self._sheet, self._amounts).are_possible(
            is_borne_out=is_borne_out
        ):
            yield "card", "It looks like a card's statement, where money out may be positive."
        if amount is None or is_borne_out:
            return
        turned = [-each for each in self._amounts]
        fitting, checked = self._steps_that_fit(turned)
        if fitting * 2 > checked:
            yield "sign", f"The balance falls where {amount} is positive."
        is_unsigned = not any(each < 0 for each in self._amounts)
        for column in self._unused(*Meaning) if is_unsigned else ():
            if _says_money_out(column) or (is_first_file and _may_be_a_side(column)):
                yield _key("sign", column), f"No amount has a sign, and {column} may give it."
        if (
            is_unsigned
            and len({text[0] == "+" or text.endswith("CR") for text in amount.values}) > 1
        ):
            yield "sign", f"Only some of {amount} is marked as money in."

    def currencies(self) -> Iterator[Objection]:
        mapping, used = self._mapping, self._used.get("currency_column")
        stated = stated_currencies(self._figures)
        if used is None and (others := self.file_currencies() - {mapping.currency}):
            yield f"currency {min(others)}", f"The file has {min(others)}, not {mapping.currency}."
        has_dollars = any("$" in text for each in self._figures for text in each.values)
        if used is None and has_dollars and not _DOLLARS.match(mapping.currency or ""):
            yield "currency $", f"The amounts are in dollars, not {mapping.currency}."
        read_as = used.cells if used else [mapping.currency or ""] * len(self._amounts)
        for column in self._unused(Meaning.CURRENCY, Meaning.UNKNOWN) if not stated else ():
            # Filled in only here and there, it is the currency that a card was used in.
            is_about_all = all(column.cells) or (
                used is None and column.meaning == Meaning.CURRENCY
            )
            pairs = zip(column.cells, read_as, strict=True)
            differs = any(cell and cell.upper() != code.upper() for cell, code in pairs)
            is_currency = column.is_currencies or column.meaning == Meaning.CURRENCY
            if is_currency and is_about_all and differs and not (used and self._is_borne_out):
                yield _key("currency", column), f"There is another currency in {column}."

    def rows(self) -> Iterator[Objection]:
        for column in self._unused(Meaning.STATUS, Meaning.REFUSAL, Meaning.UNKNOWN):
            is_named = column.meaning == Meaning.STATUS and "status_column" not in self._used
            is_unclear = is_named and column.values and not column.contains_only(*BOOKED_VALUES)
            is_refusal = column.meaning == Meaning.REFUSAL and column.values
            if (
                is_unclear
                or (is_refusal and not column.contains_only(*_NO))
                or column.contains_any(*PENDING_VALUES)
            ):
                yield _key("status", column), f"Some rows may not be booked, going by {column}."
        date = self._used["date_column"]
        is_explained = "status_column" in self._used or date.meaning != Meaning.BOOKING_DATE
        if not is_explained and any(
            a and not day for a, day in zip(self._amounts, date.cells, strict=True)
        ):
            yield _key("gaps", date), f"Rows with nothing in {date} are left out as not booked."
        for column in self._unused(Meaning.TEXT) if "status_column" not in self._used else ():
            if any(map(_SAYS_PENDING.match, column.values)):
                yield _key("status", column), f"Some rows may not be booked, going by {column}."
        titles = [cells for _, cells in self._sheet.layout.above[-1:]]
        if ends_as_pending(titles + self._sheet.rows):
            yield "pending rows", "All rows below the heading for pending ones are left out."
        for at in (0, -1) if self._amounts and not self._is_borne_out else ():
            if self._amounts[at] and may_be_a_balance([c.cells[at] for c in self._sheet.columns]):
                yield "balance row", f"The row with {self._amounts[at]} may be a balance."

    def accounts(self) -> Iterator[Objection]:
        if line := self._sheet.layout.second_table():
            yield "tables", f"The table from line {line} on may be another account's."
        for column in self._unused(Meaning.OWN_ACCOUNT):
            if len(set(map(column_key, column.values))) > 1:
                yield _key("accounts", column), f"There are several accounts in {column}."

    def file_currencies(self) -> set[str]:
        if column := self._used.get("currency_column"):
            return {text.upper() for text in column.values}
        titles = self._sheet.title_currencies()
        stated = stated_currencies(self._figures) or stated_currencies(
            filter(None, [self._balance])
        )
        return stated or (titles if len(titles) == 1 else set())

    def _unused(self, *meanings: Meaning) -> list[Column]:
        """Returns the columns with these meanings that the mapping reads as text, or not at all."""
        return [each for each in self._sheet.meaning(*meanings) if each not in self._used.values()]

    @cached_property
    def _is_borne_out(self) -> bool:
        if self._balance and is_borne_out(self._sheet, self._money, self._balance):
            return True
        return balance_before_rows(self._sheet, self._money) is not None

    def _steps_that_fit(self, amounts: list[Decimal]) -> tuple[int, int]:
        return steps_that_fit(self._sheet, amounts, self._balance) if self._balance else (0, 0)

    def _accounts_for(self, fee: Column) -> bool:
        if self._figures[0].meaning == Meaning.NET:
            return True
        rows = zip(self._amounts, fee.numbers or fee.cells, strict=True)
        with_fee = [amount if charged else amount * 0 for amount, charged in rows]
        fitting, checked = self._steps_that_fit(with_fee)
        return fitting == checked > 0


def _says_money_out(column: Column) -> bool:
    if column.meaning == Meaning.DIRECTION or column.contains_any(*DEBIT_VALUES):
        return bool(column.values)
    is_a_kind = column.meaning in (Meaning.UNKNOWN, Meaning.CATEGORY)
    return is_a_kind and any(_SPENDING.fullmatch(folded(text)) for text in set(column.values))


def _may_be_a_side(column: Column) -> bool:
    """Says whether it has short codes, or one of two words, in a language that we do not know."""
    words = set(column.values)
    if column.meaning != Meaning.UNKNOWN or not words or column.numbers or column.is_dates:
        return False
    repeats_two = len(words) == 2 and len(column.values) == len(column.cells) > 2
    return repeats_two or max(map(len, words)) <= _CODE_LENGTH_MAX


def _key(kind: str, column: Column) -> str:
    return f"{kind} {column.name}"
