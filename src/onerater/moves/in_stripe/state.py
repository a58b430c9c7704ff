"""The stored state of a move, which both directions share."""

from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from onerater.catalog.pricebook import load_price_book
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.findings.store.findings import Finding, open_findings
from onerater.stripe.client.session import Session
from onerater.stripe.findings.refresh import review
from onerater.subscriptions.calendar import next_due
from onerater.subscriptions.loading import load_subscription
from onerater.usage.store.routing_changes import note_routing_change

MOVE_FAILED = "stripe_move_failed"
# An unanswered call can still take effect for a while.
SETTLING_TIME = timedelta(hours=1)
LIST_INTERVAL = timedelta(minutes=10)


def unfinished_move(connection: Connection, subscription_id: str) -> Any:
    return connection.execute(
        "SELECT * FROM rater_moves WHERE subscription = %s AND state IN ('ready', 'sent')",
        [subscription_id],
    ).fetchone()


def change_state(
    connection: Connection, move: UUID, before: str, after: str, sent_at: datetime | None
) -> bool:
    """`sent_at` is the time of the last call that may have taken effect."""
    cursor = connection.execute(
        "UPDATE rater_moves SET state = %s, sent_at = %s WHERE id = %s AND state = %s",
        [after, sent_at, move, before],
    )
    return cursor.rowcount == 1


def note_progress(connection: Connection, move: UUID, error: str | None, look_at: datetime) -> None:
    connection.execute(
        "UPDATE rater_moves SET error = %s, look_at = %s WHERE id = %s", [error, look_at, move]
    )


def abandon(session: Session, move: Any, action: str) -> None:
    connection = session.connection
    connection.execute(
        "UPDATE rater_moves SET state = 'abandoned', error = NULL WHERE id = %s", [move.id]
    )
    record_activity(connection, session.engine, action, f"subscription:{move.subscription}")
    review(connection, session.now(), [move.subscription])


def report_failure(session: Session, move: Any, cause: str, remedy: str) -> None:
    """For a move that did not end as it was asked for. The next move clears the finding."""
    connection, name = session.connection, move.subscription
    connection.execute("UPDATE rater_moves SET error = %s WHERE id = %s", [cause, move.id])
    customer = load_subscription(connection, name).customer
    open_findings(
        connection, session.now(), [Finding(MOVE_FAILED, name, cause, remedy, customer, name)]
    )
    session.changes += 1


def resume_sweeping(connection: Connection, engine: Engine, move: Any, outcome: str) -> None:
    """The last step of a move from Stripe, or of taking back a move to it."""
    subscription = load_subscription(connection, move.subscription)
    connection.execute(
        "UPDATE subscriptions SET status = 'active', current_period_end = %s WHERE id = %s",
        [next_due(subscription, load_price_book(connection)), subscription.id],
    )
    connection.execute(
        "UPDATE rater_moves SET state = %s, error = NULL WHERE id = %s", [outcome, move.id]
    )
    note_routing_change(connection, [subscription.id])
    subject, start = f"subscription:{subscription.id}", subscription.billed_through
    record_activity(connection, engine, "held by us", subject, starts_at=start)
    review(connection, engine.now(), [subscription.id])
