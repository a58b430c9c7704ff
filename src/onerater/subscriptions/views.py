"""Subscriptions as users see them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from onerater.catalog.plans import Feature
from onerater.catalog.pricebook import load_price_book
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.paging import Page
from onerater.errors import NotFoundError
from onerater.rating.money import format_money
from onerater.rating.periods import format_time
from onerater.rating.raters import Rater
from onerater.subscriptions.features import features_of
from onerater.subscriptions.loading import load_subscriptions
from onerater.subscriptions.model import Term, Why
from onerater.subscriptions.store.ownerships import ownerships_of
from onerater.subscriptions.store.subscriptions.reads import search_ids


class TermView(BaseModel):
    starts_at: datetime
    plan: str | None
    seats: int
    addons: dict[str, int]
    is_paused: bool = Field(description="No fee is due.")

    @classmethod
    def of(cls, term: Term) -> "TermView":
        return cls(
            starts_at=term.starts_at,
            plan=term.plan,
            seats=term.seats,
            addons=dict(term.addons),
            is_paused=term.agreed.is_paused,
        )

    @property
    def extras(self) -> str:
        """Words what it has beside its plan and seats, to follow them."""
        addons = f", with {addons_in_words(self.addons)}" if self.addons else ""
        return addons + (", paused" if self.is_paused else "")


def addons_in_words(addons: Mapping[str, int]) -> str:
    return " and ".join(f"{count:,} × {name}" for name, count in sorted(addons.items()))


class OwnershipView(BaseModel):
    rater: Literal["onerater", "stripe", "elsewhere"]
    starts_at: datetime
    ends_at: datetime | None
    stripe_sub_id: str | None


class KeptPricesView(BaseModel):
    plan: str = Field(description="Or an add-on, as `addon:<id>`.")
    catalog_version: int
    starts_at: datetime
    ends_at: datetime | None = Field(description="Periods from here on have the current prices.")


class SubscriptionView(BaseModel):
    id: str
    customer: str
    rater: Rater = Field(description="Who prices the seats today.")
    status: str
    plan: str | None
    seats: int
    addons: dict[str, int]
    features: dict[str, Feature] = Field(description="Of its plan and add-ons; none once it ends.")
    currency: str
    timezone: str
    stripe_sub_id: str | None
    started_at: datetime
    trial_end: datetime | None
    ends_at: datetime | None
    credit_unused: bool = Field(description="The seats' unused time is given back at the end.")
    bill_on_first_of_month: bool
    fees_in_arrears: bool
    billed_through: datetime
    current_period_end: datetime
    usage_from: datetime
    set_aside: Why | None
    set_aside_reason: str | None
    po_number: str | None
    spend_threshold: str | None = Field(description="Usage is invoiced once it comes to this.")
    scheduled: TermView | None = Field(description="The next change that is still to come.")
    terms: list[TermView]
    ownerships: list[OwnershipView]
    kept_prices: list[KeptPricesView] = Field(description="Earlier prices that it still has.")


_COPIED = set(SubscriptionView.model_fields) - {
    "rater",
    "spend_threshold",
    "credit_unused",
    "plan",
    "seats",
    "addons",
    "features",
    "bill_on_first_of_month",
    "scheduled",
    "terms",
    "ownerships",
    "kept_prices",
}


def agreed_terms(view: SubscriptionView) -> dict[str, object]:
    """Returns what a person can change about it."""
    later = view.scheduled
    return {
        "plan": view.plan,
        "seats": view.seats,
        "addons": addons_in_words(view.addons) or None,
        "scheduled_change": later
        and f"{later.seats} on {later.plan}{later.extras} from {format_time(later.starts_at)}",
        "ends_at": view.ends_at,
        "credit_unused": view.credit_unused,
        "spend_threshold": view.spend_threshold,
        "hold": view.set_aside_reason if view.set_aside == "held" else None,
    }


def get_subscription(engine: Engine, subscription_id: str) -> SubscriptionView:
    with engine.db.connection() as connection:
        if found := view_subscriptions(connection, [subscription_id], engine.now()):
            return found[0]
    raise NotFoundError(f"There is no subscription {subscription_id!r}.")


def list_subscriptions(
    engine: Engine,
    *,
    customer: str | None = None,
    rater: Rater | None = None,
    status: str | None = None,
    set_aside: bool = False,
    search: str | None = None,
    after: str | None = None,
    limit: int = 100,
) -> Page[SubscriptionView]:
    with engine.db.connection() as connection:
        ids = search_ids(
            connection,
            limit=limit + 1,
            after=after,
            customer=customer,
            rater=rater,
            status=status,
            set_aside=set_aside,
            search=search,
        )
        items = view_subscriptions(connection, ids[:limit], engine.now())
    return Page[SubscriptionView](items=items, next=items[-1].id if len(ids) > limit else None)


def view_subscriptions(
    connection: Connection, ids: Sequence[str], now: datetime
) -> list[SubscriptionView]:
    ownerships = defaultdict(list)
    for row in ownerships_of(connection, ids):
        ownerships[row.subscription].append(OwnershipView(**row._asdict()))
    views, book = [], load_price_book(connection)
    for subscription in load_subscriptions(connection, ids):
        if end := subscription.ends_at:
            first, *later = subscription.terms
            subscription.terms = [first, *(term for term in later if term.starts_at < end)]
        current, threshold = subscription.term_at(now), subscription.spend_threshold
        terms = [TermView.of(term) for term in subscription.terms]
        has_ended = subscription.status == "canceled" or (end is not None and end <= now)
        views.append(
            SubscriptionView(
                **{name: getattr(subscription, name) for name in _COPIED},
                rater="stripe" if subscription.stripe_sub_id else "onerater",
                credit_unused=subscription.credit_unused_seats,
                spend_threshold=format_money(threshold, subscription.currency)
                if threshold
                else None,
                plan=current.plan,
                seats=current.seats,
                addons=dict(current.addons),
                features={} if has_ended else features_of(current, book),
                bill_on_first_of_month=subscription.prorated_start is not None,
                scheduled=next(iter(terms[subscription.terms.index(current) + 1 :]), None),
                terms=terms,
                ownerships=ownerships[subscription.id],
                kept_prices=[
                    KeptPricesView(**kept._asdict())
                    for kept in subscription.kept_prices
                    if not kept.has_ended_by(max(now, kept.starts_at))
                ],
            )
        )
    return views
