"""Usage so far, over HTTP, for subscriptions with a million events this period.

With history, each of the twelve periods before it had as many, and the sweep has billed them.
"""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import datetime, timedelta

from benchmarks.harness.books import (
    MONTH,
    Group,
    apply_our_catalog,
    load_events,
    settle,
    without_event_indexes,
)
from benchmarks.harness.results import Figure, check, percentile_ms, say
from benchmarks.harness.stage import Stage
from benchmarks.harness.sweeping import invoices_raised
from benchmarks.harness.traffic import Api
from onerater.changes.creation import NewSubscription, create_subscription
from onerater.rating.periods import Period, format_time, period_at
from onerater.subscriptions.customer_details import Customer
from onerater.subscriptions.customers import create_customer
from onerater.usage.tallying import update_tallies

_EVENTS = 1_000_000
# What a busy sender adds between two runs of the worker's job.
_EVENTS_SINCE_TALLY = 5_000
_METERS = {
    "sum": "envelopes",
    "count": "calls",
    "unique": "senders",
    "peak": "mailboxes",
    "latest": "domains",
    "average": "gigabytes",
}
# Where each takes ten million events or more: one for each way that a tally is read.
_AGGREGATIONS_WHEN_LARGE = ("sum", "unique", "average")
_MONTHS_OF_HISTORY = 12
_LATER_CALLS = 9


def run(stage: Stage) -> Iterator[Figure]:
    is_large = stage.scale > 1 or stage.has_history
    months = _MONTHS_OF_HISTORY if stage.has_history else 0
    anchor = stage.engine.now().replace(microsecond=0) - timedelta(days=10) - months * MONTH
    apply_our_catalog(stage)
    groups = [
        _subscribe(stage, name, anchor)
        for name in (_AGGREGATIONS_WHEN_LARGE if is_large else _METERS)
    ]
    start, recently = groups[0].period.start, stage.engine.now() - timedelta(minutes=1)
    if months:
        _load(stage, groups, months * stage.scaled(_EVENTS), Period(anchor, start))
    # Before this period's events come, as it would have been: they are all after its watermark.
    invoices = invoices_raised(stage.start("sweep", "--json"))
    check(invoices, len(groups) * (months + 1), "Invoices raised")
    _load(stage, groups, stage.scaled(_EVENTS), Period(start, recently))
    # The job is run by hand, so that the recount can be timed and compared too.
    with stage.serve("--no-worker") as api:
        started_at = time.perf_counter()
        update_tallies(stage.engine)
        yield Figure("building a tally", (time.perf_counter() - started_at) / len(groups), "s")
        for group in groups:
            yield from _measure(stage, api, group, Period(recently, stage.engine.now()))
        started_at = time.perf_counter()
        update_tallies(stage.engine)
        yield Figure("bringing them up to date", 1000 * (time.perf_counter() - started_at), "ms")


def _subscribe(stage: Stage, aggregation: str, anchor: datetime) -> Group:
    group = Group(aggregation, 1, period_at(anchor, 1, "UTC", stage.engine.now()))
    name = group.id(0)
    create_customer(stage.engine, Customer(id=name))
    request = NewSubscription(id=name, customer=name, plan="everything", start=format_time(anchor))
    create_subscription(stage.engine, request)
    return group


def _load(stage: Stage, groups: list[Group], each: int, during: Period) -> None:
    say(f"Loading {each:,} events for each of {len(groups)} subscriptions")
    # Building the indexes again pays only for a load that is most of the table.
    is_first = not stage.count("(SELECT FROM events LIMIT 1) any_event")
    with without_event_indexes(stage) if is_first else nullcontext(), ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda g: load_events(stage, g, each, [_METERS[g.prefix]], during), groups))
    settle(stage)


def _measure(stage: Stage, api: Api, group: Group, since_tally: Period) -> Iterator[Figure]:
    name, meter = group.prefix, _METERS[group.prefix]
    load_events(stage, group, _EVENTS_SINCE_TALLY, [meter], since_tally)
    request = api.request("GET", f"/v1/subscriptions/{group.id(0)}/usage")
    first, later = (api.send([request] * count, clients=1) for count in (1, _LATER_CALLS))
    # Hidden, not deleted, as the other subscriptions' tallies are still to be read.
    stage.sql("UPDATE usage_tallies SET meter = upper(meter)")
    recount = api.send([request], clients=1)
    stage.sql("UPDATE usage_tallies SET meter = lower(meter)")
    check(first.bodies, recount.bodies, "Usage from the tally")
    check([line["meter"] for line in json.loads(first.bodies[0])["lines"]].count(meter), 1, name)
    yield Figure(f"{name}: first call", 1000 * first.waits[0], "ms", at_most=100)
    yield Figure(f"{name}: later calls", percentile_ms(later.waits, 50), "ms", at_most=100)
    yield Figure(f"{name}: with no tally", 1000 * recount.waits[0], "ms")
