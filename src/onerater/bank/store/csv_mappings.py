"""How each account's CSV files are read."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from psycopg.types.json import Jsonb

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_column, find_one


class MappingRow(NamedTuple):
    account: str
    header: list[str]
    mapping: dict[str, Any]
    marks: Mapping[str, list[str]] | None
    accepted: list[str] | None


_MAPPINGS = f"SELECT {', '.join(MappingRow._fields)} FROM csv_mappings"


def all_mappings(connection: Connection) -> list[MappingRow]:
    return fetch_all(connection, MappingRow, f"{_MAPPINGS} ORDER BY account")


def find_mapping(connection: Connection, account: str) -> MappingRow | None:
    return find_one(connection, MappingRow, f"{_MAPPINGS} WHERE account = %s", [account])


def put_mapping(connection: Connection, row: MappingRow) -> None:
    connection.execute(
        "INSERT INTO csv_mappings (account, header, mapping, marks, accepted)"
        " VALUES (%s, %s, %s, %s, %s) ON CONFLICT (account) DO UPDATE"
        " SET (header, mapping, marks, accepted)"
        " = (excluded.header, excluded.mapping, excluded.marks, excluded.accepted)",
        [row.account, *map(Jsonb, (row.header, row.mapping, row.marks)), row.accepted],
    )


def delete_mapping(connection: Connection, account: str) -> bool:
    """Deletes the account's mapping, and says whether it had one."""
    query = "DELETE FROM csv_mappings WHERE account = %s"
    return connection.execute(query, [account]).rowcount > 0


def delete_unused_mappings(connection: Connection, accounts: list[str]) -> list[str]:
    """Deletes the mappings of those accounts that have no entry left, and returns the accounts."""
    return fetch_column(
        connection,
        str,
        "DELETE FROM csv_mappings m WHERE account = ANY(%s)"
        " AND NOT EXISTS (SELECT FROM bank_entries WHERE account = m.account) RETURNING account",
        [accounts],
    )
