"""Prices agreed with one customer: usage on either rater, seats only where we bill them."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Self

from pydantic import BaseModel, Field, model_validator

from onerater.catalog.agreements import NegotiatedPrice, agreed_usage_price, decided_for, standing
from onerater.catalog.fields import Currency
from onerater.catalog.items import addon_of
from onerater.catalog.plans import Plan
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.catalog.store.negotiated_prices import Decision, decisions_of, insert_decision
from onerater.core.activity import as_phrase, record_change
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Id, Input, Text
from onerater.core.unchanged import refuse_if_changed
from onerater.errors import InvalidInputError, NotFoundError, RefusedError
from onerater.rating.fields import Number
from onerater.rating.periods import parse_time
from onerater.rating.price_keys import PriceKeys
from onerater.rating.prices import UsagePrice
from onerater.repricing.agreements.first_period import (
    FirstPeriod,
    first_unbilled,
    refuse_if_billed,
    start_from_now,
)
from onerater.repricing.agreements.listing import NegotiatedPriceView, view_agreements
from onerater.repricing.bill_changes import BillChange, change_since, standing_of
from onerater.stripe.store.rater_moves import unfinished_move
from onerater.subscriptions.loading import load_subscriptions
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.customers import load_customer, lock_customer
from onerater.subscriptions.store.subscriptions.locks import lock_rows_on_plan
from onerater.subscriptions.store.subscriptions.reads import ids_of_customer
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
        """Returns the customer's prices, with the bills on the one that changed them."""
        decided = self.agreement.model_copy(update={"bills": self.bills})
        return [decided if each.id == decided.id else each for each in self.prices]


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
        _refuse_contracted_seats(agreement, affected, now)
        if agreement.effective_from:
            start = parse_time(agreement.effective_from, customer.timezone)
            refuse_if_billed(connection, affected, meter, start)
        else:
            first = agreement.first_period
            starts = {s.id: start_from_now(s, book, plan, meter, first, now) for s in affected}
            live = [starts[s.id] for s in affected if s.status != "canceled"]
            start = min(now, *live) if live else _ALWAYS
        row = Decision(plan, meter, currency, start, starts, agreement.seat_price)
        if keys := agreement.usage_price:
            price = keys.laid_over(_usage_price(connection, book, customer_id, row, now))
            if keys.rates and (fault := book.meters[str(meter)].fault_in_rates(price)):
                raise InvalidInputError(f"usage_price.{fault}.")
            row = row._replace(usage_price=price, named_keys=sorted(keys.named()))
        return _decide(connection, engine, customer_id, affected, row)


def withdraw_price(engine: Engine, customer_id: str, price_id: int) -> PriceDecision:
    """Withdraws a price: periods not billed yet are priced as if it had never been agreed."""
    _take_in_events_of(engine, customer_id)
    with engine.db.transaction() as connection:
        plan = _find_price(connection, customer_id, price_id).plan
        on_plan = _lock_subscriptions(connection, engine, customer_id, plan)
        price, book = _find_price(connection, customer_id, price_id), load_price_book(connection)
        if price.status == "withdrawn":
            raise RefusedError(f"Price {price_id} is withdrawn already.")
        affected = [s for s in on_plan if s.currency == price.currency]
        starts = {s.id: first_unbilled(connection, s, book, plan, price.meter) for s in affected}
        row = Decision(plan, price.meter, price.currency, _ALWAYS, starts, withdraws=price_id)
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
        names = ids_of_customer(connection, customer_id)
    take_in_waiting_events(engine, names)


def _lock_subscriptions(
    connection: Connection, engine: Engine, customer_id: str, plan: str
) -> list[Subscription]:
    """Locks those that are or were on the plan, so that nothing is billed as the price changes."""
    names = lock_rows_on_plan(connection, customer_id, plan)
    # A customer's decisions take turns, so that their ids are in the order in which they count.
    lock_customer(connection, customer_id)
    for subject, decisions in prices_seen(connection, customer_id).items():
        refuse_if_changed(engine, subject, decisions)
    return load_subscriptions(connection, names)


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
    """Refuses a seat price that only Stripe would bill. One that is moving to us can have it."""
    live = [s for s in affected if s.status != "canceled"]
    stays = (s.stripe_sub_id and not unfinished_move(connection, s.id) for s in live)
    if agreement.seat_price is not None and live and all(stays):
        raise RefusedError(
            "Stripe alone prices these seats. Set the price in Stripe: "
            f"https://dashboard.stripe.com/subscriptions/{live[0].stripe_sub_id}"
        )


def _refuse_contracted_seats(
    agreement: PriceAgreement, affected: Sequence[Subscription], now: datetime
) -> None:
    """Refuses a seat price that would never be billed, since each subscription has its own."""
    live = [s for s in affected if s.status != "canceled"]
    to_come = [
        t for s in live for t in (s.term_at(now), *(t for t in s.terms if t.starts_at > now))
    ]
    addon = addon_of(agreement.plan)
    own = (t.agreed.addon_prices.get(addon) if addon else t.agreed.seat_price for t in to_come)
    if agreement.seat_price is not None and live and None not in own:
        raise RefusedError(
            f"The contract of {live[0].id!r} sets its seat price: amend that instead."
            if live[0].contract
            else f"{live[0].id!r} has kept its price from Stripe: apply a contract with another."
        )


def _in_first_period(
    connection: Connection, book: PriceBook, customer_id: str, row: Decision, now: datetime
) -> tuple[Plan, list[NegotiatedPrice]]:
    """Returns the plan, and the decisions so far, as they bear on this one's first period."""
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
    connection: Connection, book: PriceBook, customer_id: str, row: Decision, now: datetime
) -> UsagePrice:
    plan, decisions = _in_first_period(connection, book, customer_id, row, now)
    if row.meter not in plan.usage:
        raise RefusedError(f"Plan {row.plan!r} does not price {row.meter!r} in {row.currency}.")
    return agreed_usage_price(plan.usage[row.meter], decisions)[0]


def _price_as_keys(
    connection: Connection, customer_id: str, row: Decision, now: datetime
) -> dict[str, object]:
    book = load_price_book(connection)
    if row.meter:
        price = _usage_price(connection, book, customer_id, row, now)
        return price.model_dump(mode="json", exclude_none=True)
    plan, decisions = _in_first_period(connection, book, customer_id, row, now)
    agreed = standing(decisions)
    listed = plan.model_dump(mode="json", include={"seat_price"}, exclude_none=True)
    return {"seat_price": agreed[-1].seat_price if agreed else listed.get("seat_price")}


def _decide(
    connection: Connection,
    engine: Engine,
    customer_id: str,
    affected: Sequence[Subscription],
    row: Decision,
) -> PriceDecision:
    before = [standing_of(connection, engine, s.id) for s in affected if s.status != "canceled"]
    now = engine.effective_at()
    old = _price_as_keys(connection, customer_id, row, now)
    price_id = insert_decision(connection, customer_id, row, engine.now())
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
    """Returns the `edits` of a form that agrees a price: every agreement so far, in words."""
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
