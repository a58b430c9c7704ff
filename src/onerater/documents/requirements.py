"""What the law requires of an invoice's two parties (Article 226 of the VAT Directive)."""

from collections.abc import Mapping, Sequence
from decimal import Decimal

from onerater.catalog.seller import Seller
from onerater.rating.countries import EU, vat_country

# Those of the starter catalog. They pass every check.
EXAMPLE_IBAN = "DE89370400440532013000"
EXAMPLE_VAT_ID = "DE136695976"

OWN_IBAN = "seller.iban"
_IN_WORDS = {
    "seller.street": "the seller's street",
    "seller.city": "the seller's city",
    "seller.vat_id": "the seller's own vat_id",
    OWN_IBAN: "the seller's own iban (it has the starter file's)",
    "customer.name": "the customer's name",
    "customer.street": "the customer's street",
    "customer.city": "the customer's city",
    "customer.country": "the customer's country",
}


def missing_details(
    seller: Seller, customer: str, buyer: Mapping[str, str], tax: Decimal
) -> list[str]:
    """Returns the fields that a document lacks, as in `customer.street`. All is as at issue."""
    name = buyer.get("name", "")
    needs_vat_id = bool(tax) and vat_country(seller.country) in EU
    # The example's VAT id is a valid one, which a seller with an account of their own may have.
    is_unedited = (seller.iban, seller.vat_id) == (EXAMPLE_IBAN, EXAMPLE_VAT_ID)
    is_given = {
        "seller.street": seller.street,
        "seller.city": seller.city,
        "seller.vat_id": (seller.vat_id or not needs_vat_id) and not is_unedited,
        OWN_IBAN: seller.iban != EXAMPLE_IBAN,
        # A customer without a name goes by its id, unless that id reads as a name.
        "customer.name": name != customer or " " in name,
        "customer.street": buyer.get("street"),
        "customer.city": buyer.get("city"),
        "customer.country": buyer.get("country"),
    }
    return [field for field, value in is_given.items() if not value]


def in_words(fields: Sequence[str]) -> str:
    *most, last = [words for field, words in _IN_WORDS.items() if field in fields]
    return f"{', '.join(most)} and {last}" if most else last
