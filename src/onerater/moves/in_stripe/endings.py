"""The ways in which a move ends, which both directions share."""

from datetime import timedelta
from typing import Literal

from onerater.catalog.pricebook import load_price_book
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.findings.store.findings import Finding, open_findings
from onerater.stripe.client.session import Session
from onerater.stripe.findings.refresh import review
from onerater.stripe.store.rater_moves import StoredMove, finish_move, note_failure
from onerater.subscriptions.calendar import next_due
from onerater.subscriptions.loading import load_subscription
from onerater.subscriptions.store.subscriptions.dates import set_next_due
from onerater.usage.store.routing_changes import note_routing_change

MOVE_FAILED = "stripe_move_failed"
# An unanswered call can still take effect for a while.
SETTLING_TIME = timedelta(hours=1)
LIST_INTERVAL = timedelta(minutes=10)


def abandon(session: Session, move: StoredMove, action: str) -> None:
    connection = session.connection
    finish_move(connection, move.id, "abandoned")
    record_activity(connection, session.engine, action, f"subscription:{move.subscription}")
    review(connection, session.now(), [move.subscription])


def report_failure(session: Session, move: StoredMove, cause: str, remedy: str) -> None:
    """Opens the finding for a move that did not end as was asked. The next move clears it."""
    connection, name = session.connection, move.subscription
    note_failure(connection, move.id, cause)
    customer = load_subscription(connection, name).customer
    open_findings(
        connection, session.now(), [Finding(MOVE_FAILED, name, cause, remedy, customer, name)]
    )
    session.changes += 1


def resume_sweeping(
    connection: Connection, engine: Engine, move: StoredMove, outcome: Literal["done", "abandoned"]
) -> None:
    """Hands it to the sweep: the last step of a move from Stripe, or of taking back one to it."""
    subscription = load_subscription(connection, move.subscription)
    set_next_due(connection, subscription.id, next_due(subscription, load_price_book(connection)))
    finish_move(connection, move.id, outcome)
    note_routing_change(connection, [subscription.id])
    subject, start = f"subscription:{subscription.id}", subscription.billed_through
    record_activity(connection, engine, "held by us", subject, starts_at=start)
    review(connection, engine.now(), [subscription.id])
