"""`onerater sweep` from start-up to exit: seats and three meters, taxed, issued and numbered."""

from collections.abc import Iterator

from benchmarks.harness.books import Group, settle
from benchmarks.harness.results import Figure, check
from benchmarks.harness.stage import Stage
from benchmarks.harness.sweeping import check_billed_once, invoices_raised, load_due_group
from benchmarks.peers import time_peer

SUBSCRIPTIONS = 100_000


def run(stage: Stage) -> Iterator[Figure]:
    group = load_due_group(stage, stage.scaled(SUBSCRIPTIONS))
    yield from time_sweep(stage, group)


def time_sweep(stage: Stage, group: Group, further_lines: int = 0) -> Iterator[Figure]:
    settle(stage)
    database_before = stage.server.cpu_seconds()
    sweep = stage.start("sweep", "--json")
    check(invoices_raised(sweep), group.count, "Invoices raised")
    database_seconds = stage.server.cpu_seconds() - database_before
    check_billed_once(stage, group, further_lines)
    rate = group.count / sweep.seconds
    yield Figure("rate", rate, "invoices/s")
    yield Figure("time for 100,000, at that rate", SUBSCRIPTIONS / rate, "s", at_most=60)
    yield Figure("CPU of sweep", 1e6 * sweep.cpu_seconds / group.count, "us/invoice")
    yield Figure("CPU of PostgreSQL", 1e6 * database_seconds / group.count, "us/invoice")
    if stage.has_peers:
        silver, tryton = time_peer(stage, "silver_sweep"), time_peer(stage, "tryton_sweep")
        yield Figure("django-silver", silver, "invoices/s")
        yield Figure("against django-silver", rate / silver, "times", at_least=25)
        yield Figure("Tryton", tryton, "drafts/s")
