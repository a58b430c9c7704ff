"""Usage that had happened, but was on no invoice, at the end of a day; net of tax."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal

from psycopg.rows import args_row
from psycopg.types.json import Jsonb
from pydantic import BaseModel, Field

from onerater.catalog.days import Days, load_days, today
from onerater.catalog.pricebook import load_price_book
from onerater.core.db.bulk import copy_rows, create_temporary_table, text_array
from onerater.core.db.planner import use_indexes
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.rating.raters import Rater
from onerater.reports.report import AsOf, Report, StreamedReport, with_money
from onerater.subscriptions.calendar import usage_period_at
from onerater.subscriptions.loading import load_subscriptions
from onerater.subscriptions.model import Subscription
from onerater.usage.measurements import Measurement
from onerater.usage.measuring import measure
from onerater.usage.periods import UsagePeriod, close_periods_through
from onerater.usage.so_far import unbilled_measurements
from onerater.usage.store.measurements import MEASUREMENT_COLUMNS
from onerater.usage.watermark import latest_seq

_BATCH_SIZE = 2_000
_TOTALS_AGE_MAX = dt.timedelta(minutes=15)
# Larger books wait longer in proportion, which keeps the work under a hundredth of the time.
_SUBSCRIPTIONS_PER_AGE_MAX = 25_000

_COLUMNS = "currency, customer, subscription, issuer, amount, on_hold"
_PRICED = """
    priced (
        currency text COLLATE "C", customer text, subscription text COLLATE "C", issuer text,
        amount numeric, on_hold text)
