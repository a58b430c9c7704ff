"""A Stripe subscription's dated plans, worked out from its sightings."""

from collections.abc import Sequence
from datetime import datetime
from itertools import zip_longest
from typing import NamedTuple

from onerater.catalog.pricebook import PriceBook
from onerater.db.bulk import as_json, copy_rows
from onerater.db.pool import Connection
from onerater.rating.periods import period_at
from onerater.stripe.links import Link
from onerater.stripe.sightings import Sighting, with_anchors_dated
from onerater.stripe.subscription_payloads import plan_of
from onerater.usage.parking import note_routing_change


class StripeTerm(NamedTuple):
    starts_at: datetime
    plan: str | None
    seats: int
    anchor: datetime
    stripe_prices: list[str]
    metered_prices: list[str]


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
        quantities, anchor = facts.quantities or quantities, facts.anchor or anchor
        metered = metered if facts.metered_prices is None else facts.metered_prices
        prices = [price for price in quantities if plan_of(book, [price])][:1] or sorted(quantities)
        start = at if terms and at > link.terms_from else link.owned_from
        plan, seats = plan_of(book, prices), quantities[prices[0]]
        term = StripeTerm(start, plan, seats, anchor, prices, metered)
        if terms and terms[-1].starts_at == start:
            terms.pop()
        if not terms or terms[-1][1:] != term[1:]:
            terms.append(term)
    return terms


def _first_anchor(sightings: Sequence[Sighting], current: datetime) -> datetime:
    """The earliest that we saw, unless an earlier invoice shows that it was reset since."""
    anchor = next((s.facts.anchor for s in sightings if s.facts.anchor), current)
    first = next((s.facts for s in sightings if s.facts.period or s.facts.anchor), None)
    if first is None or first.anchor or first.period is None:
        return anchor
    start, end = first.period
    if _is_on_cycle(anchor, start) or _is_on_cycle(anchor, end):
        return anchor
    return start if _is_on_cycle(start, end) else end


def _is_on_cycle(anchor: datetime, instant: datetime) -> bool:
    return period_at(anchor, 1, "UTC", instant).start == instant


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


def _pricing_changes(terms: Sequence[StripeTerm]) -> list[tuple[datetime, str | None, list[str]]]:
    changes: list[tuple[datetime, str | None, list[str]]] = []
    for term in terms:
        if not changes or changes[-1][1:] != (term.plan, term.metered_prices):
            changes.append((term.starts_at, term.plan, term.metered_prices))
    return changes
