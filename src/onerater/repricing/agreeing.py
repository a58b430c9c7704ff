"""Prices agreed with one customer: usage on either rater, seats only where we hold them."""

from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple, Self

from psycopg.types.json import Jsonb
from pydantic import BaseModel, Field, model_validator

from onerater.catalog.agreements import NegotiatedPrice, agreed_usage_price, decided_for, standing
from onerater.catalog.model import Currency, Plan
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.catalog.store.negotiated_prices import decisions_of
from onerater.core.activity import as_phrase, record_change
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Id, Input, Text
from onerater.core.unchanged import refuse_if_changed
from onerater.errors import NotFoundError, RefusedError
from onerater.rating.fields import Number
from onerater.rating.periods import parse_time
from onerater.rating.prices import PriceKeys, UsagePrice
from onerater.repricing.agreed import NegotiatedPriceView, view_agreements
from onerater.repricing.bills import BillChange, change_since, standing_of
from onerater.repricing.starts import FirstPeriod, first_unbilled, refuse_if_billed, start_from_now
from onerater.stripe.store.rater_moves import unfinished_move
from onerater.subscriptions.loading import load_subscriptions
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.customers import load_customer
from onerater.usage.waiting import take_in_waiting_events

_ALWAYS = datetime(1970, 1, 1, tzinfo=UTC)


class PriceAgreement(Input):
    """With neither price, the customer goes back to the catalog's."""

    plan: Id
    meter: Id | None = Field(default=None, description="Leave it out for the seat price.")
    seat_price: Number | None = None
    usage_price: PriceKeys | None = Field(
        default=None, description="Only the keys that it names change."
    )
    currency: Currency | None = Field(
        default=None, description="By default that of the customer's subscription, or the plan's."
    )
    first_period: FirstPeriod = Field(
        default="running", description="Seats that are billed already change from the next."
    )
    effective_from: Text | None = Field(
        default=None,
        description="In place of first_period: it applies to periods that start then or later.",
    )

    @model_validator(mode="after")
    def _price_fits_its_subject(self) -> Self:
        if (self.usage_price if self.meter is None else self.seat_price) is not None:
            raise ValueError("give either seat_price, or meter with usage_price")
        if self.effective_from and self.first_period == "next":
            raise ValueError("give either first_period or effective_from")
        return self


class PriceDecision(BaseModel):
    applied: bool
    agreement: NegotiatedPriceView = Field(description="The one just agreed or withdrawn.")
    bills: list[BillChange] = Field(description="Empty if no invoice in sight is affected.")
    prices: list[NegotiatedPriceView] = Field(description="All the customer's, oldest first.")

    def as_list(self) -> list[NegotiatedPriceView]:
        """The customer's prices, with the bills on the one that changed them."""
        decided = self.agreement.model_copy(update={"bills": self.bills})
        return [decided if each.id == decided.id else each for each in self.prices]


class _Row(NamedTuple):
    """What a decision stores. The schema explains each column."""

    plan: str
    meter: str | None
    currency: str
    effective_from: datetime
    starts: dict[str, datetime]
    seat_price: Decimal | None = None
    usage_price: UsagePrice | None = None
    named_keys: list[str] | None = None
    withdraws: int | None = None


def negotiate_price(engine: Engine, customer_id: str, agreement: PriceAgreement) -> PriceDecision:
    _take_in_events_of(engine, customer_id)
    plan, meter = agreement.plan, agreement.meter
    with engine.db.transaction() as connection:
        customer, book = load_customer(connection, customer_id), load_price_book(connection)
        on_plan = _lock_subscriptions(connection, engine, customer_id, plan)
        # A plan that is no longer on sale still has prices for those who are on it.
        listed = book.plan(plan) if on_plan else book.plan_on_sale(plan)
        if meter is not None and meter not in listed.usage:
            raise RefusedError(f"Plan {plan!r} does not price {meter!r}.")
        currency = _currency(book, agreement, on_plan)
        affected = [s for s in on_plan if s.currency == currency]
        _refuse_stripes_seats(connection, agreement, affected)
        now, starts = engine.effective_at(), dict[str, datetime]()
        if agreement.effective_from:
            start = parse_time(agreement.effective_from, customer.timezone)
            refuse_if_billed(connection, affected, meter, start)
        else:
            first = agreement.first_period
            starts = {s.id: start_from_now(s, book, plan, meter, first, now) for s in affected}
            live = [starts[s.id] for s in affected if s.status != "canceled"]
            start = min(now, *live) if live else _ALWAYS
        row = _Row(plan, meter, currency, start, starts, agreement.seat_price)
        if keys := agreement.usage_price:
            price = keys.laid_over(_usage_price(connection, book, customer_id, row, now))
            row = row._replace(usage_price=price, named_keys=sorted(keys.named()))
        return _decide(connection, engine, customer_id, affected, row)


