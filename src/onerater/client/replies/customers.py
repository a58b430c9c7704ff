"""A customer."""

from decimal import Decimal

from msgspec import Struct


class Customer(Struct, frozen=True):
    id: str
    name: str
    email: str | None
    street: str | None
    city: str | None
    postcode: str | None
    country: str | None
    timezone: str
    vat_id: str | None
    tax_category: str | None
    tax_percent: Decimal | None
    tax_exemption_reason: str | None
    payment_terms_days: int | None
    po_number: str | None
    einvoice_format: str | None
    buyer_reference: str | None
    electronic_address: str | None
    legal_id: str | None
    stripe_customer_id: str | None
    cc: list[str] | None = None
    language: str | None = None
    debtor_number: int | None = None
