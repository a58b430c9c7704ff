"""Taking a subscription back from Stripe."""

from onerater.activity import record_activity
from onerater.catalog.pricebook import load_price_book
from onerater.changes.rater.records import (
    close_card_collections,
    has_settled,
    insert_move,
    try_to_advance,
    view_move,
)
from onerater.changes.rater.requests import Move
from onerater.engine import Engine
from onerater.errors import RefusedError
from onerater.stripe.findings import review
from onerater.stripe.links import load_link
from onerater.stripe.moves import (
    adopt_created,
    resume_sweeping,
    unfinished_move,
)
from onerater.stripe.session import Session, open_session
from onerater.subscriptions.creation import plan_we_can_hold
from onerater.subscriptions.model import Subscription, load_subscription, lock_subscription


def move_from_stripe(engine: Engine, subscription_id: str, *, preview: bool = False) -> Move:
    """Cancels in Stripe at the period's end. It also takes back an unfinished move to Stripe."""
    with open_session(engine) as session:
        connection = session.connection
        subscription = load_subscription(connection, subscription_id)
        link = load_link(connection, subscription.stripe_sub_id)
        if link is None:
            _take_back(session, subscription, preview=preview)
            return view_move(session, subscription_id, "onerater", preview=preview)
        if (plan := subscription.terms[-1].plan) is None:
            raise RefusedError(f"No plan names the Stripe price of {subscription_id!r}; add it.")
        if plan_we_can_hold(load_price_book(connection), plan).currency != subscription.currency:
            raise RefusedError(f"Plan {plan!r} is not in {subscription.currency}.")
        if not preview:
            with session.customer_lock(link.remote.customer):
                with connection.transaction():
                    is_stripes = lock_subscription(connection, subscription_id).stripe_sub_id
                    if is_stripes and not unfinished_move(connection, subscription_id):
                        insert_move(session, subscription_id, link.remote.customer, None)
                try_to_advance(session, subscription_id)
        return view_move(session, subscription_id, "onerater", preview=preview)


def _take_back(session: Session, subscription: Subscription, *, preview: bool) -> None:
    connection, name = session.connection, subscription.id
    if (move := unfinished_move(connection, name)) is None:
        with connection.transaction(force_rollback=preview):
            if not close_card_collections(connection, name):
                raise RefusedError(f"We hold {name!r} already.")
            record_activity(connection, session.engine, "move called off", f"subscription:{name}")
            review(connection, session.now(), [name])
        return
    if preview:
        return
    with session.customer_lock(move.stripe_customer):
        move = unfinished_move(connection, name)
        if move and not adopt_created(session, move) and not has_settled(session, move):
            raise RefusedError(f"Stripe may yet create {name!r}; ask again in an hour.")
        with connection.transaction():
            if lock_subscription(connection, name).status != "moving":
                raise RefusedError(f"Stripe has just taken {name!r}; ask again to move it back.")
            connection.execute(
                "UPDATE ownerships SET ends_at = NULL WHERE id = (SELECT id FROM ownerships"
                " WHERE subscription = %s ORDER BY starts_at DESC, id DESC LIMIT 1)",
                [name],
            )
            resume_sweeping(connection, session.engine, move, "abandoned")