def withdraw_price(engine: Engine, customer_id: str, price_id: int) -> PriceDecision:
    """Periods that are not billed yet are priced as if it had never been agreed."""
    _take_in_events_of(engine, customer_id)
    with engine.db.transaction() as connection:
        plan = _find_price(connection, customer_id, price_id).plan
        on_plan = _lock_subscriptions(connection, engine, customer_id, plan)
        price, book = _find_price(connection, customer_id, price_id), load_price_book(connection)
        if price.status == "withdrawn":
            raise RefusedError(f"Price {price_id} is withdrawn already.")
        affected = [s for s in on_plan if s.currency == price.currency]
        starts = {s.id: first_unbilled(connection, s, book, plan, price.meter) for s in affected}
        row = _Row(plan, price.meter, price.currency, _ALWAYS, starts, withdraws=price_id)
        return _decide(connection, engine, customer_id, affected, row)


def list_negotiated_prices(engine: Engine, customer_id: str) -> list[NegotiatedPriceView]:
    with engine.db.connection() as connection:
        load_customer(connection, customer_id)
        return view_agreements(connection, customer_id)


def _find_price(connection: Connection, customer_id: str, price_id: int) -> NegotiatedPriceView:
    for price in view_agreements(connection, customer_id):
        if price.id == price_id:
            return price
    raise NotFoundError(f"Customer {customer_id!r} has no agreed price {price_id}.")


def _take_in_events_of(engine: Engine, customer_id: str) -> None:
    with engine.db.connection() as connection:
        query = "SELECT id FROM subscriptions WHERE customer = %s"
        names = [row.id for row in connection.execute(query, [customer_id])]
    take_in_waiting_events(engine, names)


def _lock_subscriptions(
    connection: Connection, engine: Engine, customer_id: str, plan: str
) -> list[Subscription]:
    """Those that are or were on the plan, so that nothing is billed while the price changes."""
    rows = connection.execute(
        """
        SELECT id FROM subscriptions s WHERE customer = %s AND EXISTS (
            SELECT FROM terms t WHERE t.subscription = s.id AND %s = ANY(t.plan || t.extra_plans))
        ORDER BY id FOR NO KEY UPDATE
        """,
        [customer_id, plan],
    ).fetchall()
    # A customer's decisions take turns, so that their ids are in the order in which they count.
    connection.execute("SELECT FROM customers WHERE id = %s FOR NO KEY UPDATE", [customer_id])
    for subject, decisions in prices_seen(connection, customer_id).items():
        refuse_if_changed(engine, subject, decisions)
    return load_subscriptions(connection, [row.id for row in rows])


def _currency(book: PriceBook, agreement: PriceAgreement, on_plan: Sequence[Subscription]) -> str:
    paid_in = sorted({s.currency for s in on_plan if s.status != "canceled"})
    if agreement.currency is None and len(paid_in) > 1:
        raise RefusedError(f"They pay for this plan in {' and '.join(paid_in)}: name the currency.")
    currency = agreement.currency or next(iter(paid_in), book.plan(agreement.plan).currency)
    if not book.is_sold_in(agreement.plan, currency):
        raise RefusedError(
            f"Plan {agreement.plan!r} is not sold in {currency}: add that currency to it first."
        )
    return currency


def _refuse_stripes_seats(
    connection: Connection, agreement: PriceAgreement, affected: Sequence[Subscription]
) -> None:
    """One that is moving to us can be given the price that we will bill it at."""
    live = [s for s in affected if s.status != "canceled"]
    stays = (s.stripe_sub_id and not unfinished_move(connection, s.id) for s in live)
    if agreement.seat_price is not None and live and all(stays):
        raise RefusedError(
            "Stripe alone prices these seats. Set the price in Stripe: "
            f"https://dashboard.stripe.com/subscriptions/{live[0].stripe_sub_id}"
        )


