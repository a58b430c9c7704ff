"""The finding that webhooks are failing."""

from datetime import datetime

from onerater.core.db.pool import Connection
from onerater.findings.store.findings import Finding, clear_findings_unless, open_findings
from onerater.stripe.store.stripe_webhooks import STILL_FAILING

_KIND = "stripe_webhooks_failing"


def report_failure(connection: Connection, now: datetime, event_type: str, detail: str) -> None:
    cause = f"Webhooks from Stripe are failing, which delays its invoices. {event_type}: {detail}"
    remedy = (
        "List them: onerater stripe webhooks --state failed . "
        "Mend the cause, then: onerater reconcile"
    )
    open_findings(connection, now, [Finding(_KIND, "endpoint", cause, remedy)])


def review_webhooks(connection: Connection, now: datetime) -> None:
    """Clears the finding once each has since succeeded, or a reconciliation has caught up."""
    clear_findings_unless(connection, now, _KIND, STILL_FAILING)
