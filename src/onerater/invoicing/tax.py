"""Which tax a customer's invoices carry. Stripe taxes its own."""

from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.model import Seller, TaxCategory
from onerater.errors import RefusedError
from onerater.subscriptions.customers import Customer

_EXEMPT_WITHOUT_STATED_REASON = "Exempt from VAT"


class Tax(NamedTuple):
    category: TaxCategory
    percent: Decimal
    exemption_reason: str | None


def tax_for(seller: Seller, customer: Customer) -> Tax:
    category = customer.tax_category or (
        "standard" if customer.tax_percent else seller.tax_category
    )
    if category == "standard":
        own = customer.tax_percent
        return Tax(category, seller.tax_percent if own is None else own, None)
    if category == "reverse_charge" and not (seller.vat_id and customer.vat_id):
        raise RefusedError(
            f"Reverse charge needs a vat_id for both the seller and customer {customer.id!r}."
        )
    reason = customer.tax_exemption_reason
    if category == "exempt":
        reason = reason or seller.tax_exemption_reason or _EXEMPT_WITHOUT_STATED_REASON
    return Tax(category, Decimal(0), reason)
