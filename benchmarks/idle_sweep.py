"""The worker's sweep, which runs each minute, with 100,000 ended subscriptions and nothing due."""

import time
from collections.abc import Iterator

from benchmarks.harness.books import settle
from benchmarks.harness.results import Figure, check
from benchmarks.harness.stage import Stage
from benchmarks.harness.sweeping import load_due_group
from onerater.invoicing.sweep import sweep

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
    yield Figure("time", seconds, "s")
    yield Figure("for each subscription", 1e6 * seconds / group.count, "us", at_most=20)
