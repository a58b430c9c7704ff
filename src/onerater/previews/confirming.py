"""Previewing any operation, and confirming a preview.

Confirming rehearses the operation once more at the previewed instant and compares the two. Only
then does it run for real, and checks again under its locks.
"""

import secrets
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from typing import Generic, NamedTuple, TypeVar

from onerater.core.engine import Engine, Seen
from onerater.core.transactions import beforehand
from onerater.core.unchanged import Facts
from onerater.errors import ChangedError, InvalidInputError, RefusedError
from onerater.previews.figures import figures_of, refuse_other_figures
from onerater.previews.store.previews import (
    StoredPreview,
    add_preview,
    delete_previews_before,
    find_preview,
    mark_confirmed,
)
from onerater.usage.parking import ReroutingOwedError, reroute_events
from onerater.usage.waiting import take_in_unless_many
from onerater.usage.watermark import latest_seq

VALID_MINUTES = 15
_VALID_FOR = timedelta(minutes=VALID_MINUTES)
_REROUTINGS_MAX = 3

Result = TypeVar("Result")
# It must do all its work through the engine that it is given.
Operation = Callable[[Engine], Result]


class Previewed(NamedTuple, Generic[Result]):
    result: Result
    confirmation: str


def perform(
    engine: Engine, operation: Operation[Result], *, is_preview: bool, confirmation: str | None
) -> tuple[Result, str | None]:
    """Previews it, confirms its preview or simply does it. A preview comes with a confirmation."""
    if is_preview and confirmation is not None:
        raise InvalidInputError("Either preview or confirm, not both.")
    if is_preview:
        return preview(engine, operation)
    if confirmation is not None:
        engine = confirm(engine, confirmation, operation)
    return operation(engine), None


def preview(engine: Engine, operation: Operation[Result]) -> Previewed[Result]:
    """Runs the operation, rolls it back, and remembers what it showed."""
    with beforehand(engine):
        return _with_events_routed(engine, lambda: _preview(engine, operation))


def _preview(engine: Engine, operation: Operation[Result]) -> Previewed[Result]:
    now, confirmation = engine.now(), secrets.token_hex(8)
    with engine.db.connection() as connection:
        watermark = latest_seq(connection)
    seen = Seen(dict(engine.seen.facts) if engine.seen else {}, now, watermark)
    result, figures = _rehearse(engine, seen, operation)
    with engine.db.connection() as connection:
        delete_previews_before(connection, now - _VALID_FOR)
        add_preview(connection, StoredPreview(confirmation, now, watermark, seen.facts, figures))
    return Previewed(result, confirmation)


def confirm(engine: Engine, confirmation: str, operation: Operation[object]) -> Engine:
    """Refuses unless the operation still comes to what its preview showed.

    Returns the engine on which to do it for real. A preview can be confirmed only once; inside a
    transaction, only an operation that commits uses it up.
    """
    with beforehand(engine):
        previewed = _load_preview(engine, confirmation)
        seen = Seen(previewed.facts, previewed.made_at, previewed.watermark)
        _, figures = _with_events_routed(
            engine, lambda: _rehearse(engine, replace(seen, checked=set()), operation)
        )
        refuse_other_figures(previewed.figures, figures)
    with engine.db.connection() as connection:
        if not mark_confirmed(connection, confirmation):
            raise _confirmed_already()
    return replace(engine, seen=seen)


def _with_events_routed(engine: Engine, rehearse: Callable[[], Result]) -> Result:
    """Rehearses, and first routes the events that the rehearsal turns out to need.

    Only the operation knows whose events it needs, and nobody else's many may delay it.
    """
    take_in_unless_many(engine)
    for _ in range(_REROUTINGS_MAX):
        try:
            return rehearse()
        except ReroutingOwedError as owed:
            reroute_events(engine, owed.subscriptions)
    return rehearse()


def _rehearse(engine: Engine, seen: Seen, operation: Operation[Result]) -> tuple[Result, Facts]:
    with engine.db.rehearsal() as db:
        rehearsing = replace(engine, db=db, seen=seen, is_preview=True)
        result = operation(rehearsing)
    return result, figures_of(result, rehearsing.effective_at(), engine.now())


def _load_preview(engine: Engine, confirmation: str) -> StoredPreview:
    with engine.db.connection() as connection:
        previewed = find_preview(connection, confirmation, engine.now() - _VALID_FOR)
    if previewed is None:
        raise ChangedError(
            f"This preview is more than {VALID_MINUTES} minutes old, or unknown. "
            "Nothing was done; preview it again."
        )
    if previewed.is_confirmed:
        raise _confirmed_already()
    return previewed


def _confirmed_already() -> RefusedError:
    return RefusedError("This preview was confirmed already; Activity shows what it did.")
