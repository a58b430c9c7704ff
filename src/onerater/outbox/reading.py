"""Reading the messages in order, from a cursor that passes over none."""

from datetime import timedelta

import msgspec

from onerater.core.engine import Engine
from onerater.core.transactions import require_own_commits
from onerater.outbox.messages import Message
from onerater.outbox.store.outbox import OutboxRow, delete_older_than, give_positions, rows_after

KEPT_FOR = timedelta(days=30)


def read_messages(engine: Engine, *, after: int = 0, limit: int = 1_000) -> list[Message]:
    """Returns the next messages. `after` is the `position` of the last one that was read.

    A fact that committed before another began comes before it.
    """
    require_own_commits(engine, "Reading the outbox")
    with engine.db.transaction() as connection:
        give_positions(connection, limit)
        rows = rows_after(connection, after, limit)
    return [_as_message(row) for row in rows]


def forget_old_messages(engine: Engine) -> None:
    """Deletes the messages that are older than `KEPT_FOR`, read or not."""
    with engine.db.transaction() as connection:
        delete_older_than(connection, KEPT_FOR)


def _as_message(row: OutboxRow) -> Message:
    fields = row._asdict()
    message: Message = msgspec.convert(fields.pop("ids") | fields, Message)
    return message
