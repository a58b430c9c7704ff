"""Choosing the mapping for a CSV file, and what a person must confirm before it is used."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from onerater.bank.mappings import Saved, header_of, load_mappings
from onerater.bank.readers import CsvMapping, MappingNeededError, Statement
from onerater.bank.readers.csv.columns import Sheet
from onerater.bank.readers.csv.guess.state import MONEY_FIELDS
from onerater.bank.readers.csv.guess.steps import guess_mapping
from onerater.bank.readers.csv.layout import find_layout
from onerater.bank.readers.csv.objections import account_marks, find_objections
from onerater.bank.readers.csv.words import BOOKED_VALUES, PENDING_VALUES
from onerater.core.db.pool import Connection
from onerater.core.inputs import parse_input
from onerater.errors import InvalidInputError
from onerater.receivables.store.bank_entries import meets_a_balance

# What an older mapping may have missed, and can be given without changing how it reads an entry.
_GUARDS = ("currency_column", "status_column", "balance_column", "bank_reference_column")
_SHOWN_LATE = ("direction_column", "fee_column")
_NEARBY = timedelta(days=62)
_COLUMNS_NAMED_MAX = 40


class Reading(NamedTuple):
    to_save: Saved
    doubts: list[str]
    """Empty if the file proves the mapping, or a person has confirmed it before."""


class AccountNeededError(MappingNeededError):
    """A saved mapping has these columns, but the file may be another account's."""


def choose_reading(
    connection: Connection, data: bytes, account: str | None, changes: Mapping[str, Any]
) -> Reading:
    """Returns the account's saved mapping or a first guess, either with `changes`."""
    if changes and account is None:
        raise InvalidInputError("A currency or a setting changes a mapping: name its account.")
    everyone = load_mappings(connection)
    if account is None:
        saved: Saved | None = _recognise(data, everyone)
    else:
        saved = next((each for each in everyone if each.mapping.account == account), None)
    if saved is None:
        return first_reading(data, {**changes, "account": account})
    mapping = saved.mapping
    fields = dict(mapping if "encoding" in changes else _completed(_sheet(data, mapping), saved))
    if any(changes.get(name) is not None for name in ("debit_column", "credit_column")):
        fields |= dict.fromkeys(("amount_column", "direction_column"))
    elif changes.get("amount_column") is not None:
        fields |= dict.fromkeys(("debit_column", "credit_column"))
    mapping = parse_input(CsvMapping, fields | dict(changes))
    return _weigh(_sheet(data, mapping), mapping, saved, is_amount_chosen=True)


def given_reading(connection: Connection, data: bytes, mapping: CsvMapping) -> Reading:
    """Checks the file against a mapping that a person has spelt out in full."""
    saved = (each for each in load_mappings(connection) if each.mapping.account == mapping.account)
    return _weigh(_sheet(data, mapping), mapping, next(saved, None), is_amount_chosen=True)


def check_balances_join(connection: Connection, statements: Sequence[Statement]) -> None:
    """Refuses statements whose balances do not follow on from the account's stored entries.

    If a file does not name its account, that is the only sign that it is another account's.
    """
    for each in statements:
        balances = {b for e in each.entries for b in (e.balance, e.balance_before) if b is not None}
        if not balances:
            continue
        days = [entry.booking_date for entry in each.entries]
        nearby = min(days) - _NEARBY, max(days) + _NEARBY
        if meets_a_balance(connection, each.account, each.currency, nearby, balances) is False:
            raise _another_account(each.account, "its balances do not follow on from that one's")


def first_reading(data: bytes, given: Mapping[str, Any]) -> Reading:
    # Checked first, so that a wrong setting is named before the file is studied with it.
    stand_ins = {"currency": "EUR", "date_column": 0, "amount_column": 0}
    settings = {n: v for n, v in given.items() if v is not None and n not in MONEY_FIELDS}
    checked = parse_input(CsvMapping, stand_ins | settings)
    sheet = _sheet(data, checked)
    guess = guess_mapping(sheet, dict(given) | checked.model_dump(include={"currency"} & {*given}))
    _check_is_complete(sheet, guess.fields)
    mapping = parse_input(CsvMapping, guess.fields)
    is_amount_chosen = any(given.get(name) is not None for name in MONEY_FIELDS)
    reading = _weigh(sheet, mapping, None, is_amount_chosen=is_amount_chosen)
    return reading._replace(doubts=guess.unproven + reading.doubts)


