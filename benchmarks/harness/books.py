"""A company to measure: a catalog, subscriptions, events and, if asked for, a year behind them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from dateutil.relativedelta import relativedelta

from benchmarks.harness.stage import Stage
from onerater.catalog.pricebook import load_price_book
from onerater.catalog.reader import read_catalog
from onerater.changes.contracts.creating import put_in_force, subscription_from
from onerater.changes.creation import NewSubscription, insert_subscriptions, new_subscription
from onerater.rating.periods import Period, format_time
from onerater.repricing.catalog.versions import apply_catalog
from onerater.subscriptions.contract import Contract
from onerater.subscriptions.customer_details import Customer
from onerater.subscriptions.store.customers import insert_customers
from onerater.usage.parking import reroute_events

CATALOG = """
[seller]
name = "Example Mail GmbH"
street = "1 Example Street"
city = "Berlin"
postcode = "10115"
country = "DE"
vat_id = "DE136695976"
iban = "DE02120300000000202051"
tax_percent = "19"

[meters]
envelopes = { aggregation = "sum" }
mailboxes = { aggregation = "peak" }
gigabytes = { aggregation = "average" }
calls = { aggregation = "count" }
senders = { aggregation = "unique" }
domains = { aggregation = "latest" }

[plans.team]
currency = "EUR"
interval = "month"
seat_price = "8.00"
stripe_prices = ["price_team"]
usage.envelopes.model = "graduated"
usage.envelopes.tiers = [{ up_to = 100, price = "0.02" }, { price = "0.01", flat = "5.00" }]
usage.mailboxes = { model = "unit", price = "0.50" }
usage.gigabytes = { model = "package", size = 10, price = "1.00" }

[addons.sso]
currency = "EUR"
interval = "month"
price = "150.00"

[plans.everything]
currency = "EUR"
interval = "month"
seat_price = "8.00"
usage.envelopes = { model = "unit", price = "0.01" }
usage.mailboxes = { model = "unit", price = "0.01" }
usage.gigabytes = { model = "unit", price = "0.01" }
usage.calls = { model = "unit", price = "0.01" }
usage.senders = { model = "unit", price = "0.01" }
usage.domains = { model = "unit", price = "0.01" }
"""
TEAM_METERS = ("envelopes", "mailboxes", "gigabytes")
EVENTS_A_MONTH = 10
MONTH = relativedelta(months=1)
# From a subscription's id, the further keys of its contract's only phase.
Terms = Callable[[str], dict[str, Any]]

_LOADED_AT_ONCE = 5_000
_ADDRESS = {"street": "2 Example Road", "city": "Bonn", "postcode": "53111", "country": "DE"}

# In order of time, as they would have arrived, so that a subscription's events lie far apart.
_EVENTS = """
    INSERT INTO events (customer, id, subscription, meter, time, received_at, value, label)
    SELECT s.customer, gen_random_uuid(), s.id, meter, time, time,
           CASE WHEN meter <> 'senders' THEN 1 + n * 7919 %% 997 END,
           CASE WHEN meter = 'senders' THEN 'sender-' || n * 7919 %% 250000 END
    FROM generate_series(0, %(each)s::bigint - 1) n,
    LATERAL (SELECT (%(meters)s::text[])[1 + n %% cardinality(%(meters)s::text[])] AS meter,
                    %(start)s + %(length)s * (n::float / %(each)s) AS time) e,
    LATERAL (SELECT id, customer FROM subscriptions
             WHERE starts_with(customer, %(prefix)s) AND n >= 0
               AND abs(hashtext(id) %% %(parts)s) = %(part)s OFFSET 0) s
"""

_ROOM_TO_SORT = "SET LOCAL maintenance_work_mem = '256MB'; "
_EVENT_INDEXES = """
    SELECT coalesce('ALTER TABLE events DROP CONSTRAINT ' || c.conname,
                    'DROP INDEX ' || i.indexrelid::regclass) AS removal,
           coalesce('ALTER TABLE events ADD CONSTRAINT ' || c.conname || ' '
                    || pg_get_constraintdef(c.oid), pg_get_indexdef(i.indexrelid)) AS creation
    FROM pg_index i LEFT JOIN pg_constraint c ON c.conindid = i.indexrelid
    WHERE i.indrelid = 'events'::regclass
