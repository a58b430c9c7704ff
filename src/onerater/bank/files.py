"""Remembering each imported file, and which entries it shows."""

import hashlib
from collections.abc import Sequence
from datetime import date
from typing import Any, NamedTuple

from onerater.bank.readers import Statement
from onerater.core.db.pool import Connection
from onerater.errors import RefusedError
from onerater.findings.wording import command


class BankFile(NamedTuple):
    digest: str
    """Of its bytes."""
    reading: str
    """Of the bookings that were read from them."""
    first_day: date
    last_day: date


def describe_file(data: bytes, statements: Sequence[Statement]) -> BankFile | None:
    """None if it has no entry."""
    entries = [entry for statement in statements for entry in statement.entries]
    if not entries:
        return None
    bookings = " ".join(sorted(entry.identity.booking for entry in entries))
    digests = (hashlib.sha256(each).hexdigest() for each in (data, bookings.encode()))
    days = {entry.booking_date for entry in entries}
    return BankFile(next(digests), next(digests), min(days), max(days))


def find_earlier_copy(connection: Connection, file: BankFile) -> Any:
    """Refuses a file that was read differently then, as each payment would count twice."""
    earlier = connection.execute(
        "SELECT * FROM bank_files WHERE digest = %s ORDER BY id LIMIT 1", [file.digest]
    ).fetchone()
    if earlier and earlier.reading != file.reading:
        import_id = earlier.import_id
        raise RefusedError(
            f"This file is import {import_id}, where it was read with another account, or other "
            f"dates or amounts. Take that back first: {command('bank take-back', str(import_id))}"
        )
    return earlier


def add_file(connection: Connection, import_id: int, file: BankFile) -> int:
    [row] = connection.execute(
        "INSERT INTO bank_files (import_id, digest, reading, first_day, last_day)"
        " VALUES (%s, %s, %s, %s, %s) RETURNING id",
        [import_id, *file],
    )
    return int(row.id)


def copy_file(connection: Connection, import_id: int, earlier: Any) -> None:
    """An archive that repeats a file shows that file's entries too."""
    file = BankFile(*(getattr(earlier, name) for name in BankFile._fields))
    connection.execute(
        "INSERT INTO bank_file_entries SELECT %s, entry FROM bank_file_entries WHERE file = %s",
        [add_file(connection, import_id, file), earlier.id],
    )
