"""Cumulative rating: the price of all usage now known, less what was measured before.

`measure` only reads, so a preview and the real thing share it; `store_rating` writes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

from psycopg.rows import args_row

from onerater.catalog.pricebook import PriceBook
from onerater.core.db.bulk import as_json, text_array
from onerater.core.db.pool import Connection
from onerater.rating.money import EXACT, round_for_stripe, round_money
from onerater.rating.prices import UsagePrice
from onerater.subscriptions.model import Subscription
from onerater.usage.measurements import Measurement, new_measurement_id
from onerater.usage.periods import UsagePeriod
from onerater.usage.pricing import Stretch, cost_of, meters_ever_priced, price_period
from onerater.usage.quantities import FROM_EVENTS, Counting, Window, read_quantities
from onerater.usage.store.measurements import store_measurements
from onerater.usage.store.usage_periods import store_periods

_ZERO = Decimal(0)


@dataclass
class Rating:
    closing: Sequence[UsagePeriod]
    # Periods closed earlier that had to be looked at again.
    reopened: Sequence[UsagePeriod]
    measurements: list[Measurement] = field(default_factory=list)
    # Subscriptions that may hold events for a meter that the period turned out not to price.
    to_reroute: set[str] = field(default_factory=set)


class _Measured(NamedTuple):
    """What the earlier measurements of one meter and period add up to."""

    parts: int = 0
    quantity: Decimal = _ZERO
    amount: Decimal = _ZERO
    credit_left: Decimal = _ZERO
    price: tuple[object, ...] = ()
    shares: list[dict[str, Any]] | None = None


_NOTHING_MEASURED = _Measured()

# Every period from the earliest late event onwards, since a late level reading carries forward.
_PERIODS_TO_REOPEN = """
    WITH late AS MATERIALIZED (
        SELECT s.id, least(
            ({earliest_arrival}),
            (SELECT min(v.time) FROM event_voids v
             WHERE v.subscription = s.id AND v.seq > s.seen AND v.seq <= s.watermark)) AS time,
            s.closed_through
        FROM json_to_recordset(%(marks)s)
            AS s (id text, seen bigint, watermark bigint, closed_through timestamptz))
    SELECT p.subscription, p.period_start, p.period_end, p.full_seconds, p.is_trial
    FROM late, LATERAL (
        SELECT * FROM usage_periods p
        WHERE p.subscription = late.id AND p.period_end > late.time OFFSET 0) p
    WHERE late.time < late.closed_through
    UNION
    SELECT subscription, period_start, period_end, full_seconds, is_trial FROM usage_periods
    WHERE subscription = ANY(%(ids)s::text[]) AND NOT is_rated
    ORDER BY 1, 2
"""

_MEASURED = """
    SELECT m.subscription, m.period_start, m.meter, max(m.part) AS parts,
           sum(m.quantity) FILTER (WHERE counts) AS quantity,
           sum(m.amount) FILTER (WHERE counts) AS amount,
           coalesce(sum(credited) FILTER (WHERE counts), 0)
               - sum(m.already_credited) FILTER (WHERE counts) AS credit_left,
           (array_agg(m.plan ORDER BY m.part DESC))[1] AS plan,
           (array_agg(m.catalog_version ORDER BY m.part DESC))[1] AS catalog_version,
           (array_agg(m.negotiated_price ORDER BY m.part DESC))[1] AS negotiated_price,
           (array_agg(m.shares ORDER BY m.part DESC))[1] AS shares
    FROM json_to_recordset(%s) AS p (subscription text, start timestamptz)
    JOIN measurements m ON m.subscription = p.subscription AND m.period_start = p.start,
    LATERAL (SELECT
        NOT EXISTS (SELECT FROM measurements r WHERE r.replaces = m.id) AS counts,
        (SELECT -sum(c.amount) FROM invoice_lines l
         JOIN invoice_lines c ON (c.adjusts_invoice, c.adjusts_position) = (l.invoice, l.position)
         JOIN invoices note ON note.id = c.invoice AND note.status <> 'void'
         WHERE l.measurement = m.id) AS credited) facts
    GROUP BY 1, 2, 3
