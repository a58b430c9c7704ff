"""The finding that webhooks are failing."""

from datetime import datetime

from onerater.core.db.pool import Connection
from onerater.findings.store.findings import Finding, open_findings

_KIND = "stripe_webhooks_failing"


def report_failure(connection: Connection, now: datetime, event_type: str, detail: str) -> None:
    cause = f"Webhooks from Stripe are failing, which delays its invoices. {event_type}: {detail}"
    remedy = (
        "List them: onerater stripe webhooks --state failed . "
        "Mend the cause, then: onerater reconcile"
    )
    open_findings(connection, now, [Finding(_KIND, "endpoint", cause, remedy)])


def review_webhooks(connection: Connection, now: datetime) -> None:
    """It clears once each has been sent again with success, or a reconciliation has caught up."""
    connection.execute(
        """
        UPDATE findings f SET cleared_at = %s WHERE kind = %s AND cleared_at IS NULL
          AND NOT EXISTS (
              SELECT FROM stripe_webhooks, stripe_progress
              WHERE state = 'failed' AND coalesce(received_at > reconciled_at, true))
        """,
        [now, _KIND],
    )
