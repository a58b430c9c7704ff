"""One event a request from 64 clients, against one connection committing single inserts."""

import time
from collections.abc import Iterator
from itertools import islice

from benchmarks.harness.books import Group, load_group, settle
from benchmarks.harness.events import random_events, single_requests
from benchmarks.harness.results import Figure, check, percentile_ms
from benchmarks.harness.stage import Stage
from benchmarks.harness.traffic import Replies

_CUSTOMERS = 10_000
_CLIENTS = 64
_ROUNDS = 4
_EVENTS_A_ROUND = 10_000

_INSERT = """
    INSERT INTO events (customer, id, subscription, meter, time, received_at, value)
    VALUES (%(customer)s, %(id)s, %(customer)s, %(meter)s, %(time)s, %(time)s, %(value)s)
"""


def run(stage: Stage) -> Iterator[Figure]:
    group, count = load_group(stage, stage.scaled(_CUSTOMERS)), stage.scaled(_EVENTS_A_ROUND)
    settle(stage)
    events, replies, insert_seconds = _ROUNDS * count, Replies(), 0.0
    with stage.serve() as api:
        for _ in range(_ROUNDS):
            insert_seconds += _time_single_inserts(stage, group, count)
            api.send(single_requests(api, group, count), _CLIENTS, replies)
    check(replies.total("accepted"), events, "Events accepted")
    yield Figure("single inserts", events / insert_seconds, "events/s")
    yield Figure("over HTTP", events / replies.seconds, "events/s")
    yield Figure("against single inserts", insert_seconds / replies.seconds, "times", at_least=1)
    yield Figure("median wait", percentile_ms(replies.waits, 50), "ms")
    yield Figure("99th percentile", percentile_ms(replies.waits, 99), "ms", at_most=50)
    yield Figure("CPU of serve", 1e6 * replies.server_cpu_seconds / events, "us/event")


def _time_single_inserts(stage: Stage, group: Group, count: int) -> float:
    events = list(islice(random_events(group), count))
    with stage.engine.db.connection() as connection:
        cursor, started_at = connection.cursor(), time.perf_counter()
        for event in events:
            cursor.execute(_INSERT, event, prepare=True)
        return time.perf_counter() - started_at
