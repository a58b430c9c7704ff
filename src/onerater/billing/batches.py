"""How many subscriptions can be drafted at once, going by the lines that they may come to."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from onerater.catalog.pricebook import load_price_book
from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all

# A line and its measurement take about 2 kB until they are stored.
LINES_PER_BATCH = 60_000
# Late usage may reopen past periods, so even a punctual subscription is given room for these.
_PERIODS_MIN = 12

_PLANS = """
    SELECT (SELECT current_period_end FROM subscriptions s WHERE s.id = chosen.id) AS due_at,
           ARRAY(SELECT plan FROM terms t WHERE t.subscription = chosen.id) AS plans
    FROM unnest(%s::text[]) WITH ORDINALITY AS chosen (id, position) ORDER BY position
"""


class _Plans(NamedTuple):
    due_at: datetime
    plans: list[str | None]


def batches_that_fit(
    connection: Connection, ids: Sequence[str], until: datetime, boundaries_max: int
) -> Iterator[list[str]]:
    """Yields the ids in their order, in batches of at least one."""
    if not ids:
        return
    book = load_price_book(connection)
    if len(ids) * (1 + len(book.meters)) * max(boundaries_max, _PERIODS_MIN) <= LINES_PER_BATCH:
        yield list(ids)
        return
    rows = fetch_all(connection, _Plans, _PLANS, [text_array(ids)])
    batch: list[str] = []
    room = LINES_PER_BATCH
    for name, (due_at, plans) in zip(ids, rows, strict=True):
        meters = sum(len(book.meters_ever_priced.get(plan, ())) for plan in set(plans) if plan)
        months_due = min((until - due_at).days // 28 + 1, boundaries_max)
        lines = (1 + meters) * max(months_due, _PERIODS_MIN)
        if batch and lines > room:
            yield batch
            batch, room = [], LINES_PER_BATCH
        batch.append(name)
        room -= lines
    yield batch
