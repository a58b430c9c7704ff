"""Working on many items at once, so that one which fails delays no other."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from onerater.core.db.failures import is_outage

Item = TypeVar("Item")


def work_around_failures(
    items: Sequence[Item],
    work: Callable[[Sequence[Item]], object],
    on_failure: Callable[[Item, Exception], object],
) -> None:
    """Halves a batch that fails until each culprit is alone. `work` must be safe to repeat."""
    try:
        if items:
            work(items)
        return
    except Exception as error:
        if is_outage(error):
            raise
        if len(items) == 1:
            on_failure(items[0], error)
            return
    for half in (items[: len(items) // 2], items[len(items) // 2 :]):
        work_around_failures(half, work, on_failure)
