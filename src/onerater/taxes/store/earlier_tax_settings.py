"""The `earlier_tax_settings` table: customers' settings that were invoiced under, then replaced."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.seller import TaxCategory
from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.taxes.rules import TaxSettings


class Replaced(NamedTuple):
    on: date
    settings: TaxSettings


class _Row(NamedTuple):
    customer: str
    replaced_on: date
    tax_category: TaxCategory | None
    tax_percent: Decimal | None
    tax_exemption_reason: str | None


def keep_replaced_settings(
    connection: Connection, customer: str, old: TaxSettings, day: date
) -> None:
    """Records a customer's settings as they are replaced, if anything was invoiced under them."""
    connection.execute(
        """
        INSERT INTO earlier_tax_settings
        SELECT customer, max(id), %s, %s, %s, %s FROM invoices
        WHERE customer = %s AND issuer = 'onerater' GROUP BY customer
        ON CONFLICT DO NOTHING
        """,
        [day, *old, customer],
    )


def replaced_settings(
    connection: Connection, customers: Iterable[str]
) -> dict[str, list[Replaced]]:
    """Returns each customer's replaced settings, oldest first."""
    query = """
        SELECT customer, replaced_on, tax_category, tax_percent, tax_exemption_reason
        FROM earlier_tax_settings WHERE customer = ANY(%s::text[]) ORDER BY customer, last_invoice
    """
    replaced = defaultdict(list)
    for row in fetch_all(connection, _Row, query, [text_array(customers)]):
        settings = TaxSettings(row.tax_category, row.tax_percent, row.tax_exemption_reason)
        replaced[row.customer].append(Replaced(row.replaced_on, settings))
    return dict(replaced)
