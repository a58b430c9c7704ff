"""A Stripe subscription's dated plans, worked out from its sightings."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from itertools import zip_longest
from typing import NamedTuple

from onerater.catalog.pricebook import PriceBook
from onerater.core.db.bulk import as_json, copy_rows
from onerater.core.db.pool import Connection
from onerater.stripe.payloads.subscriptions import plan_of
from onerater.stripe.store.stripe_subscriptions import Link
from onerater.stripe.subscriptions.sightings import Sighting, is_on_cycle, with_anchors_dated
from onerater.usage.store.routing_changes import note_routing_change


class StripeTerm(NamedTuple):
    starts_at: datetime
    plan: str | None
    seats: int
    anchor: datetime
    stripe_prices: list[str]
    metered_prices: list[str]
    extra_plans: list[str]


def work_out_terms(book: PriceBook, link: Link, sightings: Sequence[Sighting]) -> list[StripeTerm]:
    remote = link.remote
    # Until a sighting says otherwise, the earliest word on each fact holds.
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
            quantities = {}
        quantities, anchor = quantities | (facts.quantities or {}), facts.anchor or anchor
        metered = metered if facts.metered_prices is None else facts.metered_prices
        prices = _on_a_plan(book, link, quantities) or sorted(quantities)
        start = at if terms and at > link.terms_from else link.owned_from
        plan, seats = plan_of(book, prices), quantities[prices[0]]
        extra = {str(plan_of(book, [price])) for price in prices if plan}
        term = StripeTerm(start, plan, seats, anchor, prices, metered, sorted(extra - {str(plan)}))
        if terms and terms[-1].starts_at == start:
            terms.pop()
        if not terms or terms[-1][1:] != term[1:]:
            terms.append(term)
    return terms


def _on_a_plan(book: PriceBook, link: Link, prices: Iterable[str]) -> list[str]:
    """In the order of the subscription's items, so that its main plan is that of the first."""
    places = {item.price: place for place, item in enumerate(link.remote.items)}
    named = [price for price in prices if plan_of(book, [price])]
    return sorted(named, key=lambda price: places.get(price, -1))


def _next_prices(link: Link, sightings: Sequence[Sighting], at: datetime) -> Collection[str]:
    """By the first sighting from then on that shows them all."""
    complete = (s.prices for s in sightings if s.at >= at and s.facts.period)
    return next(complete, {item.price for item in link.remote.items})


def _kept(
    book: PriceBook, before: dict[str, int], prorated: Collection[str], later: Collection[str]
) -> dict[str, int]:
    """A proration shows one price. Another stayed if it is there later, and is not its rival."""

    def meters(prices: Iterable[str]) -> frozenset[str]:
        return book.meters_ever_priced.get(plan_of(book, prices) or "", frozenset())

    if set(prorated) <= before.keys():
        return before
    return {
        price: quantity
        for price, quantity in before.items()
        if price in later and set(prorated) <= set(later) and not meters([price]) & meters(prorated)
    }


def _first_anchor(sightings: Sequence[Sighting], current: datetime) -> datetime:
    """The earliest that we saw, unless an earlier invoice shows that it was reset since."""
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
    """Whether the pricing of usage changed. Closed periods that it touches are rated again."""
    key, columns = [link.subscription, link.owned_from], ", ".join(StripeTerm._fields)
    rows = connection.execute(
        f"SELECT {columns} FROM terms WHERE subscription = %s AND starts_at >= %s"
        " ORDER BY starts_at, id",
        key,
    )
    before, after = [StripeTerm(*row) for row in rows], work_out_terms(book, link, sightings)
    if before == after:
        return False
    connection.execute("DELETE FROM terms WHERE subscription = %s AND starts_at >= %s", key)
    copy_rows(
        connection,
        "terms",
        f"subscription, is_settled, {columns}",
        [(link.subscription, True, *term) for term in after],
    )
    for old, new in zip_longest(_pricing_changes(before), _pricing_changes(after)):
        if old != new:
            connection.execute(
                "UPDATE usage_periods SET is_rated = false"
                " WHERE subscription = %s AND period_end > %s AND is_rated",
                [link.subscription, min(change[0] for change in (old, new) if change)],
            )
            note_routing_change(connection, [link.subscription])
            return True
    return False


def name_plans(connection: Connection, book: PriceBook) -> None:
    """Gives terms the plan that a later catalog has named for their price."""
    prices = [{"price": price, "plan": plan} for price, plan in book.plan_of_stripe_price.items()]
    connection.execute(
        """
        WITH named AS (
            UPDATE terms t SET plan = p.plan
            FROM json_to_recordset(%s) AS p (price text, plan text)
            WHERE t.plan IS NULL AND p.price = ANY(t.stripe_prices) RETURNING t.subscription)
        INSERT INTO routing_changes (subscription) SELECT DISTINCT subscription FROM named
        """,
        [as_json(prices)],
    )
    _look_again_at_extra_plans(connection, sorted(book.plan_of_stripe_price))


def _look_again_at_extra_plans(connection: Connection, named: list[str]) -> None:
    """A price that has just been named may be a second product beside a subscription's plan."""
    [(known,)] = connection.execute("SELECT named_prices FROM stripe_progress")
    if new := sorted(set(named) - set(known)):
        connection.execute(
            """
            WITH noted AS (UPDATE stripe_progress SET named_prices = %(named)s)
            UPDATE stripe_subscriptions SET look_at = '1970-01-01Z'
            WHERE role = 'holder' AND id IN (
                SELECT stripe_sub_id FROM stripe_sightings
                WHERE facts -> 'quantities' ?| %(new)s
                  AND 1 < (SELECT count(*) FROM jsonb_object_keys(facts -> 'quantities') price
                           WHERE price = ANY(%(named)s)))
            """,
            {"named": named, "new": new},
        )


def _pricing_changes(terms: Sequence[StripeTerm]) -> list[tuple[datetime, object]]:
    changes: list[tuple[datetime, object]] = []
    for term in terms:
        pricing = ({term.plan, *term.extra_plans}, term.metered_prices)
        if not changes or changes[-1][1] != pricing:
            changes.append((term.starts_at, pricing))
    return changes
