"""Dated evidence of what a Stripe subscription was on.

A read says what is true now, but usage is priced by what was true then. Events and invoices say
that, in whatever order and however late they come.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial

from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.rating.periods import period_at
from onerater.stripe.client.gateway import Json
from onerater.stripe.payloads.fields import dig, id_of
from onerater.stripe.payloads.invoices import StripeInvoice
from onerater.stripe.payloads.prices import addon_for, plan_of
from onerater.stripe.payloads.subscriptions import StripeSubscription
from onerater.stripe.store.stripe_sightings import Facts, Sighting, all_sightings
from onerater.subscriptions.calendar import INSTANT

SECOND = timedelta(seconds=1)

_IN_PASSING, _READ, _CHANGE = 0, 1, 2
_CLOCK_SKEW_MAX = timedelta(seconds=5)
_PAID_AT_ONCE = timedelta(minutes=1)
# Stripe voids the invoice of an update that is still waiting for its payment by then.
_PENDING_UPDATE_MAX = timedelta(hours=24)


def event_sightings(
    book: PriceBook, remote: StripeSubscription, at: datetime, previous: Json | None
) -> list[Sighting]:
    """Returns what an event shows: nothing on a test clock, whose time it may not be dated by."""
    if remote.test_clock:
        return []
    earlier_items = dig(previous, "items", "data") or ()
    earlier = {id_of(item.get("price") or item.get("plan")) for item in earlier_items} - {None}
    is_change = bool(earlier) and earlier != {item.price for item in remote.items}
    return [Sighting(at, _CHANGE if is_change else _IN_PASSING, _facts_of(book, remote))]


def read_sightings(
    book: PriceBook, remote: StripeSubscription, as_of: datetime, known: Sequence[Sighting]
) -> list[Sighting]:
    """Returns what a read shows, unless it only confirms the latest sighting."""
    at, facts = as_of.replace(microsecond=0), _facts_of(book, remote)
    if remote.ended_at:
        at = min(at, remote.ended_at - SECOND)
    if known and known[-1].facts == facts:
        return []
    if known and known[-1].weight > _IN_PASSING and at <= known[-1].at <= at + _CLOCK_SKEW_MAX:
        at = known[-1].at + INSTANT
    return [Sighting(at, _READ, facts)]


def invoice_sightings(
    book: PriceBook, invoice: StripeInvoice, read_at: datetime | None = None
) -> list[Sighting]:
    """Returns what an invoice shows. `read_at` is when its status was read, if that is known."""
    if invoice.revises:
        return []
    boundary, seen = invoice.period.end, partial(Facts, is_doubtful=_is_doubtful(invoice, read_at))
    recurring = [line for line in invoice.lines if line.is_recurring and line.price]
    sightings = [
        # A charge for the rest of a period dates the change to its price.
        Sighting(line.period.start, _IN_PASSING, seen({str(line.price): int(line.quantity)}))
        for line in invoice.lines
        if line.is_of_subscription_item and line.item and line.amount > 0
        # An invoice can sweep up what the customer's ended subscriptions left behind.
        if line.subscription == invoice.subscription
        if plan_of(book, [line.price]) or addon_for(book, line.price)
    ]
    if invoice.purpose == "renewal" and (
        metered := sorted(str(line.price) for line in recurring if line.period.end <= boundary)
    ):
        sightings.append(Sighting(boundary - SECOND, _IN_PASSING, Facts(metered_prices=metered)))
    if ahead := [line for line in recurring if line.period.end > boundary]:
        period = min(ahead, key=lambda line: not plan_of(book, [line.price])).period
        quantities = {str(line.price): int(line.quantity) for line in ahead}
        anchor, is_free = None, not any(line.amount for line in ahead)
        if invoice.reason == "subscription_update":
            # Free time that is no whole cycle runs up to a billing date that has been moved.
            anchor = period.end if is_free and not is_on_cycle(*period) else period.start
        looks_like_trial = is_free and not any(line.is_proration for line in ahead)
        facts = seen(quantities, anchor=anchor, period=period, looks_like_trial=looks_like_trial)
        sightings.append(Sighting(period.start, _IN_PASSING, facts))
    return sightings


def is_on_cycle(anchor: datetime, instant: datetime) -> bool:
    return period_at(anchor, 1, "UTC", instant).start == instant


def _is_doubtful(invoice: StripeInvoice, read_at: datetime | None) -> bool:
    """Says whether it may be for an update that waited for payment, which no invoice says."""
    is_charged = invoice.payload.get("collection_method") != "send_invoice"
    if invoice.reason != "subscription_update" or not is_charged:
        return False
    paid_at = invoice.time_of("paid_at")
    if paid_at and paid_at - invoice.created <= _PAID_AT_ONCE:
        return False
    unpaid_until = paid_at or invoice.time_of("voided_at") or read_at or invoice.created
    return invoice.status == "void" or unpaid_until - invoice.created <= _PENDING_UPDATE_MAX


def with_anchors_dated(sightings: Sequence[Sighting], since: datetime) -> list[Sighting]:
    """Adds a sighting of each anchor at its own instant, however much later we first saw it."""
    anchors = {f.anchor for at, _, f in sightings if f.anchor and since < f.anchor < at}
    dated = [Sighting(anchor, _IN_PASSING, Facts(anchor=anchor)) for anchor in anchors]
    return sorted([*sightings, *dated], key=lambda sighting: sighting.at)


def load_sightings(connection: Connection, book: PriceBook, stripe_sub_id: str) -> list[Sighting]:
    """Returns the trusted sightings, oldest first, but none of an add-on's own renewal."""
    sightings: list[Sighting] = []
    beside_a_plan: set[str] = set()
    for sighting in all_sightings(connection, stripe_sub_id):
        prices, has_plan = set(sighting.prices), sighting.names_a_plan(book)
        if sighting.facts.is_trial is not None:
            beside_a_plan = prices if has_plan else set()
        elif prices and prices <= beside_a_plan and not has_plan:
            continue
        sightings.append(sighting)
    return without_replays(without_failed_updates(sightings))


