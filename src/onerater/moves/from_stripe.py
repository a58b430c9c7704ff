"""Taking a subscription back from Stripe."""

from collections.abc import Iterator
from dataclasses import replace
from uuid import UUID

from onerater.catalog.days import Days
from onerater.catalog.items import addon_of
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.errors import RefusedError
from onerater.moves.bills import (
    Ours,
    Stripes,
    credit_left_with,
    our_bill,
    our_billing,
    stripes_bill,
)
from onerater.moves.calling_off import call_off_move_to_stripe
from onerater.moves.carrying_back import agreed_as_in_stripe, lines_without_a_quote, with_names
from onerater.moves.contract_terms import contract_differences
from onerater.moves.differences import differences_between, refuse_unless_accepted
from onerater.moves.in_stripe.billing_days import Cycle
from onerater.moves.in_stripe.cancelling import (
    is_ending,
    read_afresh,
    what_sets_its_price,
)
from onerater.moves.in_stripe.coupons import lasting_discounts
from onerater.moves.in_stripe.first_terms import carried, our_first_term, with_later_phases
from onerater.moves.in_stripe.quotes import QuoteLine, quote
from onerater.moves.in_stripe.tax_rates import percent_in
from onerater.moves.records import record_move, try_to_advance, view_move, with_plan
from onerater.moves.requests import Move, MoveFromStripe
from onerater.moves.requests import MoveDifference as Difference
from onerater.stripe.client.gateway import Json
from onerater.stripe.client.session import Session, open_session
from onerater.stripe.payloads.fields import dig
from onerater.stripe.payloads.subscriptions import StripeSubscription
from onerater.stripe.store.rater_moves import is_known_move, unfinished_move
from onerater.stripe.store.stripe_subscriptions import Link, load_link
from onerater.subscriptions.loading import load_subscription
from onerater.subscriptions.model import Term
from onerater.subscriptions.store.customers import load_customer
from onerater.subscriptions.store.ownerships import was_ever_ours


def move_from_stripe(
    engine: Engine, subscription_id: str, request: MoveFromStripe | None = None
) -> Move:
    """Cancels in Stripe at the period's end. It also takes back an unfinished move to Stripe."""
    with open_session(engine) as session:
        connection = session.connection
        link = load_link(connection, load_subscription(connection, subscription_id).stripe_sub_id)
        if link is None:
            call_off_move_to_stripe(session, subscription_id)
            return view_move(session, subscription_id, "onerater")
        with session.customer_lock(link.remote.customer):
            return _move(session, subscription_id, request or MoveFromStripe())


def _move(session: Session, name: str, request: MoveFromStripe) -> Move:
    connection, is_preview = session.connection, session.engine.is_preview
    move = unfinished_move(connection, name)
    if move and not is_preview:
        return try_to_advance(session, name, "onerater", move.id)
    if move or load_subscription(connection, name).stripe_sub_id is None:
        return view_move(session, name, "onerater")
    link, payload = read_afresh(session, name)
    forgotten = _forgotten_move(connection, link.remote)
    if not forgotten:
        _refuse_if_it_cannot_move(connection, link, payload)
    planned, kept = _plan(session, link, payload)
    for difference in planned.differences:
        difference.is_accepted = difference.name in request.accept
    if is_preview:
        return planned
    refuse_unless_accepted(name, planned.differences)
    with connection.transaction():
        seen = {"seen": what_sets_its_price(payload), **kept}
        move_id = record_move(session, planned, link.remote.customer, seen, move_id=forgotten)
    return with_plan(try_to_advance(session, name, "onerater", move_id), planned)


def _forgotten_move(connection: Connection, remote: StripeSubscription) -> UUID | None:
    """Returns the move that its cancellation names, if a restore has lost that."""
    return remote.move if remote.move and not is_known_move(connection, remote.move) else None


