"""Stripe renews 100,000 subscriptions with three meters at one instant, on the simulator's clock.

Both sides keep to 25 calls a second for each endpoint. The burst and the hour are both cut to a
hundredth, which leaves the calls for each renewal and the limit as they are; `--scale 100` is the
full size. Webhooks are delivered one at a time, in this process, so the rates in real time
include the simulator's own work.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from benchmarks.harness.books import (
    EVENTS_A_MONTH,
    MONTH,
    TEAM_METERS,
    Group,
    apply_our_catalog,
    load_events,
    settle,
)
from benchmarks.harness.results import Figure, check, say, timed
from benchmarks.harness.stage import Stage
from onerater.audit.run import audit
from onerater.engine import Engine
from onerater.rating.periods import Period
from onerater.sandbox.simulator import Quirks, Simulator
from onerater.stripe.events import EVENT_TYPES
from onerater.stripe.upkeep import run_upkeep
from onerater.stripe.webhooks import receive_webhook

_BURST = 100_000
_HOUR_SECONDS = 3_600
_CUT_BY = 100
_CALLS_A_SECOND = 25


def run(stage: Stage) -> Iterator[Figure]:
    seconds = stage.scaled(_HOUR_SECONDS // _CUT_BY)
    share = seconds / _HOUR_SECONDS
    start = datetime(stage.engine.now().year - 1, 1, 1, tzinfo=UTC)
    group = Group("stripe", round(_BURST * share), Period(start, start + MONTH))
    yield Figure("the hour is cut to", seconds, "s")
    yield Figure("the burst of 100,000 is cut to", group.count, "renewals")
    quirks = Quirks(draft_seconds=seconds)
    with Simulator(start=start, quirks=quirks, rate_limit=_CALLS_A_SECOND) as stripe:
        engine = _connect(stage, stripe)
        _subscribe(stage, stripe, group)
        yield from _renew(stage, stripe, group, timedelta(seconds=seconds), share)
        run_upkeep(engine)
        _check_billed_once(stage, stripe, group)
        check(audit(engine).passed, True, "The audit passes")


def _connect(stage: Stage, stripe: Simulator) -> Engine:
    settings = replace(
        stage.engine.settings,
        stripe_api_base=stripe.url,
        stripe_api_key=stripe.api_key,
        stripe_webhook_secrets=(stripe.webhook_secret,),
        stripe_rate_limit=_CALLS_A_SECOND,
    )
    engine = replace(stage.engine, settings=settings, clock=stripe)
    stripe.add_endpoint(lambda *sent: receive_webhook(engine, *sent).status, events=EVENT_TYPES)
    return engine


def _subscribe(stage: Stage, stripe: Simulator, group: Group) -> None:
    say(f"Subscribing {group.count:,} customers")
    apply_our_catalog(stage)
    price = stripe.create_price(800, id="price_team")
    # The clock stands still until all have subscribed, so that they renew together.
    stripe.manual_webhooks = True
    for number in range(group.count):
        customer = stripe.create_customer(metadata={"onerater_customer": group.id(number)})
        stripe.subscribe(customer, price, 5)
    stripe.manual_webhooks = False
    stripe.advance_to(group.period.end - timedelta(seconds=1))
    load_events(stage, group, EVENTS_A_MONTH)
    settle(stage)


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
    invoices = [i for i in stripe.invoices(status="paid") if i["billing_reason"].endswith("cycle")]
    lines = [line for i in invoices for line in i["lines"]["data"] if line["metadata"]]
    [measured] = stage.sql(
        "SELECT count(*) AS n, count(invoiced_on), sum(amount) FROM measurements"
    )
    charged, expected = (
        Decimal(sum(line["amount"] for line in lines)),
        len(TEAM_METERS) * group.count,
    )
    check((len(invoices), len(lines)), (group.count, expected), "Paid renewals and usage lines")
    check(tuple(measured), (expected, expected, charged / 100), "Measured, invoiced and charged")
