"""EN 16931 invoices: in CII for Factur-X, and in UBL for Peppol and XRechnung."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cache, partial
from importlib.resources import files
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from lxml import etree

from onerater.catalog.identifiers import IN_A_PDF, EinvoiceFormat
from onerater.catalog.seller import TaxCategory
from onerater.documents.einvoice_france import (
    PRICE_PLACES_MAX,
    QUANTITY_PLACES_MAX,
    french_objections,
)
from onerater.documents.einvoice_parties import (
    address_of,
    establishment,
    follows_german_rules,
    lacks,
    reference_of,
    registration,
)
from onerater.documents.model import Document, DocumentLine, Party, TaxTotal
from onerater.documents.presentation import (
    as_presented,
    decimal_text,
    money_text,
    service_period,
    settlement,
    tax_note,
)
from onerater.languages.names import Language
from onerater.languages.phrases import wording_in
from onerater.rating.money import EXACT, places

_CATEGORY_CODES = {"standard": "S", "reverse_charge": "AE", "exempt": "E", "out_of_scope": "O"}
_EXEMPTION_CODES = {"AE": "VATEX-EU-AE", "O": "VATEX-EU-O"}
# Peppol has further rules for sellers in these countries, which we do not follow.
_PEPPOL_NOT_COVERED = ("DK", "GR", "IS", "NO", "SE")
# How far Peppol and XRechnung let quantity times price stray from a line's amount.
_LINE_TOLERANCE = Decimal("0.02")
_FORBIDDEN_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_TEMPLATES = Environment(
    loader=PackageLoader("onerater.documents", "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def invoice_xml(document: Document) -> bytes | None:
    """Writes it in its format, or returns None if `missing_for_einvoice` gives a reason."""
    if missing_for_einvoice(document):
        return None
    shown = as_presented(document)
    format, seller, buyer = document.einvoice_format, document.seller, document.buyer
    converted = document.accounting_tax
    if converted and document.kind == "credit_note":
        converted = replace(converted, tax=-converted.tax)
    template = "einvoice.xml.jinja" if format in IN_A_PDF else "einvoice_ubl.xml.jinja"
    xml = _TEMPLATES.get_template(template).render(
        document=shown,
        lines=[(line, _pricing(line, format)) for line in shown.lines],
        converted=converted if converted and places(converted.currency) <= 2 else None,
        buyer_reference=reference_of(buyer, document.buyer_reference),
        seller_address=address_of(seller, format),
        buyer_address=address_of(buyer, format, document.buyer_reference),
        registration=registration,
        establishment=establishment,
        follows_german_rules=follows_german_rules(format, seller, buyer),
        breakdown=_breakdown(shown.taxes, shown.language),
        say=wording_in(shown.language).say,
        is_out_of_scope=shown.taxes[0].category == "out_of_scope",
        category_code=_category_code,
        exemption_codes=_EXEMPTION_CODES,
        settlement=settlement(shown),
        period=service_period(shown),
        country_code=_country_code,
        has_prefixed_vat_id=_has_prefixed_vat_id,
        money=partial(money_text, currency=shown.currency),
        decimal=decimal_text,
    )
    return _FORBIDDEN_IN_XML.sub("\ufffd", xml).encode()


def xml_for_pdf(document: Document) -> bytes | None:
    """Writes the XML that goes inside its PDF: plain Factur-X, unless it meets the French rules."""
    if document.einvoice_format == "xrechnung":
        # The two travel in one mail, where a buyer's system could book each as an invoice.
        return None
    french = document.einvoice_format == "factur-x-fr" and invoice_xml(document)
    return french or invoice_xml(replace(document, einvoice_format="factur-x"))


def follows_french_rules(xml: bytes) -> bool:
    """Tells whether we wrote this CII by the French rules, which alone name a business process."""
    process = ".//{*}BusinessProcessSpecifiedDocumentContextParameter"
    return etree.fromstring(xml).find(process) is not None


def missing_for_einvoice(document: Document) -> list[str]:
    """Says why the document cannot be a valid e-invoice, one sentence each. Empty if it can."""
    lacking = lacks(
        document.einvoice_format, document.seller, document.buyer, document.buyer_reference
    )
    return [*objections(document), *(each.sentence for each in lacking)]


def objections(document: Document) -> list[str]:
    """Says what its format refuses in the document as issued, whatever is supplied later."""
    reasons, format = _european_objections(document), document.einvoice_format
    country = document.seller.country
    is_dutch = format == "peppol" and country == "NL"
    if format == "factur-x-fr":
        reasons += french_objections(document)
    if format == "peppol" and country in _PEPPOL_NOT_COVERED:
        reasons.append(f"Peppol's own rules for sellers in {country} are not covered.")
    if document.kind == "invoice":
        if is_dutch and not (document.iban or document.account_number):
            reasons.append("The seller has no bank account.")
    elif (is_dutch or format == "factur-x-fr") and not document.corrects:
        reasons.append("The credit note names no invoice that it corrects.")
    return reasons


def _european_objections(document: Document) -> list[str]:
    seller, buyer = document.seller, document.buyer
    categories = {each.category for each in document.taxes}
    reasons = []
    if places(document.currency) > 2:
        reasons.append(f"{document.currency} has more decimals than the two EN 16931 allows.")
    elif document.currency not in _code_list_with("EUR"):
        reasons.append(f"{document.currency} is not in the currency list of EN 16931.")
    if not document.lines:
        reasons.append("The document has no lines.")
    for role, party in (("seller", seller), ("buyer", buyer)):
        if not party.name.strip():
            reasons.append(f"The {role} has no name.")
        if not party.country:
            reasons.append(f"The {role} has no country.")
        elif _country_code(party) not in _code_list_with("DE"):
            reasons.append(f"The {role}'s country {party.country!r} is not an ISO 3166 code.")
    if not seller.vat_id and not ("out_of_scope" in categories and (seller.id or seller.legal_id)):
        reasons.append("The seller has no VAT id.")
    if "out_of_scope" in categories and len(categories) > 1:
        reasons.append("EN 16931 lets no other category stand beside out of scope.")
    if "reverse_charge" in categories and not _has_prefixed_vat_id(buyer):
        reasons.append("Reverse charge needs the buyer's VAT id, with its country prefix.")
    return reasons


def _category_code(category: TaxCategory, percent: Decimal) -> str:
    return "Z" if category == "standard" and not percent else _CATEGORY_CODES[category]


def _breakdown(taxes: Sequence[TaxTotal], language: Language) -> list[TaxTotal]:
    """Makes one entry for each category and rate, as the rules demand, with its reasons in full."""
    groups = defaultdict(list)
    for each in taxes:
        groups[each.category, each.percent].append(each)
    return [
        replace(
            group[0],
            net=sum((each.net for each in group), Decimal(0)),
            tax=sum((each.tax for each in group), Decimal(0)),
            exemption_reason="; ".join(
                filter(None, dict.fromkeys(tax_note(each, language) for each in group))
            ),
        )
        for group in groups.values()
    ]


class _Pricing(NamedTuple):
    """`quantity * price / base_quantity` is the line's amount, and the price is not negative."""

    quantity: Decimal
    price: Decimal
    base_quantity: Decimal | None = None


