"""Working out a CSV's mapping, and saying which parts of it the file does not prove."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import permutations
from typing import Any

from onerater.bank.readers.csv_balances import (
    UNNAMED_STEPS_MIN,
    Money,
    balance_before_rows,
    is_borne_out,
    signed_amounts,
    steps_that_fit,
)
from onerater.bank.readers.csv_cards import CardSigns
from onerater.bank.readers.csv_columns import Column, Sheet, stated_currencies
from onerater.bank.readers.csv_words import (
    AMOUNTS,
    BOOKED_VALUES,
    CREDIT_VALUES,
    DATES,
    DEBIT_VALUES,
    MOVEMENTS,
    PENDING_VALUES,
    Meaning,
    folded,
    is_english,
)
from onerater.errors import InvalidInputError
from onerater.spreadsheets import DateOrder, DateReader, NumberReader
from onerater.spreadsheets.evidence import AmbiguousError

MONEY_FIELDS = ("amount_column", "debit_column", "credit_column")
_SIGN_FIELDS = ("debits_are_negative", "credits_are_negative")
_THOUSANDS = re.compile(r"(?<![\d.])[1-9]\d{0,2}\.\d{3}(?!\d)")
_UNNAMED_MONEY_COLUMNS_MAX = 6
_DATE_IN_TEXT = re.compile(r"\b\d\d?[-/]\d\d?[-/]\d{4}\b")
# Fewer days than this are too often in order by chance.
_SORTED_DAYS_MIN = 4


@dataclass
class Guess:
    fields: dict[str, Any]
    """For `CsvMapping`."""
    unproven: list[str] = field(default_factory=list)


def guess_mapping(sheet: Sheet, given: Mapping[str, Any]) -> Guess:
    """What is `given` is taken as it is, and the rest is fitted around it."""
    return _Guesser(sheet, given).guess()


class _Guesser:
    def __init__(self, sheet: Sheet, given: Mapping[str, Any]) -> None:
        self._sheet = sheet
        self._given = given
        self._unproven: list[str] = []
        self._settings: dict[str, Any] = {}
        self._chosen = {
            name: sheet[column]
            for name, column in given.items()
            if name.endswith("_column") and isinstance(column, str | int)
        }

    def guess(self) -> Guess:
        sheet = self._sheet
        is_proven = self._choose_money()
        self._choose("gross_column", self._gross_columns())
        self._choose_signs(is_proven)
        self._choose_date(is_proven)
        self._choose_currency()
        self._choose("status_column", self._status_columns())
        # Of "Recipient" and "Name", the last is the other party whichever way the money went.
        parties = sheet.meaning(Meaning.PAYER) or sheet.meaning(Meaning.NAME)[::-1]
        self._choose("counterparty_column", parties)
        self._choose("counterparty_iban_column", sheet.meaning(Meaning.PAYER_ACCOUNT))
        self._choose("reference_column", sheet.meaning(Meaning.REFERENCE))
        self._choose("bank_reference_column", sheet.meaning(Meaning.BANK_ID))
        self._settle_spelling()
        fields = {name: column.name for name, column in self._chosen.items()} | self._settings
        fields["text_columns"] = [each.name for each in self._free(sheet.columns) if _is_text(each)]
        return Guess(fields | dict(self._given), self._unproven)

    def _free(self, columns: list[Column]) -> list[Column]:
        return [each for each in columns if each not in self._chosen.values()]

    def _choose(self, name: str, columns: list[Column]) -> Column | None:
        if name not in self._given and name not in self._chosen and (free := self._free(columns)):
            self._chosen[name] = free[0]
        return self._chosen.get(name)

    def _choose_money(self) -> bool:
        """Returns whether a running balance bears the choice out."""
        named = list(self._named_money())
        balances = [each for each in self._sheet.meaning(Meaning.BALANCE) if _is_running(each)]
        unnamed = [
            each for each in self._free(self._sheet.meaning(Meaning.UNKNOWN)) if each.is_money
        ]
        unnamed = unnamed[:_UNNAMED_MONEY_COLUMNS_MAX]
        candidates = named or list(self._unnamed_money(unnamed))
        for money in candidates:
            for balance in balances or unnamed:
                steps_min = 1 if named and balances else UNNAMED_STEPS_MIN
                if balance not in money.values() and is_borne_out(
                    self._sheet, money, balance, steps_min
                ):
                    self._take_money(money)
                    self._choose("balance_column", [balance])
                    return True
        for money in candidates:
            if before := balance_before_rows(self._sheet, money):
                self._take_money(money)
                self._choose("balance_column", [each for each in balances if each is not before])
                return True
        self._choose("balance_column", balances)
        if candidates:
            self._take_money(candidates[0])
        if candidates and not named:
            columns = " and ".join(
                str(candidates[0][n]) for n in MONEY_FIELDS if n in candidates[0]
            )
            self._unproven.append(f"No header or balance shows that the amount is in {columns}.")
        return False

    def _take_money(self, money: Money) -> None:
        for name, column in money.items():
            self._choose(name, [column])

    def _named_money(self) -> Iterator[Money]:
        """The ways to an amount that the user or the header gives, the likeliest first."""
        sheet, chosen = self._sheet, self._chosen

        def columns(name: str, *meanings: Meaning) -> list[Column]:
            if name in self._given:
                return [chosen[name]] if name in chosen else []
            found = [each for each in sheet.meaning(*meanings) if not each.is_dates]
            # Beside an amount in any currency, the one headed with a currency is the account's.
            return sorted(
                found, key=lambda each: (not all(each.cells), not stated_currencies([each]))
            )

        if not chosen.keys() & {"debit_column", "credit_column"}:
            for amount in columns("amount_column", *AMOUNTS):
                if "amount_column" in chosen or not _yields_to_sides(amount, sheet):
                    yield from self._with_direction_and_fee(amount)
        if "amount_column" not in chosen:
            debits = columns("debit_column", Meaning.DEBIT)
            for debit, credit in zip(
                debits, columns("credit_column", Meaning.CREDIT), strict=False
            ):
                yield {"debit_column": debit, "credit_column": credit}

    def _with_direction_and_fee(self, amount: Column) -> Iterator[Money]:
        money = {"amount_column": amount}
        for each in self._sheet.meaning(Meaning.DIRECTION, Meaning.UNKNOWN, Meaning.TEXT):
            if _gives_direction(each, amount):
                money["direction_column"] = each
                break
        # Whether a fee is on top of the amount or inside it, only a balance can tell.
        fees = [each for each in self._sheet.meaning(Meaning.FEE) if any(each.numbers or ())]
        with_fees = [money | {"fee_column": fee} for fee in fees]
        yield from sorted([money, *with_fees], key=self._steps_that_fit, reverse=True)

    def _steps_that_fit(self, money: Money) -> int:
        balances = self._sheet.meaning(Meaning.BALANCE)
        return max(
            (steps_that_fit(self._sheet, signed_amounts(money), each)[0] for each in balances),
            default=0,
        )

    def _unnamed_money(self, columns: list[Column]) -> Iterator[Money]:
        for debit, credit in permutations(columns, 2):
            sides = zip(debit.numbers or (), credit.numbers or (), strict=True)
            if not any((out and into) or into < 0 for out, into in sides):
                yield {"debit_column": debit, "credit_column": credit}
        # A balance is seldom negative.
        for each in sorted(columns, key=lambda c: (not all(c.cells), min(c.numbers or ()) >= 0)):
            yield from self._with_direction_and_fee(each)

    def _gross_columns(self) -> list[Column]:
        """Those that differ from the net amount by just the fee, in every row."""
        net = self._chosen.get("amount_column")
        is_adjusted = self._chosen.keys() & {"direction_column", "fee_column"}
        if net is None or net.meaning != Meaning.NET or is_adjusted:
            return []
        return [
            gross
            for gross in self._sheet.meaning(Meaning.GROSS, Meaning.AMOUNT)
            for fee in self._sheet.meaning(Meaning.FEE)
            if gross.numbers and net.numbers and fee.numbers
            if all(
                abs(before - after) == abs(charged)
                for before, after, charged in zip(
                    gross.numbers, net.numbers, fee.numbers, strict=True
                )
            )
        ]

    def _choose_signs(self, is_proven: bool) -> None:
        """Cards have their own way with signs, which only a person can confirm."""
        chosen, given = self._chosen, self._given
        if is_proven or not given.keys().isdisjoint(_SIGN_FIELDS):
            return
        amount = chosen.get("amount_column")
        if (credits := _credits(chosen)) and max(credits) < 0:
            self._settings["credits_are_negative"] = True
            self._unproven.append("The credits are negative, and are taken as money in.")
        elif amount and "direction_column" not in chosen:
            is_unsigned = not any(text[0] == "+" for text in amount.values)
            signs = CardSigns(self._sheet, amount.numbers or ())
            if is_unsigned and "amount_column" not in given and signs.are_likely():
                self._settings["debits_are_negative"] = False
                self._unproven.append(
                    "It looks like a card's statement, so positive amounts are taken as money out."
                )

    def _choose_date(self, is_proven: bool) -> None:
        named = [each for each in self._sheet.meaning(*DATES) if each.is_dates or not each.cells]
        others = [each for each in self._sheet.meaning(Meaning.UNKNOWN) if each.is_dates]
        statuses = [each.cells for each in self._status_columns()[:1]]
        pending = set(map(folded, PENDING_VALUES))

        def has_gaps(dates: Column) -> bool:
            # Where no status says otherwise, a row without a booking date is not booked yet.
            if dates.meaning == Meaning.BOOKING_DATE and not statuses:
                return False
            rows = zip(dates.cells, *statuses, strict=True)
            return any(not day and pending.isdisjoint(map(folded, status)) for day, *status in rows)

        named.sort(key=has_gaps)
        date = self._choose("date_column", named or others)
        is_guess = "date_column" not in self._given and len(others) > 1 and not is_proven
        if date in others and is_guess:
            self._unproven.append(f"No header shows that the booking date is in {date}.")

    def _choose_currency(self) -> None:
        money = [self._chosen[name] for name in MONEY_FIELDS if name in self._chosen]
        stated = stated_currencies(money)
        balance = [self._chosen[name] for name in ("balance_column",) if name in self._chosen]
        columns = [
            each
            for each in self._sheet.meaning(Meaning.CURRENCY, Meaning.UNKNOWN)
            if each.is_currencies and (each.meaning == Meaning.CURRENCY or all(each.cells))
        ]
        if money:
            # Of several, the amount's own is the one without gaps that stands next to it.
            columns.sort(key=lambda each: (not all(each.cells), abs(each.at - money[0].at - 0.1)))
        if len(stated) != 1 and self._choose("currency_column", columns):
            return
        if (
            len(known := stated or stated_currencies(balance) or self._sheet.title_currencies())
            == 1
        ):
            self._settings["currency"] = min(known)

    def _currencies_in_file(self) -> set[str]:
        if column := self._chosen.get("currency_column"):
            return {text.upper() for text in column.values}
        return {self._settings["currency"]} if "currency" in self._settings else set()

    def _status_columns(self) -> list[Column]:
        sheet, words = self._sheet, (*BOOKED_VALUES, *PENDING_VALUES)
        # "State" is part of an address too.
        named = [
            each
            for each in sheet.meaning(Meaning.STATUS)
            if each.header.casefold() != "state" or each.holds_any(*words)
        ]
        return named + [each for each in sheet.meaning(Meaning.UNKNOWN) if each.holds_only(*words)]

    def _settle_spelling(self) -> None:
        money = [
            self._chosen[name] for name in (*MONEY_FIELDS, "balance_column") if name in self._chosen
        ]
        cells = {cell for each in money for cell in each.cells}
        # A column at odds with itself gets no suggestion; reading it says what is wrong.
        with suppress(InvalidInputError):
            if mark := NumberReader(lambda: enumerate(cells)).decimal_mark():
                self._settings["decimal_mark"] = mark
            elif _is_in_another_language(money) and any(map(_THOUSANDS.search, cells)):
                self._settings["decimal_mark"] = ","
        if (date := self._chosen.get("date_column")) and not self._given.get("date_order"):
            with suppress(InvalidInputError):
                self._settle_date_order(date, money)

    def _settle_date_order(self, date: Column, money: list[Column]) -> None:
        days = list(dict.fromkeys(date.values))
        reader = DateReader(lambda: enumerate(days))
        dates = {text for each in self._sheet.meaning(*DATES) for text in each.values}
        titles = (cell for _, cells in self._sheet.layout.above for cell in cells)
        dates.update(text for cell in titles for text in _DATE_IN_TEXT.findall(cell))
        if order := reader.order() or DateReader(lambda: enumerate(dates)).order():
            self._settings["date_order"] = order
            return
        example = next((text for text in days if _is_ambiguous(reader, text)), None)
        if example is None:
            return
        stated = self._currencies_in_file()
        # Only Americans put the month first, and never between dots.
        is_day_first = "." in example[:3] or (
            date.closest_order != "mdy"
            and (
                self._settings.get("decimal_mark") == ","
                or _is_in_another_language(money)
                or stated == {"GBP"}
                or ("-" in example[:3] and bool(stated) and "USD" not in stated)
            )
        )
        order = _only_sorted_order(date)
        if order and not (is_day_first and order == "mdy"):
            self._settings["date_order"] = order
            return
        may_be_year_first = "-" in example and len(example.split()[0]) <= len("26-01-31")
        is_american = (self._given.get("currency") or self._settings.get("currency")) == "USD"
        self._settings["date_order"] = "mdy" if is_american and not is_day_first else "dmy"
        if may_be_year_first or not is_day_first:
            first = "day" if self._settings["date_order"] == "dmy" else "month"
            self._unproven.append(f"Nothing shows that the {first} comes first in {example!r}.")


def _only_sorted_order(dates: Column) -> DateOrder | None:
    """The one order under which the rows follow the calendar, if it also keeps them closest."""
    orders = [
        order
        for order, days in dates.days.items()
        if len(days) >= _SORTED_DAYS_MIN and sorted(days) in (days, days[::-1])
    ]
    return dates.closest_order if orders == [dates.closest_order] else None


def _credits(chosen: Mapping[str, Column]) -> list[Decimal]:
    """As they are written, where a column or a word says that they are money in."""
    if credit := chosen.get("credit_column"):
        return list(filter(None, credit.numbers or ()))
    amount, direction = chosen.get("amount_column"), chosen.get("direction_column")
    if not (amount and direction):
        return []
    words = set(map(folded, CREDIT_VALUES))
    rows = zip(amount.numbers or (), direction.cells, strict=False)
    return [number for number, word in rows if number and folded(word) in words]


def _yields_to_sides(amount: Column, sheet: Sheet) -> bool:
    """Beside columns for money out and in, an amount with gaps or without signs says less."""
    debits = sheet.meaning(Meaning.DEBIT)
    is_unsigned = not any(number < 0 for number in amount.numbers or ())
    has_money_out = any(any(each.numbers or ()) for each in debits)
    return bool(debits) and (not all(amount.cells) or (is_unsigned and has_money_out))


def _is_in_another_language(money: list[Column]) -> bool:
    return any(each.meaning in MOVEMENTS and not is_english(each.header) for each in money)


def _is_running(balance: Column) -> bool:
    """Some banks repeat the balance at the time of the download on every row."""
    return bool(balance.numbers) and (len(balance.values) < 2 or len(set(balance.values)) > 1)


def _gives_direction(column: Column, amount: Column) -> bool:
    numbers = amount.numbers or ()
    is_unsigned = not any(number < 0 for number in numbers)
    if column.meaning == Meaning.DIRECTION:
        out = set(map(folded, DEBIT_VALUES))
        rows = zip(numbers, column.cells, strict=False)
        return is_unsigned or any(number > 0 and folded(word) in out for number, word in rows)
    is_only_sides = all(column.cells) and column.holds_only(*CREDIT_VALUES, *DEBIT_VALUES)
    return is_unsigned and is_only_sides and column.holds_any(*DEBIT_VALUES)


def _is_ambiguous(reader: DateReader, text: str) -> bool:
    try:
        reader.read(text, 0)
    except InvalidInputError as error:
        return isinstance(error, AmbiguousError)
    return False


def _is_text(column: Column) -> bool:
    """An invoice's number may be in any column that is not known to hold something else."""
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
