"""Importing a statement file: read it, store what is new, match what is certain."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, Field

from onerater.bank.automatic import match_entries
from onerater.bank.balances import balanced_days, find_gaps, store_balances
from onerater.bank.csv_reading import Reading, check_balances_join, choose_reading, given_reading
from onerater.bank.mappings import fields_of, save_mapping
from onerater.bank.readers import CsvMapping, MappingNeededError, Statement, read_statements
from onerater.bank.readers.recognise import is_csv, unpack
from onerater.bank.readers.statement import check_count
from onerater.bank.store.bank_files import BankFile, StoredFile, add_file, copy_file
from onerater.bank.store.bank_imports import finish_import, start_import
from onerater.bank.storing import describe_file, find_earlier_copy, store_entries
from onerater.bank.views import Movement, total_movements
from onerater.catalog.days import load_days
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.memory import release_memory_after
from onerater.errors import InvalidInputError
from onerater.rating.money import format_money
from onerater.receivables.settling import ledger_transaction
from onerater.receivables.store.bank_entries import (
    BankEntry,
    entries_after,
    last_entry_id,
    states_after,
)

_ENTRIES_SHOWN = 5


class ReadEntry(BaseModel):
    date: str
    amount: str
    currency: str
    counterparty: str
    text: str


class ImportResult(BaseModel):
    import_id: int | None = Field(description="By which it can be taken back.")
    accounts: list[str]
    added: int = Field(description="New entries; each part of a batch counts as one.")
    known: int = Field(description="Entries that were imported before.")
    not_booked: int = Field(description="Pending or cancelled entries, which are left out.")
    matched: int
    unmatched: int
    ignored: int = Field(description="Reversals, and the entries that they cancel out.")
    suspected_repeats: int
    findings: int
    totals: list[Movement] = Field(description="Of the new entries.")
    warnings: list[str] = Field(description="Gaps that the balances show.")
    first_entries: list[ReadEntry] = Field(description="Of the new ones, as they were read.")
    mapping: dict[str, Any] | None = Field(default=None, description="How a CSV file was read.")
    doubts: list[str] = Field(default=[], description="What the file does not prove about that.")


class UnprovenError(MappingNeededError):
    """The mapping is a guess that nobody has confirmed. `result` is what it would import."""

    def __init__(self, result: ImportResult) -> None:
        guess = ", ".join(f"{name}={value}" for name, value in (result.mapping or {}).items())
        super().__init__(
            f"Nothing was stored, as the file does not prove how to read it. "
            f"{' '.join(result.doubts)} The guess is: {guess}. If that is right, send it again "
            "with accept_guess=true."
        )
        self.result = result


@dataclass
class _Progress:
    import_id: int | None = None
    accounts: set[str] = field(default_factory=set)
    known: int = 0
    not_booked: int = 0
    warnings: list[str] = field(default_factory=list)
    earlier_copies: list[StoredFile] = field(default_factory=list)


def import_statement(
    engine: Engine,
    data: bytes,
    *,
    account: str | None = None,
    changes: Mapping[str, Any] | None = None,
    mapping: CsvMapping | None = None,
    accept_guess: bool = False,
) -> ImportResult:
    """Imports all of the file, or of an archive's files, or none.

    CSV is read with the `account`'s saved mapping or a first guess, either with `changes`, or else
    with `mapping`. The one that is used is saved.
    """
    contents, reading = unpack(data), None
    if is_csv(data := contents.get("", data)):
        with engine.db.connection() as connection:
            if mapping:
                reading = given_reading(connection, data, mapping)
            else:
                reading = choose_reading(connection, data, account, changes or {})
    files, size = _read(contents, reading), len(data)
    del data, contents
    release_memory_after(size)
    with ledger_transaction(engine) as connection:
        _refuse_future_dates(connection, engine, files)
        if reading and not (account or mapping or "account" in reading.to_save.marks):
            check_balances_join(connection, [each for _, read in files for each in read])
        result = _import(connection, engine, files)
        if reading:
            result.mapping = fields_of(reading.to_save.mapping)
            result.doubts = reading.doubts
            if mapping or accept_guess or not reading.doubts:
                save_mapping(connection, engine, reading.to_save)
            elif result.added:
                raise UnprovenError(result)
        detail = result.model_dump(exclude={"first_entries", "mapping"})
        record_activity(connection, engine, "statement imported", "bank", **detail)
    return result


_Files = list[tuple[BankFile | None, list[Statement]]]


def _read(contents: dict[str, bytes], reading: Reading | None) -> _Files:
    files: _Files = []
    payments = 0
    for name, data in contents.items():
        with _naming(name):
            statements = read_statements(data, reading.to_save.mapping if reading else None)
        payments += sum(len(entry.payments) for each in statements for entry in each.entries)
        check_count(payments)
        files.append((describe_file(data, statements), statements))
    return files


@contextmanager
def _naming(member: str) -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        if member:
            raise type(error)(f"In the archive's {member[:100]!r}: {error}") from error
        raise


def _refuse_future_dates(connection: Connection, engine: Engine, files: _Files) -> None:
    """Refuses entries after tomorrow, on which banks book a transfer made late today."""
    today = load_days(connection).day_of(engine.now())
    last_day = max((file.last_day for file, _ in files if file), default=today)
    if (last_day - today).days > 1:
        raise InvalidInputError(
            f"The file has an entry on {last_day}, which is in the future. If day and month are "
            "swapped, set the date order (date_order); otherwise import it on that day."
        )


def _import(connection: Connection, engine: Engine, files: _Files) -> ImportResult:
    """Stores and matches the entries. Empties `files`, to free their memory for matching."""
    after_id, progress = last_entry_id(connection), _Progress()
    days = {day for _, statements in files for each in statements for day in balanced_days(each)}
    while files:
        _store(connection, engine, *files.pop(0), progress)
    accounts = sorted(progress.accounts)
    added = entries_after(connection, after_id)
    if progress.import_id:
        for earlier in progress.earlier_copies:
            copy_file(connection, progress.import_id, earlier)
        finish_import(connection, progress.import_id, accounts, len(added))
    findings = match_entries(connection, engine, [e for e in added if e.state == "unmatched"])
    states = Counter(states_after(connection, after_id))
    return ImportResult(
        import_id=progress.import_id or next((e.import_id for e in progress.earlier_copies), None),
        accounts=accounts,
        added=len(added),
        known=progress.known,
        not_booked=progress.not_booked,
        matched=states["matched"] + states["returned"],
        unmatched=states["unmatched"],
        ignored=states["ignored"],
        suspected_repeats=states["suspected_repeat"],
        findings=findings,
        totals=total_movements(added),
        warnings=progress.warnings + find_gaps(connection, accounts, days),
        first_entries=list(map(_as_read, added[:_ENTRIES_SHOWN])),
    )


def _store(
    connection: Connection,
    engine: Engine,
    file: BankFile | None,
    statements: Sequence[Statement],
    progress: _Progress,
) -> None:
    progress.accounts.update(each.account for each in statements)
    progress.not_booked += sum(each.not_booked for each in statements)
    file_id = None
    if file and (earlier := find_earlier_copy(connection, file)):
        progress.earlier_copies.append(earlier)
        payments = {e.identity: len(e.payments) for each in statements for e in each.entries}
        progress.known += sum(payments.values())
    elif file:
        progress.import_id = progress.import_id or start_import(
            connection, engine.now(), engine.actor
        )
        file_id = add_file(connection, progress.import_id, file)
        progress.known += store_entries(connection, file_id, file, statements, engine.now())
    progress.warnings += store_balances(connection, file_id, statements)


def _as_read(entry: BankEntry) -> ReadEntry:
    amount = format_money(entry.amount, entry.currency)
    return ReadEntry(**entry._asdict() | {"date": str(entry.date), "amount": amount})
