"""Working out a move to Stripe: its price, tax and billing day, and what it would change."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from onerater.billing.preview import InvoicePreview, as_raised
from onerater.billing.sweep import sweep
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.errors import RefusedError
from onerater.invoices.drafts import Draft
from onerater.moves.bills import (
    Ours,
    Stripes,
    credit_left_with,
    differences_between,
    our_bill,
    our_billing,
    stripes_bill,
)
from onerater.moves.in_stripe.billing_days import cycle_in_stripe
from onerater.moves.in_stripe.customers import as_it_will_be, find_stripe_customer
from onerater.moves.in_stripe.offers import Offer, choose_offer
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
    offer: Offer
    anchor: datetime
    stripe_customer: Json | None
    is_reverse_charged: bool
    tax_rates: list[Json]
    # Stripe has no rate like the customer's yet.
    new_tax_rate: NewTaxRate | None

    def tax_rate_ids(self, session: Session) -> list[str]:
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
    offer = _offer(session, ours, book, request.price)
    tax_rates, new_rate = _tax_rates(session, ours, book, customer, request)
    stripe_customer = find_stripe_customer(session, customer)
    lines = quote(
        session,
        **as_it_will_be(customer, stripe_customer),
        currency=subscription.currency.lower(),
        automatic_tax={"enabled": request.automatic_tax},
        subscription_details={
            "items": [{"price": offer.price, "quantity": offer.seats}],
            "default_tax_rates": [rate["id"] for rate in tax_rates] or None,
        },
    )
    percent = new_rate.percent if new_rate else percent_in(tax_rates)
    if dig(stripe_customer, "tax_exempt") not in (None, "none"):
        percent = Decimal(0)
    if new_rate:
        lines = [
            line._replace(tax=percent_of(line.amount - line.discount, percent, offer.currency))
            for line in lines
        ]
    stripes_time = time_on(session, dig(stripe_customer, "test_clock"))
    cycle = cycle_in_stripe(ours.cycle, ours.start, stripes_time)
    stripes = Stripes(lines, cycle, None if request.automatic_tax else percent)
    move = view_move(session, name, "stripe")
    move.offer, move.before, move.after = offer, our_bill(ours), stripes_bill(ours, stripes)
    move.differences, move.invoices = differences_between(ours, stripes), raised
    for difference in move.differences:
        difference.is_accepted = difference.name in request.accept
    move.credit_left_behind = credit_left_with(connection, "onerater", subscription)
    is_reverse_charged = request.keeps_our_tax and ours.tax.category == "reverse_charge"
    return Planned(
        move, offer, cycle.anchor, stripe_customer, is_reverse_charged, tax_rates, new_rate
    )


def refuse_if_it_cannot_move(subscription: Subscription) -> None:
    name = subscription.id
    if subscription.stripe_sub_id or subscription.status == "moving":
        raise RefusedError(f"{name!r} is with Stripe, or on its way there, already.")
    if subscription.ends_at or subscription.status == "canceled":
        raise RefusedError(f"{name!r} has ended or is set to; resume it first.")
    if subscription.set_aside == "approval":
        raise RefusedError(f"An invoice of {name!r} needs approval; run the sweep and approve it.")
    if subscription.set_aside:
        raise RefusedError(f"{name!r} is set aside; release it first.")
    if subscription.fees_in_arrears:
        raise RefusedError(f"The fees of {name!r} are billed in arrears, which Stripe cannot do.")
    if subscription.terms[-1].starts_at > subscription.billed_through:
        raise RefusedError(f"{name!r} has a change that is not billed yet. {AFTER_THE_SWEEP}")


def _bill_what_is_due(session: Session, name: str) -> list[InvoicePreview]:
    """Bills what is due ahead of the sweep, since that decides when the move takes effect."""
    subscription = load_subscription(session.connection, name)
    refuse_if_it_cannot_move(subscription)
    raised: list[Draft] = []
    if subscription.current_period_end <= session.now():
        sweep(
            session.engine, only=[name], unattended=True, with_grace=False, on_issued=raised.extend
        )
        refuse_if_it_cannot_move(load_subscription(session.connection, name))
    return as_raised(session.connection, raised)


def _offer(session: Session, ours: Ours, book: PriceBook, chosen: str | None) -> Offer:
    term, currency = ours.subscription.term_at(ours.start), ours.subscription.currency
    plan = book.plan(str(term.plan))
    prices: Sequence[str] = [chosen] if chosen else plan.stripe_prices
    if not prices or not set(prices) <= set(plan.stripe_prices):
        raise RefusedError(
            f"Add {chosen or 'a price'} to the stripe_prices of plan {term.plan!r} first."
        )
    line = ours.seat_lines[0]
    seat_price = format_money((line and line.unit_price) or Decimal(0), currency)
    return choose_offer(session, prices, currency, plan.months, term.seats, seat_price)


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
