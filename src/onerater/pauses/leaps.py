"""Keeps billing from following the database's clock across a leap that nothing accounts for.

A running worker counts the seconds itself, so it knows a leap from time that has passed. One that
has just started cannot, and nor can a sweep run by a scheduler, so they accept a gap up to a limit.
"""

import logging
import time
from datetime import datetime, timedelta

from onerater.core.activity import record_activity
from onerater.core.clock import DatabaseClock, Reading, steady_seconds
from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_value
from onerater.core.engine import Engine
from onerater.errors import RefusedError
from onerater.findings.store.findings import Finding, replace_findings
from onerater.pauses.store.clock_watch import accept_time, note_leap, read_watch, restart_watch
from onerater.rating.periods import format_time

STEP_MAX = timedelta(minutes=15)
# A week's holiday with both of its weekends.
OUTAGE_MAX = timedelta(days=10)
# Without a worker, someone may sweep only once a month, and not on the day.
BETWEEN_SWEEPS_MAX = timedelta(days=45)

FINDING = "clock_leapt"
REMEDY = "If the date is wrong, set the database's clock. If it is right: onerater clock confirm"

# What lies beyond the latest time that has been accounted for was written on a wrong clock.
_LATEST_RECORD = """
    SELECT greatest(seen_at - %(step)s, (
        SELECT max(at) FROM (
            SELECT at FROM activity WHERE subject = 'subscription:' || %(id)s
            UNION ALL
            SELECT issued_at FROM invoices
            WHERE customer = %(customer)s AND subscription = %(id)s AND issuer = 'onerater') records
        WHERE seen_at IS NULL OR at <= greatest(seen_at, %(now)s) + %(step)s))
    FROM clock_watch
"""

_log = logging.getLogger("onerater.clock")


class WatchedClock:
    """The jobs' clock. It takes no leap that `watch` has not accepted, even in mid job."""

    def __init__(self, engine: Engine, gap_max: timedelta = OUTAGE_MAX) -> None:
        self._engine, self._gap_max = engine, gap_max
        self._accepted: Reading | None = None

    def now(self) -> datetime:
        now = self._engine.now()
        return now if self._is_expected(now) else self._expected() or now

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def watch(self) -> None:
        """Accepts the time that the database shows, or pauses billing."""
        with self._engine.db.connection() as connection:
            seen_at, leapt_to = read_watch(connection)
            now = self._engine.now()
            if self._accounts_for(now, seen_at, leapt_to):
                if accept_time(connection, now, leapt_to):
                    # A clock that was set back may return to where it would have been.
                    self._accepted = Reading(max(now, self._expected() or now), steady_seconds())
                if leapt_to:
                    _refresh_finding(connection, now)
                return
            self._accepted = self._accepted or Reading(seen_at or now, steady_seconds())
            if note_leap(connection, now, seen_before=now - STEP_MAX):
                _log.error("%s %s", cause_of_pause(connection), REMEDY)
                _refresh_finding(connection, self.now())

    def _accounts_for(
        self, now: datetime, seen_at: datetime | None, leapt_to: datetime | None
    ) -> bool:
        gap = now - (seen_at or now)
        if leapt_to:
            is_taken_back = now < leapt_to - STEP_MAX / 2
            return is_taken_back and (gap <= self._gap_max or self._is_expected(now))
        if self._accepted is None:
            return gap <= self._gap_max
        return gap <= STEP_MAX or self._is_expected(now)

    def _expected(self) -> datetime | None:
        return self._accepted.carried_forward() if self._accepted else None

    def _is_expected(self, now: datetime) -> bool:
        expected = self._expected()
        return expected is not None and now <= expected + STEP_MAX


def watch_clock_for_sweep(engine: Engine) -> None:
    """Checks the clock before a sweep that was asked for, which may be all that runs here."""
    if isinstance(engine.clock, DatabaseClock):
        WatchedClock(engine, BETWEEN_SWEEPS_MAX).watch()


def cause_of_pause(connection: Connection) -> str | None:
    leap = read_watch(connection)
    if leap.seen_at is None or leap.leapt_to is None:
        return None
    return (
        f"The database's clock went from {to_the_second(leap.seen_at)} to "
        f"{to_the_second(leap.leapt_to)}, and no worker saw that time pass. Billing and mail are "
        "paused, so that nothing is billed early."
    )


def leap_findings(connection: Connection, kind: str) -> list[Finding]:
    cause = cause_of_pause(connection)
    return [Finding(kind, "database", cause, REMEDY)] if cause else []


def confirm_clock(engine: Engine) -> bool:
    """Accepts the time that the database shows now. Returns whether it had paused billing."""
    with engine.db.transaction() as connection:
        was_paused, now = cause_of_pause(connection) is not None, engine.now()
        restart_watch(connection, now)
        record_activity(connection, engine, "clock confirmed", "database")
        _refresh_finding(connection, now)
    return was_paused


def refuse_change_out_of_order(
    connection: Connection, now: datetime, customer: str, subscription_id: str
) -> None:
    """Refuses a change that would be dated before the last one, which would overrule it."""
    if cause := cause_of_pause(connection):
        raise RefusedError(f"{cause} {REMEDY}")
    parameters = {"id": subscription_id, "customer": customer, "now": now, "step": STEP_MAX}
    latest = find_value(connection, datetime, _LATEST_RECORD, parameters)
    if latest and now < latest:
        remedy = REMEDY if latest - now > STEP_MAX else "Try again after that."
        raise RefusedError(
            f"The database's clock was set back: it shows {to_the_second(now)}, but the books have "
            f"reached {to_the_second(latest)}. {remedy}"
        )


def to_the_second(instant: datetime) -> str:
    return format_time(instant.replace(microsecond=0))


def _refresh_finding(connection: Connection, now: datetime) -> None:
    replace_findings(connection, now, FINDING, leap_findings(connection, FINDING))