def _check_is_complete(sheet: Sheet, fields: Mapping[str, Any]) -> None:
    given = {name for name, value in fields.items() if value is not None}
    needs = {
        "the booking date (date_column)": "date_column" in given,
        "the amount (amount_column, or debit_column and credit_column)": (
            "amount_column" in given or given >= {"debit_column", "credit_column"}
        ),
    }
    if missing := [need for need, is_met in needs.items() if not is_met]:
        columns = ", ".join(repr(each.name) for each in sheet.columns[:_COLUMNS_NAMED_MAX])
        raise MappingNeededError(
            f"Nothing shows which column is {' or '.join(missing)}. The file has {columns}."
        )
    if given.isdisjoint({"currency", "currency_column"}):
        raise MappingNeededError("The file does not say its currency. Give the account's.")


def _weigh(
    sheet: Sheet, mapping: CsvMapping, saved: Saved | None, *, is_amount_chosen: bool
) -> Reading:
    objections = find_objections(
        sheet, mapping, is_amount_chosen=is_amount_chosen, is_first_file=saved is None
    )
    accepted = set(saved.accepted or ()) if saved else set()
    doubts = [text for key, text in objections.items() if key not in accepted]
    marks = account_marks(sheet, mapping)
    if saved and (difference := _difference(marks, saved)):
        doubts.append(f"It may not be the account {mapping.account!r}: {difference}.")
    for kind, values in saved.marks.items() if saved else ():
        marks[kind] = sorted({*values, *marks.get(kind, ())})
    header = header_of(sheet.layout, mapping)
    return Reading(Saved(mapping, header, marks, accepted | objections.keys()), doubts)


def _recognise(data: bytes, everyone: list[Saved]) -> Saved:
    """Finds the only saved mapping that has the file's header and is not of another account."""
    differences = {
        saved.mapping.account: difference
        for saved in everyone
        if (difference := _difference_if_alike(data, saved)) is not None
    }
    fitting = [each for each in everyone if differences.get(each.mapping.account) == ""]
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        names = " and ".join(repr(each.mapping.account) for each in fitting)
        raise AccountNeededError(f"The accounts {names} have these columns. Name the account.")
    if differences:
        raise _another_account(*min(differences.items()))
    # A file that cannot be read at all has a better error than this one.
    Sheet(find_layout(data))
    raise MappingNeededError(
        "The file is CSV, and no saved mapping fits it. Name its account, and its currency unless"
        " the file does; the mapping is kept for the next file."
    )


def _difference_if_alike(data: bytes, saved: Saved) -> str | None:
    """Says how the file differs from that account's, or returns None if its header does."""
    try:
        sheet = _sheet(data, saved.mapping)
    except InvalidInputError:
        return None
    # Without a header, only the user can say whose file it is.
    if not saved.header or header_of(sheet.layout, saved.mapping) != saved.header:
        return None
    return _difference(account_marks(sheet, _completed(sheet, saved)), saved)


def _difference(marks: Mapping[str, list[str]], saved: Saved) -> str:
    for kind, values in marks.items():
        if kind in saved.marks and set(values).isdisjoint(saved.marks[kind]):
            return f"its {kind} is {values[0]}, not {saved.marks[kind][0]}"
    return ""


def _another_account(account: str, difference: str) -> AccountNeededError:
    return AccountNeededError(
        f"The file has the columns of the account {account!r}, but {difference}. Name the account."
    )


def _completed(sheet: Sheet, saved: Saved) -> CsvMapping:
    """Adds the columns that the file proves and the mapping lacks."""
    mapping = saved.mapping
    # A file may be the first with money out or with a fee. Once overruled, these are left alone.
    names = _GUARDS if saved.accepted is None else () if saved.accepted else _SHOWN_LATE
    given = {name: value for name, value in mapping if value is not None}
    guessed = guess_mapping(sheet, given).fields
    guards = {name: guessed[name] for name in names if name in guessed}
    status = guards.get("status_column")
    if status is not None and not sheet[status].contains_only(*BOOKED_VALUES, *PENDING_VALUES):
        del guards["status_column"]
    return mapping.model_copy(update=guards)


def _sheet(data: bytes, mapping: CsvMapping) -> Sheet:
    return Sheet(find_layout(data, mapping.encoding, mapping.names()))
