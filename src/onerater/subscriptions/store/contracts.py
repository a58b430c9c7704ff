"""The `contracts` table: every version of each subscription's contract."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from onerater.core.db.bulk import as_json, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.subscriptions.contract import Contract
from onerater.subscriptions.phases import Phase, parse_phases, phases_as_json


class _Phases(NamedTuple):
    id: int
    phases: str


class _Inserted(NamedTuple):
    subscription: str
    id: int


def phases_of(connection: Connection, ids: Iterable[int]) -> dict[int, list[Phase]]:
    query = "SELECT id, phases::text FROM contracts WHERE id = ANY(%s::bigint[])"
    rows = fetch_all(connection, _Phases, query, [text_array(map(str, ids))])
    return {row.id: parse_phases(row.phases) for row in rows}


def insert_contracts(
    connection: Connection, contracts: Sequence[tuple[Contract, Sequence[Phase]]], now: datetime
) -> dict[str, int]:
    """Stores a new version of each, and returns its id by subscription."""
    rows = (
        {
            "subscription": contract.subscription,
            "content": contract.model_dump_json(exclude_unset=True, exclude_none=True),
            "phases": phases_as_json(phases),
        }
        for contract, phases in contracts
    )
    query = """
        INSERT INTO contracts (subscription, applied_at, content, phases)
        SELECT subscription, %s, content::jsonb, phases::jsonb
        FROM json_to_recordset(%s) AS n (subscription text, content text, phases text)
        RETURNING subscription, id
    """
    return dict(fetch_all(connection, _Inserted, query, [now, as_json(rows)]))
