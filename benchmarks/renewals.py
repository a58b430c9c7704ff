"""Stripe renews 100,000 subscriptions with three meters at one instant, on the simulator's clock.

Both sides keep to 25 calls a second for each endpoint. The burst and the hour are both cut to a
hundredth, which leaves the calls for each renewal and the limit as they are; `--scale 100` is the
full size. Webhooks are delivered one at a time, in this process, so the rates in real time
include the simulator's own work. `--history` takes twelve times as long to load as to measure.
"""

import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from benchmarks.harness.books import EVENTS_A_MONTH, MONTH, TEAM_METERS, Group, load_events, settle
from benchmarks.harness.results import Figure, check, say, timed
from benchmarks.harness.stage import Stage
from benchmarks.harness.stripe_books import simulated_books
from onerater.audit.run import audit
from onerater.rating.periods import Period
from onerater.sandbox.simulator import Quirks, Simulator
from onerater.stripe.client.gateway import Json
from onerater.stripe_sync.upkeep import run_upkeep

_BURST = 100_000
_HOUR_SECONDS = 3_600
_CUT_BY = 100


def run(stage: Stage) -> Iterator[Figure]:
    seconds = stage.scaled(_HOUR_SECONDS // _CUT_BY)
    share = seconds / _HOUR_SECONDS
    start = datetime(stage.engine.now().year - 1, 1, 1, tzinfo=UTC)
    group = Group("stripe", round(_BURST * share), Period(start, start + MONTH))
    yield Figure("the hour is cut to", seconds, "s")
    yield Figure("the burst of 100,000 is cut to", group.count, "renewals")
    with simulated_books(stage, group, Quirks(draft_seconds=seconds)) as (engine, stripe, _):
        stripe.advance_to(group.period.end - timedelta(seconds=1))
        load_events(stage, group, EVENTS_A_MONTH)
        settle(stage)
        yield from _renew(stage, stripe, group, timedelta(seconds=seconds), share)
        yield Figure("the worker's upkeep afterwards", timed(lambda: run_upkeep(engine)), "s")
        _check_billed_once(stage, stripe, group)
        check(audit(engine).passed, True, "The audit passes")


def _renew(
    stage: Stage, stripe: Simulator, group: Group, hour: timedelta, share: float
) -> Iterator[Figure]:
    say("Renewing")
    stripe.calls.clear()
    cpu_before, database_before = time.thread_time(), stage.server.cpu_seconds()
    stripe.manual_webhooks = True
    stripe.advance_to(group.period.end)
    # Only the renewals' own events; those of finalising wait behind them.
    deliveries = stripe.pending_deliveries()
    handing_over = timed(lambda: [stripe.deliver(delivery) for delivery in deliveries])
    [(in_time,)] = stage.sql(
        "SELECT count(DISTINCT stripe_invoice) FROM hand_overs"
        " WHERE state = 'answered' AND sent_at < %s",
        [group.period.end + hour],
    )
    yield Figure("have their usage within it", in_time, "renewals")
    yield Figure("so within a whole hour", in_time / share, "renewals", at_least=80_000)
    yield Figure("handed over in real time", group.count / handing_over, "renewals/s", at_least=25)
    stripe.manual_webhooks = False
    closing = timed(lambda: stripe.advance(timedelta(days=1)))
    yield Figure("with closing and payment", group.count / (handing_over + closing), "renewals/s")
    each, database = 1000 / group.count, stage.server.cpu_seconds() - database_before
    yield Figure("CPU", each * (time.thread_time() - cpu_before), "ms/renewal")
    yield Figure("CPU of PostgreSQL", each * database, "ms/renewal")
    for endpoint, calls in sorted(stripe.calls.items()):
        yield Figure(endpoint, calls / group.count, "calls/renewal")


def _check_billed_once(stage: Stage, stripe: Simulator, group: Group) -> None:
    """The whole burst, those beyond the hour too."""
    invoices, lines, charged = 0, 0, Decimal(0)
    for invoice in _paid_since(stripe, group.period.end):
        amounts = [line["amount"] for line in invoice["lines"]["data"] if line["metadata"]]
        invoices, lines, charged = invoices + 1, lines + len(amounts), charged + sum(amounts)
    [measured] = stage.sql(
        "SELECT count(*) AS n, count(invoiced_on), sum(amount) FROM measurements"
        " WHERE period_start >= %s",
        [group.period.start],
    )
    expected = len(TEAM_METERS) * group.count
    check((invoices, lines), (group.count, expected), "Paid renewals and usage lines")
    check(tuple(measured), (expected, expected, charged / 100), "Measured, invoiced and charged")


def _paid_since(stripe: Simulator, instant: datetime) -> Iterator[Json]:
    """A page at a time, since a whole burst's invoices would fill the memory."""
    wanted: Json = {"status": "paid", "created": {"gte": int(instant.timestamp())}, "limit": 100}
    while page := stripe.request("GET", "/v1/invoices", **wanted)["data"]:
        yield from page
        wanted["starting_after"] = page[-1]["id"]
