"""`onerater audit` from start-up to exit, on 100,000 subscriptions and 10 million events."""

import json
from collections.abc import Iterator

from benchmarks.harness.large_books import large_books
from benchmarks.harness.results import Figure, check
from benchmarks.harness.stage import Stage


def run(stage: Stage) -> Iterator[Figure]:
    large_books(stage)
    [(events,)] = stage.sql("SELECT count(*) FROM events")
    database_before = stage.server.cpu_seconds()
    audit = stage.start("audit", "--json")
    report = json.loads(audit.finish())
    check(report["events"]["billed"] + report["events"]["waiting"], events, "Events accounted for")
    yield Figure("subscriptions", report["checked"]["subscriptions"], "")
    yield Figure("events", events, "")
    yield Figure("time", audit.seconds, "s", at_most=60 * max(stage.scale, 1))
    yield Figure("CPU of audit", audit.cpu_seconds, "s")
    yield Figure("CPU of PostgreSQL", stage.server.cpu_seconds() - database_before, "s")
