"""`customer.subscription.updated` over HTTP to two `serve` processes, and to dj-stripe's two.

Every event is a real change, which the receiver reads back from a stand-in for Stripe: in turn
a renewal and a change of seats. Both receivers get the same events, in alternate runs.
With `--history`, ours has first followed the subscriptions through a year on the simulator.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from uuid import uuid4

import psycopg

from benchmarks.harness.books import MONTH, Group, apply_our_catalog, settle
from benchmarks.harness.processes import cpu_seconds
from benchmarks.harness.results import Figure, check
from benchmarks.harness.stage import Stage
from benchmarks.harness.stand_in import API_KEY, SECRET, START, StandIn, standing_in
from benchmarks.harness.stripe_books import months_of_history, simulated_books
from benchmarks.harness.traffic import Replies, exchange
from benchmarks.peers import serving_peer
from onerater.rating.periods import Period
from onerater.sandbox.simulator import Quirks

_SUBSCRIPTIONS = 500
_RENEWALS = 2
_CLIENTS = 4

_FOLLOWED = """
    SELECT count(*), (SELECT count(*) FROM usage_periods) AS periods
    FROM subscriptions s WHERE current_period_start = to_timestamp(%s) AND %s = (
        SELECT seats FROM terms WHERE subscription = s.id ORDER BY starts_at DESC LIMIT 1)
"""
_MIRRORED = """
    SELECT count(*) FROM djstripe_subscriptionitem
    WHERE (stripe_data->>'current_period_start')::bigint = %s
      AND (stripe_data->>'quantity')::integer = %s
"""


@dataclass
class _Receiver:
    name: str
    path: str
    ports: list[int]
    process_ids: list[int]
    replies: Replies = field(default_factory=Replies)
    database_seconds: float = 0
    stripe_calls: int = 0

    @property
    def rate(self) -> float:
        return len(self.replies.waits) / self.replies.seconds

    def send(self, requests: list[bytes], replies: Replies) -> None:
        before = sum(map(cpu_seconds, self.process_ids))
        exchange(self.ports * (_CLIENTS // len(self.ports)), requests, replies)
        replies.server_cpu_seconds += sum(map(cpu_seconds, self.process_ids)) - before

    def figures(self) -> Iterator[Figure]:
        each = 1000 / len(self.replies.waits)
        yield Figure(self.name, self.rate, "events/s")
        yield Figure(f"{self.name}: CPU", each * self.replies.server_cpu_seconds, "ms/event")
        yield Figure(f"{self.name}: CPU of PostgreSQL", each * self.database_seconds, "ms/event")
        calls = self.stripe_calls / len(self.replies.waits)
        yield Figure(f"{self.name}: reads from Stripe", calls, "calls/event")


def run(stage: Stage) -> Iterator[Figure]:
    count = stage.scaled(_SUBSCRIPTIONS)
    apply_our_catalog(stage)
    months = months_of_history(stage)
    with ExitStack() as stack:
        stripe = stack.enter_context(standing_in(_customers(stage, count), months))
        receivers = [_start_ours(stage, stack, stripe)]
        if stage.has_peers:
            endpoint = str(uuid4())
            port, process_id, peer_url = stack.enter_context(
                serving_peer(stage, "djstripe_webhooks", stripe.url, API_KEY, SECRET, endpoint)
            )
            receivers.append(_Receiver("dj-stripe", f"/webhook/{endpoint}/", [port], [process_id]))
        _send_changes(stage, stripe, receivers)
        latest = [stripe.period_start(), stripe.seats]
        [followed] = stage.sql(_FOLLOWED, latest)
        periods = count * (months + _RENEWALS)
        check(tuple(followed), (count, periods), "Subscriptions and closed periods")
        for receiver in receivers:
            yield from receiver.figures()
        if stage.has_peers:
            with psycopg.connect(peer_url) as connection:
                check(connection.execute(_MIRRORED, latest).fetchone(), (count,), "Mirrored")
            ratio = receivers[0].rate / receivers[1].rate
            yield Figure("against dj-stripe", ratio, "times", at_least=2)


def _customers(stage: Stage, count: int) -> dict[str, str]:
    if not stage.has_history:
        return {f"sub_{number}": f"cus_{number}" for number in range(count)}
    start = START + months_of_history(stage) * MONTH
    group = Group("stripe", count, Period(start, start + MONTH))
    with simulated_books(stage, group, Quirks()) as books:
        return books.customers


def _start_ours(stage: Stage, stack: ExitStack, stripe: StandIn) -> _Receiver:
    settings = {
        "ONERATER_STRIPE_API_BASE": stripe.url,
        "ONERATER_STRIPE_API_KEY": API_KEY,
        "ONERATER_STRIPE_WEBHOOK_SECRET": SECRET,
        "ONERATER_STRIPE_RATE_LIMIT": "0",
    }
    # A worker would find the renewals before their webhooks came.
    apis = [stack.enter_context(stage.serve("--no-worker", **settings)) for _ in range(2)]
    ports, process_ids = [api.port for api in apis], [api.command.process.pid for api in apis]
    return _Receiver("onerater", "/webhooks/stripe", ports, process_ids)


def _send_changes(stage: Stage, stripe: StandIn, receivers: list[_Receiver]) -> None:
    names = list(stripe.customers)
    for receiver in receivers:
        # The first goes alone, or dj-stripe's workers race to mirror the price.
        for some in (names[:1], names[1:]):
            receiver.send([stripe.webhook(receiver.path, "created", n) for n in some], Replies())
    settle(stage)
    for months, seats in [(1, 0), (0, 1)] * _RENEWALS:
        stripe.month, stripe.seats = stripe.month + months, stripe.seats + seats
        for receiver in receivers:
            requests = [stripe.webhook(receiver.path, "updated", name) for name in names]
            stripe.paths_read.clear()
            before = stage.server.cpu_seconds()
            receiver.send(requests, receiver.replies)
            receiver.database_seconds += stage.server.cpu_seconds() - before
            receiver.stripe_calls += len(stripe.paths_read)
