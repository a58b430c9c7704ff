"""The frame around every change: lock, check, change, and bill what that makes due."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime

from onerater.billing.preview import next_of
from onerater.billing.sweep import sweep
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.changes.creation import NewSubscription, create_subscription
from onerater.changes.outcome import Before, Outcome, forecast, outcome_of
from onerater.core.activity import record_change
from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_value
from onerater.core.engine import Engine
from onerater.core.transactions import atomic
from onerater.core.unchanged import refuse_if_changed
from onerater.errors import RefusedError
from onerater.invoices.drafts import Draft
from onerater.invoices.store.number_series import lock_series
from onerater.pauses.leaps import refuse_change_out_of_order
from onerater.receivables.settling import money_text
from onerater.subscriptions.calendar import next_due
from onerater.subscriptions.loading import load_subscription, lock_subscription
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.subscriptions.dates import set_next_due
from onerater.subscriptions.views import agreed_terms, view_subscriptions
from onerater.usage.parking import reroute_events
from onerater.usage.store.events.arrivals import has_only_gained_events
from onerater.usage.store.prepaid_grants import lock_grants_behind
from onerater.usage.waiting import take_in_waiting_events
from onerater.usage.watermark import latest_seq

# Makes the change on a locked subscription, and returns the boundary at which it is billed.
Change = Callable[[Connection, Subscription, PriceBook, datetime], datetime]

_LATEST_INVOICE = """
    SELECT number FROM invoices WHERE customer = %s AND subscription = %s ORDER BY id DESC LIMIT 1
"""


def apply_change(engine: Engine, subscription_id: str, change: Change) -> Outcome:
    """Makes the change and raises any invoice that it makes due, in one transaction."""
    take_in_waiting_events(engine, [subscription_id])
    with atomic(engine) as engine, engine.db.connection() as connection:
        subscription = lock_unchanged(connection, engine, subscription_id)
        _refuse_unless_ours(subscription)
        refuse_change_out_of_order(connection, engine.now(), subscription.customer, subscription_id)
        book, now = load_price_book(connection), engine.effective_at()
        to_come = forecast(connection, engine, subscription, subscription.current_period_end)
        before = Before(latest_seq(connection), next_of(to_come.invoices))
        billed_at = change(connection, subscription, book, now)
        changed = load_subscription(connection, subscription_id)
        set_next_due(connection, subscription_id, next_due(changed, book))
        raised = bill_now(connection, engine, subscription_id) if billed_at <= now else []
        reroute_events(engine, [subscription_id])
        return outcome_of(engine, subscription_id, before, billed_at, raised)


def start_subscription(engine: Engine, request: NewSubscription) -> Outcome:
    """Creates a subscription, and reports the invoices and the usage that follow from it."""
    with atomic(engine) as engine, engine.db.connection() as connection:
        before = Before(latest_seq(connection))
        created = create_subscription(engine, request)
        return outcome_of(engine, created.id, before, created.billed_through)


def lock_unchanged(connection: Connection, engine: Engine, name: str) -> Subscription:
    """Locks it, and refuses if it was changed or billed since the form or the preview."""
    subscription = lock_subscription(connection, name)
    if engine.seen:
        refuse_if_changed(engine, f"subscription:{name}", _terms_now(connection, engine, name))
        latest = find_value(connection, str, _LATEST_INVOICE, [subscription.customer, name])
        billed = {
            "latest invoice": latest,
            "seats billed through": subscription.billed_through,
            "usage closed through": subscription.usage_closed_through,
        }
        refuse_if_changed(engine, f"the billing of:{name}", billed)
    return subscription


@contextmanager
def recorded(
    connection: Connection, engine: Engine, action: str, name: str, /, **detail: object
) -> Iterator[None]:
    """Records in the activity what the block does to the subscription's terms."""
    before = _terms_now(connection, engine, name)
    yield
    after = _terms_now(connection, engine, name)
    record_change(connection, engine, action, f"subscription:{name}", before, after, **detail)


def _terms_now(connection: Connection, engine: Engine, name: str) -> dict[str, object]:
    return agreed_terms(view_subscriptions(connection, [name], engine.effective_at())[0])


def bill_now(
    connection: Connection, engine: Engine, name: str, *, approved_boundary: datetime | None = None
) -> list[Draft]:
    """Raises what is due, and refuses if that is not what the preview showed.

    Events that arrived after the preview are left to the next sweep, as late usage. An approval
    bills only its boundary, and with all that has arrived.
    """
    lock_grants_behind(connection, name)
    # Before any event is moved, or every rater would wait with us for the series.
    lock_series(connection)
    reroute_events(engine, [name], is_billed_at_once=True)
    watermark = engine.seen.watermark if engine.seen and not approved_boundary else None
    if watermark is not None and not has_only_gained_events(connection, name, watermark):
        watermark = None
    raised: list[Draft] = []
    sweep(
        engine,
        approved_boundary,
        only=[name],
        unattended=True,
        watermark_max=watermark,
        with_grace=not approved_boundary,
        is_approved=bool(approved_boundary),
        on_issued=raised.extend,
    )
    totals = " and ".join(money_text(draft.total, draft.currency) for draft in raised)
    refuse_if_changed(engine, f"the invoice of:{name}", {"total": totals})
    return raised


def _refuse_unless_ours(subscription: Subscription) -> None:
    if subscription.stripe_sub_id:
        raise RefusedError(
            f"Stripe bills {subscription.id!r}, and alone prices and changes its seats. Do this in "
            f"Stripe: https://dashboard.stripe.com/subscriptions/{subscription.stripe_sub_id}"
        )
    if subscription.status == "moving":
        raise RefusedError(f"{subscription.id!r} is moving to Stripe; change it there afterwards.")
    if subscription.status == "canceled":
        raise RefusedError(f"{subscription.id!r} has ended; create a new subscription.")
