"""Ending a subscription that we bill. The sweep raises its final invoice."""

from datetime import datetime

from pydantic import Field

from onerater.billing.preview import LOOK_AHEAD_MAX
from onerater.catalog.pricebook import PriceBook
from onerater.changes.applying import apply_change, recorded
from onerater.changes.contracts.rest_of_term import RestOfTerm, committed_term
from onerater.changes.outcome import Outcome
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Input, Text
from onerater.errors import RefusedError
from onerater.rating.periods import format_time, parse_time
from onerater.subscriptions.calendar import next_seat_boundary
from onerater.subscriptions.loading import load_subscription
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.charges import delete_charge_for_early_end
from onerater.subscriptions.store.subscriptions.dates import set_end
from onerater.subscriptions.store.terms import delete_unsettled_terms


class Cancellation(Input):
    when: Text = Field(default="period_end", description="period_end, now, or a date or time.")
    credit_unused: bool = Field(default=False, description="Give back the fees' unused time.")
    rest_of_term: RestOfTerm = None


def cancel_subscription(engine: Engine, subscription_id: str, request: Cancellation) -> Outcome:
    def change(
        connection: Connection, subscription: Subscription, book: PriceBook, now: datetime
    ) -> datetime:
        end = _end_asked_for(subscription, book, request.when, now)
        committed = committed_term(connection, engine, book, subscription)
        detail = request.model_dump(exclude_none=True)
        with recorded(connection, engine, "canceled", subscription.id, ends_at=end, **detail):
            set_end(connection, subscription.id, end, credit_unused=request.credit_unused)
            # A change that is still to come stays, in case the cancellation is taken back.
            # So does every phase of a contract.
            if subscription.contract is None:
                delete_unsettled_terms(connection, subscription.id, end, now)
        if committed:
            ended = load_subscription(connection, subscription.id)
            committed.settle_early_end(ended, request.rest_of_term)
        return end

    return apply_change(engine, subscription_id, change)


def resume_subscription(engine: Engine, subscription_id: str) -> Outcome:
    """Takes back a cancellation whose final invoice has not been raised."""

    def change(
        connection: Connection, subscription: Subscription, book: PriceBook, now: datetime
    ) -> datetime:
        if subscription.ends_at is None:
            raise RefusedError(f"{subscription.id!r} is not set to end.")
        with recorded(connection, engine, "resumed", subscription.id):
            set_end(connection, subscription.id, None, credit_unused=False)
            delete_charge_for_early_end(connection, subscription.id)
        return subscription.billed_through

    return apply_change(engine, subscription_id, change)


def _end_asked_for(
    subscription: Subscription, book: PriceBook, when: str, now: datetime
) -> datetime:
    if when == "period_end":
        return next_seat_boundary(subscription, book, now)
    # Usage that starts only later is no obstacle; usage periods already closed are.
    is_closed = subscription.usage_closed_through > subscription.usage_from
    earliest = max(
        subscription.usage_closed_through if is_closed else subscription.started_at,
        subscription.billed_early_through or subscription.started_at,
        *(term.starts_at for term in subscription.terms if term.is_settled),
    )
    if when == "now":
        return max(now, earliest)
    end = parse_time(when, subscription.timezone)
    if end < earliest:
        raise RefusedError(
            f"{subscription.id!r} is settled up to {format_time(earliest)}: end it then or later, "
            "and raise a credit note for anything before."
        )
    if end > now + LOOK_AHEAD_MAX:
        raise RefusedError("An end can be set at most five years ahead.")
    return end
