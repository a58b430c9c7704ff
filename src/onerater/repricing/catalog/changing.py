"""Applying a catalog, or backdating a meter's first price, and saying whose bills change."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from pydantic import BaseModel, Field

from onerater.billing.replay.comparing import REPLAY_SECONDS, Replay
from onerater.catalog.model import Catalog
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.core.engine import Engine
from onerater.core.transactions import afterwards
from onerater.repricing.bill_changes import BillChange, Standing, change_since, standing_of
from onerater.repricing.catalog.backdating import Backdating, extend_first_price
from onerater.repricing.catalog.replaying import replay_catalog
from onerater.repricing.catalog.versions import CatalogChange, apply_catalog, repriced_plans
from onerater.usage.parking import reroute_events
from onerater.usage.store.routing_changes import drop_own_routing_changes
from onerater.usage.waiting import PARKED_EVENTS_FEW, take_in_unless_many

# However large the books, only this much is compared, and the rest is counted.
COMPARED_MAX = 200
_COMPARING_SECONDS_MAX = 3

_TAX_KEYS = {"country", "tax_category", "tax_percent", "tax_percent_from"}

# Those with parked events come first, as only their very next invoice can gain whole lines.
# `parked_by_then` is how many events must be taken up to compare them and all before them.
_CANDIDATES = """
    SELECT id, count(*) OVER () AS total,
           sum(events) OVER (ORDER BY events = 0, events, id) AS parked_by_then
    FROM (
        SELECT s.id, coalesce(p.events, 0) AS events FROM subscriptions s
        LEFT JOIN (SELECT customer, count(*) AS events FROM parked_events GROUP BY 1) p
               USING (customer)
        WHERE (s.status <> 'canceled' OR (%(reaches_back)s AND p.events > 0)) AND (
            (%(changes_tax)s AND s.stripe_sub_id IS NULL)
            OR s.id IN (SELECT subscription FROM terms
                        WHERE plan || extra_plans && %(plans)s::text[]
                           OR stripe_prices || metered_prices && %(stripe_prices)s::text[]))) s
    ORDER BY events = 0, events, id LIMIT %(limit)s
"""


class _Candidate(NamedTuple):
    id: str
    total: int
    parked_by_then: Decimal


class Reach(BaseModel):
    bills: list[BillChange] = Field(description="Of the subscriptions compared, those affected.")
    compared: int
    not_compared: int = Field(description="Further subscriptions that may be affected.")


class CatalogOutcome(Reach, CatalogChange):
    replay: Replay | None = Field(
        default=None, description="In a preview that changes prices: the last periods under them."
    )

    def firm_figures(self, previewed_at: datetime) -> dict[str, object]:
        """Returns what confirming must reproduce: not the bills, as time limits their number."""
        return {"differences": self.differences, "keeps_prices": bool(self.kept)}


class BackdatingOutcome(Reach):
    applied: bool
    plan: str
    meter: str
    since: datetime = Field(description="Periods that end after this are billed.")

    def firm_figures(self, previewed_at: datetime) -> dict[str, object]:
        return {"plan": self.plan, "meter": self.meter, "since": self.since}


class _Scope(NamedTuple):
    """Which subscriptions a change may affect."""

    plans: list[str]
    # Those that the catalog names for the first time.
    stripe_prices: list[str]
    changes_tax: bool = False
    reaches_back: bool = False


def change_catalog(
    engine: Engine,
    catalog: Catalog,
    *,
    keep_prices: bool = False,
    replay_seconds: float = REPLAY_SECONDS,
) -> CatalogOutcome:
    with engine.db.connection() as connection:
        old = load_price_book(connection)
    scope, replay = _scope_of(old, catalog), None
    apply = partial(apply_catalog, catalog=catalog, keep_prices=keep_prices)
    reach = _try_out(engine, apply, scope)
    if engine.is_preview and scope.plans and not keep_prices:
        with engine.db.rehearsal() as db, db.connection() as connection:
            apply(replace(engine, db=db))
            replay = replay_catalog(connection, old, scope.plans, engine.now(), replay_seconds)
    change = apply(engine, dry_run=engine.is_preview)
    afterwards(engine, lambda: take_in_unless_many(engine))
    return CatalogOutcome(**dict(change), **dict(reach), replay=replay)


def backdate_price(engine: Engine, request: Backdating) -> BackdatingOutcome:
    """Bills a meter's usage from before the plan priced it, at its first price."""
    scope = _Scope([request.plan], [], reaches_back=True)
    reach = _try_out(engine, lambda trying: extend_first_price(trying, request), scope)
    first = extend_first_price(engine, request)
    afterwards(engine, lambda: take_in_unless_many(engine))
    return BackdatingOutcome(applied=not engine.is_preview, **first._asdict(), **dict(reach))


def _scope_of(book: PriceBook, catalog: Catalog) -> _Scope:
    if not book.versions:
        return _Scope([], [])
    plans = repriced_plans(book, catalog)
    named = {price for plan in catalog.plans.values() for price in plan.stripe_prices}
    named |= {price for meter in catalog.meters.values() for price in meter.stripe_prices}
    new = named.difference(book.plan_of_stripe_price, book.meter_of_stripe_price)
    return _Scope(plans, sorted(new), _differ(book.seller, catalog.seller, _TAX_KEYS))


def _differ(old: BaseModel, new: BaseModel, keys: set[str]) -> bool:
    return any(getattr(old, key) != getattr(new, key) for key in keys)


def _try_out(engine: Engine, operation: Callable[[Engine], object], scope: _Scope) -> Reach:
    """Runs the operation, compares bills before and after, and rolls it back."""
    if not any(scope):
        return Reach(bills=[], compared=0, not_compared=0)
    # What an earlier change has yet to take up is not this one's doing.
    take_in_unless_many(engine)
    with engine.db.rehearsal() as db, db.connection() as connection:
        trying = replace(engine, db=db, is_preview=True)
        parameters = scope._asdict() | {"limit": COMPARED_MAX}
        candidates = fetch_all(connection, _Candidate, _CANDIDATES, parameters, prepare=False)
        names = [row.id for row in candidates if row.parked_by_then <= PARKED_EVENTS_FEW]
        before = _standings_within_time(connection, trying, names)
        operation(trying)
        if before and scope.stripe_prices:
            from onerater.stripe.subscriptions.terms import name_plans  # The SDK is slow to import.

            # As the worker is about to.
            name_plans(connection, load_price_book(connection))
        drop_own_routing_changes(connection, keeping=(each.subscription.id for each in before))
        reroute_events(trying)
        changes = [change_since(connection, trying, standing) for standing in before]
    return Reach(
        bills=[change for change in changes if change],
        compared=len(before),
        not_compared=(candidates[0].total if candidates else 0) - len(before),
    )


def _standings_within_time(
    connection: Connection, engine: Engine, names: Sequence[str]
) -> list[Standing]:
    deadline, standings = time.monotonic() + _COMPARING_SECONDS_MAX, []
    for name in names:
        standings.append(standing_of(connection, engine, name))
        if time.monotonic() > deadline:
            break
    return standings
