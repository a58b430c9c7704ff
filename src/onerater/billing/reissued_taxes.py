"""A reissue mends the tax of a period's usage, so what is billed for that period later takes it."""

from collections.abc import Sequence

from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.invoices.left_to_give_back import stored_tax
from onerater.invoices.lines import Line
from onerater.invoices.store.invoice_lines import LINE, StoredLine

# The latest reissued line of each period, whichever meter or stage it was first billed for.
_REISSUED_USAGE = f"""
    SELECT DISTINCT ON (l.subscription, l.period_start) {LINE} FROM invoice_lines l
    WHERE l.type = 'reissued' AND l.subscription = ANY(%s::text[]) AND l.amount > 0
      AND (SELECT kind = 'usage' FROM invoice_lines
           WHERE (invoice, position) = (l.adjusts_invoice, l.adjusts_position))
    ORDER BY l.subscription, l.period_start, l.invoice DESC, l.position DESC
"""


def follow_reissues(connection: Connection, lines: Sequence[Line]) -> None:
    """Gives each usage line the tax at which its period's usage was last reissued, if it was."""
    usage = [(line, line.measurement) for line in lines if line.measurement]
    subscriptions = text_array({measurement.subscription for _, measurement in usage})
    reissued = fetch_all(connection, StoredLine, _REISSUED_USAGE, [subscriptions]) if usage else []
    mended = {(row.subscription, row.period_start): stored_tax(row) for row in reissued}
    for line, measurement in usage if mended else ():
        line.tax = mended.get((measurement.subscription, measurement.period_start)) or line.tax
