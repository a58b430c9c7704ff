"""After a restore, billing waits until a person says that the books are whole again."""

from onerater.core.activity import record_activity
from onerater.core.db.continuity import follow_server
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.transactions import afterwards
from onerater.findings.kinds import RESTORED
from onerater.findings.store.findings import Finding, replace_findings

# Why a subscription's usage is held.
AWAITING_REPLAY = "the events lost in a restore have not been sent again"

CAUSE = (
    "This database was restored, moved or failed over, and may have forgotten invoices. Billing "
    "and mail are paused, so that nothing is billed twice."
)
REMEDY = (
    "If anything was lost, follow docs/restore.md first. When the books are whole: "
    "onerater restore confirm"
)


def is_restore_unconfirmed(connection: Connection) -> bool:
    return not connection.execute("SELECT FROM known_place WHERE place = current_place()").rowcount


def restore_findings(connection: Connection, kind: str) -> list[Finding]:
    return [Finding(kind, "database", CAUSE, REMEDY)] if is_restore_unconfirmed(connection) else []


def begin_restore(engine: Engine) -> None:
    """For a restore that cannot be detected, such as one from a snapshot of the disk."""
    _set_place(engine, "NULL", "restore begun")


def note_restore(engine: Engine, backup_name: str) -> None:
    """Records a restore that has paused billing already, and opens its finding."""
    with engine.db.transaction() as connection:
        record_activity(connection, engine, "backup restored", "database", file=backup_name)
        _refresh_finding(connection, engine)


def confirm_restore(engine: Engine) -> bool:
    """False if billing was not paused."""
    return _set_place(engine, "current_place()", "restore confirmed")


def _set_place(engine: Engine, place: str, action: str) -> bool:
    with engine.db.transaction() as connection:
        is_changed = connection.execute(
            f"INSERT INTO known_place AS k (place) VALUES ({place}) ON CONFLICT (is_only_row)"
            " DO UPDATE SET place = excluded.place WHERE k.place IS DISTINCT FROM excluded.place"
        ).rowcount
        if is_changed:
            record_activity(connection, engine, action, "database")
        _refresh_finding(connection, engine)
    afterwards(engine, lambda: _follow_server(engine))
    return bool(is_changed)


def _follow_server(engine: Engine) -> None:
    with engine.db.connection() as connection:
        follow_server(connection, engine.settings.home)


def _refresh_finding(connection: Connection, engine: Engine) -> None:
    replace_findings(connection, engine.now(), RESTORED, restore_findings(connection, RESTORED))
