"""Usage so far, over HTTP, for subscriptions with a million events this period."""

import json
import time
from collections.abc import Iterator
from datetime import timedelta

from benchmarks.harness.books import Group, load_events, load_group, settle
from benchmarks.harness.results import Figure, check
from benchmarks.harness.stage import Stage
from benchmarks.harness.traffic import Api
from onerater.rating.periods import Period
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


def run(stage: Stage) -> Iterator[Figure]:
    groups = {name: load_group(stage, 1, prefix=name, plan="everything") for name in _METERS}
    # The job is run by hand, so that the recount can be timed and compared too.
    with stage.serve("--no-worker") as api:
        for name, group in groups.items():
            yield from _measure(stage, api, name, group, _METERS[name])


def _measure(stage: Stage, api: Api, name: str, group: Group, meter: str) -> Iterator[Figure]:
    start, now = group.elapsed
    recently = now - timedelta(minutes=1)
    load_events(stage, group, stage.scaled(_EVENTS), [meter], Period(start, recently))
    settle(stage)
    started_at = time.perf_counter()
    update_tallies(stage.engine)
    tally_seconds = time.perf_counter() - started_at
    load_events(stage, group, _EVENTS_SINCE_TALLY, [meter], Period(recently, now))
    request = api.request("GET", f"/v1/subscriptions/{group.id(0)}/usage")
    first = api.send([request], clients=1)
    # Hidden, not deleted, or the job would build them again with the next subscription's.
    stage.sql("UPDATE usage_tallies SET meter = upper(meter)")
    recount = api.send([request], clients=1)
    stage.sql("UPDATE usage_tallies SET meter = lower(meter)")
    check(first.bodies, recount.bodies, "Usage from the tally")
    check([line["meter"] for line in json.loads(first.bodies[0])["lines"]].count(meter), 1, name)
    yield Figure(f"{name}: first call", 1000 * first.waits[0], "ms", at_most=100)
    yield Figure(f"{name}: with no tally", 1000 * recount.waits[0], "ms")
    yield Figure(f"{name}: building the tally", 1000 * tally_seconds, "ms")
