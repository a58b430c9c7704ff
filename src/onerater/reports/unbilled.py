"""Usage and fees in arrears that were on no invoice at the end of a day; net of tax."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from decimal import Decimal
from itertools import chain

from pydantic import BaseModel, Field

from onerater.catalog.days import load_days, today
from onerater.core.db.planner import use_indexes
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_value
from onerater.core.db.snapshots import read_one_snapshot
from onerater.core.engine import Engine
from onerater.journal.store.closings import closed_through
from onerater.rating.money import format_money
from onerater.rating.raters import Rater
from onerater.reports.accrued_fees import accrued_fees
from onerater.reports.past_days import PastDays
from onerater.reports.report import AsOf, MoneyRow, Report, StreamedReport
from onerater.reports.store.frozen_reports import add_frozen_report
from onerater.reports.store.frozen_unbilled import store_unbilled, stream_unbilled
from onerater.reports.store.priced import (
    Priced,
    create_priced,
    largest_first,
    priced_rows,
    store_priced,
)
from onerater.reports.store.unbilled_totals import StoredTotals, find_totals, store_totals
from onerater.subscriptions.loading import load_subscriptions
from onerater.subscriptions.store.subscriptions.reads import search_ids
from onerater.usage.prepaid.drawing import Drawing
from onerater.usage.so_far import unbilled_measurements

_BATCH_SIZE = 2_000
_TOTALS_AGE_MAX = dt.timedelta(minutes=15)
# Larger books wait longer in proportion, which keeps the work under a hundredth of the time.
_SUBSCRIPTIONS_PER_AGE_MAX = 25_000


class UnbilledRow(MoneyRow):
    customer: str | None = None
    subscription: str | None = None
    issuer: Rater | None = Field(default=None, description="Who bills the subscription today.")
    amount: str | None = None
    on_hold: str | None = Field(default=None, description="Why some usage has no price yet.")


class UnbilledTotals(BaseModel):
    priced_at: dt.datetime
    totals: list[UnbilledRow]


def unbilled_usage(engine: Engine, when: AsOf) -> Report[UnbilledRow]:
    return stream_unbilled_usage(engine, when).collect()


def stream_unbilled_usage(engine: Engine, when: AsOf) -> StreamedReport[UnbilledRow]:
    """Reports the largest first. It prices every subscription afresh, unless the day is closed.

    A dashboard wants `unbilled_totals`.
    """
    day = min(when.as_of or dt.date.max, today(engine))
    totals: list[UnbilledRow] = []

    def summed() -> Iterator[list[Priced]]:
        sums: dict[str, Decimal] = defaultdict(Decimal)
        for batch in _amounts_on(engine, day):
            for row in batch:
                sums[row.currency] += row.amount
            if not when.totals_only:
                yield batch
        for currency, amount in sorted(sums.items()):
            totals.append(UnbilledRow(currency=currency, amount=format_money(amount, currency)))

    return StreamedReport(UnbilledRow, day, _largest_first(engine, summed()), totals)


def unbilled_totals(engine: Engine) -> UnbilledTotals | None:
    """Returns what `refresh_unbilled_totals` last stored, if it has ever run."""
    with engine.db.connection() as connection:
        row = find_totals(connection)
    return UnbilledTotals(**row._asdict()) if row else None


def refresh_unbilled_totals(engine: Engine, age_max: dt.timedelta = _TOTALS_AGE_MAX) -> None:
    """Prices the totals again once they are older than `age_max`, or more on large books."""
    now, stored = engine.now(), unbilled_totals(engine)
    with engine.db.connection() as connection:
        query = "SELECT reltuples::bigint FROM pg_class WHERE oid = 'subscriptions'::regclass"
        estimated_count = fetch_value(connection, int, query)
    age_max *= max(1, estimated_count // _SUBSCRIPTIONS_PER_AGE_MAX)
    if stored and abs(now - stored.priced_at) < age_max:
        return
    totals = unbilled_usage(engine, AsOf(totals_only=True)).totals
    with engine.db.connection() as connection:
        store_totals(connection, StoredTotals(now, [total.model_dump() for total in totals]))


def freeze_unbilled(engine: Engine, day: dt.date) -> None:
    """Keeps the day's rows, unless it has some already."""
    with engine.db.connect_apart() as connection, connection.transaction():
        if add_frozen_report(connection, "unbilled", day):
            for batch in _amounts(engine, day):
                store_unbilled(connection, day, batch)


def _amounts_on(engine: Engine, day: dt.date) -> Iterator[list[Priced]]:
    with engine.db.connection() as connection:
        closed = closed_through(connection)
    if closed is None or closed < day:
        yield from _amounts(engine, day)
        return
    # A closing keeps only the ends of months and its own day. Any other is kept when first read.
    freeze_unbilled(engine, day)
    with engine.db.transaction() as connection:
        yield from stream_unbilled(connection, day)


def _largest_first(engine: Engine, batches: Iterator[list[Priced]]) -> Iterator[UnbilledRow]:
    with engine.db.connect_apart() as connection:
        create_priced(connection)
        for batch in batches:
            store_priced(connection, batch)
        with connection.transaction(), closing(largest_first(connection, _BATCH_SIZE)) as pages:
            for row in chain.from_iterable(pages):
                yield UnbilledRow(**row._asdict())


def _amounts(engine: Engine, day: dt.date) -> Iterator[list[Priced]]:
    now, after, drawing = engine.now(), "", Drawing(foreseen={})
    while True:
        with engine.db.transaction() as connection:
            # One snapshot, so that a sweep committing meanwhile is seen whole or not at all.
            read_one_snapshot(connection)
            use_indexes(connection)
            if not (ids := search_ids(connection, limit=_BATCH_SIZE, after=after)):
                return
            if load_days(connection).end_of(day) <= now:
                past = PastDays(connection, ids, now, drawing)
                batch = past.unbilled(past.still_running(day))
            else:
                batch = _so_far(connection, ids, day, now, drawing)
        yield batch
        after = ids[-1]


def _so_far(
    connection: Connection, ids: Sequence[str], day: dt.date, now: dt.datetime, drawing: Drawing
) -> list[Priced]:
    subscriptions = load_subscriptions(connection, ids)
    measurements = unbilled_measurements(
        connection, subscriptions, now, shortfalls_through=now, drawing=drawing
    )
    amounts = defaultdict(Decimal, accrued_fees(connection, subscriptions, day, now))
    for measurement in measurements:
        amounts[measurement.subscription] += measurement.line_amount
    return priced_rows(subscriptions, amounts)