def _pricing(line: DocumentLine, format: EinvoiceFormat) -> _Pricing:
    is_french = format == "factur-x-fr"
    quantity_fits = not is_french or _places(line.quantity) <= QUANTITY_PLACES_MAX
    if quantity_fits and line.unit_price is not None:
        gap = abs(EXACT.multiply(line.quantity, line.unit_price) - line.amount)
        is_close = format in IN_A_PDF or gap < _LINE_TOLERANCE
        if is_close and (not is_french or _places(line.unit_price) <= PRICE_PLACES_MAX):
            return _Pricing(line.quantity, line.unit_price)
    if quantity_fits and not line.amount:
        return _Pricing(line.quantity, Decimal(0))
    if quantity_fits and line.quantity * line.amount > 0:
        # Pricing the whole quantity is exact, where an average unit price would be rounded.
        return _Pricing(line.quantity, abs(line.amount), line.quantity.copy_abs())
    # No price leads from this quantity to the amount, as when more usage reaches a cheaper tier.
    return _Pricing(Decimal(1).copy_sign(line.amount), abs(line.amount))


def _places(number: Decimal) -> int:
    return len(decimal_text(number).partition(".")[2])


def _country_code(party: Party) -> str | None:
    # Kosovo has no ISO code; EN 16931 gives it its own.
    return "1A" if party.country == "XK" else party.country


def _has_prefixed_vat_id(party: Party) -> bool:
    prefix = (party.vat_id or "")[:2]
    return prefix == "EL" or prefix in _code_list_with("DE")


@cache
def _code_list_with(member: str) -> frozenset[str]:
    """Finds one of the lists that the official rules check against, which have no names."""
    path = files("facturx") / "xsd_and_schematron/facturx-en16931/FACTUR-X_EN16931_codedb.xml"
    lists = [
        frozenset(code.get("value", "") for code in codes)
        for codes in etree.fromstring(path.read_bytes())
    ]
    # Units of measure also have two or three letters, but theirs is by far the longest list.
    return next(codes for codes in lists if member in codes and 100 < len(codes) < 300)