def without_failed_updates(sightings: Sequence[Sighting]) -> list[Sighting]:
    """Drops each doubtful sighting that the next sure one does not bear out."""
    sure = [s for s in sightings if s.prices and not s.facts.is_doubtful]
    return [s for s in sightings if not s.facts.is_doubtful or _is_borne_out(s, sure)]


def _is_borne_out(doubtful: Sighting, sure: Sequence[Sighting]) -> bool:
    same_second = [s for s in sure if s.at == doubtful.at]
    later = (s for s in sure if s.at > doubtful.at)
    witness = same_second[-1] if same_second else next(later, None)
    if witness is None:
        return False
    claimed, shown = doubtful.facts, witness.facts
    if not (claimed.quantities or {}).items() <= (shown.quantities or {}).items():
        return False
    if claimed.anchor and claimed.period:
        renews_it = shown.period is not None and shown.period.start == claimed.period.end
        return shown.anchor == claimed.anchor if shown.anchor else renews_it
    # An event or a proration that shows a change says itself when that took effect.
    return witness.weight != _CHANGE and shown.period is not None


def without_replays(sightings: Sequence[Sighting]) -> list[Sighting]:
    """Drops events that came again under a new id, dated later than the state that they show."""
    kept: list[Sighting] = []
    following: Sighting | None = None
    for index, sighting in reversed(list(enumerate(sightings))):
        if following and sighting.prices and _is_replay(sightings, index, following):
            continue
        kept.append(sighting)
        following = sighting if sighting.prices else following
    return kept[::-1]


def _is_replay(sightings: Sequence[Sighting], index: int, following: Sighting) -> bool:
    """Says whether it repeats an earlier one, while the prices before it go on unchanged."""
    suspect = sightings[index]
    if suspect.weight == _READ or following.weight == _CHANGE or following.prices == suspect.prices:
        return False
    earlier = sightings[:index]
    others = [s.prices for s in earlier if s.prices and s.prices != suspect.prices]
    return others[-1:] == [following.prices] and any(s.facts == suspect.facts for s in earlier)


def _facts_of(book: PriceBook, remote: StripeSubscription) -> Facts:
    item = remote.main_item(book)
    return Facts(
        {entry.price: entry.quantity for entry in remote.items},
        sorted(entry.price for entry in remote.items if entry.is_metered),
        remote.anchor,
        item.period,
        item.months,
        remote.is_trial_at(item.period.start),
    )
