"""What French law wants on an invoice, and what the rules of its e-invoices (BR-FR) refuse."""

import re
from decimal import Decimal

from onerater.catalog.identifiers import FRENCH_DIRECTORY
from onerater.catalog.seller import FrenchTerms, Seller
from onerater.documents.einvoice_parties import address_of, registration
from onerater.documents.model import Document, LegalNote

QUANTITY_PLACES_MAX = 4
PRICE_PLACES_MAX = 6
NO_VAT_IN_EUROS = "It does not state its VAT in euros."

# What holds unless agreed otherwise: Code de commerce, articles L441-10 and D441-5.
_LATE_PENALTIES = (
    "Pénalités de retard : taux de la dernière opération de refinancement de la Banque centrale "
    "européenne, majoré de 10 points."
)
_RECOVERY_FEE = "Indemnité forfaitaire pour frais de recouvrement en cas de retard : 40 €."
_NO_DISCOUNT = "Pas d'escompte pour paiement anticipé."
_VAT_ON_DEBITS = "Option pour le paiement de la taxe d'après les débits."
_RATES = {
    Decimal(rate)
    for rate in re.split(" ", "0 0.9 1.05 1.75 2.1 5.5 7 8.5 9.2 9.6 10 13 19.6 20 20.6")
}


def legal_notes(seller: Seller) -> tuple[LegalNote, ...]:
    """Returns the sentences that a seller in France must put on each document."""
    if seller.country != "FR":
        return ()
    terms = seller.french_terms or FrenchTerms()
    texts = {
        "PMD": terms.late_penalties or _LATE_PENALTIES,
        "PMT": terms.recovery_fee or _RECOVERY_FEE,
        "AAB": terms.early_payment_discount or _NO_DISCOUNT,
        "TXD": _VAT_ON_DEBITS if terms.vat_on_debits else None,
    }
    return tuple(LegalNote(subject=code, text=text) for code, text in texts.items() if text)


def french_objections(document: Document) -> list[str]:
    """Says what the French rules refuse in the document, apart from details that are missing."""
    buyer = document.buyer
    if not document.seller.country == buyer.country == "FR":
        return ["The French rules are for a seller and a customer in France."]
    reasons = []
    address, siren = address_of(buyer, "factur-x-fr"), registration(buyer)
    if address and siren and (address.scheme, address.value[:9]) != (FRENCH_DIRECTORY, siren.value):
        reasons.append(
            f"The customer's electronic address must begin with {FRENCH_DIRECTORY}:{siren.value}."
        )
    earlier = filter(None, [*document.corrects, document.replaces])
    for number in (document.number, *(each.number for each in earlier)):
        if not re.fullmatch(r"[A-Za-z0-9+_/-]{1,35}", number):
            reasons.append(f"{number!r} is not up to 35 letters, digits and the signs + - _ /.")
    for percent in sorted({each.percent for each in document.taxes} - _RATES):
        reasons.append(f"{percent.normalize():f}% is not a French rate of VAT.")
    if (document.accounting_tax or document).currency != "EUR":
        reasons.append(NO_VAT_IN_EUROS)
    return reasons
