"""100,000 subscriptions, 10 million events and 100,000 open invoices, loaded once and shared."""

from functools import cache
from typing import NamedTuple

from benchmarks.harness.books import Group, load_events, load_group, settle, without_event_indexes
from benchmarks.harness.results import check, say
from benchmarks.harness.stage import Stage
from benchmarks.harness.sweeping import invoices_raised
from onerater.rating.periods import Period

_SUBSCRIPTIONS = 100_000
_EVENTS_BILLED, _EVENTS_SINCE = 90, 10
# One more customer has this many on each of its three usage lines.
EVENTS_ON_A_LARGE_LINE = 65_000


class Account(NamedTuple):
    """A customer, which is also the id of its subscription, and its latest invoice."""

    id: str
    invoice: str


class LargeBooks(NamedTuple):
    group: Group
    small: Account
    large: Account


@cache
def large_books(stage: Stage) -> LargeBooks:
    say("Loading subscriptions")
    group = load_group(stage, stage.scaled(_SUBSCRIPTIONS), is_due=True)
    large = load_group(stage, 1, is_due=True, prefix="large")
    running = Period(group.period.end, stage.engine.now())
    say("Loading events")
    with without_event_indexes(stage):
        load_events(stage, large, 3 * EVENTS_ON_A_LARGE_LINE)
        load_events(stage, group, _EVENTS_BILLED)
        load_events(stage, group, _EVENTS_SINCE, during=running)
        say("Indexing them")
    settle(stage)
    say("Billing them")
    sweeps = [stage.start("sweep", "--json") for _ in range(2)]
    check(sum(map(invoices_raised, sweeps)), group.count + 1, "Invoices raised")
    settle(stage)
    say("The books are ready")
    return LargeBooks(
        group, _account(stage, group.id(group.count // 2)), _account(stage, large.id(0))
    )


def _account(stage: Stage, name: str) -> Account:
    [(number,)] = stage.sql("SELECT max(number) FROM invoices WHERE customer = %s", [name])
    return Account(name, number)
