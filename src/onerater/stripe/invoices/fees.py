"""Rating periods again when Stripe issues or voids fees that their contract counts."""

from onerater.core.db.pool import Connection
from onerater.stripe.payloads.invoices import StripeInvoice
from onerater.subscriptions.calendar import INSTANT
from onerater.subscriptions.loading import load_subscription
from onerater.usage.stages.fees import reads_fees
from onerater.usage.store.usage_periods import rate_again_since


def follow_fees(connection: Connection, subscription: str, invoice: StripeInvoice) -> None:
    """Marks as unrated the closed periods that the invoice has fees for. The row is locked."""
    if invoice.fees_from and reads_fees(load_subscription(connection, subscription)):
        since = invoice.fees_from
        # Time that is given back begins at the end, and counts for the period before it.
        if any(x.amount < 0 and x.is_of_subscription_item for x in invoice.lines):
            since -= INSTANT
        rate_again_since(connection, subscription, since)
