"""Working out a move to Stripe: its price, tax and billing day, and what it would change."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from onerater.billing.preview import InvoicePreview, as_raised
from onerater.billing.sweep import sweep
from onerater.catalog.days import Days
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.errors import RefusedError
from onerater.invoices.drafts import Draft
from onerater.moves.bills import (
    Ours,
    Stripes,
    credit_left_with,
    our_bill,
    our_billing,
    stripes_bill,
)
from onerater.moves.carrying_over import (
    StripeItem,
    coupons_for_stripe,
    items_for_stripe,
    with_names,
)
from onerater.moves.contract_terms import committed_term, contract_differences
from onerater.moves.differences import differences_between
from onerater.moves.in_stripe.billing_days import cycle_in_stripe
from onerater.moves.in_stripe.coupons import make_coupons
from onerater.moves.in_stripe.customers import as_it_will_be, find_stripe_customer
from onerater.moves.in_stripe.offers import Offer, make_price
from onerater.moves.in_stripe.quotes import quote
from onerater.moves.in_stripe.tax_rates import (
    create_tax_rate,
    find_tax_rate,
    percent_in,
    usable_tax_rate,
)
from onerater.moves.records import view_move
from onerater.moves.requests import Move, StripeChoices
from onerater.rating.countries import EU
from onerater.rating.fees import FeeDiscount
from onerater.rating.money import format_money, percent_of
from onerater.stripe.client.gateway import Json
from onerater.stripe.client.session import Session
from onerater.stripe.payloads.fields import dig
from onerater.stripe.subscriptions.clocks import time_on
from onerater.subscriptions.customer_details import Customer
from onerater.subscriptions.loading import load_subscription
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.customers import load_customer

AFTER_THE_SWEEP = "Try again once what is due has been invoiced, usually within a minute."


@dataclass(frozen=True)
class NewTaxRate:
    name: str
    percent: Decimal
    country: str | None


@dataclass(frozen=True)
class Planned:
    move: Move
    items: list[StripeItem]
    coupons: tuple[FeeDiscount, ...]
    anchor: datetime
    stripe_customer: Json | None
    is_reverse_charged: bool
    tax_rates: list[Json]
    # Stripe has no rate like the customer's yet.
    new_tax_rate: NewTaxRate | None

    def make_in_stripe(self, session: Session) -> Json:
        """Makes the prices, coupons and tax rate that Stripe lacks, and returns the parameters."""
        for item in self.items:
            if item.price.is_ours:
                make_price(session, item.price)
        currency = self.move.subscription.currency
        return {
            "currency": currency.lower(),
            "items": [{"price": item.price.id, "quantity": item.quantity} for item in self.items],
            "discounts": make_coupons(session, self.coupons, currency) or None,
            "default_tax_rates": self._tax_rate_ids(session) or None,
        }

    def _tax_rate_ids(self, session: Session) -> list[str]:
        if new := self.new_tax_rate:
            return [create_tax_rate(session, new.name, new.percent, new.country)["id"]]
        return [rate["id"] for rate in self.tax_rates]


def plan_move_to_stripe(session: Session, name: str, request: StripeChoices) -> Planned:
    """Works out a move to Stripe.

    Whatever Stripe would refuse later is refused here, where it can be.
    """
    connection, raised = session.connection, _bill_what_is_due(session, name)
    subscription, book = load_subscription(connection, name), load_price_book(connection)
    customer = load_customer(connection, subscription.customer)
    ours = our_billing(subscription, book, customer)
    items, coupons = items_for_stripe(session, ours, book, request.price), coupons_for_stripe(ours)
    tax_rates, new_rate = _tax_rates(session, ours, book, customer, request)
    stripe_customer = find_stripe_customer(session, customer)
    lines = quote(
        session,
        **as_it_will_be(customer, stripe_customer),
        currency=subscription.currency.lower(),
        automatic_tax={"enabled": request.automatic_tax},
        # Coupons of its own would take the place of its customer's.
        discounts="" if coupons else None,
        subscription_details={
            "items": [item.price.for_preview() | {"quantity": item.quantity} for item in items],
            "default_tax_rates": [rate["id"] for rate in tax_rates] or None,
        },
    )
    percent = new_rate.percent if new_rate else percent_in(tax_rates)
    if dig(stripe_customer, "tax_exempt") not in (None, "none"):
        percent = Decimal(0)
    if new_rate:
        lines = [
            line._replace(
                tax=percent_of(line.amount - line.discount, percent, subscription.currency)
            )
            for line in lines
        ]
    stripes_time = time_on(session, dig(stripe_customer, "test_clock"))
    cycle = cycle_in_stripe(ours.cycle, ours.start, stripes_time)
    stripes = Stripes(
        with_names(lines, items), cycle, None if request.automatic_tax else percent, coupons
    )
    move = view_move(session, name, "stripe")
    move.offer, move.invoices = _offer(items[0]), raised
    move.before, move.after = our_bill(ours), stripes_bill(ours, stripes)
    lost = (*contract_differences(ours), *committed_term(connection, ours, session.now()))
    move.differences = differences_between(ours, stripes, book, lost)
    for difference in move.differences:
        difference.is_accepted = difference.name in request.accept
    move.credit_left_behind = credit_left_with(connection, "onerater", subscription)
    is_reverse_charged = request.keeps_our_tax and ours.tax.category == "reverse_charge"
    return Planned(
        move, items, coupons, cycle.anchor, stripe_customer, is_reverse_charged, tax_rates, new_rate
    )


def refuse_if_it_cannot_move(subscription: Subscription, now: datetime) -> None:
    name = subscription.id
    if subscription.stripe_sub_id or subscription.status == "moving":
        raise RefusedError(f"{name!r} is with Stripe, or on its way there, already.")
    if subscription.ends_at or subscription.status == "canceled":
        raise RefusedError(f"{name!r} has ended or is set to; resume it first.")
    if subscription.set_aside == "approval":
        raise RefusedError(f"An invoice of {name!r} needs approval; run the sweep and approve it.")
    if subscription.set_aside:
        raise RefusedError(f"{name!r} is set aside; release it first.")
    start = subscription.billed_through
    # A contract's later fees are a difference instead.
    unbilled = (t for t in subscription.terms if t.starts_at <= now or not subscription.contract)
    has_change = any(term.starts_at > start for term in unbilled)
    if subscription.fees_in_arrears and (has_change or subscription.usage_closed_through > start):
        raise RefusedError(
            f"The fees of {name!r} are billed in arrears, and its period has had a change or a "
            "bill for usage. Move it early in its next period."
        )
    if has_change:
        raise RefusedError(f"{name!r} has a change that is not billed yet. {AFTER_THE_SWEEP}")
    coming = [t.starts_at for t in subscription.terms if now < t.starts_at < start]
    if coming:
        raise RefusedError(
            f"The fees of {name!r} change on {Days(subscription.timezone).day_of(coming[-1])}, "
            "inside the period that we have billed. Move it once that change has begun."
        )


def _bill_what_is_due(session: Session, name: str) -> list[InvoicePreview]:
    """Bills what is due ahead of the sweep, since that decides when the move takes effect."""
    subscription = load_subscription(session.connection, name)
    refuse_if_it_cannot_move(subscription, session.now())
    raised: list[Draft] = []
    if subscription.current_period_end <= session.now():
        sweep(
            session.engine, only=[name], unattended=True, with_grace=False, on_issued=raised.extend
        )
        refuse_if_it_cannot_move(load_subscription(session.connection, name), session.now())
    return as_raised(session.connection, raised)


def _offer(item: StripeItem) -> Offer:
    price = item.price
    each = None if price.amount is None else format_money(price.amount, price.currency)
    return Offer(price=price.id, seats=item.quantity, currency=price.currency, seat_price=each)


def _tax_rates(
    session: Session, ours: Ours, book: PriceBook, customer: Customer, request: StripeChoices
) -> tuple[list[Json], NewTaxRate | None]:
    if not (request.keeps_our_tax and ours.tax.percent):
        return [usable_tax_rate(session, rate) for rate in request.tax_rates], None
    # A rate that was set for a customer abroad is their own country's.
    country = (customer.tax_percent and customer.country) or book.seller.country
    if rate := find_tax_rate(session, ours.tax.percent, country):
        return [rate], None
    return [], NewTaxRate("VAT" if country in (*EU, "GB") else "Tax", ours.tax.percent, country)
