"""The `usage_periods` table: the closed periods. Only whether one is rated ever changes."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple, TypedDict

from onerater.catalog.pricebook import FirstPrice
from onerater.core.db.bulk import as_json, copy_rows, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_pairs, fetch_value, find_one, find_value
from onerater.rating.periods import Period
from onerater.usage.periods import UsagePeriod
from onerater.usage.store.events.arrivals import has_events_of
from onerater.usage.store.events.quantities import Counting

# Every period from the earliest late event onwards, since a late level reading carries forward.
_TO_REOPEN = """
    WITH late AS MATERIALIZED (
        SELECT s.id, least(
            ({earliest_arrival}),
            (SELECT min(v.time) FROM event_voids v
             WHERE v.subscription = s.id AND v.seq > s.seen AND v.seq <= s.watermark)) AS time,
            s.closed_through
        FROM json_to_recordset(%(marks)s)
            AS s (id text, seen bigint, watermark bigint, closed_through timestamptz))
    SELECT p.subscription, p.period_start AS start, p.period_end AS end, p.full_seconds, p.is_trial
    FROM late, LATERAL (
        SELECT * FROM usage_periods p
        WHERE p.subscription = late.id AND p.period_end > late.time OFFSET 0) p
    WHERE late.time < late.closed_through
    UNION
    SELECT subscription, period_start, period_end, full_seconds, is_trial FROM usage_periods
    WHERE subscription = ANY(%(ids)s::text[]) AND NOT is_rated
    ORDER BY 1, 2
"""


class Seen(TypedDict):
    """The watermarks of a subscription's last rating and of this one."""

    id: str
    seen: int
    watermark: int
    closed_through: datetime


class Spending(NamedTuple):
    """What a period's usage came to after discounts."""

    spent: Decimal


class _Unrated(NamedTuple):
    subscription: str
    since: datetime


def store_periods(connection: Connection, periods: Sequence[UsagePeriod]) -> None:
    """Inserts closed periods. The caller saves `usage_closed_through` in the same transaction."""
    copy_rows(
        connection,
        "usage_periods",
        "subscription, period_start, period_end, full_seconds, is_trial, is_rated",
        [(p.subscription, p.start, p.end, p.full_seconds, p.is_trial, p.is_rated) for p in periods],
    )


def save_whether_rated(connection: Connection, periods: Sequence[UsagePeriod]) -> None:
    connection.execute(
        """
        UPDATE usage_periods p SET is_rated = n.is_rated
        FROM json_to_recordset(%s) AS n (subscription text, start timestamptz, is_rated boolean)
        WHERE p.subscription = n.subscription AND p.period_start = n.start
          AND p.is_rated <> n.is_rated
        """,
        [as_json(periods)],
    )


def rate_period_again(
    connection: Connection, subscription: str, start: datetime, end: datetime | None = None
) -> bool:
    """Marks one closed period as unrated, and returns whether there is such a period."""
    return bool(
        connection.execute(
            "UPDATE usage_periods SET is_rated = false"
            " WHERE (subscription, period_start, period_end) = (%s, %s, coalesce(%s, period_end))",
            [subscription, start, end],
        ).rowcount
    )


def rate_again_since(connection: Connection, subscription: str, since: datetime) -> None:
    """Marks the subscription's periods that end after `since` as unrated."""
    connection.execute(
        "UPDATE usage_periods SET is_rated = false"
        " WHERE subscription = %s AND period_end > %s AND is_rated",
        [subscription, since],
    )


def rate_again_for_seats(connection: Connection, subscription: str, since: datetime) -> None:
    """Marks those of them as unrated that were measured with an allowance per seat."""
    connection.execute(
        """
        UPDATE usage_periods p SET is_rated = false
        WHERE subscription = %s AND period_end > %s AND is_rated AND EXISTS (
            SELECT FROM measurements m
            WHERE (m.subscription, m.period_start) = (p.subscription, p.period_start)
              AND m.shares @? '$[*].seats' OFFSET 0)
        """,
        [subscription, since],
    )


def rate_again_for_first_prices(connection: Connection, prices: Iterable[FirstPrice]) -> None:
    """Marks as unrated the periods that these prices reach back to.

    It is for events that a subscription has already, such as a level carried over from another
    plan. Parked events reopen their periods as they are taken up.
    """
    connection.execute(
        f"""
        UPDATE usage_periods p SET is_rated = false
        FROM json_to_recordset(%s) AS f (plan text, meter text, since timestamptz), terms t
        WHERE f.plan = ANY(t.plan || t.extra_plans) AND p.subscription = t.subscription
          AND p.period_end > f.since AND p.is_rated
          AND {has_events_of("t.subscription", "f.meter")}
        """,
        [as_json(price._asdict() for price in prices)],
    )