"""


def measure(
    connection: Connection,
    book: PriceBook,
    subscriptions: Sequence[Subscription],
    closing: Sequence[UsagePeriod],
    watermark: int,
    now: datetime,
    counting: Counting = FROM_EVENTS,
) -> Rating:
    """Rates the periods in `closing`, and any closed before that are unrated or have late usage."""
    by_id = {subscription.id: subscription for subscription in subscriptions}
    reopened = periods_to_reopen(connection, subscriptions, closing, watermark, counting)
    rating = Rating(closing, reopened)
    measured = _measured_before(connection, rating.reopened)
    windows: list[Window] = []
    terms: list[tuple[Window, list[Stretch], _Measured]] = []
    for period in (*rating.reopened, *closing):
        subscription = by_id[period.subscription]
        pricing = price_period(subscription, book, period.start, period.end)
        period.is_rated = period.is_trial or pricing.hold is None
        if period.is_trial or pricing.whole_hold:
            continue
        if len(pricing.prices) < len(meters_ever_priced(subscription, book)):
            rating.to_reroute.add(subscription.id)
        earlier = measured.get((period.subscription, period.start), {})
        ours = (pricing.prices.keys() | earlier.keys()) - pricing.rated_by_stripe
        for meter in sorted(ours.difference(pricing.meter_holds)):
            stretches = pricing.prices.get(meter, [])
            window = Window(
                book.meters[meter].aggregation,
                subscription.id,
                meter,
                period.start,
                period.end,
                period.full_seconds,
                subscription.usage_watermark,
            )
            # Each stretch needs the running total at its end.
            for stretch in stretches[:-1]:
                windows.append(window._replace(end=stretch.until, is_cut=True))
            if stretches:
                windows.append(window)
            terms.append((window, stretches, earlier.get(meter, _NOTHING_MEASURED)))
    quantities = iter(read_quantities(connection, windows, counting))
    for window, stretches, before in terms:
        totals = [next(quantities) for _ in stretches]
        subscription = by_id[window.subscription]
        if measurement := _difference(subscription, window, stretches, totals, before, now):
            rating.measurements.append(measurement)
    return rating


def store_rating(
    connection: Connection, subscriptions: Sequence[Subscription], rating: Rating
) -> None:
    """For callers that have nothing else to save on the subscriptions' rows."""
    store_rated_periods(connection, rating)
    store_measurements(connection, rating.measurements)
    connection.execute(
        """
        UPDATE subscriptions s SET usage_closed_through = n.through, usage_watermark = n.watermark
        FROM json_to_recordset(%s) AS n (id text, through timestamptz, watermark bigint)
        WHERE s.id = n.id AND s.id = ANY(%s::text[])
        """,
        [
            as_json(
                {"id": s.id, "through": s.usage_closed_through, "watermark": s.usage_watermark}
                for s in subscriptions
            ),
            text_array(s.id for s in subscriptions),
        ],
    )


def store_rated_periods(connection: Connection, rating: Rating) -> None:
    """The caller saves the measurements and the subscriptions' progress in this transaction."""
    store_periods(connection, rating.closing)
    if rating.reopened:
        connection.execute(
            """
            UPDATE usage_periods p SET is_rated = n.is_rated
            FROM json_to_recordset(%s) AS n (subscription text, start timestamptz, is_rated boolean)
            WHERE p.subscription = n.subscription AND p.period_start = n.start
              AND p.is_rated <> n.is_rated
            """,
            [as_json(rating.reopened)],
        )
    if rating.to_reroute:
        connection.execute(
            "INSERT INTO routing_changes (subscription) SELECT unnest(%s::text[])",
            [text_array(rating.to_reroute)],
        )


