"""A subscription as billing sees it: its row, its dated terms and its customer's own prices."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any

from psycopg.rows import args_row, tuple_row

from onerater.catalog.agreements import IN_ORDER_OF_DECISION, NegotiatedPrice, decided_for, standing
from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.errors import NotFoundError


@dataclass(slots=True)
class Term:
    id: int
    starts_at: datetime
    plan: str | None
    seats: int
    anchor: datetime
    is_settled: bool
    metered_prices: list[str]
    extra_plans: Sequence[str] = ()

    @property
    def plans(self) -> tuple[str, ...]:
        """More than one only where Stripe has several products on the subscription."""
        return (self.plan, *self.extra_plans) if self.plan else tuple(self.extra_plans)


@dataclass(slots=True)
class Subscription:
    """The schema explains each column."""

    id: str
    customer: str
    currency: str
    timezone: str
    status: str
    stripe_sub_id: str | None
    started_at: datetime
    trial_end: datetime | None
    ends_at: datetime | None
    credit_unused_seats: bool
    current_period_start: datetime | None
    current_period_end: datetime
    billed_through: datetime
    invoice_at: datetime | None
    usage_from: datetime
    usage_closed_through: datetime
    usage_watermark: int
    rating_hold: str | None
    set_aside: str | None
    set_aside_reason: str | None
    may_back_bill: bool
    po_number: str | None
    reprices_through: datetime | None = None
    terms: list[Term] = field(default_factory=list)
    negotiated: list[NegotiatedPrice] = field(default_factory=list)

    def term_at(self, instant: datetime) -> Term:
        for term in reversed(self.terms):
            if term.starts_at <= instant:
                return term
        return self.terms[0]

    def terms_during(self, start: datetime, end: datetime) -> list[Term]:
        """Oldest first, without those that were replaced at the instant they began."""
        if len(self.terms) == 1:
            return self.terms
        later = {term.starts_at: term for term in self.terms if start < term.starts_at < end}
        return [self.term_at(start), *later.values()]

    def negotiated_at(
        self, plan: str, meter: str | None, period_start: datetime
    ) -> NegotiatedPrice | None:
        """The last agreement that stands for the period, if any does."""
        if not self.negotiated:
            return None
        agreements = standing(decided_for(self.negotiated, plan, meter, period_start))
        return agreements[-1] if agreements else None


COLUMNS = tuple(column.name for column in fields(Subscription)[:-2])
_SELECT = f"SELECT {', '.join(COLUMNS)} FROM subscriptions WHERE id = ANY(%s::text[]) ORDER BY id"


def load_subscriptions(connection: Connection, ids: Iterable[str]) -> list[Subscription]:
    """In order of id. Lock the rows first if anything will be written from them."""
    wanted = text_array(ids)
    subscriptions = (
        connection.cursor(row_factory=args_row(Subscription)).execute(_SELECT, [wanted]).fetchall()
    )
    by_id = {subscription.id: subscription for subscription in subscriptions}
    for subscription_id, *term in connection.cursor(row_factory=tuple_row).execute(
        "SELECT subscription, id, starts_at, plan, seats, anchor, is_settled, metered_prices,"
        " extra_plans FROM terms WHERE subscription = ANY(%s::text[]) ORDER BY starts_at, id",
        [text_array(by_id)],
    ):
        by_id[subscription_id].terms.append(Term(*term))
    negotiated: dict[tuple[str, str], list[Any]] = {}
    for row in connection.execute(
        "SELECT * FROM negotiated_prices WHERE customer = ANY(%s::text[])"
        f" ORDER BY {IN_ORDER_OF_DECISION}",
        [text_array(subscription.customer for subscription in subscriptions)],
    ):
        negotiated.setdefault((row.customer, row.currency), []).append(row)
    for s in subscriptions if negotiated else ():
        rows = negotiated.get((s.customer, s.currency), ())
        s.negotiated = [NegotiatedPrice.from_row(row, s.id) for row in rows]
    return subscriptions


def load_subscription(connection: Connection, subscription_id: str) -> Subscription:
    found = load_subscriptions(connection, [subscription_id])
    if not found:
        raise NotFoundError(f"There is no subscription {subscription_id!r}.")
    return found[0]


def lock_subscription(connection: Connection, subscription_id: str) -> Subscription:
    """Whoever changes, rates or bills a subscription holds its row until commit."""
    connection.execute(
        "SELECT FROM subscriptions WHERE id = %s FOR NO KEY UPDATE", [subscription_id]
    )
    return load_subscription(connection, subscription_id)
