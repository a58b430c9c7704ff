"""What we know of a customer: who is billed, where, and with which tax."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Self

import stdnum.vatin
from pydantic import Field, field_validator, model_validator

from onerater.catalog.identifiers import EinvoiceFormatText, ElectronicAddress, check_legal_id
from onerater.catalog.seller import Email, LanguageText, Seller, TaxCategoryText, check_country
from onerater.core.inputs import Id, Input, Text, checked_by
from onerater.languages.names import Language, check_language
from onerater.rating.periods import check_zone

CC_MAX = 10
DEBTOR_NUMBER_MAX = 999_999_999


class CustomerDetails(Input):
    """Tax left null follows the country and VAT id; terms and language are the seller's."""

    name: Text | None = None
    email: Email | None = None
    cc: Annotated[list[Email], Field(max_length=CC_MAX)] | None = Field(
        default=None, description="Further addresses, which get a copy of each mail to `email`."
    )
    language: LanguageText | None = None
    street: Text | None = None
    city: Text | None = None
    postcode: Text | None = None
    country: Annotated[str, checked_by(check_country)] | None = None
    timezone: Annotated[str, checked_by(check_zone)] = "UTC"
    vat_id: Text | None = None
    tax_category: TaxCategoryText | None = None
    tax_percent: Annotated[Decimal, Field(ge=0, le=100, decimal_places=4)] | None = None
    tax_exemption_reason: Text | None = None
    payment_terms_days: Annotated[int, Field(ge=0, le=3650)] | None = None
    po_number: Text | None = None
    einvoice_format: EinvoiceFormatText | None = None
    buyer_reference: Text | None = None
    electronic_address: ElectronicAddress | None = None
    legal_id: Text | None = None
    debtor_number: Annotated[int, Field(ge=1, le=DEBTOR_NUMBER_MAX)] | None = Field(
        default=None, description="Their account in the books. Null takes the next, or keeps it."
    )

    @field_validator("cc", mode="before")
    @classmethod
    def _as_a_list(cls, cc: object) -> object:
        if isinstance(cc, str):
            cc = re.findall(r"[^\s,;]+", cc)
        return None if cc == [] else cc

    @field_validator("vat_id")
    @classmethod
    def _passes_its_check_digits(cls, vat_id: str | None) -> str | None:
        # A tax number without country letters follows no scheme that we could check.
        if vat_id is None or not vat_id[:2].isalpha():
            return vat_id
        if not stdnum.vatin.is_valid(vat_id):
            raise ValueError(f"{vat_id!r} is not a valid VAT id; copy it again")
        return str(stdnum.vatin.compact(vat_id))


class Customer(CustomerDetails):
    id: Id
    stripe_customer_id: Id | None = None

    @model_validator(mode="after")
    def _tax_is_consistent(self) -> Self:
        if self.tax_category == "reverse_charge" and self.vat_id is None:
            raise ValueError("reverse charge needs the customer's vat_id")
        if self.tax_category not in (None, "standard") and self.tax_percent:
            raise ValueError(f"tax_percent must be empty or 0 with {self.tax_category}")
        return self

    @model_validator(mode="after")
    def _legal_id_fits_the_country(self) -> Self:
        check_legal_id(self.country, self.legal_id)
        return self


ADDRESS_FIELDS = ("street", "city", "postcode", "country", "vat_id")
_EINVOICE_FIELDS = ("einvoice_format", "buyer_reference", "electronic_address", "legal_id")
_ON_INVOICES = ("name", "email", *ADDRESS_FIELDS, *_EINVOICE_FIELDS, "timezone")


def buyer_snapshot(customer: Customer) -> dict[str, str]:
    """Returns what an invoice keeps of its customer, whatever changes later."""
    return {name: value for name in _ON_INVOICES if (value := getattr(customer, name))}


def language_of(customer: Customer, seller: Seller) -> Language:
    return customer.language or seller.language or "en"


def language_on_invoice(snapshot: Mapping[str, str]) -> Language:
    """Returns the language that a document was issued in. Earlier versions knew only English."""
    return check_language(snapshot.get("language", "en"))


def has_moved_since(customer: Customer, snapshot: Mapping[str, object]) -> bool:
    return snapshot.get("country") not in (None, customer.country)


def as_on_invoice(customer: Customer, snapshot: Mapping[str, object]) -> Customer:
    """Returns the customer as an invoice's snapshot shows it.

    Details that the invoice lacked are today's, unless they belong to another country.
    """
    abroad = (*ADDRESS_FIELDS, *_EINVOICE_FIELDS) if has_moved_since(customer, snapshot) else ()
    return customer.model_copy(update={**dict.fromkeys(abroad), **snapshot})


def editable_details(customer: Customer) -> dict[str, object]:
    return {name: getattr(customer, name) for name in CustomerDetails.model_fields}
