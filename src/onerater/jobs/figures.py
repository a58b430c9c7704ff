"""Figures that are too slow for a page: worked out by a job, and stored with their time."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Generic, TypeVar

from pydantic import BaseModel

from onerater.core.engine import Engine
from onerater.errors import OneraterError
from onerater.jobs.runner import Job, is_running
from onerater.jobs.store.stored_figures import (
    begin_figures,
    delete_figures,
    delete_figures_before,
    fail_figures,
    find_figures,
    finish_figures,
)

_KEPT_FOR = timedelta(days=30)

Content = TypeVar("Content", bound=BaseModel)


class Stored(BaseModel, Generic[Content]):
    content: Content | None = None
    started_at: datetime | None = None
    computed_at: datetime | None = None
    finished_at: datetime | None = None
    failure: str | None = None
    is_running: bool = False


def figures_job(name: str, compute: Callable[[Engine], BaseModel]) -> Job:
    """Returns a job that stores what `compute` gives, or why it refused, for `read_stored`."""

    def compute_and_store(engine: Engine) -> None:
        with engine.db.connection() as connection:
            delete_figures_before(connection, engine.now() - _KEPT_FOR)
            begin_figures(connection, name, engine.now())
        try:
            content = compute(engine).model_dump_json()
        except OneraterError as error:
            with engine.db.connection() as connection:
                fail_figures(connection, name, str(error))
        else:
            with engine.db.connection() as connection:
                finish_figures(connection, name, content, engine.now())

    return Job(_job_name(name), compute_and_store)


def read_stored(engine: Engine, name: str, model: type[Content]) -> Stored[Content]:
    with engine.db.connection() as connection:
        # In this order, work that ends meanwhile is seen with its result.
        running = is_running(connection, _job_name(name))
        row = find_figures(connection, name)
    return Stored[model](**(row._asdict() if row else {}), is_running=running)  # type: ignore[valid-type]


def discard(engine: Engine, name: str) -> None:
    with engine.db.connection() as connection:
        delete_figures(connection, name)


def _job_name(name: str) -> str:
    return f"work out {name}"