def periods_to_rate_again(
    connection: Connection, subscriptions: Iterable[str], marks: Iterable[Seen], counting: Counting
) -> list[UsagePeriod]:
    """Returns the subscriptions' unrated periods, and those with news between the marks."""
    query = _TO_REOPEN.format(earliest_arrival=counting.earliest_arrival)
    parameters = {"marks": as_json(marks), "ids": text_array(subscriptions)}
    return fetch_all(connection, UsagePeriod, query, parameters)


def periods_with_spending(
    connection: Connection, subscriptions: Iterable[str]
) -> list[tuple[UsagePeriod, Spending]]:
    """Returns all the subscriptions' closed periods."""
    query = """
        SELECT p.subscription, p.period_start AS start, p.period_end AS end, p.full_seconds,
               p.is_trial, p.is_rated, NULL::timestamptz AS runs_until, (
            SELECT coalesce(sum(m.amount), 0) FROM measurements m
            WHERE (m.subscription, m.period_start) = (p.subscription, p.period_start)
              AND m.stage IN ('usage', 'discount') AND m.replaces IS NULL) AS spent
        FROM usage_periods p WHERE p.subscription = ANY(%s::text[])
    """
    return fetch_pairs(connection, UsagePeriod, Spending, query, [text_array(subscriptions)])


def periods_cut_at(
    connection: Connection, subscriptions: Iterable[str], end: datetime
) -> list[UsagePeriod]:
    """Returns the closed periods that were running at `end`, as if they had ended there."""
    return fetch_all(
        connection,
        UsagePeriod,
        "SELECT subscription, period_start AS start, %(end)s AS end, full_seconds, is_trial"
        " FROM usage_periods WHERE subscription = ANY(%(ids)s::text[])"
        " AND period_start < %(end)s AND period_end > %(end)s",
        {"ids": text_array(subscriptions), "end": end},
    )


def last_period_begun_by(
    connection: Connection, subscription: str, instant: datetime
) -> UsagePeriod | None:
    return find_one(
        connection,
        UsagePeriod,
        "SELECT subscription, period_start AS start, period_end AS end, full_seconds, is_trial"
        " FROM usage_periods WHERE subscription = %s AND period_start <= %s"
        " ORDER BY period_start DESC LIMIT 1",
        [subscription, instant],
    )


def last_closed_periods(
    connection: Connection, subscriptions: Iterable[str], count: int
) -> list[UsagePeriod]:
    """Returns each one's last few that are no trial, oldest first."""
    query = """
        SELECT p.* FROM unnest(%s::text[]) AS s (id), LATERAL (
            SELECT subscription, period_start AS start, period_end AS end, full_seconds, is_trial
            FROM usage_periods WHERE subscription = s.id AND NOT is_trial
            ORDER BY period_start DESC LIMIT %s) p
        ORDER BY 1, 2
    """
    return fetch_all(connection, UsagePeriod, query, [text_array(subscriptions), count])


def closed_periods(connection: Connection, subscription: str) -> list[Period]:
    query = (
        "SELECT period_start AS start, period_end AS end FROM usage_periods"
        " WHERE subscription = %s ORDER BY 1"
    )
    return fetch_all(connection, Period, query, [subscription])


def has_unrated_period(connection: Connection, subscription: str) -> bool:
    query = "SELECT true FROM usage_periods WHERE subscription = %s AND NOT is_rated LIMIT 1"
    return bool(find_value(connection, bool, query, [subscription]))


def count_unrated_periods(connection: Connection, subscription: str) -> int:
    query = "SELECT count(*) FROM usage_periods WHERE subscription = %s AND NOT is_rated"
    return fetch_value(connection, int, query, [subscription])


def unrated_since(connection: Connection, subscriptions: Iterable[str]) -> dict[str, datetime]:
    """Returns the start of each one's first unrated period that is no trial, if it has any."""
    query = (
        "SELECT subscription, min(period_start) AS since FROM usage_periods"
        " WHERE subscription = ANY(%s::text[]) AND NOT is_rated AND NOT is_trial GROUP BY 1"
    )
    return dict(fetch_all(connection, _Unrated, query, [text_array(subscriptions)]))


def rated_through(connection: Connection, subscription: str) -> datetime | None:
    """Returns the end of the last rated period that is no trial."""
    query = (
        "SELECT max(period_end) FROM usage_periods"
        " WHERE subscription = %s AND is_rated AND NOT is_trial"
    )
    return find_value(connection, datetime, query, [subscription])
