"""Each import of a statement file, or of an archive of them."""

from datetime import date, datetime
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_value, find_one


class BankImport(NamedTuple):
    id: int
    imported_at: datetime
    actor: str | None
    accounts: list[str]
    first_day: date | None
    last_day: date | None
    added: int
    taken_back_at: datetime | None


_IMPORTS = f"""
    SELECT {", ".join(BankImport._fields)} FROM bank_imports i, LATERAL (
        SELECT min(first_day) AS first_day, max(last_day) AS last_day
        FROM bank_files WHERE import_id = i.id) days
"""


def find_import(connection: Connection, import_id: int) -> BankImport | None:
    return find_one(connection, BankImport, f"{_IMPORTS} WHERE id = %s", [import_id])


def imports_before(connection: Connection, import_id: int, limit: int) -> list[BankImport]:
    query = f"{_IMPORTS} WHERE id < %s ORDER BY id DESC LIMIT %s"
    return fetch_all(connection, BankImport, query, [import_id, limit])


def start_import(connection: Connection, now: datetime, actor: str) -> int:
    return fetch_value(
        connection,
        int,
        "INSERT INTO bank_imports (imported_at, actor, accounts, added)"
        " VALUES (%s, %s, '{}', 0) RETURNING id",
        [now, actor],
    )


def finish_import(connection: Connection, import_id: int, accounts: list[str], added: int) -> None:
    query = "UPDATE bank_imports SET accounts = %s, added = %s WHERE id = %s"
    connection.execute(query, [accounts, added, import_id])


def mark_taken_back(connection: Connection, import_id: int, now: datetime) -> None:
    connection.execute("UPDATE bank_imports SET taken_back_at = %s WHERE id = %s", [now, import_id])
