"""From which period a decision about a price counts. None ever reaches a billed one."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal
from zoneinfo import ZoneInfo

from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_value
from onerater.errors import RefusedError
from onerater.repricing.coming_periods import running_usage_period
from onerater.subscriptions.calendar import INSTANT, next_seat_boundary, seat_period_at
from onerater.subscriptions.model import Subscription

FirstPeriod = Literal["running", "next"]

_BILLED_SEATS = """
    SELECT period_start, period_end FROM invoice_lines
    WHERE subscription = %(id)s AND kind = 'subscription' AND rater = 'onerater'
"""
# A period that is closed but blocked has cost nothing yet.
_BILLED_USAGE = """
    SELECT period_start, period_end FROM usage_periods p
    WHERE subscription = %(id)s AND (is_rated OR EXISTS (
        SELECT FROM measurements m
        WHERE m.subscription = p.subscription AND m.period_start = p.period_start
          AND m.meter = %(meter)s))
"""


def start_from_now(
    subscription: Subscription,
    book: PriceBook,
    plan: str,
    meter: str | None,
    first: FirstPeriod,
    now: datetime,
) -> datetime:
    """Returns the instant at or after which the subscription's periods take a price agreed now."""
    end = subscription.ends_at
    if subscription.stripe_sub_id and end and end <= now and first == "running":
        # If it is moving to us, our first period is running though we have not taken it over yet.
        return end
    if meter is not None:
        running = running_usage_period(subscription, book, now)
        if running is None:
            return max(now, subscription.usage_closed_through)
        # Not the period's end, which Stripe may yet bring forward.
        return running.start if first == "running" else max(now, running.start + INSTANT)
    if subscription.stripe_sub_id or subscription.status == "canceled":
        return max(now, subscription.billed_through)
    if first == "next":
        return next_seat_boundary(subscription, book, now)
    renewed_at = seat_period_at(subscription, book, max(now, subscription.started_at)).start
    return max(renewed_at, _first_unbilled_seats(subscription, book, plan))


def first_unbilled(
    connection: Connection,
    subscription: Subscription,
    book: PriceBook,
    plan: str,
    meter: str | None,
) -> datetime:
    """Returns the instant from which the meter, or else the plan's seats, is not billed yet."""
    if meter is None:
        return _first_unbilled_seats(subscription, book, plan)
    start = subscription.usage_from
    return _billed_through(connection, subscription, meter, start) or start


def refuse_if_billed(
    connection: Connection,
    subscriptions: Sequence[Subscription],
    meter: str | None,
    start: datetime,
) -> None:
    for subscription in subscriptions:
        if through := _billed_through(connection, subscription, meter, start):
            local = through.astimezone(ZoneInfo(subscription.timezone))
            when = f"{local:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
            raise RefusedError(
                f"Periods of {subscription.id} up to {when} are billed at the old price. Start the "
                "new one then, and raise a credit note for any difference."
            )


def _first_unbilled_seats(subscription: Subscription, book: PriceBook, plan: str) -> datetime:
    """Returns the start of the first period in which no seats of the plan are billed.

    A change to the plan that is not invoiced yet is prorated at its period's price.
    """
    through = subscription.billed_through
    billed = seat_period_at(subscription, book, through - INSTANT)
    terms = [subscription.term_at(billed.start - INSTANT), *subscription.terms]
    if any(
        plan in term.plans and term.is_settled
        for term in terms
        if term is terms[0] or term.starts_at >= billed.start
    ):
        return through
    return billed.start


def _billed_through(
    connection: Connection, subscription: Subscription, meter: str | None, start: datetime
) -> datetime | None:
    """Returns the end of the last billed period, among those that start at or after `start`."""
    query = f"""
        SELECT max(period_end) FROM ({_BILLED_USAGE if meter else _BILLED_SEATS}) billed
        WHERE period_start >= %(start)s
    """
    parameters = {"id": subscription.id, "meter": meter, "start": start}
    return find_value(connection, datetime, query, parameters)
