"""Runs an operation once under a key, however often it is asked for, and replays its reply.

An atomic operation's key and reply commit with its work. Any other kind commits its key first and
its reply last, so a key with neither a reply nor a lock belongs to one that was cut short.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta

import psycopg

from onerater.core.db.pool import Connection, OneConnection
from onerater.core.engine import Engine, RequestKey
from onerater.core.transactions import Kind, transaction_for
from onerater.errors import InvalidInputError, RefusedError, UnavailableError
from onerater.idempotency.locks import LocksApart, locking
from onerater.idempotency.store import idempotency_keys as keys
from onerater.idempotency.store.idempotency_keys import Reply

KEPT_FOR = timedelta(days=30)

# It does everything through the engine that it is given, and answers a failure with a status of
# 400 or more.
Work = Callable[[Engine], Reply]

_log = logging.getLogger(__name__)


class InProgressError(RefusedError):
    """An earlier attempt under the key is still running."""


class KeyReusedError(InvalidInputError):
    """The key belongs to another request."""


class OutcomeUnknownError(RefusedError):
    """An earlier attempt was cut short, and may have taken effect."""


@dataclass(frozen=True)
class Attempt:
    key: RequestKey
    # Tells a retry from another request under the same key.
    fingerprint: bytes
    kind: Kind


def run_without_key(engine: Engine, kind: Kind, work: Work) -> Reply:
    """Runs the work. If it is atomic and fails, nothing of it stays."""
    try:
        with transaction_for(kind, engine) as working:
            if _has_failed(reply := work(working)):
                raise _FailedError(reply)
    except _FailedError as failure:
        return failure.reply
    return reply


def run_once(engine: Engine, apart: LocksApart, attempt: Attempt, work: Work) -> Reply:
    """Returns the reply of the key's first attempt that came to one, running the work if need be.

    A refusal is such a reply. A status of 500 or more is none, and is not stored.
    """
    if attempt.kind is Kind.ATOMIC:
        return _run_atomically(engine, attempt, work)
    with apart.locking(attempt.key) as is_ours:
        with engine.db.connection() as connection:
            if earlier := _earlier_reply(connection, attempt, is_ours):
                return earlier
            again = attempt.kind is not Kind.STRIPE
            keys.claim_key(
                connection, attempt.key, attempt.fingerprint, engine.now(), may_run_again=again
            )
        reply = work(replace(engine, request_key=attempt.key))
        if reply.status < 500:
            _keep(engine, lambda connection: keys.answer_claim(connection, attempt.key, reply))
        return reply


def earlier_reply(engine: Engine, attempt: Attempt) -> Reply | None:
    """Returns or raises what `run_once` would instead of running the work, if anything."""
    with engine.db.connection() as connection, locking(connection, attempt.key) as is_ours:
        return _earlier_reply(connection, attempt, is_ours)


def forget_old_replies(engine: Engine) -> None:
    with engine.db.connection() as connection:
        keys.delete_keys_before(connection, engine.now() - KEPT_FOR)


class _FailedError(Exception):
    """Rolls back the work behind a reply."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


def _run_atomically(engine: Engine, attempt: Attempt, work: Work) -> Reply:
    """Does the work and stores its reply in one transaction.

    The lock is the transaction's own session's, so it lasts while that could still commit.
    """
    with engine.db.connection() as connection, locking(connection, attempt.key) as is_ours:
        if earlier := _earlier_reply(connection, attempt, is_ours):
            return earlier

        def store(reply: Reply) -> None:
            keys.add_answered_key(connection, attempt.key, attempt.fingerprint, engine.now(), reply)

        def work_and_store(working: Engine) -> Reply:
            if not _has_failed(reply := work(working)):
                store(reply)
            return reply

        on_this_connection = replace(engine, db=OneConnection(engine.db.url, connection))
        reply = run_without_key(on_this_connection, Kind.ATOMIC, work_and_store)
        if 400 <= reply.status < 500:
            store(reply)
        return reply


def _earlier_reply(connection: Connection, attempt: Attempt, is_ours: bool) -> Reply | None:
    """Returns the stored reply, or None if the work is to be run. `is_ours` is about the lock."""
    used = keys.find_key(connection, attempt.key)
    if used and used.fingerprint != attempt.fingerprint:
        raise KeyReusedError(
            "This Idempotency-Key was used for a different request; use a new key."
        )
    if used and used.status is not None:
        return Reply(used.status, used.media_type, used.body or b"", is_replay=True)
    if not is_ours:
        raise InProgressError(
            "A request with this Idempotency-Key is still running; try again shortly."
        )
    if used and not (used.may_run_again or attempt.kind is Kind.REPEATABLE):
        raise OutcomeUnknownError(
            "The first request with this Idempotency-Key was cut short, and its outcome is "
            "unknown. Look in /v1/activity; if it had no effect, send it with a new key."
        )
    return None


def _keep(engine: Engine, store: Callable[[Connection], None]) -> None:
    try:
        with engine.db.connection() as connection:
            store(connection)
    except (psycopg.Error, UnavailableError) as error:
        # The caller still gets the true reply; only a retry would find the work cut short.
        _log.warning("Could not keep a reply: %s", error)


def _has_failed(reply: Reply) -> bool:
    return reply.status >= 400
