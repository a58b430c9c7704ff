"""One very large customer, and how long the others wait for it: in a sweep, and to send events."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile

from benchmarks.harness.books import Group, load_events, settle
from benchmarks.harness.events import batch_requests, single_requests
from benchmarks.harness.results import Figure, check, percentile_ms
from benchmarks.harness.stage import Stage
from benchmarks.harness.sweeping import invoices_raised, load_due_group

_OTHERS = 2_000
_LARGE_EVENTS = 2_000_000
_FLOOD_BATCHES = 300
_FLOOD_CLIENTS = 64
_SINGLE_EVENTS_MAX = 20_000

_LAST_ISSUED = "SELECT max(issued_at) FROM invoices WHERE starts_with(customer, %s)"


def run(stage: Stage) -> Iterator[Figure]:
    # Loaded first, so that it leads the queue.
    large = load_due_group(stage, 1, prefix="big")
    others = load_due_group(stage, stage.scaled(_OTHERS))
    load_events(stage, large, stage.scaled(_LARGE_EVENTS))
    settle(stage)
    yield from _sweep(stage, large, others)
    yield from _flood(stage, large, others)


def _sweep(stage: Stage, large: Group, others: Group) -> Iterator[Figure]:
    started_at = stage.engine.now()
    check(invoices_raised(stage.start("sweep", "--json")), 1 + others.count, "Invoices raised")
    large_seconds, others_seconds = (
        (stage.sql(_LAST_ISSUED, [group.prefix])[0][0] - started_at).total_seconds()
        for group in (large, others)
    )
    yield Figure("the others are all billed after", others_seconds, "s")
    yield Figure("the large one is billed after", large_seconds, "s")
    yield Figure("their wait against its", others_seconds / large_seconds, "times", at_most=1)


def _flood(stage: Stage, large: Group, others: Group) -> Iterator[Figure]:
    with stage.serve() as api, ThreadPoolExecutor() as threads:
        batches = batch_requests(api, large, stage.scaled(_FLOOD_BATCHES))
        singles = single_requests(api, others, _SINGLE_EVENTS_MAX)
        flood = threads.submit(api.send, batches, _FLOOD_CLIENTS)
        replies = api.send(takewhile(lambda _: not flood.done(), singles), clients=4)
        yield Figure("its batches wait, median", percentile_ms(flood.result().waits, 50), "ms")
    yield Figure("others' events wait, median", percentile_ms(replies.waits, 50), "ms", at_most=200)
    yield Figure("others' events wait, 99th percentile", percentile_ms(replies.waits, 99), "ms")
