"""A Stripe subscription's dated plans, worked out from its sightings."""

from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from itertools import groupby, zip_longest
from operator import attrgetter

from onerater.catalog.items import addon_item
from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.stripe.payloads.prices import addon_for, addons_among, plan_of
from onerater.stripe.store import stripe_progress, stripe_subscriptions
from onerater.stripe.store.stripe_sightings import Sighting
from onerater.stripe.store.stripe_subscriptions import Link
from onerater.stripe.subscriptions.sightings import is_on_cycle, with_anchors_dated
from onerater.subscriptions.store.terms import (
    StripeTerm,
    delete_terms_from,
    insert_stripe_terms,
    stripe_terms_from,
)
from onerater.usage.store.routing_changes import name_plans_of_terms, note_routing_change
from onerater.usage.store.usage_periods import rate_again_for_seats, rate_again_since


def work_out_terms(book: PriceBook, link: Link, sightings: Sequence[Sighting]) -> list[StripeTerm]:
    remote = link.remote
    # Until a sighting says otherwise, the earliest word on each fact stands.
    quantities = next(s.facts.quantities for s in sightings if s.facts.quantities)
    anchor = _first_anchor(sightings, remote.anchor)
    metered = next(
        (s.facts.metered_prices for s in sightings if s.facts.metered_prices is not None), []
    )
    terms: list[StripeTerm] = []
    for at, _, facts in with_anchors_dated(sightings, link.owned_from):
        if terms and remote.ended_at and at >= remote.ended_at and at > link.terms_from:
            break
        if facts.quantities and facts.period is None:
            later = _next_prices(link, sightings, at)
            quantities = _kept(book, quantities, facts.quantities, later)
        elif facts.quantities:
            quantities = (
                {} if facts.is_trial is not None else _renewed_apart(book, link, quantities)
            )
        quantities, anchor = quantities | (facts.quantities or {}), facts.anchor or anchor
        metered = metered if facts.metered_prices is None else facts.metered_prices
        prices = _on_a_plan(book, link, quantities) or sorted(quantities)
        start = at if terms and at > link.terms_from else link.owned_from
        plan, addons = plan_of(book, prices), addons_among(book, quantities)
        seats = quantities[prices[0]]
        if plan and book.plan(plan).base_price is not None:
            # One of its items may be the base fee, of which there is one.
            seats = max(quantities[price] for price in prices if plan_of(book, [price]) == plan)
        extra = {str(plan_of(book, [price])) for price in prices if plan}
        extra_plans = sorted(extra.union(map(addon_item, addons)) - {str(plan)})
        term = StripeTerm(start, plan, seats, anchor, prices, metered, extra_plans, addons or None)
        if terms and terms[-1].starts_at == start:
            terms.pop()
        if not terms or terms[-1][1:] != term[1:]:
            terms.append(term)
    return terms


def _on_a_plan(book: PriceBook, link: Link, prices: Iterable[str]) -> list[str]:
    """Returns the prices that plans name, in the items' order: the first is the main plan's."""
    places = {item.price: place for place, item in enumerate(link.remote.items)}
    named = [price for price in prices if plan_of(book, [price])]
    return sorted(named, key=lambda price: places.get(price, -1))


def _renewed_apart(book: PriceBook, link: Link, quantities: dict[str, int]) -> dict[str, int]:
    """Returns the add-ons that the plan's invoice would not show: they have another interval."""
    months = link.remote.main_item(book).months
    apart = {i.price for i in link.remote.items if i.months != months and addon_for(book, i.price)}
    return {price: quantity for price, quantity in quantities.items() if price in apart}


def _next_prices(link: Link, sightings: Sequence[Sighting], at: datetime) -> Collection[str]:
    """Returns the prices of the first sighting from then on that shows them all."""
    complete = (s.prices for s in sightings if s.at >= at and s.facts.period)
    return next(complete, {item.price for item in link.remote.items})


def _kept(
    book: PriceBook, before: dict[str, int], prorated: Collection[str], later: Collection[str]
) -> dict[str, int]:
    """Returns the prices that stayed through a proration, which shows only its own.

    One stayed if it is there later, and its plan shares no meter with the prorated one's.
    """

    def meters(prices: Iterable[str]) -> frozenset[str]:
        return book.meters_ever_priced.get(plan_of(book, prices) or "", frozenset())

    if set(prorated) <= before.keys() or all(addon_for(book, price) for price in prorated):
        return before
    return {
        price: quantity
        for price, quantity in before.items()
        if price in later and set(prorated) <= set(later) and not meters([price]) & meters(prorated)
    }


def _first_anchor(sightings: Sequence[Sighting], current: datetime) -> datetime:
    """Returns the earliest anchor that we saw, unless an earlier invoice shows another."""
    anchor = next((s.facts.anchor for s in sightings if s.facts.anchor), current)
    first = next((s.facts for s in sightings if s.facts.period or s.facts.anchor), None)
    if first is None or first.anchor or first.period is None:
        return anchor
    start, end = first.period
    if is_on_cycle(anchor, start) or is_on_cycle(anchor, end):
        return anchor
    return start if is_on_cycle(start, end) else end


def update_terms(
    connection: Connection, book: PriceBook, link: Link, sightings: Sequence[Sighting]
) -> bool:
    """Stores the terms that the sightings give, and returns whether usage's pricing changed.

    Closed periods that such a change touches are rated again.
    """
    before = stripe_terms_from(connection, link.subscription, link.owned_from)
    after = work_out_terms(book, link, sightings)
    if not (changed := _first_difference(before, after, lambda term: term)):
        return False
    # Most changes only add a term, and rewriting the others would cost more with each.
    if before and before[-1].starts_at >= changed:
        delete_terms_from(connection, link.subscription, changed)
    insert_stripe_terms(connection, link.subscription, [t for t in after if t.starts_at >= changed])
    if before and (since := _first_difference(before, after, attrgetter("seats"))):
        rate_again_for_seats(connection, link.subscription, since)
    if since := _first_difference(before, after, _pricing):
        rate_again_since(connection, link.subscription, since)
        note_routing_change(connection, [link.subscription])
    return since is not None


def name_plans(connection: Connection, book: PriceBook) -> None:
    """Gives terms the plan that a later catalog has named for their price."""
    name_plans_of_terms(connection, book.plan_of_stripe_price)
    _look_again_at_extra_plans(
        connection, sorted({*book.plan_of_stripe_price, *book.addon_of_stripe_price})
    )


def _look_again_at_extra_plans(connection: Connection, named: list[str]) -> None:
    """Has subscriptions read again on which a newly named price may be a second plan or add-on."""
    if new := sorted(set(named) - set(stripe_progress.load(connection).named_prices)):
        stripe_subscriptions.look_again_at_prices(connection, new, named)


def _pricing(term: StripeTerm) -> object:
    return {term.plan, *term.extra_plans}, term.metered_prices


def _first_difference(
    before: Sequence[StripeTerm], after: Sequence[StripeTerm], fact: Callable[[StripeTerm], object]
) -> datetime | None:
    """Returns the instant from which two histories disagree on a fact, if they do."""
    changes = (
        [(next(run).starts_at, value) for value, run in groupby(terms, fact)]
        for terms in (before, after)
    )
    for old, new in zip_longest(*changes):
        if old != new:
            return min(change[0] for change in (old, new) if change)
    return None