"""
_Priced = list[tuple[Subscription, Decimal]]


class UnbilledRow(BaseModel):
    currency: str
    customer: str | None = None
    subscription: str | None = None
    issuer: Rater | None = Field(default=None, description="Who holds the subscription today.")
    amount: str | None = None
    on_hold: str | None = Field(default=None, description="Why some usage has no price yet.")


class UnbilledTotals(BaseModel):
    priced_at: dt.datetime
    totals: list[UnbilledRow]


def unbilled_usage(engine: Engine, when: AsOf) -> Report[UnbilledRow]:
    return stream_unbilled_usage(engine, when).collect()


def stream_unbilled_usage(engine: Engine, when: AsOf) -> StreamedReport[UnbilledRow]:
    """Prices every subscription afresh, the largest first. A dashboard wants `unbilled_totals`."""
    day = min(when.as_of or dt.date.max, today(engine))
    totals: list[UnbilledRow] = []

    def summed() -> Iterator[_Priced]:
        sums: dict[str, Decimal] = defaultdict(Decimal)
        for batch in _amounts(engine, day):
            for subscription, amount in batch:
                sums[subscription.currency] += amount
            if not when.totals_only:
                yield batch
        for currency, amount in sorted(sums.items()):
            totals.append(with_money(UnbilledRow, {"currency": currency, "amount": amount}))

    return StreamedReport(UnbilledRow, day, _largest_first(engine, summed()), totals)


def unbilled_totals(engine: Engine) -> UnbilledTotals | None:
    """As last stored by `refresh_unbilled_totals`, if it has ever run."""
    with engine.db.connection() as connection:
        row = connection.execute("SELECT priced_at, totals FROM unbilled_totals").fetchone()
    return UnbilledTotals(**row._asdict()) if row else None


def refresh_unbilled_totals(engine: Engine, age_max: dt.timedelta = _TOTALS_AGE_MAX) -> None:
    """Does nothing while the stored totals are younger than `age_max`, or more on large books."""
    now, stored = engine.now(), unbilled_totals(engine)
    with engine.db.connection() as connection:
        [(estimated_count,)] = connection.execute(
            "SELECT reltuples::bigint FROM pg_class WHERE oid = 'subscriptions'::regclass"
        )
    age_max *= max(1, estimated_count // _SUBSCRIPTIONS_PER_AGE_MAX)
    if stored and abs(now - stored.priced_at) < age_max:
        return
    totals = unbilled_usage(engine, AsOf(totals_only=True)).totals
    with engine.db.connection() as connection:
        connection.execute(
            "INSERT INTO unbilled_totals VALUES (true, %s, %s) ON CONFLICT (is_only_row)"
            " DO UPDATE SET priced_at = excluded.priced_at, totals = excluded.totals",
            [now, Jsonb([total.model_dump() for total in totals])],
        )


def _largest_first(engine: Engine, batches: Iterator[_Priced]) -> Iterator[UnbilledRow]:
    """PostgreSQL sorts them, on disk if need be."""
    with engine.db.connect_apart() as connection:
        create_temporary_table(connection, _PRICED)
        for batch in batches:
            copy_rows(connection, "priced", _COLUMNS, [_row(*pair) for pair in batch])
        with connection.transaction(), connection.cursor("priced") as rows:
            rows.itersize = _BATCH_SIZE
            rows.execute("SELECT * FROM priced ORDER BY currency, amount DESC, subscription")
            for row in rows:
                yield with_money(UnbilledRow, row._asdict())


def _row(s: Subscription, amount: Decimal) -> tuple[object, ...]:
    issuer = "stripe" if s.stripe_sub_id else "onerater"
    return s.currency, s.customer, s.id, issuer, amount, s.rating_hold


def _amounts(engine: Engine, day: dt.date) -> Iterator[_Priced]:
    now, after = engine.now(), ""
    while True:
        with engine.db.transaction() as connection:
            # One snapshot, so that a sweep committing meanwhile is seen whole or not at all.
            connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            use_indexes(connection)
            rows = connection.execute(
                "SELECT id FROM subscriptions WHERE id > %s ORDER BY id LIMIT %s",
                [after, _BATCH_SIZE],
            ).fetchall()
            if not rows:
                return
            subscriptions = load_subscriptions(connection, (row.id for row in rows))
            measurements = unbilled_measurements(connection, subscriptions, now)
            if (end := load_days(connection).end_of(day)) <= now:
                measurements = [each for each in measurements if each.period_end <= end]
                measurements += _invoiced_since(connection, subscriptions, day, end)
                measurements += _running_at(connection, [row.id for row in rows], day, end)
        amounts: dict[str, Decimal] = defaultdict(Decimal)
        for measurement in measurements:
            amounts[measurement.subscription] += measurement.line_amount
        yield [(s, amounts[s.id]) for s in subscriptions if amounts[s.id] or s.rating_hold]
        after = rows[-1].id


def _invoiced_since(
    connection: Connection, subscriptions: Sequence[Subscription], day: dt.date, end: dt.datetime
) -> list[Measurement]:
    return (
        connection.cursor(row_factory=args_row(Measurement))
        .execute(
            f"""
            SELECT {MEASUREMENT_COLUMNS} FROM measurements m
            WHERE subscription = ANY(%(ids)s::text[]) AND period_end <= %(end)s
              AND (SELECT issue_date FROM invoices WHERE id = m.invoiced_on) > %(day)s
              AND NOT EXISTS (SELECT FROM measurements r WHERE r.replaces = m.id)
            """,
            {"ids": text_array(s.id for s in subscriptions), "day": day, "end": end},
        )
        .fetchall()
    )


def _running_at(
    connection: Connection, ids: list[str], day: dt.date, end: dt.datetime
) -> list[Measurement]:
    """The periods that were running then, priced as if they had been cut short there."""
    book, subscriptions = load_price_book(connection), load_subscriptions(connection, ids)
    periods = (
        connection.cursor(row_factory=args_row(UsagePeriod))
        .execute(
            "SELECT subscription, period_start, %(end)s, full_seconds, is_trial FROM usage_periods"
            " WHERE subscription = ANY(%(ids)s::text[])"
            " AND period_start < %(end)s AND period_end > %(end)s",
            {"ids": text_array(ids), "end": end},
        )
        .fetchall()
    )
    watermark = latest_seq(connection)
    for subscription in subscriptions:
        subscription.usage_watermark = watermark
        if subscription.usage_closed_through < end:
            last = usage_period_at(subscription, book, end).end
            for period in close_periods_through(subscription, book, last):
                if period.start < end < period.end:
                    periods.append(replace(period, end=end))
    cut = {(period.subscription, period.start) for period in periods}
    rated = measure(connection, book, subscriptions, periods, watermark, end).measurements
    # East of the seller, the next day's period has begun. A level carried into it costs its whole
    # price from the first instant, though nothing has been used.
    zones = {subscription.id: Days(subscription.timezone) for subscription in subscriptions}
    return [
        m
        for m in rated
        if (m.subscription, m.period_start) in cut
        and m.period_end == end
        and (
            zones[m.subscription].day_of(m.period_start) <= day or not book.meters[m.meter].is_level
        )
    ]