def periods_to_reopen(
    connection: Connection,
    subscriptions: Sequence[Subscription],
    closing: Sequence[UsagePeriod],
    watermark: int,
    counting: Counting,
) -> list[UsagePeriod]:
    """Also moves each subscription's watermark, in memory."""
    stored_through = {period.subscription: period.start for period in reversed(closing)}
    marks = []
    for subscription in subscriptions:
        seen = subscription.usage_watermark
        # Another rater may have used a later watermark while we waited for the row.
        subscription.usage_watermark = max(seen, watermark)
        closed_through = stored_through.get(subscription.id, subscription.usage_closed_through)
        if closed_through > subscription.usage_from and watermark > seen:
            marks.append(
                {
                    "id": subscription.id,
                    "seen": seen,
                    "watermark": watermark,
                    "closed_through": closed_through,
                }
            )
    parameters = {"marks": as_json(marks), "ids": text_array(s.id for s in subscriptions)}
    cursor = connection.cursor(row_factory=args_row(UsagePeriod))
    query = _PERIODS_TO_REOPEN.format(earliest_arrival=counting.earliest_arrival)
    return cursor.execute(query, parameters).fetchall()


def _measured_before(
    connection: Connection, periods: Sequence[UsagePeriod]
) -> dict[tuple[str, datetime], dict[str, _Measured]]:
    measured: dict[tuple[str, datetime], dict[str, _Measured]] = {}
    for row in connection.execute(_MEASURED, [as_json(periods)]) if periods else ():
        price = (row.plan, row.catalog_version, row.negotiated_price)
        measured.setdefault((row.subscription, row.period_start), {})[row.meter] = _Measured(
            row.parts, row.quantity, row.amount, max(row.credit_left, _ZERO), price, row.shares
        )
    return measured


def _difference(
    subscription: Subscription,
    window: Window,
    stretches: list[Stretch],
    totals: list[Decimal],
    before: _Measured,
    now: datetime,
) -> Measurement | None:
    source: tuple[str | None, int | None, int | None] = (None, None, None)
    for stretch in stretches:
        source = stretch[2:] if stretch.price else source
    quantity = totals[-1] if totals else _ZERO
    shares = list(map(_share, stretches, totals)) if len(stretches) > 1 else None
    # What was adopted after a restore names no price, and may have had one that is now lost.
    if quantity == before.quantity and (
        not any(before.price) or (source, shares) == (before.price, before.shares)
    ):
        return None
    rounded = round_for_stripe if subscription.stripe_sub_id else round_money
    amount = rounded(cost_of(stretches, totals), subscription.currency)
    if before.parts:
        # Parts rated before a move to Stripe may be finer than Stripe's step.
        amount = rounded(amount - before.amount, subscription.currency)
    if quantity == before.quantity and not amount:
        return None
    unit_price = None
    if len(stretches) == 1 and (price := stretches[0].price):
        unit_price = _plain_rate(price, before.quantity, quantity, amount, subscription.currency)
    return Measurement(
        new_measurement_id(now),
        subscription.id,
        window.meter,
        window.start,
        window.end,
        before.parts + 1,
        quantity - before.quantity,
        amount,
        min(-amount, before.credit_left) if amount < 0 else _ZERO,
        subscription.currency,
        *source,
        window.watermark,
        now,
        shares=shares,
        unit_price=unit_price,
    )


def _plain_rate(
    price: UsagePrice, before: Decimal, total: Decimal, amount: Decimal, currency: str
) -> Decimal | None:
    """The one price that, times the quantity added, gives the amount; if there is such a price."""
    steps = price.steps(max(before, total))
    rate = steps[-1].unit_price if steps else _ZERO
    is_plain = rate and round_money(EXACT.multiply(rate, total - before), currency) == amount
    return rate if is_plain else None


def _share(stretch: Stretch, total: Decimal) -> dict[str, Any]:
    return {
        "until": stretch.until.astimezone(UTC).isoformat(),
        "total": f"{total:f}",
        "plan": stretch.plan,
        "catalog_version": stretch.catalog_version,
        "negotiated_price": stretch.negotiated_price,
    }
