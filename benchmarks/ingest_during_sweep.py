"""Batches of events for the very subscriptions that a sweep is billing, against a quiet spell."""

from collections.abc import Iterator
from itertools import takewhile

from benchmarks.harness.books import settle
from benchmarks.harness.events import BATCH_SIZE, batch_requests
from benchmarks.harness.results import Figure, check, percentile_ms
from benchmarks.harness.stage import Stage
from benchmarks.harness.sweeping import check_billed_once, invoices_raised, load_due_group

_SUBSCRIPTIONS = 30_000
_CLIENTS = 4
_BATCHES_QUIET = 150
_BATCHES_DURING_MAX = 1_000


def run(stage: Stage) -> Iterator[Figure]:
    group = load_due_group(stage, stage.scaled(_SUBSCRIPTIONS))
    settle(stage)
    with stage.serve("--no-worker") as api:
        quiet = api.send(batch_requests(api, group, stage.scaled(_BATCHES_QUIET)), _CLIENTS)
        requests = batch_requests(api, group, stage.scaled(_BATCHES_DURING_MAX))
        sweep = stage.start("sweep", "--json")
        during = api.send(takewhile(lambda _: sweep.is_running, requests), _CLIENTS)
    check(invoices_raised(sweep), group.count, "Invoices raised")
    check(during.total("accepted"), len(during.waits) * BATCH_SIZE, "Events accepted")
    check_billed_once(stage, group)
    quiet_rate, rate = (replies.total("accepted") / replies.seconds for replies in (quiet, during))
    yield Figure("events alone", quiet_rate, "events/s")
    yield Figure("events during the sweep", rate, "events/s")
    yield Figure("share kept", 100 * rate / quiet_rate, "%", at_least=33)
    yield Figure("longest wait", percentile_ms(during.waits, 100), "ms", at_most=1000)
    yield Figure("sweep meanwhile", group.count / sweep.seconds, "invoices/s")
