"""Which e-invoice a buyer gets, and what each format needs to know of the two parties."""

from dataclasses import replace
from typing import NamedTuple

from stdnum.de import leitweg

from onerater.catalog.identifiers import (
    BELGIAN_ENTERPRISE,
    EMAIL,
    FRENCH_DIRECTORY,
    LEITWEG_ID,
    SIREN,
    SIRET,
    EinvoiceFormat,
    Identifier,
    legal_identifier,
)
from onerater.documents.model import Party
from onerater.errors import InvalidInputError

_IN_WORDS = {
    "legal_id": "company number",
    "electronic_address": "electronic address",
    "buyer_reference": "buyer reference (for an authority, its Leitweg-ID)",
    "phone": "telephone number",
    "email": "email address",
}
# They say how to find a party, not who was billed, so they may be supplied after issue.
_SUPPLIED_LATER = ("legal_id", "electronic_address", "contact", "phone", "email")
_ADDRESS = ("street", "postcode", "city")


class Lack(NamedTuple):
    """A detail that a format requires and a party does not have."""

    role: str  # "seller" or "customer"
    field: str

    @property
    def sentence(self) -> str:
        return f"The {self.role} has no {_IN_WORDS.get(self.field, self.field)}."

    @property
    def can_be_supplied_later(self) -> bool:
        return self.field in (*_SUPPLIED_LATER, "buyer_reference", "postcode")


def format_by_country(seller: Party, buyer: Party, buyer_reference: str | None) -> EinvoiceFormat:
    """Chooses the format for a customer that names none."""
    if seller.country == buyer.country == "FR":
        return "factur-x-fr"
    if _leitweg_id(buyer, buyer_reference):
        return "xrechnung"
    is_on_peppol = seller.country == "BE" or seller.electronic_address
    if buyer.electronic_address or (buyer.country == "BE" and is_on_peppol):
        return "peppol"
    return "factur-x"


def lacks(
    format: EinvoiceFormat, seller: Party, buyer: Party, buyer_reference: str | None
) -> list[Lack]:
    """Lists what the format requires of the parties beyond EN 16931, and they do not have."""
    needs: dict[Lack, object] = {}

    def need(role: str, party: Party, *fields: str) -> None:
        needs.update({Lack(role, field): getattr(party, field) for field in fields})

    is_domestic = seller.country == buyer.country
    if format == "factur-x-fr":
        for role, party in (("seller", seller), ("customer", buyer)):
            needs[Lack(role, "legal_id")] = party.country != "FR" or registration(party)
    if format in ("xrechnung", "peppol"):
        needs[Lack("seller", "electronic_address")] = address_of(seller, format)
        needs[Lack("customer", "electronic_address")] = address_of(buyer, format, buyer_reference)
    if follows_german_rules(format, seller, buyer):
        need("seller", seller, "postcode", "city", "phone", "email")
        need("customer", buyer, "postcode", "city")
    if format == "xrechnung":
        needs[Lack("customer", "buyer_reference")] = reference_of(buyer, buyer_reference)
        # Its email address will do, and is asked for already.
        del needs[Lack("seller", "electronic_address")]
    if format == "peppol" and seller.country in ("NL", "IT"):
        need("seller", seller, *_ADDRESS)
        if is_domestic and seller.country == "NL":
            need("customer", buyer, *_ADDRESS)
    return [lack for lack, value in needs.items() if not value]


def follows_german_rules(format: EinvoiceFormat, seller: Party, buyer: Party) -> bool:
    """Tells whether XRechnung's rules apply, which Peppol has adopted for sales within Germany."""
    return format == "xrechnung" or (format == "peppol" and seller.country == buyer.country == "DE")


def registration(party: Party) -> Identifier | None:
    """Returns its number in the register of companies. French and Belgian VAT ids contain it."""
    number = party.legal_id or _number_in_vat_id(party)
    try:
        found = legal_identifier(party.country, number) if number else None
    except InvalidInputError:  # As in Monaco, whose French VAT ids hold no SIREN.
        return None
    return Identifier(SIREN, found.value[:9]) if found and found.scheme == SIRET else found


def establishment(party: Party) -> Identifier | None:
    """Returns its SIRET, if that was given."""
    if not (party.legal_id and registration(party)):
        return None
    found = legal_identifier(party.country, party.legal_id)
    return found if found.scheme == SIRET else None


def address_of(
    party: Party, format: EinvoiceFormat, buyer_reference: str | None = None
) -> Identifier | None:
    """Returns where the party receives e-invoices of this format."""
    email = Identifier(EMAIL, party.email) if party.email else None
    if format == "factur-x":
        return email
    if party.electronic_address:
        return Identifier(*party.electronic_address.split(":", 1))
    if route := _leitweg_id(party, buyer_reference):
        return Identifier(LEITWEG_ID, route)
    registered = registration(party)
    if registered and registered.scheme == BELGIAN_ENTERPRISE:
        return registered
    if registered and registered.scheme == SIREN:
        return Identifier(FRENCH_DIRECTORY, registered.value)
    return email if format == "xrechnung" else None


def reference_of(buyer: Party, buyer_reference: str | None) -> str | None:
    """Returns the buyer reference, which an authority's electronic address implies."""
    return buyer_reference or _leitweg_id(buyer, None)


def completed(party: Party, today: Party) -> Party:
    """Adds to a party as at issue what it lacked then, unless it has become another since."""
    if not is_the_same(party, today):
        return party
    fields = list(_SUPPLIED_LATER)
    if (party.street, party.city) == (today.street, today.city):
        fields.append("postcode")
    added = {name: getattr(party, name) or getattr(today, name) for name in fields}
    if not party.vat_id:
        added["legal_id"] = added["legal_id"] or _number_in_vat_id(today)
    return replace(party, **added)


def is_the_same(party: Party, today: Party) -> bool:
    return party.country == today.country and party.vat_id in (None, today.vat_id)


def _number_in_vat_id(party: Party) -> str | None:
    vat_id = party.vat_id or ""
    if vat_id[:2] != party.country or (party.country == "FR" and vat_id[4:7] == "000"):
        return None
    return {"FR": vat_id[4:], "BE": vat_id[2:]}.get(vat_id[:2])


def _leitweg_id(buyer: Party, buyer_reference: str | None) -> str | None:
    scheme, _, value = (buyer.electronic_address or "").partition(":")
    if scheme == LEITWEG_ID:
        return value
    if buyer.country == "DE" and buyer_reference and leitweg.is_valid(buyer_reference):
        return str(leitweg.compact(buyer_reference))
    return None
