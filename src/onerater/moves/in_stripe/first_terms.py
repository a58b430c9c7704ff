"""The terms on which we take a subscription over from Stripe."""

from dataclasses import replace
from datetime import datetime

from onerater.catalog.items import addon_item
from onerater.catalog.pricebook import PriceBook
from onerater.changes.contracts import fee_terms
from onerater.core.db.pool import Connection
from onerater.moves.in_stripe.billing_days import Cycle, our_cycle
from onerater.stripe.client.gateway import Json
from onerater.stripe.payloads.fields import id_of
from onerater.stripe.payloads.subscriptions import StripeSubscription
from onerater.subscriptions.agreed_fees import NOTHING_AGREED, AgreedFees, parse_agreed_fees
from onerater.subscriptions.calendar import INSTANT
from onerater.subscriptions.model import Subscription, Term
from onerater.subscriptions.store.contracts import contracts_of


def our_first_term(
    book: PriceBook, subscription: Subscription, remote: StripeSubscription, start: datetime
) -> Term | None:
    """Returns what we would bill from `start`.

    None if its plan has no price of ours in its currency.
    """
    earlier = [term for term in subscription.terms if term.starts_at < start]
    # An attempt that was never paid changed nothing.
    is_restored = remote.is_attempt and bool(earlier)
    last = earlier[-1] if is_restored else subscription.terms[-1]
    plan = last.plan and book.plan(last.plan).in_currency(subscription.currency)
    if not (plan and plan.can_be_billed_by_us):
        return None
    anchor = last.anchor
    if not is_restored:
        stripes = Cycle(last.anchor, plan.months)
        anchor = our_cycle(stripes, plan.months, subscription.timezone, start).anchor
    term = Term(subscription.id, start, last.plan, last.seats, anchor, is_settled=True)
    term.addons = {
        addon: count
        for addon, count in last.addons.items()
        if book.is_sold_in(addon_item(addon), subscription.currency)
    }
    term.extra_plans = [addon_item(addon) for addon in sorted(term.addons)]
    term.agreed = last.agreed if is_restored else _contracts_prices(subscription, start)
    return term


def carried(subscription: Subscription, term: Term, payload: Json) -> Json:
    """Returns what a move stores so that `with_carried` can give its first term the same fees."""
    discounts = payload.get("discounts") or () if term.agreed.discounts else ()
    return {
        "agreed": term.agreed.stored(),
        "agreement": _seat_agreement(subscription, term),
        "discounts": list(map(id_of, discounts)),
    }


def with_carried(subscription: Subscription, term: Term, parameters: Json | None) -> Term:
    """Returns the term with Stripe's fees, but not a seat price that has been agreed anew since."""
    if not (parameters and parameters.get("agreed")):
        return term
    agreed = parse_agreed_fees(parameters["agreed"])
    if _seat_agreement(subscription, term) != parameters["agreement"]:
        agreed = agreed.model_copy(update={"seat_price": term.agreed.seat_price})
    return replace(term, agreed=agreed)


def with_later_phases(
    connection: Connection, book: PriceBook, subscription: Subscription, first: Term
) -> list[Term]:
    """Returns the term, and then those by which its contract changes or pauses the fees."""
    start, phase = first.starts_at, subscription.phase_at(first.starts_at)
    if subscription.contract is None:
        return [first]
    contract = contracts_of(connection, [subscription.id])[subscription.id].contract
    settings = fee_terms.set_by_contract(contract, subscription.phases, subscription.started_at)
    now_on = fee_terms.values_of(first) | {"is_paused": bool(phase and phase.is_paused)}
    later = {instant: values for instant, values in settings.items() if instant >= start}
    as_ours = replace(subscription, terms=[first], billed_through=start, current_period_start=None)
    wanted = fee_terms.in_force_from({start: now_on}, later)
    return fee_terms.rescheduled(as_ours, book, wanted, start).terms


def _contracts_prices(subscription: Subscription, start: datetime) -> AgreedFees:
    """Returns them without its discounts, which go on only if Stripe still has their coupons."""
    if (phase := subscription.phase_at(start - INSTANT)) is None:
        return NOTHING_AGREED
    return fee_terms.agreed_in(phase).model_copy(update={"discounts": (), "is_paused": False})


def _seat_agreement(subscription: Subscription, term: Term) -> int | None:
    agreement = subscription.negotiated_at(str(term.plan), None, term.starts_at)
    return agreement.id if agreement else None
