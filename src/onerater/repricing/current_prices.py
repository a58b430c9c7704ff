"""Bringing subscriptions that keep earlier prices onto the catalog's current ones."""

import time
from datetime import datetime
from typing import Self

from pydantic import BaseModel, Field, model_validator

from onerater.billing.replay.comparing import REPLAY_SECONDS, Comparison, Replay, batches_to_replay
from onerater.billing.replay.costs import Side
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.activity import record_activity
from onerater.core.db.planner import use_indexes
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Id, Input, Text
from onerater.errors import InvalidInputError, RefusedError
from onerater.rating.periods import parse_time
from onerater.subscriptions.calendar import INSTANT, next_seat_boundary, seat_period_at
from onerater.subscriptions.loading import load_subscription, load_subscriptions
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.kept_prices import ids_keeping_prices, set_ends
from onerater.subscriptions.store.subscriptions.locks import lock_rows


class Repricing(Input):
    subscription: Id | None = None
    plan: Text | None = Field(
        default=None, description="Only this plan's prices, or `addon:<id>`; alone, for everyone."
    )
    start: Text | None = Field(
        default=None,
        description="For periods that start from then on; by default, from the next renewal. "
        "A date is the subscription's.",
    )

    @model_validator(mode="after")
    def _names_someone(self) -> Self:
        if not (self.subscription or self.plan):
            raise ValueError("name a subscription or a plan")
        return self


class Repriced(BaseModel):
    applied: bool
    subscriptions: int
    first_start: datetime = Field(description="The current prices are for periods from here on.")
    last_start: datetime = Field(description="The same, for the subscription that gets them last.")
    replay: Replay | None = Field(description="In a preview: the last periods, at those prices.")

    def firm_figures(self, previewed_at: datetime) -> dict[str, object]:
        return {name: value for name, value in self if name != "replay"}


def bring_onto_current_prices(engine: Engine, request: Repricing) -> Repriced:
    """Ends the keeping of prices. It can be asked again, for another start, until that comes."""
    now, deadline = engine.now(), time.monotonic() + REPLAY_SECONDS
    with engine.db.transaction() as connection:
        book, ids = load_price_book(connection), _chosen(connection, request, now)
        comparison, not_replayed, starts = Comparison(connection), len(ids), set[datetime]()
        use_indexes(connection)
        for batch in batches_to_replay(connection, ids, now):
            if not engine.is_preview:
                lock_rows(connection, batch)
            before, ends = load_subscriptions(connection, batch), dict[int, datetime]()
            for s in before:
                starts.add(start := _start(s, book, request.start, now))
                ends |= _ends(s, request.plan, start, now)
            set_ends(connection, ends)
            if engine.is_preview and time.monotonic() < deadline:
                after = load_subscriptions(connection, batch)
                comparison.add(Side(book, before, now), Side(book, after, now))
                not_replayed -= len(batch)
        name = request.subscription
        subject = f"subscription:{name}" if name else f"catalog:{book.version}"
        detail = {"plan": request.plan, "subscriptions": len(ids), "start": min(starts)}
        record_activity(connection, engine, "brought onto current prices", subject, **detail)
    return Repriced(
        applied=not engine.is_preview,
        subscriptions=len(ids),
        first_start=min(starts),
        last_start=max(starts),
        replay=comparison.result(now, not_replayed) if engine.is_preview else None,
    )


def _chosen(connection: Connection, request: Repricing, now: datetime) -> list[str]:
    if ids := ids_keeping_prices(connection, request.subscription, request.plan, now):
        return ids
    prices = "earlier prices" + (f" of {request.plan!r}" if request.plan else "")
    if request.subscription:
        name = load_subscription(connection, request.subscription).id
        raise RefusedError(f"{name!r} keeps no {prices}, or has ended.")
    raise RefusedError(f"No subscription keeps {prices}.")


def _start(s: Subscription, book: PriceBook, asked: str | None, now: datetime) -> datetime:
    """Returns from when periods get the current prices: never one that has begun or is billed."""
    if asked is None:
        renewal = s.current_period_end if s.stripe_sub_id else next_seat_boundary(s, book, now)
        return max(renewal, now)
    if (start := parse_time(asked, s.timezone)) <= now:
        raise InvalidInputError("start must be in the future: a period keeps its prices.")
    if not s.stripe_sub_id and s.billed_through > s.started_at:
        last_billed = seat_period_at(s, book, s.billed_through - INSTANT)
        start = s.billed_through if start <= last_billed.start else start
    return max(start, s.usage_closed_through)


def _ends(s: Subscription, plan: str | None, start: datetime, now: datetime) -> dict[int, datetime]:
    """Returns the new end of each row that has not ended. Only a plan's last can be put off."""
    rows = [k for k in s.kept_prices if plan in (None, k.plan) and not k.has_ended_by(now)]
    ends = {k.id: max(k.starts_at, min(start, k.ends_at or start)) for k in rows}
    last = {k.plan: k for k in rows if k.starts_at != k.ends_at}
    return ends | {k.id: max(k.starts_at, start) for k in last.values()}
