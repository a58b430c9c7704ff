"""After a restore: counting the usage lines that Stripe has and we forgot as already measured."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from decimal import Decimal

import msgspec
from pydantic import BaseModel, Field

from onerater.catalog.pricebook import load_price_book
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.transactions import require_own_commits
from onerater.errors import RefusedError
from onerater.invoices.store.invoice_lines import attach_measurement
from onerater.pauses.restores import AWAITING_REPLAY
from onerater.rating.money import format_quantity
from onerater.rating.periods import format_time
from onerater.rating.rates import usage_name
from onerater.restore.grants import recover_grant
from onerater.stripe.findings.refresh import review
from onerater.stripe.payloads.tags import Tag
from onerater.stripe.store import stripe_tags
from onerater.stripe.store.hand_overs import presume_handed_over
from onerater.subscriptions.loading import load_subscription, lock_subscription
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.subscriptions.dates import note_billed_early, set_blocked_reason
from onerater.subscriptions.store.subscriptions.locks import lock_row
from onerater.subscriptions.store.subscriptions.reads import (
    ids_with_blocked_usage,
    subscription_rows,
)
from onerater.usage.inbox import drain_inbox
from onerater.usage.measurements import Measurement, millisecond_of
from onerater.usage.measuring import measure
from onerater.usage.parking import reroute_events
from onerater.usage.periods import period_so_far
from onerater.usage.store.measurements import (
    adopted_measurements,
    find_measurements,
    last_part,
    store_measurements,
)
from onerater.usage.store.usage_periods import rate_period_again
from onerater.usage.watermark import read_watermark


class Restored(BaseModel):
    subscriptions: list[str] = []
    measurements: int = 0
    refused: dict[str, str] = Field(default={}, description="The reason, by subscription.")


def adopt_tags(engine: Engine, subscription_ids: Sequence[str] = ()) -> Restored:
    """Adopts the lines of these subscriptions, or of all. Their usage is blocked until released."""
    result = Restored()
    with engine.db.connection() as connection:
        found = stripe_tags.subscriptions_with_unknown_tags(connection)
        for name in _chosen(connection, subscription_ids, found):
            try:
                with connection.transaction():
                    result.measurements += _adopt(connection, engine, name)
                result.subscriptions.append(name)
            except RefusedError as refusal:
                result.refused[name] = str(refusal)
    return result


def release_usage(
    engine: Engine, subscription_ids: Sequence[str] = (), *, credit_missing: bool = False
) -> Restored:
    """Lets blocked usage be rated again, unless its events fall short: that would be credited."""
    require_own_commits(engine, "Releasing usage")
    drain_inbox(engine)
    reroute_events(engine)
    result = Restored()
    with engine.db.connection() as connection:
        watermark = read_watermark(connection)
        found = ids_with_blocked_usage(connection)
        for name in _chosen(connection, subscription_ids, found):
            try:
                with connection.transaction():
                    _release(connection, engine, name, watermark, credit_missing)
                result.subscriptions.append(name)
            except RefusedError as refusal:
                result.refused[name] = str(refusal)
    return result


def _chosen(connection: Connection, named: Sequence[str], found: list[str]) -> list[str]:
    wanted = {load_subscription(connection, name).id for name in named}
    return [name for name in found if not wanted or name in wanted]


def _adopt(connection: Connection, engine: Engine, name: str) -> int:
    lock_row(connection, name)
    rows, now = stripe_tags.unknown_tags(connection, name), engine.now()
    for row in sorted(rows, key=_order_of_drawing):
        measurement = _measurement_from(connection, msgspec.convert(row.tag, Tag), now)
        measurement.stripe_item_id, measurement.invoiced_on = row.stripe_item_id, row.invoice
        if measurement.stage == "prepaid":
            recover_grant(connection, load_subscription(connection, name).customer, measurement)
        store_measurements(connection, [measurement])
        if row.invoice is None:
            presume_handed_over(connection, row.stripe_invoice, name, measurement.id, now)
        else:
            assert row.position is not None
            attach_measurement(connection, row.invoice, row.position, measurement.id)
    set_blocked_reason(connection, [name], AWAITING_REPLAY)
    record_activity(connection, engine, "usage adopted", f"subscription:{name}", lines=len(rows))
    review(connection, now, [name])
    return len(rows)


def _order_of_drawing(row: stripe_tags.TaggedLine) -> tuple[int, bool]:
    """Puts draws last, as they were rated: a rating may draw the credit that it gives back."""
    tag = msgspec.convert(row.tag, Tag)
    if tag.stage != "prepaid":
        return 0, False
    return millisecond_of(tag.measurement), tag.amount < 0


def _measurement_from(connection: Connection, tag: Tag, now: datetime) -> Measurement:
    [subscription] = subscription_rows(connection, [tag.subscription])
    is_running = tag.timing == "early" and tag.period_start == subscription.usage_closed_through
    if not (is_running or rate_period_again(connection, tag.subscription, tag.period_start)):
        raise RefusedError(
            f"It has no closed period from {format_time(tag.period_start)}: apply any catalog "
            "made since the backup, and catch up with Stripe (onerater reconcile)."
        )
    if tag.meter and tag.meter not in load_price_book(connection).meters:
        raise RefusedError(f"The catalog has no meter {tag.meter!r}: apply the latest catalog.")
    if tag.timing == "early":
        note_billed_early(connection, tag.subscription, tag.period_end)
    is_replacing = tag.replaces and find_measurements(connection, [tag.replaces])
    return Measurement(
        id=tag.measurement,
        subscription=tag.subscription,
        meter=tag.meter,
        period_start=tag.period_start,
        period_end=tag.period_end,
        part=last_part(connection, tag.subscription, tag.period_start, tag.strand) + 1,
        quantity=tag.quantity,
        amount=tag.amount,
        already_credited=tag.already_credited,
        currency=subscription.currency,
        plan=None,
        catalog_version=None,
        negotiated_price=None,
        watermark=None,
        rated_at=now,
        replaces=tag.replaces if is_replacing else None,
        stage=tag.stage,
        rate=tag.rate,
        set_off=tag.set_off or Decimal(0),
        timing=tag.timing,
    )


def _release(
    connection: Connection, engine: Engine, name: str, watermark: int, credit_missing: bool
) -> None:
    subscription = lock_subscription(connection, name)
    if stripe_tags.unknown_tags(connection, name):
        raise RefusedError("Stripe has lines that are not adopted: adopt them first.")
    subscription.blocked_reason = None
    if not credit_missing:
        if stripe_tags.has_tag_of_lost_contract(connection, name):
            raise RefusedError(
                "Its usage was priced by a contract that the backup does not have. Apply its "
                "latest contract again."
            )
        _refuse_shortfall(connection, engine, subscription, watermark)
    set_blocked_reason(connection, [name], None)
    subject = f"subscription:{name}"
    record_activity(connection, engine, "usage released", subject, credit_missing=credit_missing)
    review(connection, engine.now(), [name])


def _refuse_shortfall(
    connection: Connection, engine: Engine, subscription: Subscription, watermark: int
) -> None:
    adopted = {
        (m.strand, m.period_start) for m in adopted_measurements(connection, subscription.id)
    }
    book = load_price_book(connection)
    # What was billed early is compared with the events up to then, as if its period had ended.
    through = subscription.billed_early_through
    begun = through and period_so_far(subscription, book, through)
    rating = measure(
        connection,
        book,
        [subscription],
        [replace(begun, runs_until=None)] if begun else [],
        watermark,
        engine.now(),
    )
    fresh = [
        m
        for m in rating.measurements
        if m.meter or m.period_start < subscription.usage_closed_through
    ]
    for m in fresh:
        if m.quantity < 0 and (m.strand, m.period_start) in adopted:
            raise RefusedError(
                f"Its {usage_name(m.meter, m.rate)} from {format_time(m.period_start)} fall "
                f"{format_quantity(-m.quantity)} short of what was billed. Send the lost events "
                "again, or credit what is lost (on the command line: --credit-missing)."
            )
    with_new_usage = {m.period_start for m in fresh if m.stage == "usage"}
    for m in fresh:
        if m.stage in ("discount", "shortfall") and (m.strand, m.period_start) in adopted:
            phases = subscription.phases_during(m.period_start, m.period_end)
            is_agreed = any(p.discounts if m.stage == "discount" else p.minimum for p in phases)
            if not (is_agreed and m.period_start in with_new_usage):
                raise RefusedError(
                    f"Its {m.stage} from {format_time(m.period_start)} is not what was billed. "
                    "Apply its latest contract again, or bill the difference (on the command "
                    "line: --credit-missing)."
                )
