"""When each job last ran, for `doctor` and the metrics."""

from datetime import datetime, timedelta

from pydantic import BaseModel

from onerater.engine import Engine

SILENCE_MAX = timedelta(minutes=2)


class JobRun(BaseModel):
    job: str
    started_at: datetime
    succeeded_at: datetime | None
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
    seen_at = max((job.started_at for job in jobs), default=None)
    is_alive = seen_at is not None and engine.now() - seen_at <= SILENCE_MAX
    return Pulse(last_seen_at=seen_at, is_alive=is_alive, jobs=jobs)


def note_start(engine: Engine, job: str) -> None:
    with engine.db.connection() as connection:
        connection.execute(
            "INSERT INTO job_runs (job, started_at) VALUES (%s, %s)"
            " ON CONFLICT (job) DO UPDATE SET started_at = excluded.started_at",
            [job, engine.now()],
        )


def note_end(engine: Engine, job: str, error: Exception | None) -> None:
    with engine.db.connection() as connection:
        connection.execute(
            "UPDATE job_runs SET succeeded_at = coalesce(%s, succeeded_at), failure = %s"
            " WHERE job = %s",
            [None if error else engine.now(), error and type(error).__name__, job],
        )
