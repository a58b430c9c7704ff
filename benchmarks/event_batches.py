"""Batches of 1,000 events over HTTP, against bare COPY of the same into the same table."""

import time
from collections.abc import Iterator
from itertools import islice

from benchmarks.harness.books import Group, load_group, settle
from benchmarks.harness.events import BATCH_SIZE, batch_requests, random_events
from benchmarks.harness.results import Figure, check
from benchmarks.harness.stage import Stage
from benchmarks.harness.traffic import Api, Replies, prebuilt

_CUSTOMERS = 10_000
_CLIENTS = 8
# The two take turns, so that they meet the same table and the same noise.
_ROUNDS = 4
_BATCHES_A_ROUND = 100
_BATCHES_RESENT = 50

_COPY = "COPY events (customer, id, subscription, meter, time, received_at, value) FROM STDIN"
_ROW = "{customer}\t{id}\t{customer}\t{meter}\t{time}\t{time}\t{value}\n"


def run(stage: Stage) -> Iterator[Figure]:
    group, batches = load_group(stage, stage.scaled(_CUSTOMERS)), stage.scaled(_BATCHES_A_ROUND)
    settle(stage)
    events, stored_before = _ROUNDS * batches * BATCH_SIZE, stage.count("events")
    replies, copy_seconds, database_seconds = Replies(), 0.0, 0.0
    with stage.serve() as api:
        for _ in range(_ROUNDS):
            copy_seconds += _time_bare_copy(stage, group, batches)
            requests = batch_requests(api, group, batches)
            database_seconds -= stage.server.cpu_seconds()
            api.send(requests, _CLIENTS, replies)
            database_seconds += stage.server.cpu_seconds()
        check(replies.total("accepted"), events, "Events accepted")
        check(stage.count("events") - stored_before, 2 * events, "Events stored")
        yield Figure("bare COPY", events / copy_seconds, "events/s")
        yield Figure("over HTTP", events / replies.seconds, "events/s", at_least=60_000)
        yield Figure("against bare COPY", copy_seconds / replies.seconds, "times", at_least=0.5)
        yield Figure("CPU of serve", 1e6 * replies.server_cpu_seconds / events, "us/event")
        yield Figure("CPU of PostgreSQL", 1e6 * database_seconds / events, "us/event")
        yield from _resend(stage, api, group)


def _time_bare_copy(stage: Stage, group: Group, batches: int) -> float:
    """One connection, the rows already written out, and a commit for each batch."""
    rows = map(_ROW.format_map, random_events(group))
    blocks = prebuilt("".join(islice(rows, BATCH_SIZE)).encode() for _ in range(batches))
    with stage.engine.db.connection() as connection:
        started_at = time.perf_counter()
        for block in blocks:
            with connection.cursor().copy(_COPY) as copy:
                copy.write(block)
        return time.perf_counter() - started_at


def _resend(stage: Stage, api: Api, group: Group) -> Iterator[Figure]:
    size = "SELECT pg_total_relation_size('events')"
    requests = list(batch_requests(api, group, _BATCHES_RESENT))
    first = api.send(requests, _CLIENTS)
    [(size_before,)], log_before = stage.sql(size), stage.server.log_bytes()
    again = api.send(requests, _CLIENTS)
    check(again.total("duplicate"), _BATCHES_RESENT * BATCH_SIZE, "Duplicates")
    yield Figure("time for duplicates", again.seconds / first.seconds, "times fresh", at_most=1.5)
    yield Figure("table growth from duplicates", (stage.sql(size)[0][0] - size_before) / 1e3, "kB")
    yield Figure("log growth from duplicates", (stage.server.log_bytes() - log_before) / 1e3, "kB")
