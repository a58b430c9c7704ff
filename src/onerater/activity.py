"""The record of who changed what."""

import msgspec

from onerater.db.pool import Connection
from onerater.engine import Engine


def record_activity(
    connection: Connection, engine: Engine, action: str, subject: str, /, **detail: object
) -> None:
    """Call it in the transaction that makes the change. A subject reads `customer:acme`."""
    connection.execute(
        "INSERT INTO activity (at, actor, action, subject, detail) VALUES (%s, %s, %s, %s, %s)",
        [engine.now(), engine.actor, action, subject, msgspec.json.encode(detail).decode()],
    )
