"""Each account's CSV mapping, and finding it again from a file's header."""

from collections.abc import Mapping
from typing import Any

from psycopg.types.json import Jsonb

from onerater.activity import record_activity
from onerater.bank.readers import CsvMapping, MappingNeededError, preview_csv
from onerater.bank.readers.csv_layout import find_layout
from onerater.bank.readers.recognise import is_csv
from onerater.db.pool import Connection
from onerater.engine import Engine
from onerater.errors import InvalidInputError, NotFoundError
from onerater.inputs import parse_input
from onerater.tables.records import column_key


def list_mappings(engine: Engine) -> list[CsvMapping]:
    with engine.db.connection() as connection:
        rows = connection.execute("SELECT mapping FROM csv_mappings ORDER BY account")
        return [CsvMapping(**row.mapping) for row in rows]


def forget_mapping(engine: Engine, account: str) -> None:
    with engine.db.transaction() as connection:
        query = "DELETE FROM csv_mappings WHERE account = %s"
        if not connection.execute(query, [account]).rowcount:
            raise NotFoundError(f"No mapping is saved for the account {account!r}.")
        record_activity(connection, engine, "mapping forgotten", f"account:{account}")


def suggest_mapping(data: bytes, given: Mapping[str, Any]) -> CsvMapping:
    """What the file suggests, with `given` filling in or overruling it."""
    suggested = preview_csv(data, given.get("encoding", "utf-8")).suggested
    return parse_input(CsvMapping, suggested | dict(given))


def new_mapping(
    engine: Engine, data: bytes, account: str, changes: Mapping[str, Any]
) -> CsvMapping | None:
    """The account's with `changes`, or a first one. None if the file needs no new mapping."""
    saved = next((each for each in list_mappings(engine) if each.account == account), None)
    if not is_csv(data) or (saved and not changes):
        return None
    if saved:
        return parse_input(CsvMapping, dict(saved) | dict(changes))
    return suggest_mapping(data, {**changes, "account": account})


def save_mapping(connection: Connection, data: bytes, mapping: CsvMapping) -> None:
    fields = mapping.model_dump(mode="json", exclude_defaults=True)
    connection.execute(
        "INSERT INTO csv_mappings VALUES (%s, %s, %s) ON CONFLICT (account)"
        " DO UPDATE SET header = excluded.header, mapping = excluded.mapping",
        [mapping.account, Jsonb(_header(data, mapping)), Jsonb(fields)],
    )


def saved_mapping(connection: Connection, data: bytes, account: str | None) -> CsvMapping:
    """The named account's, or else the only one that was saved from a file with this header."""
    rows = connection.execute("SELECT * FROM csv_mappings ORDER BY account").fetchall()
    fitting = []
    for row in rows:
        mapping = CsvMapping(**row.mapping)
        if row.account == account:
            return mapping
        if account is None and _has_header(data, mapping, row.header):
            fitting.append(mapping)
    if len(fitting) > 1:
        names = " and ".join(repr(mapping.account) for mapping in fitting)
        raise InvalidInputError(f"The accounts {names} have these columns. Name the account.")
    if not fitting:
        raise MappingNeededError(
            "The file is CSV, and no saved mapping fits it. Give a mapping that names its account,"
            " currency and columns; it is kept for the next file."
        )
    return fitting[0]


def _has_header(data: bytes, mapping: CsvMapping, header: list[str]) -> bool:
    try:
        # Without a header, only the user can say whose file it is.
        return bool(header) and _header(data, mapping) == header
    except InvalidInputError:
        return False


def _header(data: bytes, mapping: CsvMapping) -> list[str]:
    names = [column for column in mapping.columns() if isinstance(column, str)]
    keys = [
        key for key in map(column_key, find_layout(data, mapping.encoding, names).header) if key
    ]
    # The order of columns matters only to a mapping that counts them.
    return sorted(keys) if len(names) == len(mapping.columns()) else keys
