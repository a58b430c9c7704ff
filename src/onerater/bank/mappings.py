"""Each account's CSV mapping, and finding it again from a file's header."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from psycopg.types.json import Jsonb

from onerater.bank.readers import CsvMapping
from onerater.bank.readers.csv_layout import Layout
from onerater.core.activity import record_activity, record_change
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.errors import NotFoundError
from onerater.spreadsheets.records import column_key


class Saved(NamedTuple):
    mapping: CsvMapping
    header: list[str]
    marks: Mapping[str, list[str]]
    """What its files have said about whose they are."""
    accepted: Collection[str] | None
    """The objections that a person has overruled; None if it is older than objections."""


def list_mappings(engine: Engine) -> list[CsvMapping]:
    with engine.db.connection() as connection:
        return [each.mapping for each in load_mappings(connection)]


def forget_mapping(engine: Engine, account: str) -> None:
    with engine.db.transaction() as connection:
        query = "DELETE FROM csv_mappings WHERE account = %s"
        if not connection.execute(query, [account]).rowcount:
            raise NotFoundError(f"No mapping is saved for the account {account!r}.")
        record_activity(connection, engine, "mapping forgotten", f"account:{account}")


def load_mappings(connection: Connection) -> list[Saved]:
    return list(map(_saved, connection.execute("SELECT * FROM csv_mappings ORDER BY account")))


def save_mapping(connection: Connection, engine: Engine, saved: Saved) -> None:
    account, fields = saved.mapping.account, fields_of(saved.mapping)
    query = "SELECT mapping FROM csv_mappings WHERE account = %s"
    for (before,) in connection.execute(query, [account]).fetchall():
        if before != fields:
            record_change(
                connection, engine, "mapping changed", f"account:{account}", before, fields
            )
    connection.execute(
        "INSERT INTO csv_mappings (account, header, mapping, marks, accepted)"
        " VALUES (%s, %s, %s, %s, %s) ON CONFLICT (account) DO UPDATE"
        " SET (header, mapping, marks, accepted)"
        " = (excluded.header, excluded.mapping, excluded.marks, excluded.accepted)",
        [
            account,
            *map(Jsonb, (saved.header, fields, saved.marks)),
            sorted(saved.accepted or ()),
        ],
    )


def fields_of(mapping: CsvMapping) -> dict[str, Any]:
    return mapping.model_dump(mode="json", exclude_defaults=True)


def header_of(layout: Layout, mapping: CsvMapping) -> list[str]:
    keys = [key for key in map(column_key, layout.header) if key]
    # The order of columns matters only to a mapping that counts them.
    return sorted(keys) if len(mapping.names()) == len(mapping.columns()) else keys


def _saved(row: Any) -> Saved:
    mapping = CsvMapping(**row.mapping)
    marks = row.marks or ({"currency": [mapping.currency]} if mapping.currency else {})
    return Saved(mapping, row.header, marks, row.accepted)
