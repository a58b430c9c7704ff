"""When each job last ran and whether it is overdue, for `doctor` and the metrics."""

from datetime import datetime, timedelta

from pydantic import BaseModel

from onerater.core.engine import Engine
from onerater.jobs.store.job_runs import JobRun, list_job_runs

SILENCE_MAX = timedelta(minutes=2)


class Pulse(BaseModel):
    last_seen_at: datetime | None
    is_alive: bool
    jobs: list[JobRun]


def read_pulse(engine: Engine) -> Pulse:
    with engine.db.connection() as connection:
        jobs = list_job_runs(connection)
    now = engine.now()
    # Once the clock has been set back, the latest time need not be the most recent.
    seen_at = min((job.started_at for job in jobs), key=lambda at: abs(now - at), default=None)
    is_alive = seen_at is not None and abs(now - seen_at) <= SILENCE_MAX
    return Pulse(last_seen_at=seen_at, is_alive=is_alive, jobs=jobs)
