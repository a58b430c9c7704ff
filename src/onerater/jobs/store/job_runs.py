"""The last run of each scheduled job."""

from datetime import datetime, timedelta

from pydantic import BaseModel

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_value


class JobRun(BaseModel):
    job: str
    started_at: datetime
    succeeded_at: datetime | None
    overdue_at: datetime | None
    # The class of the last run's error; the log has the rest. Null once a run succeeds.
    failure: str | None


def list_job_runs(connection: Connection) -> list[JobRun]:
    query = "SELECT job, started_at, succeeded_at, overdue_at, failure FROM job_runs ORDER BY job"
    return fetch_all(connection, JobRun, query)


def has_started_within(connection: Connection, job: str, span: timedelta) -> bool:
    query = """
        SELECT EXISTS (
            SELECT FROM job_runs WHERE job = %s AND started_at BETWEEN now() - %s AND now())
    """
    return fetch_value(connection, bool, query, [job, span])


def note_start(connection: Connection, job: str, now: datetime, patience: timedelta) -> None:
    connection.execute(
        "INSERT INTO job_runs AS r (job, started_at, overdue_at) VALUES (%s, %s, %s)"
        " ON CONFLICT (job) DO UPDATE SET started_at = excluded.started_at,"
        " overdue_at = least(r.overdue_at, excluded.overdue_at)",
        [job, now, now + patience],
    )


def note_success(connection: Connection, job: str, now: datetime, patience: timedelta) -> None:
    connection.execute(
        "UPDATE job_runs SET succeeded_at = %s, overdue_at = %s, failure = NULL WHERE job = %s",
        [now, now + patience, job],
    )


def note_failure(connection: Connection, job: str, failure: str) -> None:
    connection.execute("UPDATE job_runs SET failure = %s WHERE job = %s", [failure, job])
