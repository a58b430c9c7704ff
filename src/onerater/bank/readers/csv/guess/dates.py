"""Guessing which column contains the booking date, and whether its day or month comes first."""

import re

from onerater.bank.readers.csv.columns import Column
from onerater.bank.readers.csv.guess.state import (
    Guess,
    is_in_another_language,
    status_columns,
)
from onerater.bank.readers.csv.words import (
    DATES,
    PENDING_VALUES,
    Meaning,
    folded,
)
from onerater.errors import InvalidInputError
from onerater.spreadsheets import DateOrder, DateReader
from onerater.spreadsheets.evidence import AmbiguousError

_DATE_IN_TEXT = re.compile(r"\b\d\d?[-/]\d\d?[-/]\d{4}\b")
# Fewer days than this are too often in order by chance.
_SORTED_DAYS_MIN = 4


def choose_date(guess: Guess, is_proven: bool) -> None:
    named = [each for each in guess.sheet.meaning(*DATES) if each.is_dates or not each.cells]
    others = [each for each in guess.sheet.meaning(Meaning.UNKNOWN) if each.is_dates]
    statuses = [each.cells for each in status_columns(guess)[:1]]
    pending = set(map(folded, PENDING_VALUES))

    def has_gaps(dates: Column) -> bool:
        # Where no status says otherwise, a row without a booking date is not booked yet.
        if dates.meaning == Meaning.BOOKING_DATE and not statuses:
            return False
        rows = zip(dates.cells, *statuses, strict=True)
        return any(not day and pending.isdisjoint(map(folded, status)) for day, *status in rows)

    named.sort(key=has_gaps)
    date = guess.choose("date_column", named or others)
    is_guess = "date_column" not in guess.given and len(others) > 1 and not is_proven
    if date in others and is_guess:
        guess.unproven.append(f"No header shows that the booking date is in {date}.")


def settle_date_order(guess: Guess, date: Column, money: list[Column]) -> None:
    days = list(dict.fromkeys(date.values))
    reader = DateReader(lambda: enumerate(days))
    dates = {text for each in guess.sheet.meaning(*DATES) for text in each.values}
    titles = (cell for _, cells in guess.sheet.layout.above for cell in cells)
    dates.update(text for cell in titles for text in _DATE_IN_TEXT.findall(cell))
    if order := reader.order() or DateReader(lambda: enumerate(dates)).order():
        guess.settings["date_order"] = order
        return
    example = next((text for text in days if _is_ambiguous(reader, text)), None)
    if example is None:
        return
    stated = _currencies_in_file(guess)
    # Only Americans put the month first, and never between dots.
    is_day_first = "." in example[:3] or (
        date.closest_order != "mdy"
        and (
            guess.settings.get("decimal_mark") == ","
            or is_in_another_language(money)
            or stated == {"GBP"}
            or ("-" in example[:3] and bool(stated) and "USD" not in stated)
        )
    )
    order = _only_sorted_order(date)
    if order and not (is_day_first and order == "mdy"):
        guess.settings["date_order"] = order
        return
    may_be_year_first = "-" in example and len(example.split()[0]) <= len("26-01-31")
    is_american = (guess.given.get("currency") or guess.settings.get("currency")) == "USD"
    guess.settings["date_order"] = "mdy" if is_american and not is_day_first else "dmy"
    if may_be_year_first or not is_day_first:
        first = "day" if guess.settings["date_order"] == "dmy" else "month"
        guess.unproven.append(f"Nothing shows that the {first} comes first in {example!r}.")


def _currencies_in_file(guess: Guess) -> set[str]:
    if column := guess.chosen.get("currency_column"):
        return {text.upper() for text in column.values}
    return {guess.settings["currency"]} if "currency" in guess.settings else set()


def _only_sorted_order(dates: Column) -> DateOrder | None:
    """Returns the one order that sorts the rows, if it also keeps their days closest."""
    orders = [
        order
        for order, days in dates.days.items()
        if len(days) >= _SORTED_DAYS_MIN and sorted(days) in (days, days[::-1])
    ]
    return dates.closest_order if orders == [dates.closest_order] else None


def _is_ambiguous(reader: DateReader, text: str) -> bool:
    try:
        reader.read(text, 0)
    except InvalidInputError as error:
        return isinstance(error, AmbiguousError)
    return False
