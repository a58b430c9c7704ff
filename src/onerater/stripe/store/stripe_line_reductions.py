"""What of each line in Stripe is a coupon's discount, or tax that its amount includes."""

from collections.abc import Sequence

from onerater.core.db.bulk import copy_rows
from onerater.core.db.pool import Connection
from onerater.stripe.payloads.invoices import CreditLine, StripeLine, included_tax


def insert(
    connection: Connection, invoice_id: int, lines: Sequence[StripeLine | CreditLine], sign: int = 1
) -> None:
    """Stores them for the lines that have either. A credit note's `sign` is -1."""
    rows = [
        (invoice_id, position, sign * (line.amount - line.net - tax), sign * tax)
        for position, line in enumerate(lines, 1)
        if line.net != line.amount
        for tax in [included_tax(line.taxes)]
    ]
    copy_rows(connection, "stripe_line_reductions", "invoice, position, discount, tax", rows)
