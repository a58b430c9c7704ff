"""Subscriptions that are set aside until their tax can be told."""

from datetime import date

from onerater.catalog.pricebook import load_price_book
from onerater.core.db.pool import Connection
from onerater.taxes.history import default_tax
from onerater.taxes.rules import Buyer, TaxSettings, TaxUnknownError, decide_tax

_FAILED = """
    SELECT s.id, s.set_aside_reason, c.id AS customer, c.country, c.vat_id, c.tax_category,
           c.tax_percent, c.tax_exemption_reason
    FROM subscriptions s JOIN customers c ON c.id = s.customer WHERE s.set_aside = 'failed'
"""


def waiting_for_tax(connection: Connection) -> dict[str, TaxUnknownError]:
    """By subscription, those that would be refused again in the same words."""
    if not (rows := connection.execute(_FAILED, prepare=False).fetchall()):
        return {}
    seller, waiting = load_price_book(connection).seller, {}
    default = default_tax([seller], date.max)
    for name, reason, *details in rows:
        try:
            decide_tax(seller, default, Buyer(*details[:3]), TaxSettings(*details[3:]))
        except TaxUnknownError as error:
            if str(error) == reason:
                waiting[name] = error.with_traceback(None)
    return waiting
