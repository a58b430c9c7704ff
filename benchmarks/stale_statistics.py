"""A process that planned its queries on tiny tables, just after a large import, against the same
work once PostgreSQL has fresh statistics."""

import time
from collections.abc import Callable, Iterator
from itertools import islice

from benchmarks.harness.books import Group, load_events, settle
from benchmarks.harness.events import BATCH_SIZE, random_events
from benchmarks.harness.results import Figure, check
from benchmarks.harness.stage import Stage
from benchmarks.harness.sweeping import load_due_group
from onerater.billing.sweep import sweep
from onerater.usage.ingest import record_events
from onerater.usage.so_far import usage_so_far

_SUBSCRIPTIONS = 20_000
_EVENTS_EACH = 30
# Past the five calls after which the driver prepares a query, and the five after which PostgreSQL
# keeps its plan.
_WARM_UPS = 15


def run(stage: Stage) -> Iterator[Figure]:
    for (table,) in stage.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'onerater'"):
        stage.sql(f"ALTER TABLE {table} SET (autovacuum_enabled = off)")
    small = load_due_group(stage, _WARM_UPS, prefix="small")
    settle(stage)
    for number in range(_WARM_UPS):
        _time_everything(stage, small, [small.id(number)], batches=1, batch_size=1)
    group = load_due_group(stage, max(2, stage.scaled(_SUBSCRIPTIONS)))
    load_events(stage, group, _EVENTS_EACH)
    ids = [group.id(number) for number in range(group.count)]
    stale = _time_everything(stage, group, ids[::4])
    settle(stage)
    fresh = _time_everything(stage, group, ids[1::4])
    for name in stale:
        yield Figure(name, stale[name] / fresh[name], "times as long", at_most=1.5)


def _time_everything(
    stage: Stage, group: Group, ids: list[str], batches: int = 20, batch_size: int = BATCH_SIZE
) -> dict[str, float]:
    engine, events = stage.engine, random_events(group)
    sent = [list(islice(events, batch_size)) for _ in range(batches)]
    return {
        "events": _seconds(lambda: [record_events(engine, batch) for batch in sent]),
        "duplicates": _seconds(lambda: [record_events(engine, batch) for batch in sent]),
        "usage so far": _seconds(lambda: [usage_so_far(engine, name) for name in ids[:200]]),
        "sweep": _seconds(lambda: check(sweep(engine, only=ids).invoices, len(ids), "Invoices")),
    }


def _seconds(work: Callable[[], object]) -> float:
    started_at = time.perf_counter()
    work()
    return time.perf_counter() - started_at
