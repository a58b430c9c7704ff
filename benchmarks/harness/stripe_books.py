"""Subscriptions that the simulator bills and, if asked for, a year of renewals behind them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from benchmarks.harness.books import (
    EVENTS_A_MONTH,
    MONTH,
    TEAM_METERS,
    Group,
    apply_our_catalog,
    load_events,
)
from benchmarks.harness.results import check, say
from benchmarks.harness.stage import Stage
from onerater.core.engine import Engine
from onerater.rating.periods import Period
from onerater.sandbox.simulator import Quirks, Simulator
from onerater.stripe_sync.events import EVENT_TYPES
from onerater.stripe_sync.webhooks import receive_webhook

SEATS = 5

_CALLS_A_SECOND = 25


class StripeBooks(NamedTuple):
    engine: Engine
    stripe: Simulator
    # Stripe's id of each subscription, and of its customer.
    customers: dict[str, str]


def months_of_history(stage: Stage) -> int:
    return 12 if stage.has_history else 0


@contextmanager
def simulated_books(stage: Stage, group: Group, quirks: Quirks) -> Iterator[StripeBooks]:
    """The clock is left early in the group's period, which has no usage yet."""
    months = months_of_history(stage)
    start = group.period.start - months * MONTH
    # Nothing here lists past events, and they would take most of the simulator's memory.
    with Simulator(start, quirks=quirks, rate_limit=_CALLS_A_SECOND, keep_events=False) as stripe:
        apply_our_catalog(stage)
        books = StripeBooks(_connect(stage, stripe), stripe, _subscribe(stripe, group))
        # Real renewals, so that every table is as the product would have left it.
        for month in range(months):
            say(f"Month {month + 1} of {months}")
            period = Period(start + month * MONTH, start + (month + 1) * MONTH)
            load_events(stage, group, EVENTS_A_MONTH, during=period)
            stripe.advance_to(period.end + timedelta(days=1))
        billed = stage.count("measurements WHERE invoiced_on IS NOT NULL")
        check(billed, months * len(TEAM_METERS) * group.count, "Usage lines of the past")
        yield books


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


def _subscribe(stripe: Simulator, group: Group) -> dict[str, str]:
    say(f"Subscribing {group.count:,} customers")
    price, customers = stripe.create_price(800, id="price_team"), {}
    # The clock stands still until all have subscribed, so that they renew together.
    stripe.manual_webhooks = True
    for number in range(group.count):
        customer = stripe.create_customer(metadata={"onerater_customer": group.id(number)})
        customers[stripe.subscribe(customer, price, SEATS)] = customer
    stripe.manual_webhooks = False
    stripe.deliver_all()
    return customers
