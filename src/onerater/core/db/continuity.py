"""Lets billing go on after a switchover or an upgrade, where it can be shown that nothing was lost.

Two things must be so. The new server must have all that the old one wrote up to a clean stop. And
this machine, which was in touch with the old one lately, must not have seen it run again since.
"""

import logging
import os
import tempfile
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import psycopg
from psycopg.sql import Identifier
from pydantic import AwareDatetime, BaseModel, ValidationError

from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_one

_CONTACT_AGE_MAX = timedelta(hours=1)
_CONTACT_RENEWED_AFTER = timedelta(minutes=1)

# Times are read as JSON, which no DateStyle changes.
_STATE = """
    SELECT k.place AS known, onerater.current_place() AS current,
           coalesce((SELECT u.place = k.place AND u.xmin = u.written_by
                     FROM onerater.unrecovered_place u), false) AS is_unrecovered,
           to_json(k.server_started_at) AS known_start,
           to_json(pg_postmaster_start_time()) AS current_start, to_json(now()) AS now
    FROM onerater.known_place k
"""
_SETTLE = """
    WITH known AS (
        UPDATE onerater.known_place
        SET place = %(current)s, server_started_at = pg_postmaster_start_time()
        WHERE place = %(known)s RETURNING place)
    INSERT INTO onerater.unrecovered_place SELECT true, place, pg_current_xact_id()::xid FROM known
    ON CONFLICT (is_only_row) DO UPDATE SET place = excluded.place, written_by = excluded.written_by
"""
# The record at the end of the replay is the promotion's own, and points back at the last replayed.
_LAST_REPLAYED = """
    SELECT last.record_type, substring(last.description FROM '; tli (\\d+);')::bigint AS timeline
    FROM {read}(pg_last_wal_replay_lsn()) promotion, {read}(promotion.prev_lsn) last
"""

_log = logging.getLogger("onerater.database")


class Place(NamedTuple):
    """The parts of `current_place()`. A server that hides or adds any allows no proof."""

    table: str
    cluster: str
    timeline: int

    @classmethod
    def parse(cls, text: str) -> "Place | None":
        match text.split():
            case [table, cluster, timeline] if len(timeline) == 8:
                return cls(table, cluster, int(timeline, 16))
        return None


class _State(BaseModel):
    known: str | None
    current: str
    is_unrecovered: bool
    known_start: AwareDatetime | None
    current_start: AwareDatetime
    now: AwareDatetime


class _Function(NamedTuple):
    schema: str
    name: str


class _LogRecord(NamedTuple):
    record_type: str
    timeline: int | None


class _LastContact(BaseModel):
    """What this machine last saw of a place. It is kept in a file, where no restore reaches."""

    server_started_at: AwareDatetime
    at: AwareDatetime


def follow_server(connection: Connection, home: Path) -> None:
    """Notes which server has the books, and accepts a new one that provably has them all."""
    if connection.info.parameter_status("in_hot_standby") == "on":
        return
    # A session that may only read leaves this to one that may bill.
    with suppress(psycopg.errors.ReadOnlySqlTransaction, psycopg.errors.InsufficientPrivilege):
        state = find_one(connection, _State, _STATE)
        if state is None or state.known is None:
            return
        if state.known != state.current:
            if not _accept_move(connection, home, state, state.known):
                return
        elif not state.is_unrecovered or state.known_start != state.current_start:
            _settle(connection, state)
        _note_contact(home, state)


def wal_reader(connection: Connection) -> Identifier | None:
    """Returns the function that reads a log record, if it is installed and the role may call it."""
    row = find_one(
        connection,
        _Function,
        """
        SELECT nspname AS schema, proname AS name FROM pg_extension e
        JOIN pg_namespace n ON n.oid = e.extnamespace JOIN pg_proc p ON p.pronamespace = n.oid
        WHERE (extname, proname) = ('pg_walinspect', 'pg_get_wal_record_info')
          AND has_schema_privilege(n.oid, 'USAGE') AND has_function_privilege(p.oid, 'EXECUTE')
        """,
    )
    return Identifier(*row) if row else None


def _accept_move(connection: Connection, home: Path, state: _State, known: str) -> bool:
    old, new = Place.parse(known), Place.parse(state.current)
    if not (old and new and old.table == new.table):
        return False
    seen = _read_contact(home, known)
    if not (seen and seen.server_started_at == state.known_start):
        return False
    if not timedelta() <= state.now - seen.at <= _CONTACT_AGE_MAX:
        return False
    if old.cluster != new.cluster and state.is_unrecovered:
        move = "upgrade"
    elif old.cluster == new.cluster and _was_promoted_after_clean_stop(connection, old.timeline):
        move = "switchover"
    else:
        return False
    _settle(connection, state, move)
    return True


def _was_promoted_after_clean_stop(connection: Connection, timeline: int) -> bool:
    """Says whether this server took over from one that had stopped cleanly.

    A server's last record is its shutdown checkpoint, so whoever replayed that has them all.
    """
    # Whatever keeps us from reading the log, such as its having been recycled, leaves no proof.
    with suppress(psycopg.DatabaseError), connection.transaction(force_rollback=True):
        if connection.info.parameter_status("is_superuser") == "on":
            connection.execute("CREATE EXTENSION IF NOT EXISTS pg_walinspect SCHEMA onerater")
        if read := wal_reader(connection):
            last = find_one(connection, _LogRecord, _LAST_REPLAYED.format(read=read.as_string()))
            return last == ("CHECKPOINT_SHUTDOWN", timeline)
    return False


def _settle(connection: Connection, state: _State, move: str | None = None) -> None:
    """Does nothing if someone else has changed the known place meanwhile."""
    with connection.transaction():
        connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        if connection.execute(_SETTLE, dict(state)).rowcount and move:
            connection.execute(
                "INSERT INTO onerater.activity (at, actor, action, subject, detail)"
                " VALUES (now(), 'system', %s, 'database', '{}')",
                [f"{move} lost nothing"],
            )
            _log.info("The database's %s lost nothing, so billing goes on", move)


def _contact_file(home: Path, place: str) -> Path:
    return home / "servers" / place.replace(" ", "-")


def _read_contact(home: Path, place: str) -> _LastContact | None:
    try:
        return _LastContact.model_validate_json(_contact_file(home, place).read_bytes())
    except (OSError, ValidationError):
        return None


def _note_contact(home: Path, state: _State) -> None:
    last = _read_contact(home, state.current)
    is_same_run = last is not None and last.server_started_at == state.current_start
    if last and is_same_run and abs(state.now - last.at) < _CONTACT_RENEWED_AFTER:
        return
    path = _contact_file(home, state.current)
    contact = _LastContact(server_started_at=state.current_start, at=state.now)
    # Without the file, as in a read-only container, a move waits for a person.
    with suppress(OSError):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        # First, so that a failure to write never leaves an outdated contact.
        if not is_same_run:
            path.unlink(missing_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent)
        try:
            with os.fdopen(descriptor, "w") as file:
                file.write(contact.model_dump_json())
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)
