"""`onerater audit` from start-up to exit, on 100,000 subscriptions and 10 million events."""

import json
from collections.abc import Iterator

from benchmarks.harness.large_books import large_books
from benchmarks.harness.results import Figure, check
from benchmarks.harness.stage import Stage

# What the audit reads and history adds to, besides events.
_TABLES = ("subscriptions", "usage_periods", "measurements", "invoices", "invoice_lines")


def run(stage: Stage) -> Iterator[Figure]:
    large_books(stage)
    events = stage.count("events")
    rows = events + sum(map(stage.count, _TABLES))
    database_before = stage.server.cpu_seconds()
    audit = stage.start("audit", "--json")
    report = json.loads(audit.finish())
    database_seconds = stage.server.cpu_seconds() - database_before
    check(report["events"]["billed"] + report["events"]["waiting"], events, "Events accounted for")
    yield Figure("subscriptions", report["checked"]["subscriptions"], "")
    yield Figure("invoices", report["checked"]["invoices"], "")
    yield Figure("events", events, "")
    yield Figure("stored rows", rows, "")
    # With history there is more to check, so compare the time for each row instead.
    seconds_max = None if stage.has_history else 60 * max(stage.scale, 1)
    yield Figure("time", audit.seconds, "s", at_most=seconds_max)
    yield Figure("time for each stored row", 1e6 * audit.seconds / rows, "µs")
    yield Figure("CPU of audit", audit.cpu_seconds, "s")
    yield Figure("CPU of PostgreSQL", database_seconds, "s")
