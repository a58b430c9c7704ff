"""The worker's sweep, which runs each minute, with 100,000 ended subscriptions and nothing due."""

import math
import time
from collections.abc import Iterator

from benchmarks.harness.books import settle
from benchmarks.harness.results import Figure, check
from benchmarks.harness.stage import Stage
from benchmarks.harness.sweeping import load_due_group
from onerater.billing.rounds import ENDED_PER_TURN
from onerater.billing.sweep import sweep
from onerater.rating.periods import format_time
from onerater.usage.ingest import record_events

_SUBSCRIPTIONS = 100_000


def run(stage: Stage) -> Iterator[Figure]:
    group = load_due_group(stage, stage.scaled(_SUBSCRIPTIONS))
    stage.sql("UPDATE subscriptions SET ends_at = %s", [group.period.end])
    for command in [stage.start("sweep") for _ in range(2)]:
        command.finish()
    check(stage.count("subscriptions WHERE status = 'canceled'"), group.count, "Ended")
    settle(stage)
    started_at = time.perf_counter()
    result = sweep(stage.engine, unattended=True)
    seconds = time.perf_counter() - started_at
    check(result.invoices, 0, "Invoices raised")
    yield Figure("time", 1000 * seconds, "ms", at_most=200)
    # The last to have its turn waits longest.
    last, sweeps = group.id(group.count - 1), math.ceil(group.count / ENDED_PER_TURN) + 1
    late = {"id": "late", "customer": last, "meter": "envelopes", "value": 1000}
    record_events(stage.engine, [late | {"time": format_time(group.period.start)}])
    invoices = sum(sweep(stage.engine, unattended=True).invoices for _ in range(sweeps))
    check(invoices, 1, "Invoices for late usage")
    yield Figure("longest wait of late usage", sweeps, "sweeps")