"""


class Group(NamedTuple):
    """Customers `prefix-0000000` and up, each with one subscription of the same id."""

    prefix: str
    count: int
    # Its seats are billed and its usage is not. It has ended if the group is due.
    period: Period

    def id(self, number: int) -> str:
        return f"{self.prefix}-{number:07}"

    @property
    def elapsed(self) -> Period:
        return Period(self.period.start, min(self.period.end, datetime.now(UTC)))


def apply_our_catalog(stage: Stage) -> None:
    apply_catalog(stage.engine, read_catalog(CATALOG.encode()))


def load_group(
    stage: Stage,
    count: int,
    *,
    is_due: bool = False,
    prefix: str = "customer",
    plan: str = "team",
    contract: Terms | None = None,
) -> Group:
    """Subscriptions that we bill. With history, load the groups that are not due first."""
    apply_our_catalog(stage)
    recently = stage.engine.now() - timedelta(days=10)
    boundary = datetime(recently.year, recently.month, min(recently.day, 28), tzinfo=UTC)
    start = boundary - MONTH if is_due else boundary
    group = Group(prefix, count, Period(start, start + MONTH))
    if stage.has_history:
        _subscribe(stage, group, plan, start - 12 * MONTH, None, contract)
        year = Period(start - 12 * MONTH, start)
        with without_event_indexes(stage):
            load_events(stage, group, 12 * EVENTS_A_MONTH, during=year)
        # The real sweep, so that the past is one that the audit accepts.
        for sweep in [stage.start("sweep", "--until", format_time(start)) for _ in range(2)]:
            sweep.finish()
    else:
        _subscribe(stage, group, plan, start, format_time(group.period.end), contract)
    return group


def load_events(
    stage: Stage,
    group: Group,
    each: int,
    meters: Sequence[str] = TEAM_METERS,
    during: Period | None = None,
) -> None:
    """`each` events for every subscription, spread evenly over the time and the meters."""
    start, end = during or group.elapsed
    parts = min(group.count, 2)
    chosen = {"prefix": f"{group.prefix}-", "each": each, "meters": list(meters), "parts": parts}
    chosen |= {"start": start, "length": end - start}
    with ThreadPoolExecutor(parts) as pool:
        list(pool.map(lambda part: stage.sql(_EVENTS, chosen | {"part": part}), range(parts)))


@contextmanager
def without_event_indexes(stage: Stage) -> Iterator[None]:
    """Building an index afterwards is several times quicker than keeping it up."""
    indexes = stage.sql(_EVENT_INDEXES)
    for index in indexes:
        stage.sql(index.removal)
    yield
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(stage.sql, [_ROOM_TO_SORT + index.creation for index in indexes]))


def settle(stage: Stage) -> None:
    """Does now what PostgreSQL would otherwise do, for the loading, in the middle of a timing."""
    stage.sql("VACUUM ANALYZE")
    stage.sql("CHECKPOINT")


def _subscribe(
    stage: Stage,
    group: Group,
    plan: str,
    start: datetime,
    billed_through: str | None,
    contract: Terms | None,
) -> None:
    now = stage.engine.now()
    terms = {"plan": plan, "start": format_time(start), "seats": 5}
    for first in range(0, group.count, _LOADED_AT_ONCE):
        ids = [group.id(n) for n in range(first, min(first + _LOADED_AT_ONCE, group.count))]
        customers = [Customer(id=name, name=f"{name} GmbH", **_ADDRESS) for name in ids]
        with stage.engine.db.transaction() as connection:
            book = load_price_book(connection)
            insert_customers(connection, customers, now)
            if contract is None:
                keys = terms | {"billed_through": billed_through}
                requests = [NewSubscription(id=name, customer=name, **keys) for name in ids]
                insert_subscriptions(
                    connection, [new_subscription(book, r, "UTC", now) for r in requests], now
                )
                continue
            files = [
                Contract(
                    subscription=name,
                    customer=name,
                    billed_through=billed_through,
                    phases=[terms | contract(name)],
                )
                for name in ids
            ]
            subscriptions, versions = zip(
                *(subscription_from(file, book, "UTC", now) for file in files), strict=True
            )
            insert_subscriptions(connection, subscriptions, now)
            put_in_force(connection, versions, now)
    reroute_events(stage.engine)
