"""Subscriptions that are set aside until their tax can be told."""

from datetime import date
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.pricebook import load_price_book
from onerater.catalog.seller import TaxCategory
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.taxes.history import default_tax
from onerater.taxes.rules import Buyer, TaxSettings, TaxUnknownError, decide_tax

_FAILED = """
    SELECT s.id, s.set_aside_reason, c.id AS customer, c.country, c.vat_id, c.tax_category,
           c.tax_percent, c.tax_exemption_reason
    FROM subscriptions s JOIN customers c ON c.id = s.customer WHERE s.set_aside = 'failed'
"""


class _Failed(NamedTuple):
    id: str
    set_aside_reason: str
    customer: str
    country: str | None
    vat_id: str | None
    tax_category: TaxCategory | None
    tax_percent: Decimal | None
    tax_exemption_reason: str | None


def waiting_for_tax(connection: Connection) -> dict[str, TaxUnknownError]:
    """Returns the error of each subscription that would be refused again in the same words."""
    if not (rows := fetch_all(connection, _Failed, _FAILED, prepare=False)):
        return {}
    seller, waiting = load_price_book(connection).seller, {}
    default = default_tax([seller], date.max)
    for row in rows:
        own = TaxSettings(row.tax_category, row.tax_percent, row.tax_exemption_reason)
        try:
            decide_tax(seller, default, Buyer(row.customer, row.country, row.vat_id), own)
        except TaxUnknownError as error:
            if str(error) == row.set_aside_reason:
                waiting[row.id] = error.with_traceback(None)
    return waiting
