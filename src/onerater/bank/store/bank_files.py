"""Each imported file, and in `bank_file_entries` the entries that it shows."""

import datetime as dt
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple

from onerater.bank.readers import Identity
from onerater.core.db.bulk import as_json, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_value, find_one, stream_ahead


class BankFile(NamedTuple):
    digest: str
    """Of its bytes."""
    reading: str
    """Of the bookings that were read from them."""
    first_day: dt.date
    last_day: dt.date


class StoredFile(NamedTuple):
    id: int
    import_id: int
    reading: str


class EntryInFiles(NamedTuple):
    """A stored entry, with the files that show it and the days that they cover."""

    id: int
    fingerprint: str
    occurrence: int
    format: str
    date: dt.date
    identifiers: dict[str, str] | None
    balance: Decimal | None
    day_opening: Decimal | None
    is_matched: bool
    first_day: dt.date
    last_day: dt.date
    files: list[int] | None
    is_of_unknown_file: bool


class _EntryOfImport(NamedTuple):
    entry: int
    other_imports: list[int]


def first_with_digest(connection: Connection, digest: str) -> StoredFile | None:
    query = "SELECT id, import_id, reading FROM bank_files WHERE digest = %s ORDER BY id LIMIT 1"
    return find_one(connection, StoredFile, query, [digest])


def entries_with_bookings(
    connection: Connection, days: Iterable[dt.date], bookings: Iterable[str]
) -> Iterator[EntryInFiles]:
    """Yields the entries of these days and bookings; of a batch, only its first part."""
    # Planned for these lists and for all its rows. A cursor would walk the table in order of id.
    return stream_ahead(
        connection,
        EntryInFiles,
        """
        SELECT b.id, b.fingerprint, b.occurrence, b.format, b.date, b.identifiers, b.balance,
               b.day_opening, b.state IN ('matched', 'returned') AS is_matched, files.*
        FROM bank_entries b, LATERAL (
            SELECT coalesce(min(f.first_day), b.date) AS first_day,
                   coalesce(max(f.last_day), b.date) AS last_day,
                   array_agg(f.id) AS files, count(f.digest) = 0 AS is_of_unknown_file
            FROM bank_file_entries shown JOIN bank_files f ON f.id = shown.file
            WHERE shown.entry = b.id) files
        WHERE b.date = ANY(%s::date[]) AND b.part <= 1
          AND split_part(b.fingerprint, '.', 1) = ANY(%s::text[])
        ORDER BY b.id
        """,
        [list(days), text_array(bookings)],
        size=1,
    )


def entries_of_import(connection: Connection, import_id: int) -> dict[int, list[int]]:
    """Returns the ids of the import's entries, each with the other imports that show it."""
    query = """
        SELECT entry, ARRAY(
            SELECT f.import_id FROM bank_file_entries other JOIN bank_files f ON f.id = other.file
            WHERE other.entry = own.entry AND f.import_id <> %(import)s) AS other_imports
        FROM bank_file_entries own
        WHERE file IN (SELECT id FROM bank_files WHERE import_id = %(import)s)
    """
    return dict(fetch_all(connection, _EntryOfImport, query, {"import": import_id}, prepare=False))


def add_file(connection: Connection, import_id: int, file: BankFile) -> int:
    return fetch_value(
        connection,
        int,
        "INSERT INTO bank_files (import_id, digest, reading, first_day, last_day)"
        " VALUES (%s, %s, %s, %s, %s) RETURNING id",
        [import_id, *file],
    )


def copy_file(connection: Connection, import_id: int, earlier: StoredFile) -> None:
    """Adds an earlier file, with the entries that it shows, to an archive that repeats it."""
    connection.execute(
        """
        WITH copied AS (
            INSERT INTO bank_files (import_id, digest, reading, first_day, last_day)
            SELECT %(import)s, digest, reading, first_day, last_day
            FROM bank_files WHERE id = %(earlier)s RETURNING id)
        INSERT INTO bank_file_entries
        SELECT copied.id, entry FROM copied, bank_file_entries WHERE file = %(earlier)s
        """,
        {"import": import_id, "earlier": earlier.id},
    )


def attach_entries(
    connection: Connection, file_id: int, last_id: int, shown: Iterable[tuple[int, Identity]]
) -> None:
    """Links the file to the entries after `last_id`, and each file in `shown` to its entry."""
    connection.execute(
        """
        INSERT INTO bank_file_entries
        SELECT %s, id FROM bank_entries WHERE id > %s
        UNION ALL
        SELECT s.file, b.id
        FROM json_to_recordset(%s) AS s (file bigint, fingerprint text, occurrence integer),
        LATERAL (SELECT id FROM bank_entries WHERE fingerprint = s.fingerprint COLLATE "C"
                 AND occurrence = s.occurrence OFFSET 0) b
        """,
        [file_id, last_id, as_json({"file": file} | each._asdict() for file, each in shown)],
        prepare=False,
    )


def delete_files_of_import(connection: Connection, import_id: int) -> None:
    """Deletes the files, and with them their balances and their links to entries."""
    connection.execute("DELETE FROM bank_files WHERE import_id = %s", [import_id])
