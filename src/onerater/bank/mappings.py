"""Each account's CSV mapping, and finding it again from a file's header."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from onerater.bank.readers import CsvMapping
from onerater.bank.readers.csv.layout import Layout
from onerater.bank.store.csv_mappings import (
    MappingRow,
    all_mappings,
    delete_mapping,
    find_mapping,
    put_mapping,
)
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
        if not delete_mapping(connection, account):
            raise NotFoundError(f"No mapping is saved for the account {account!r}.")
        record_activity(connection, engine, "mapping forgotten", f"account:{account}")


def load_mappings(connection: Connection) -> list[Saved]:
    return list(map(_saved, all_mappings(connection)))


def save_mapping(connection: Connection, engine: Engine, saved: Saved) -> None:
    account, fields = saved.mapping.account, fields_of(saved.mapping)
    if (before := find_mapping(connection, account)) and before.mapping != fields:
        subject = f"account:{account}"
        record_change(connection, engine, "mapping changed", subject, before.mapping, fields)
    accepted = sorted(saved.accepted or ())
    put_mapping(connection, MappingRow(account, saved.header, fields, saved.marks, accepted))


def fields_of(mapping: CsvMapping) -> dict[str, Any]:
    return mapping.model_dump(mode="json", exclude_defaults=True)


def header_of(layout: Layout, mapping: CsvMapping) -> list[str]:
    keys = [key for key in map(column_key, layout.header) if key]
    # The order of columns matters only to a mapping that counts them.
    return sorted(keys) if len(mapping.names()) == len(mapping.columns()) else keys


def _saved(row: MappingRow) -> Saved:
    mapping = CsvMapping(**row.mapping)
    marks = row.marks or ({"currency": [mapping.currency]} if mapping.currency else {})
    return Saved(mapping, row.header, marks, row.accepted)
