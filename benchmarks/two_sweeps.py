"""Two `onerater sweep` processes started together on one run."""

from collections.abc import Iterator

from benchmarks.harness.books import settle
from benchmarks.harness.results import Figure, check
from benchmarks.harness.stage import Stage
from benchmarks.harness.sweeping import check_billed_once, invoices_raised, load_due_group

_SUBSCRIPTIONS = 30_000


def run(stage: Stage) -> Iterator[Figure]:
    group = load_due_group(stage, stage.scaled(_SUBSCRIPTIONS))
    settle(stage)
    invoices_before = stage.count("invoices")
    sweeps = [stage.start("sweep", "--json") for _ in range(2)]
    shares = [invoices_raised(sweep) for sweep in sweeps]
    check_billed_once(stage, group)
    check(stage.count("invoices") - invoices_before, sum(shares), "Invoices stored")
    yield Figure("rate together", group.count / max(s.seconds for s in sweeps), "invoices/s")
    yield Figure("smaller share", 100 * min(shares) / group.count, "%", at_least=25)
    yield Figure("extra invoices", sum(shares) - group.count, "invoices", at_most=0)
