"""Loading stored entries and recording what became of them."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from onerater.core.db.bulk import as_json
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.errors import NotFoundError
from onerater.findings.store.findings import clear_finding

State = Literal["unmatched", "suspected_repeat", "matched", "returned", "ignored"]

NAMES_STRIPE_INVOICE = "transfer_names_stripe_invoice"


class Outcome(NamedTuple):
    entry: int
    state: State
    payment: int | None = None
    note: str | None = None
    only_shows: bool = False
    """It shows a return that was on the books already."""


def load_entry(connection: Connection, entry_id: int) -> Any:
    entry = connection.execute("SELECT * FROM bank_entries WHERE id = %s", [entry_id]).fetchone()
    if entry is None:
        raise NotFoundError(f"There is no bank entry {entry_id}.")
    return entry


def save_outcomes(connection: Connection, outcomes: Sequence[Outcome]) -> None:
    if outcomes:
        connection.execute(
            """
            UPDATE bank_entries b
            SET state = o.state, payment = o.payment, note = o.note, only_shows = o.only_shows
            FROM json_to_recordset(%s)
                AS o (entry bigint, state text, payment bigint, note text, only_shows boolean)
            WHERE b.id = o.entry AND b.id = ANY(%s::bigint[])
            """,
            [as_json(each._asdict() for each in outcomes), [each.entry for each in outcomes]],
            prepare=False,
        )


def close_entry(connection: Connection, engine: Engine, outcome: Outcome) -> None:
    """Saves an outcome that leaves nothing for a person to do."""
    save_outcomes(connection, [outcome])
    clear_finding(connection, engine.now(), NAMES_STRIPE_INVOICE, str(outcome.entry))
