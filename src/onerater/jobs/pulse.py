"""When each job last ran and whether it is overdue, for `doctor` and the metrics."""

from datetime import datetime, timedelta

from pydantic import BaseModel

from onerater.core.engine import Engine

SILENCE_MAX = timedelta(minutes=2)


class JobRun(BaseModel):
    job: str
    started_at: datetime
    succeeded_at: datetime | None
    overdue_at: datetime | None
    # The class of the last run's error; the log has the rest. Null once a run succeeds.
    failure: str | None


class Pulse(BaseModel):
    last_seen_at: datetime | None
    is_alive: bool
    jobs: list[JobRun]


def read_pulse(engine: Engine) -> Pulse:
    with engine.db.connection() as connection:
        rows = connection.execute("SELECT * FROM job_runs ORDER BY job")
        jobs = [JobRun(**row._asdict()) for row in rows]
    now = engine.now()
    # Once the clock has been set back, the latest time need not be the most recent.
    seen_at = min((job.started_at for job in jobs), key=lambda at: abs(now - at), default=None)
    is_alive = seen_at is not None and abs(now - seen_at) <= SILENCE_MAX
    return Pulse(last_seen_at=seen_at, is_alive=is_alive, jobs=jobs)


def has_started_within(engine: Engine, job: str, span: timedelta) -> bool:
    query = "SELECT FROM job_runs WHERE job = %s AND started_at BETWEEN now() - %s AND now()"
    with engine.db.connection() as connection:
        return bool(connection.execute(query, [job, span]).rowcount)


def note_start(engine: Engine, job: str, patience: timedelta) -> None:
    now = engine.now()
    with engine.db.connection() as connection:
        connection.execute(
            "INSERT INTO job_runs AS r (job, started_at, overdue_at) VALUES (%s, %s, %s)"
            " ON CONFLICT (job) DO UPDATE SET started_at = excluded.started_at,"
            " overdue_at = least(r.overdue_at, excluded.overdue_at)",
            [job, now, now + patience],
        )


def note_success(engine: Engine, job: str, patience: timedelta) -> None:
    now = engine.now()
    with engine.db.connection() as connection:
        connection.execute(
            "UPDATE job_runs SET succeeded_at = %s, overdue_at = %s, failure = NULL WHERE job = %s",
            [now, now + patience, job],
        )


def note_failure(engine: Engine, job: str, error: Exception) -> None:
    with engine.db.connection() as connection:
        query = "UPDATE job_runs SET failure = %s WHERE job = %s"
        connection.execute(query, [type(error).__name__, job])
