"""The steps of a guess in their order, with those for currency, spelling and text."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from onerater.bank.readers.csv.columns import Column, Sheet, stated_currencies
from onerater.bank.readers.csv.guess.dates import choose_date, settle_date_order
from onerater.bank.readers.csv.guess.money import choose_money, choose_signs, gross_columns
from onerater.bank.readers.csv.guess.state import (
    MONEY_FIELDS,
    Guess,
    is_in_another_language,
    status_columns,
)
from onerater.bank.readers.csv.words import (
    Meaning,
)
from onerater.errors import InvalidInputError
from onerater.spreadsheets import NumberReader

_THOUSANDS = re.compile(r"(?<![\d.])[1-9]\d{0,2}\.\d{3}(?!\d)")


def guess_mapping(sheet: Sheet, given: Mapping[str, Any]) -> Guess:
    """Takes what is `given` as it is, and fits the rest of a mapping around it."""
    guess = Guess(sheet, given)
    is_proven = choose_money(guess)
    guess.choose("gross_column", gross_columns(guess))
    choose_signs(guess, is_proven)
    choose_date(guess, is_proven)
    _choose_currency(guess)
    guess.choose("status_column", status_columns(guess))
    # Of "Recipient" and "Name", the last is the other party whichever way the money went.
    parties = sheet.meaning(Meaning.PAYER) or sheet.meaning(Meaning.NAME)[::-1]
    guess.choose("counterparty_column", parties)
    guess.choose("counterparty_iban_column", sheet.meaning(Meaning.PAYER_ACCOUNT))
    guess.choose("reference_column", sheet.meaning(Meaning.REFERENCE))
    guess.choose("bank_reference_column", sheet.meaning(Meaning.BANK_ID))
    _settle_spelling(guess)
    guess.settings["text_columns"] = [c.name for c in guess.free(sheet.columns) if _is_text(c)]
    return guess


def _choose_currency(guess: Guess) -> None:
    money = [guess.chosen[name] for name in MONEY_FIELDS if name in guess.chosen]
    stated = stated_currencies(money)
    balance = [guess.chosen[name] for name in ("balance_column",) if name in guess.chosen]
    columns = [
        each
        for each in guess.sheet.meaning(Meaning.CURRENCY, Meaning.UNKNOWN)
        if each.is_currencies and (each.meaning == Meaning.CURRENCY or all(each.cells))
    ]
    if money:
        # Of several, the amount's own is the one without gaps that stands next to it.
        columns.sort(key=lambda each: (not all(each.cells), abs(each.at - money[0].at - 0.1)))
    if len(stated) != 1 and guess.choose("currency_column", columns):
        return
    if len(known := stated or stated_currencies(balance) or guess.sheet.title_currencies()) == 1:
        guess.settings["currency"] = min(known)


def _settle_spelling(guess: Guess) -> None:
    money = [
        guess.chosen[name] for name in (*MONEY_FIELDS, "balance_column") if name in guess.chosen
    ]
    cells = {cell for each in money for cell in each.cells}
    # A column at odds with itself gets no suggestion; reading it says what is wrong.
    with suppress(InvalidInputError):
        if mark := NumberReader(lambda: enumerate(cells)).decimal_mark():
            guess.settings["decimal_mark"] = mark
        elif is_in_another_language(money) and any(map(_THOUSANDS.search, cells)):
            guess.settings["decimal_mark"] = ","
    if (date := guess.chosen.get("date_column")) and not guess.given.get("date_order"):
        with suppress(InvalidInputError):
            settle_date_order(guess, date, money)


def _is_text(column: Column) -> bool:
    """Says whether it may contain an invoice number, as any may that has no other known use."""
    if column.meaning in (
        Meaning.TEXT,
        Meaning.NAME,
        Meaning.PAYER,
        Meaning.REFERENCE,
        Meaning.CARD,
    ):
        return True
    if column.meaning != Meaning.UNKNOWN:
        return False
    return column.numbers is None and not column.is_dates if column.values else bool(column.header)