def _plan(session: Session, link: Link, payload: Json) -> tuple[Move, Json]:
    """Returns the move, and what it must remember of Stripe's prices and coupons."""
    connection, name, remote = session.connection, link.subscription, link.remote
    book, move = load_price_book(connection), view_move(session, name, "onerater")
    subscription, start = load_subscription(connection, name), move.takes_effect_at
    if (term := our_first_term(book, subscription, remote, start)) is None:
        plan = subscription.terms[-1].plan
        raise RefusedError(
            f"Plan {plan!r} has no price of ours in {subscription.currency}; give it one first."
            if plan
            else f"No plan names the Stripe price of {name!r}; add it."
        )
    customer = load_customer(connection, subscription.customer)

    def billing_on(*terms: Term) -> Ours:
        as_ours = replace(
            subscription, terms=list(terms), billed_through=start, trial_end=None, ends_at=None
        )
        return our_billing(as_ours, book, customer)

    ours, has_next_bill = billing_on(term), not is_ending(book, remote)
    metered = {item.price for item in remote.items if item.is_metered}
    lines = (
        quote(session, metered, subscription=remote.id)
        if has_next_bill
        else lines_without_a_quote(remote, payload)
    )
    lines, kept = with_names(lines, ours, book), {}
    if not remote.is_attempt:
        has_coupon = payload.get("discounts") or any(line.discount for line in lines)
        discounts = lasting_discounts(session, payload, start) if has_coupon else ()
        term.agreed = agreed_as_in_stripe(ours, lines, payload, discounts)
        ours, kept = billing_on(term), carried(subscription, term, payload)
    move.after = our_bill(billing_on(*with_later_phases(connection, book, subscription, term)))
    move.credit_left_behind = credit_left_with(connection, "stripe", subscription)
    if not has_next_bill:
        day = Days(subscription.timezone).day_of(start)
        words = f"Nobody bills it from {day}, and we would raise an invoice for each period since."
        if start <= session.now():
            move.differences = [Difference(name="arrears", description=words)]
        return move, kept
    stripes = _stripes_billing(lines, book, remote, payload)
    move.before = stripes_bill(ours, stripes)
    lost = [*_left_in_stripe(ours, remote, payload), *contract_differences(ours)]
    for plan in subscription.terms[-1].extra_plans:
        if addon_of(plan) not in term.addons:
            words = f"We would no longer bill the usage of plan {plan}."
            lost.append(Difference(name="add_on", description=words))
    move.differences = differences_between(ours, stripes, book, lost)
    return move, kept


def _refuse_if_it_cannot_move(connection: Connection, link: Link, payload: Json) -> None:
    name, remote, book = link.subscription, link.remote, load_price_book(connection)
    if remote.is_attempt and remote.ended_at and was_ever_ours(connection, name):
        return
    if remote.ended_at:
        raise RefusedError(f"{name!r} has ended, and a move does not revive it; create a new one.")
    if is_ending(book, remote):
        raise RefusedError(
            f"{name!r} is set to end in Stripe. If the customer is staying, take that back first."
        )
    if remote.is_paused or remote.is_attempt:
        raise RefusedError(f"{name!r} is {remote.status} in Stripe; it can move once it is billed.")
    if len({item.period for item in remote.items}) > 1:
        raise RefusedError(f"The items of {name!r} renew on different dates; leave it one first.")
    if payload.get("billing_schedules"):
        raise RefusedError(f"Stripe has billed {name!r} in advance; it can move once that is over.")
    if remote.is_shared:
        raise RefusedError(
            f"Stripe passes payments for {name!r} on to another account, which we would not; "
            "remove its transfer_data and application_fee_percent first."
        )
    if remote.unhandled:
        raise RefusedError(f"{name!r} cannot move while {'; '.join(remote.unhandled)}.")


def _stripes_billing(
    lines: list[QuoteLine], book: PriceBook, remote: StripeSubscription, payload: Json
) -> Stripes:
    main = remote.main_item(book)
    own_rates = payload["items"]["data"][remote.items.index(main)].get("tax_rates")
    percent = percent_in(own_rates or payload.get("default_tax_rates") or ())
    is_automatic = dig(payload, "automatic_tax", "enabled")
    if main.months is None:
        raise RefusedError(f"Stripe bills {remote.name!r} by the day or week, which no plan does.")
    return Stripes(lines, Cycle(remote.anchor, main.months), None if is_automatic else percent)


def _left_in_stripe(ours: Ours, remote: StripeSubscription, payload: Json) -> Iterator[Difference]:
    """Yields the differences that its next invoice does not show."""
    if metered := [item.price for item in remote.items if item.is_metered]:
        words = f"Stripe meters usage on {', '.join(metered)}; we bill only what the plan prices."
        yield Difference(name="add_on", description=words)
    if payload.get("schedule"):
        words = "Its schedule in Stripe is released for good, with its later phases and its end."
        yield Difference(name="schedule", description=words)
    if remote.cancel_at:
        day = Days(ours.subscription.timezone).day_of(remote.cancel_at)
        words = f"Stripe would end it on {day}; we bill it until it is cancelled here."
        yield Difference(name="schedule", description=words)
    if remote.is_collection_paused:
        words = "Stripe is not collecting its invoices; ours would be due."
        yield Difference(name="paused_collection", description=words)
