"""After a restore, billing waits until a person says that the books are whole again."""

from collections.abc import Callable

from onerater.core.activity import record_activity
from onerater.core.db.continuity import follow_server
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.transactions import afterwards
from onerater.findings.kinds import RESTORED
from onerater.findings.store.findings import Finding, replace_findings
from onerater.pauses.store.known_place import accept_current_place, forget_place, is_place_known

# Why a subscription's usage is blocked.
AWAITING_REPLAY = "the events lost in a restore have not been sent again"

CAUSE = (
    "This database was restored, moved or failed over, and may have forgotten invoices. Billing "
    "and mail are paused, so that nothing is billed twice."
)
REMEDY = (
    "If anything was lost, follow docs/restore.md first. Apply each contract made or amended since "
    "the backup again, or it is billed on older terms. Repeat each grant and withdrawal of prepaid "
    "credit since, or the balance is wrong. When the books are whole: "
    "onerater restore confirm"
)


def is_restore_unconfirmed(connection: Connection) -> bool:
    return not is_place_known(connection)


def restore_findings(connection: Connection, kind: str) -> list[Finding]:
    return [Finding(kind, "database", CAUSE, REMEDY)] if is_restore_unconfirmed(connection) else []


def begin_restore(engine: Engine) -> None:
    """Pauses billing after a restore that cannot be detected, as from a snapshot of the disk."""
    _set_place(engine, forget_place, "restore begun")


def note_restore(engine: Engine, backup_name: str) -> None:
    """Records a restore that has paused billing already, and opens its finding."""
    with engine.db.transaction() as connection:
        record_activity(connection, engine, "backup restored", "database", file=backup_name)
        _refresh_finding(connection, engine)


def confirm_restore(engine: Engine) -> bool:
    """Lets billing go on. Returns False if it was not paused."""
    return _set_place(engine, accept_current_place, "restore confirmed")


def _set_place(engine: Engine, write: Callable[[Connection], bool], action: str) -> bool:
    with engine.db.transaction() as connection:
        if is_changed := write(connection):
            record_activity(connection, engine, action, "database")
        _refresh_finding(connection, engine)
    afterwards(engine, lambda: _follow_server(engine))
    return is_changed


def _follow_server(engine: Engine) -> None:
    with engine.db.connection() as connection:
        follow_server(connection, engine.settings.home)


def _refresh_finding(connection: Connection, engine: Engine) -> None:
    replace_findings(connection, engine.now(), RESTORED, restore_findings(connection, RESTORED))