def _in_first_period(
    connection: Connection, book: PriceBook, customer_id: str, row: _Row, now: datetime
) -> tuple[Plan, list[NegotiatedPrice]]:
    """The plan, and the decisions stored so far, as they bear on this one's first period."""
    subscription = max(row.starts, key=row.starts.__getitem__, default="")
    start = row.starts.get(subscription) or row.effective_from
    start = now if start == _ALWAYS else start
    plan = book.plan_at(row.plan, start, row.currency).plan
    if row.meter and row.meter not in plan.usage:
        # The meter's first price came later.
        versions = book.priced_versions[row.plan, row.currency]
        plan = next((v.plan for v in reversed(versions) if row.meter in v.plan.usage), plan)
    decisions = [
        NegotiatedPrice.from_row(each, subscription)
        for each in decisions_of(connection, [customer_id])
        if each.currency == row.currency
    ]
    return plan, decided_for(decisions, row.plan, row.meter, start)


def _usage_price(
    connection: Connection, book: PriceBook, customer_id: str, row: _Row, now: datetime
) -> UsagePrice:
    plan, decisions = _in_first_period(connection, book, customer_id, row, now)
    if row.meter not in plan.usage:
        raise RefusedError(f"Plan {row.plan!r} does not price {row.meter!r} in {row.currency}.")
    return agreed_usage_price(plan.usage[row.meter], decisions)[0]


def _price_as_keys(
    connection: Connection, customer_id: str, row: _Row, now: datetime
) -> dict[str, object]:
    book = load_price_book(connection)
    if row.meter:
        price = _usage_price(connection, book, customer_id, row, now)
        return price.model_dump(mode="json", exclude_none=True)
    plan, decisions = _in_first_period(connection, book, customer_id, row, now)
    agreed = standing(decisions)
    return {"seat_price": agreed[-1].seat_price if agreed else plan.seat_price}


def _decide(
    connection: Connection,
    engine: Engine,
    customer_id: str,
    affected: Sequence[Subscription],
    row: _Row,
) -> PriceDecision:
    before = [standing_of(connection, engine, s.id) for s in affected if s.status != "canceled"]
    now = engine.effective_at()
    old = _price_as_keys(connection, customer_id, row, now)
    values: dict[str, Any] = row._asdict() | {
        "customer": customer_id,
        "decided_at": engine.now(),
        "starts": Jsonb({name: start.isoformat() for name, start in row.starts.items()}),
        "usage_price": row.usage_price and row.usage_price.model_dump_json(),
    }
    [(price_id,)] = connection.execute(
        f"INSERT INTO negotiated_prices ({', '.join(values)})"
        f" VALUES ({', '.join(['%s'] * len(values))}) RETURNING id",
        list(values.values()),
    )
    changes = [change_since(connection, engine, each) for each in before]
    agreement = _find_price(connection, customer_id, row.withdraws or price_id)
    keys = {"id", "plan", "meter", "currency", "effective_from", "seat_price", "usage_price"}
    record_change(
        connection,
        engine,
        "price withdrawn" if row.withdraws else "price negotiated",
        f"customer:{customer_id}",
        old,
        _price_as_keys(connection, customer_id, row, now),
        **agreement.model_dump(mode="json", include=keys, exclude_none=True),
    )
    return PriceDecision(
        applied=not engine.is_preview,
        agreement=agreement,
        bills=[change for change in changes if change],
        prices=view_agreements(connection, customer_id),
    )


def prices_seen(connection: Connection, customer_id: str) -> dict[str, dict[str, object]]:
    """The `edits` of a form that agrees a price: every agreement so far, in words."""
    decisions: dict[str, object] = {
        f"price {price.id} ({price.meter or 'seats'} on {price.plan})": _in_words(price)
        for price in view_agreements(connection, customer_id)
    }
    return {f"the price list of:{customer_id}": decisions}


def _in_words(price: NegotiatedPriceView) -> str:
    if price.status == "withdrawn":
        return "withdrawn"
    if price.usage_price:
        named = set(price.named_keys) if price.named_keys else None
        return as_phrase(price.usage_price.model_dump(mode="json", include=named))
    if price.seat_price is None:
        return "the catalog's price"
    return f"{price.seat_price:f} {price.currency} a seat"
