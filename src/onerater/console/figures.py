"""Totals over all the books: live while the books are small, and otherwise stored."""

from collections.abc import Callable
from datetime import timedelta

from onerater.console.queries import are_books_small
from onerater.core.engine import Engine
from onerater.jobs.figures import Content, Stored, discard, figures_job, read_stored
from onerater.jobs.runner import start_job

_FRESH_FOR = timedelta(hours=1)
# A page that waits for its figures reloads more often than this.
_AWAITED_FOR = timedelta(seconds=10)


def figures(
    engine: Engine, name: str, model: type[Content], compute: Callable[[Engine], Content]
) -> Stored[Content]:
    """Returns the figures, live if the books are small and otherwise as last stored.

    Live figures have no `computed_at`. Stale ones are shown while new ones are worked out.
    """
    if are_books_small(engine):
        return Stored(content=compute(engine))
    stored = read_stored(engine, name, model)
    is_stale = stored.started_at is None or stored.started_at <= engine.now() - _FRESH_FOR
    if is_stale and not stored.is_running:
        start_job(engine, figures_job(name, compute), wait_seconds=0)
        stored.is_running = True
    return stored


def current_figures(
    engine: Engine, name: str, model: type[Content], compute: Callable[[Engine], Content]
) -> Stored[Content]:
    """Works figures out for this visit, however long it takes, and shows them once."""
    if are_books_small(engine):
        return Stored(content=compute(engine))
    stored = read_stored(engine, name, model)
    is_awaited = stored.finished_at and engine.now() - stored.finished_at < _AWAITED_FOR
    if not stored.is_running and not is_awaited:
        discard(engine, name)
        start_job(engine, figures_job(name, compute))
        stored = read_stored(engine, name, model)
    if stored.content:
        discard(engine, name)
    else:
        stored.is_running = stored.is_running or not stored.failure
    return stored
