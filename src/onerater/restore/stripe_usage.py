"""After a restore: counting the usage lines that Stripe has and we forgot as already measured."""

from collections.abc import Sequence
from typing import Any

import msgspec
from pydantic import BaseModel, Field

from onerater.catalog.pricebook import load_price_book
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.transactions import require_own_commits
from onerater.errors import RefusedError
from onerater.pauses.restores import AWAITING_REPLAY
from onerater.rating.money import format_quantity
from onerater.rating.periods import format_time
from onerater.stripe.findings.refresh import review
from onerater.stripe.payloads.tags import Tag
from onerater.stripe.store.hand_overs import presume_handed_over
from onerater.stripe.store.stripe_tags import UNKNOWN_TAGS
from onerater.subscriptions.loading import load_subscription, lock_subscription
from onerater.subscriptions.model import Subscription
from onerater.usage.inbox import drain_inbox
from onerater.usage.measurements import Measurement
from onerater.usage.measuring import measure
from onerater.usage.parking import reroute_events
from onerater.usage.store.measurements import store_measurements
from onerater.usage.watermark import read_watermark


class Restored(BaseModel):
    subscriptions: list[str] = []
    measurements: int = 0
    refused: dict[str, str] = Field(default={}, description="The reason, by subscription.")


def adopt_tags(engine: Engine, subscription_ids: Sequence[str] = ()) -> Restored:
    """Of every subscription, if none is named. Their usage stays held until it is released."""
    result = Restored()
    with engine.db.connection() as connection:
        query = f"SELECT DISTINCT subscription FROM {UNKNOWN_TAGS} ORDER BY 1"
        for name in _chosen(connection, subscription_ids, query):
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
    """Refuses while the events fall short of what was billed, since that would be credited."""
    require_own_commits(engine, "Releasing usage")
    drain_inbox(engine)
    reroute_events(engine)
    result = Restored()
    with engine.db.connection() as connection:
        watermark = read_watermark(connection)
        query = "SELECT id FROM subscriptions WHERE rating_hold IS NOT NULL ORDER BY 1"
        for name in _chosen(connection, subscription_ids, query):
            try:
                with connection.transaction():
                    _release(connection, engine, name, watermark, credit_missing)
                result.subscriptions.append(name)
            except RefusedError as refusal:
                result.refused[name] = str(refusal)
    return result


def _chosen(connection: Connection, named: Sequence[str], query: str) -> list[str]:
    wanted = {load_subscription(connection, name).id for name in named}
    return [name for (name,) in connection.execute(query) if not wanted or name in wanted]


def _unknown_tags(connection: Connection, name: str) -> list[Any]:
    """Of two lines with one tag, the earlier invoice's is linked."""
    return connection.execute(
        f"""
        SELECT * FROM (
            SELECT DISTINCT ON (measurement) * FROM {UNKNOWN_TAGS} AND subscription = %s
            ORDER BY measurement, invoice, position) first
        ORDER BY length(tag ->> 'onerater_part'), tag ->> 'onerater_part'
        """,
        [name],
    ).fetchall()


def _adopt(connection: Connection, engine: Engine, name: str) -> int:
    connection.execute("SELECT FROM subscriptions WHERE id = %s FOR NO KEY UPDATE", [name])
    rows, now = _unknown_tags(connection, name), engine.now()
    for row in rows:
        measurement = _measurement_from(connection, msgspec.convert(row.tag, Tag), engine)
        measurement.stripe_item_id, measurement.invoiced_on = row.stripe_item_id, row.invoice
        store_measurements(connection, [measurement])
        if row.invoice is None:
            presume_handed_over(connection, row.stripe_invoice, name, measurement.id, now)
        else:
            connection.execute(
                "UPDATE invoice_lines SET measurement = %s WHERE (invoice, position) = (%s, %s)",
                [measurement.id, row.invoice, row.position],
            )
    connection.execute(
        "UPDATE subscriptions SET rating_hold = %s WHERE id = %s",
        [AWAITING_REPLAY, name],
    )
    record_activity(connection, engine, "usage adopted", f"subscription:{name}", lines=len(rows))
    review(connection, now, [name])
    return len(rows)


def _measurement_from(connection: Connection, tag: Tag, engine: Engine) -> Measurement:
    period = connection.execute(
        """
        UPDATE usage_periods p SET is_rated = false
        WHERE (subscription, period_start) = (%(name)s, %(start)s)
        RETURNING (SELECT currency FROM subscriptions WHERE id = p.subscription),
                  (SELECT coalesce(max(part), 0) + 1 FROM measurements m
                   WHERE (m.subscription, m.period_start, meter) = (%(name)s, %(start)s, %(meter)s))
                  AS part,
                  (SELECT id FROM measurements WHERE id = %(replaces)s) AS replaces
        """,
        {
            "name": tag.subscription,
            "start": tag.period_start,
            "meter": tag.meter,
            "replaces": tag.replaces,
        },
    ).fetchone()
    if period is None:
        raise RefusedError(
            f"It has no closed period from {format_time(tag.period_start)}: apply any catalog "
            "made since the backup, and catch up with Stripe (onerater reconcile)."
        )
    if tag.meter not in load_price_book(connection).meters:
        raise RefusedError(f"The catalog has no meter {tag.meter!r}: apply the latest catalog.")
    return Measurement(
        id=tag.measurement,
        subscription=tag.subscription,
        meter=tag.meter,
        period_start=tag.period_start,
        period_end=tag.period_end,
        part=period.part,
        quantity=tag.quantity,
        amount=tag.amount,
        already_credited=tag.already_credited,
        currency=period.currency,
        plan=None,
        catalog_version=None,
        negotiated_price=None,
        watermark=None,
        rated_at=engine.now(),
        replaces=period.replaces,
    )


def _release(
    connection: Connection, engine: Engine, name: str, watermark: int, credit_missing: bool
) -> None:
    subscription = lock_subscription(connection, name)
    if _unknown_tags(connection, name):
        raise RefusedError("Stripe has lines that are not adopted: adopt them first.")
    subscription.rating_hold = None
    if not credit_missing:
        _refuse_shortfall(connection, engine, subscription, watermark)
    connection.execute("UPDATE subscriptions SET rating_hold = NULL WHERE id = %s", [name])
    subject = f"subscription:{name}"
    record_activity(connection, engine, "usage released", subject, credit_missing=credit_missing)
    review(connection, engine.now(), [name])


def _refuse_shortfall(
    connection: Connection, engine: Engine, subscription: Subscription, watermark: int
) -> None:
    rows = connection.execute(
        "SELECT meter, period_start FROM measurements"
        " WHERE subscription = %s AND watermark IS NULL",
        [subscription.id],
    )
    adopted, book = {tuple(row) for row in rows}, load_price_book(connection)
    for m in measure(connection, book, [subscription], [], watermark, engine.now()).measurements:
        if m.quantity < 0 and (m.meter, m.period_start) in adopted:
            raise RefusedError(
                f"Its {m.meter} from {format_time(m.period_start)} fall "
                f"{format_quantity(-m.quantity)} short of what was billed. Send the lost events "
                "again, or credit what is lost (on the command line: --credit-missing)."
            )
