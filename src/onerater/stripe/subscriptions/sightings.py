"""Dated evidence of what a Stripe subscription was on.

A read says what is true now, but usage is priced by what was true then. Events and invoices say
that, in whatever order and however late they come.
"""

from collections.abc import KeysView, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

import msgspec

from onerater.catalog.pricebook import PriceBook
from onerater.core.db.bulk import as_json
from onerater.core.db.pool import Connection
from onerater.rating.periods import Period, period_at
from onerater.stripe.client.gateway import Json
from onerater.stripe.payloads.fields import dig, id_of
from onerater.stripe.payloads.invoices import StripeInvoice
from onerater.stripe.payloads.subscriptions import StripeSubscription, plan_of
from onerater.subscriptions.calendar import INSTANT

SECOND = timedelta(seconds=1)

_IN_PASSING, _READ, _CHANGE = 0, 1, 2
_CLOCK_SKEW_MAX = timedelta(seconds=5)
_PAID_AT_ONCE = timedelta(minutes=1)
# Stripe voids the invoice of an update that is still waiting for its payment by then.
_PENDING_UPDATE_MAX = timedelta(hours=24)


class Facts(msgspec.Struct, frozen=True, omit_defaults=True):
    """An invoice shows only some of these; the rest stay as they were."""

    quantities: dict[str, int] | None = None
    metered_prices: list[str] | None = None
    anchor: datetime | None = None
    period: Period | None = None
    months: int | None = None
    is_trial: bool | None = None
    # All that an invoice says of a trial: the period costs nothing, and is not prorated.
    looks_like_trial: bool | None = None
    # From the invoice of an update that may have waited for its payment, and never taken effect.
    is_doubtful: bool = False


_decode_facts = msgspec.json.Decoder(Facts).decode


class Sighting(NamedTuple):
    at: datetime
    weight: int
    facts: Facts

    @property
    def prices(self) -> KeysView[str]:
        return (self.facts.quantities or {}).keys()

    def names_a_plan(self, book: PriceBook) -> bool:
        return plan_of(book, self.prices) is not None


def event_sightings(
    book: PriceBook, remote: StripeSubscription, at: datetime, previous: Json | None
) -> list[Sighting]:
    """None on a test clock, since an event's date may be the wall's and not that clock's."""
    if remote.test_clock:
        return []
    earlier_items = dig(previous, "items", "data") or ()
    earlier = {id_of(item.get("price") or item.get("plan")) for item in earlier_items} - {None}
    is_change = bool(earlier) and earlier != {item.price for item in remote.items}
    return [Sighting(at, _CHANGE if is_change else _IN_PASSING, _facts_of(book, remote))]


def read_sightings(
    book: PriceBook, remote: StripeSubscription, as_of: datetime, known: Sequence[Sighting]
) -> list[Sighting]:
    """None, if the read only confirms the latest."""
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
    """`read_at` is when its status was read, if that is known."""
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
        if line.subscription == invoice.subscription and plan_of(book, [line.price])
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
    """An update can be made to wait for its payment, and its invoice does not say if it was."""
    is_charged = invoice.payload.get("collection_method") != "send_invoice"
    if invoice.reason != "subscription_update" or not is_charged:
        return False
    paid_at = invoice.time_of("paid_at")
    if paid_at and paid_at - invoice.created <= _PAID_AT_ONCE:
        return False
    unpaid_until = paid_at or invoice.time_of("voided_at") or read_at or invoice.created
    return invoice.status == "void" or unpaid_until - invoice.created <= _PENDING_UPDATE_MAX


def with_anchors_dated(sightings: Sequence[Sighting], since: datetime) -> list[Sighting]:
    """An anchor has ruled from its own instant, however much later we first saw it."""
    anchors = {f.anchor for at, _, f in sightings if f.anchor and since < f.anchor < at}
    dated = [Sighting(anchor, _IN_PASSING, Facts(anchor=anchor)) for anchor in anchors]
    return sorted([*sightings, *dated], key=lambda sighting: sighting.at)


def store_sightings(
    connection: Connection, stripe_sub_id: str, sightings: Sequence[Sighting]
) -> bool:
    """Whether any was new."""
    if not sightings:
        return False
    cursor = connection.execute(
        """
        INSERT INTO stripe_sightings (stripe_sub_id, at, weight, facts)
        SELECT %s, * FROM json_to_recordset(%s) AS s (at timestamptz, weight integer, facts jsonb)
        ON CONFLICT DO NOTHING
        """,
        [stripe_sub_id, as_json(sighting._asdict() for sighting in sightings)],
    )
    return cursor.rowcount > 0


def load_sightings(connection: Connection, book: PriceBook, stripe_sub_id: str) -> list[Sighting]:
    """Oldest first, without invoices that bill only an add-on with an interval of its own."""
    sightings: list[Sighting] = []
    beside_a_plan: set[str] = set()
    for at, weight, text in connection.execute(
        "SELECT at, weight, facts::text FROM stripe_sightings WHERE stripe_sub_id = %s"
        " ORDER BY at, weight, id",
        [stripe_sub_id],
    ):
        sighting = Sighting(at, weight, _decode_facts(text))
        prices, has_plan = set(sighting.prices), sighting.names_a_plan(book)
        if sighting.facts.is_trial is not None:
            beside_a_plan = prices if has_plan else set()
        elif prices and prices <= beside_a_plan and not has_plan:
            continue
        sightings.append(sighting)
    return without_replays(without_failed_updates(sightings))


def without_failed_updates(sightings: Sequence[Sighting]) -> list[Sighting]:
    """A doubtful sighting stands only if the next sure one bears it out."""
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
    """An event that comes again under a new id may bear a later date than the state it shows."""
    kept: list[Sighting] = []
    following: Sighting | None = None
    for index, sighting in reversed(list(enumerate(sightings))):
        if following and sighting.prices and _is_replay(sightings, index, following):
            continue
        kept.append(sighting)
        following = sighting if sighting.prices else following
    return kept[::-1]


def _is_replay(sightings: Sequence[Sighting], index: int, following: Sighting) -> bool:
    """It repeats an earlier one exactly, and the prices before it go on with no change back."""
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
