"""Late usage is billed to the address that its period was billed to, and taxed as there.

If that address was a mistake, its invoice is reissued, and then the replacement's counts.
"""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from onerater.core.db.bulk import as_json
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.invoices.drafts import rate_of
from onerater.invoices.lines import Address, Line, tax_of
from onerater.invoices.tax import Taxes
from onerater.subscriptions.customer_details import ADDRESS_FIELDS, Customer
from onerater.taxes.rules import TaxUnknownError

# The latest invoice for a period's usage or, if it had none, the renewal at its end. A replacement
# of any of them counts as one.
_BILLED_TO = """
    SELECT p.subscription, p.start, (
        WITH RECURSIVE chain AS (
            SELECT id, buyer FROM invoices WHERE issuer = 'onerater' AND id = ANY(coalesce(
                (SELECT array_agg(invoiced_on) FROM measurements
                 WHERE (subscription, period_start) = (p.subscription, p.start)
                   AND invoiced_on IS NOT NULL
                   AND (quantity > 0 AND (amount > 0 OR part = 1)
                        OR (stage, part) = ('shortfall', 1))),
                (SELECT ARRAY[max(invoice)] FROM invoice_lines
                 WHERE (subscription, period_start) = (p.subscription, p.until)
                   AND kind = 'subscription')))
            UNION ALL
            SELECT i.id, i.buyer FROM chain JOIN invoices i ON i.replaces = chain.id)
        SELECT buyer FROM chain ORDER BY id DESC LIMIT 1) AS buyer
    FROM json_to_recordset(%s) AS p (subscription text, start timestamptz, until timestamptz)
"""


class _BilledTo(NamedTuple):
    subscription: str
    start: datetime
    buyer: dict[str, str] | None


class FormerAddresses:
    """The addresses for one run's `late` lines: usage of periods that were closed before it."""

    def __init__(self, connection: Connection, taxes: Taxes, late: Iterable[Line]) -> None:
        self._taxes = taxes
        periods = {
            (m.subscription, m.period_start, m.period_end)
            for line in late
            if (m := line.measurement) and line.amount > 0
        }
        wanted = [{"subscription": s, "start": start, "until": end} for s, start, end in periods]
        rows = fetch_all(connection, _BilledTo, _BILLED_TO, [as_json(wanted)]) if wanted else []
        self._billed_to: dict[tuple[str, datetime], Address] = {
            (row.subscription, row.start): tuple(
                (name, row.buyer.get(name)) for name in ADDRESS_FIELDS
            )
            for row in rows
            if row.buyer and row.buyer.get("country")
        }

    def follow(self, line: Line, customer: Customer, zone: str, issued_at: datetime) -> None:
        """Gives the line its period's address and tax, if a move has changed what is reported."""
        if not ((m := line.measurement) and line.amount > 0):
            return
        if not (address := self._billed_to.get((m.subscription, m.period_start))):
            return
        former = customer.model_copy(update=dict(address))
        if former.country == customer.country:
            return
        # An address that leaves the tax open was mended by the present one.
        with suppress(TaxUnknownError):
            tax = tax_of(line, self._taxes, former, zone, issued_at)
            if tax.category != "out_of_scope" or rate_of(tax) != rate_of(line.tax):
                line.tax, line.former_address = tax, address
