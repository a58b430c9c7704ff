"""Storing a file's entries, each once, whatever was imported before."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from onerater.bank.automatic import repeat_note
from onerater.bank.readers import Entry, Identity, Statement, find_repeats
from onerater.bank.readers.repeats import CANDIDATES_MAX, Appearance, Repeats, appearance_of
from onerater.bank.readers.statement import joined
from onerater.bank.store.bank_files import (
    BankFile,
    StoredFile,
    attach_entries,
    entries_with_bookings,
    first_with_digest,
)
from onerater.core.db.pool import Connection
from onerater.errors import InvalidInputError, RefusedError
from onerater.findings.wording import command
from onerater.rating.money import round_money
from onerater.receivables.store.bank_entries import (
    BankEntry,
    add_entries,
    delete_entries,
    last_entry_id,
    load_entries,
)


class _StoredEntry(NamedTuple):
    id: int
    format: str
    is_matched: bool
    files: tuple[int, ...]
    is_of_unknown_file: bool


_Incoming = dict[Appearance, tuple[Statement, Entry]]
_Stored = dict[Appearance, _StoredEntry]


def describe_file(data: bytes, statements: Sequence[Statement]) -> BankFile | None:
    """Returns what the file is recognised by, or None if it has no entry."""
    entries = [entry for statement in statements for entry in statement.entries]
    if not entries:
        return None
    bookings = " ".join(sorted(entry.identity.booking for entry in entries))
    digests = (hashlib.sha256(each).hexdigest() for each in (data, bookings.encode()))
    days = {entry.booking_date for entry in entries}
    return BankFile(next(digests), next(digests), min(days), max(days))


def find_earlier_copy(connection: Connection, file: BankFile) -> StoredFile | None:
    """Finds the file's first import.

    Refuses a file that was read differently then, as each payment would count twice.
    """
    earlier = first_with_digest(connection, file.digest)
    if earlier and earlier.reading != file.reading:
        import_id = earlier.import_id
        raise RefusedError(
            f"This file is import {import_id}, where it was read with another account, or other "
            f"dates or amounts. Take that back first: {command('bank take-back', str(import_id))}"
        )
    return earlier


def store_entries(
    connection: Connection,
    file_id: int,
    file: BankFile,
    statements: Sequence[Statement],
    now: datetime,
) -> int:
    """Stores the entries that are new, and returns how many payments were known.

    Call it in a ledger transaction, which keeps a second import from doing the same.
    """
    incoming = _distinct(file, statements)
    stored = _same_bookings(connection, incoming)
    repeats = find_repeats(list(incoming), list(stored))
    paired = {*repeats.known.values(), *repeats.unsure.values()}
    twins: dict[str, dict[Appearance, None]] = defaultdict(dict)
    occurrences: Counter[str] = Counter()
    for old in stored:
        fingerprint, occurrence = old.identity
        occurrences[fingerprint] = max(occurrences[fingerprint], occurrence)
        if old not in paired:
            twins[old.identity.booking][old] = None
    if any(row.is_of_unknown_file for row in stored.values()):
        _recognise_unknown_file(connection, incoming, stored, twins, repeats)
    rows: list[tuple[object, ...]] = []
    shown: list[tuple[int, Identity]] = []
    superseded, known, last_id = [], 0, last_entry_id(connection)
    for new, (statement, entry) in incoming.items():
        earlier = repeats.known.get(new)
        # The bank may have given only a sum before, and now say who paid.
        if earlier and (
            new.identity.is_bare or not earlier.identity.is_bare or stored[earlier].is_matched
        ):
            known += len(entry.payments)
            shown.append((file_id, earlier.identity))
            continue
        occurrences[entry.fingerprint] += 1
        identity = Identity(entry.fingerprint, occurrences[entry.fingerprint])
        if earlier:
            superseded.append(stored[earlier].id)
            shown += [(each, identity) for each in stored[earlier].files]
        twin = repeats.unsure.get(new) or _suspect(new, twins.get(new.identity.booking, {}))
        suspicion = repeat_note(stored[twin].id, stored[twin].format) if twin else None
        rows += _rows(identity, new, statement, entry, now, suspicion)
    del incoming, stored, repeats, paired, twins  # Room for the statements below.
    delete_entries(connection, superseded)
    add_entries(connection, rows)
    attach_entries(connection, file_id, last_id, shown)
    return known


def _distinct(file: BankFile, statements: Sequence[Statement]) -> _Incoming:
    """Drops what overlapping statements of the file repeat, unless identifiers tell them apart."""
    every = {
        appearance_of(entry, statement.format, file.first_day, file.last_day): (statement, entry)
        for statement in statements
        for entry in statement.entries
    }
    alike: dict[str, list[Appearance]] = defaultdict(list)
    for each in every:
        alike[each.identity.fingerprint].append(each)
    for group in (group for group in alike.values() if len(group) > 1):
        by_identity = {each.identity: each for each in group}
        by_identifiers = {tuple(each.identifiers.items()): each for each in group}
        kept = by_identifiers if len(by_identifiers) > len(by_identity) else by_identity
        for each in set(group).difference(kept.values()):
            del every[each]
    return every


def _same_bookings(connection: Connection, incoming: _Incoming) -> _Stored:
    days = {each.day for each in incoming}
    bookings = {each.identity.booking for each in incoming}
    # Rows repeat a few days and formats, of which one copy each is enough.
    shared: Callable[[Any], Any] = cache(lambda value: value)
    return {
        Appearance(
            Identity(row.fingerprint, row.occurrence),
            shared(row.date),
            row.identifiers or {},
            row.balance,
            row.day_opening,
            shared(row.first_day),
            shared(row.last_day),
            shared(row.format),
        ): _StoredEntry(
            row.id,
            shared(row.format),
            row.is_matched,
            tuple(row.files or ()),
            row.is_of_unknown_file,
        )
        for row in entries_with_bookings(connection, days, bookings)
    }


def _recognise_unknown_file(
    connection: Connection,
    incoming: _Incoming,
    stored: _Stored,
    twins: dict[str, dict[Appearance, None]],
    repeats: Repeats,
) -> None:
    """Takes all of a file's entries as known if each matches an entry of an older import.

    Those kept no digest, identifiers or balances, and read fewer columns as text.
    """
    found: dict[Appearance, Appearance] = {}
    free = {booking: dict(each) for booking, each in twins.items()}
    ids = [stored[twin].id for each in twins.values() for twin in each]
    texts = {row.id: row for row in load_entries(connection, ids)}
    for new, (_, entry) in incoming.items():
        if new in repeats.known:
            continue
        old = repeats.unsure.get(new)
        if old is None and new.format == "csv":
            alike, words = free.get(new.identity.booking, {}), _words(entry)
            from_csv = (twin for twin in alike if twin.format == "csv")
            old = next((t for t in from_csv if _words(texts[stored[t].id]) <= words), None)
            if old:
                del alike[old]
        if old is None or not stored[old].is_of_unknown_file:
            return
        found[new] = old
    repeats.known |= found


def _words(entry: Entry | BankEntry) -> set[str]:
    return set(re.findall(r"\w+", f"{entry.counterparty} {entry.text}".casefold()))


def _suspect(new: Appearance, twins: dict[Appearance, None]) -> Appearance | None:
    """Finds a stored entry that may be the same booking in other words.

    A standard format words a booking the same way each time; CSV depends on its mapping, and
    some banks give an OFX entry another id in each download.
    """
    for twin in islice(reversed(twins), CANDIDATES_MAX):
        references = {each.identity.reference for each in (new, twin)} - {""}
        is_told_apart = len(references) > 1 or new.has_another_balance(twin)
        may_vary = twin.format == "ofx" or (twin.format == "csv" and not is_told_apart)
        if twin.format != new.format or may_vary:
            return twin
    return None


def _rows(
    identity: Identity,
    appearance: Appearance,
    statement: Statement,
    entry: Entry,
    now: datetime,
    suspicion: str | None,
) -> Iterator[tuple[object, ...]]:
    for part, payment in enumerate(entry.payments, 1 if entry.details else 0):
        if round_money(payment.amount, payment.currency) != payment.amount:
            raise InvalidInputError(
                f"The entry of {payment.amount} on {payment.booking_date} has more decimal places "
                f"than {payment.currency}. Check the currency and the decimal mark."
            )
        references = [each for each in payment.references if each not in payment.text]
        texts = (
            payment.counterparty,
            payment.counterparty_iban,
            joined(payment.text, *references) if references else payment.text,
            payment.end_to_end_id,
            payment.bank_reference or entry.bank_reference,
        )
        yield (
            *identity,
            part,
            statement.account,
            statement.format,
            entry.booking_date,
            payment.amount,
            payment.currency,
            *(text.replace("\0", "") for text in texts),
            json.dumps(appearance.identifiers) if appearance.identifiers and part <= 1 else None,
            entry.balance,
            entry.day_opening,
            any(each.is_reversal or each.is_return for each in (entry, payment)),
            now,
            "suspected_repeat" if suspicion else "unmatched",
            suspicion,
        )
