"""What of each of Stripe's own lines is a coupon's discount, or tax that its amount includes."""

from collections.abc import Sequence

from onerater.core.db.bulk import copy_rows
from onerater.core.db.pool import Connection
from onerater.stripe.payloads.invoices import StripeLine


def insert(connection: Connection, invoice_id: int, lines: Sequence[StripeLine]) -> None:
    """Stores them for the invoice's fees that have either."""
    rows = [
        (invoice_id, position, line.amount - line.net - line.included_tax, line.included_tax)
        for position, line in enumerate(lines, 1)
        if line.is_of_subscription_item and line.net != line.amount
    ]
    copy_rows(connection, "stripe_line_reductions", "invoice, position, discount, tax", rows)
