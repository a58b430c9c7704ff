"""Names what is wrong with the server or the role, where PostgreSQL's error shows it."""

import psycopg
from psycopg import errors

from onerater.errors import UnavailableError

FULL_DISK = "Free some space or enlarge the disk, and delete nothing in PostgreSQL's own folder."

_DIAGNOSES: dict[type[psycopg.Error], tuple[str, str]] = {
    errors.DiskFull: ("The database's disk is full", FULL_DISK),
    errors.ReadOnlySqlTransaction: (
        "The database is read-only",
        "Point ONERATER_DATABASE_URL at the primary. Some hosts also do this when a disk is full.",
    ),
    errors.InsufficientPrivilege: (
        "The database refused our role",
        "Connect as the owner of the schema onerater; onerater doctor names any missing grant.",
    ),
    errors.LockNotAvailable: (
        "Another database session has kept a lock for too long",
        "Try again. If it lasts, pg_blocking_pids() in pg_stat_activity names the session.",
    ),
    errors.AdminShutdown: (
        "The database ended our session",
        "It is restarting, or this process was suspended while others waited for it. Try again.",
    ),
    errors.IdleSessionTimeout: (
        "The database ended our session",
        "This process was suspended or asleep, and has lost its locks. Try again.",
    ),
    errors.UntranslatableCharacter: (
        "The database cannot store this text",
        "If its encoding is not UTF8, onerater doctor says how to change that.",
    ),
}
# For `except`: failures that are no bug of ours.
SERVER_FAILURES: tuple[type[psycopg.Error], ...] = (psycopg.OperationalError, *_DIAGNOSES)
# Limits that one heavy piece of work can reach while all others stay within them.
_TOO_HEAVY = (
    errors.QueryCanceled,
    errors.ProgramLimitExceeded,
    errors.StatementTooComplex,
    errors.ConfigurationLimitExceeded,
    errors.OutOfMemory,
)


def is_outage(error: BaseException) -> bool:
    """Says whether any other piece of work would have failed too, as on a full disk."""
    is_the_servers = isinstance(error, (*SERVER_FAILURES, psycopg.InterfaceError, UnavailableError))
    is_its_own = isinstance(error, (*_TOO_HEAVY, errors.UntranslatableCharacter))
    return is_the_servers and not is_its_own


def first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


def diagnosis(error: BaseException) -> str | None:
    """Returns the cause and the remedy, if the error is of a kind that has one."""
    if not isinstance(error, psycopg.Error) or type(error) not in _DIAGNOSES:
        return None
    cause, remedy = _DIAGNOSES[type(error)]
    return f"{cause} ({error.diag.message_primary}). {remedy}"
