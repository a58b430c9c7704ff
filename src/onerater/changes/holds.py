"""Keeping a subscription out of the sweep while a person looks at it."""

from onerater.changes.applying import lock_unchanged, recorded
from onerater.core.engine import Engine
from onerater.errors import InvalidInputError, RefusedError
from onerater.subscriptions.store.subscriptions.set_aside import release, set_aside
from onerater.subscriptions.views import SubscriptionView, view_subscriptions


def hold_subscription(engine: Engine, subscription_id: str, reason: str) -> SubscriptionView:
    """Keeps it out of the sweep. Once it is released, every boundary that it missed is billed."""
    if not reason.strip():
        raise InvalidInputError("A hold needs a reason.")
    with engine.db.transaction() as connection:
        if lock_unchanged(connection, engine, subscription_id).stripe_sub_id:
            raise RefusedError(f"Stripe bills {subscription_id!r}; pause its collection in Stripe.")
        with recorded(connection, engine, "held", subscription_id, reason=reason):
            set_aside(connection, [subscription_id], "held", reason)
        return view_subscriptions(connection, [subscription_id], engine.now())[0]


def release_subscription(engine: Engine, subscription_id: str) -> SubscriptionView:
    """Gives it back to the sweep, and lets the worker bill it however far behind it is."""
    with engine.db.transaction() as connection:
        why = lock_unchanged(connection, engine, subscription_id).set_aside
        with recorded(connection, engine, "released", subscription_id, was=why):
            release(connection, subscription_id)
        return view_subscriptions(connection, [subscription_id], engine.now())[0]
