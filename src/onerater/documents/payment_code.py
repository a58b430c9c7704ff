"""The EPC QR code, from which a banking app fills in a SEPA transfer."""

from decimal import Decimal

from segno import QRCode
from segno.helpers import make_epc_qr
from stdnum import iban, iso11649

from onerater.documents.model import Document

# The limits of EPC069-12. The name's share of the 331 bytes leaves room for every other field.
_AMOUNT_MAX = Decimal("999999999.99")
_NAME_CHARACTERS_MAX = 70
_NAME_BYTES_MAX = 140


def payment_code(document: Document) -> QRCode | None:
    """Makes the payment code, if there are euros to pay and an account to pay them into."""
    if document.kind != "invoice" or document.currency != "EUR" or not document.iban:
        return None
    # Fields are separated by line breaks, so one inside a name would replace the account.
    name = _one_line(document.seller.name)[:_NAME_CHARACTERS_MAX]
    if not name or not 0 < document.amount_due <= _AMOUNT_MAX:
        return None
    return make_epc_qr(
        name=name.encode()[:_NAME_BYTES_MAX].decode(errors="ignore"),
        iban=iban.compact(document.iban),
        bic=document.bic,
        amount=document.amount_due,
        reference=iso11649.compact(document.reference) if document.reference else None,
        text=None if document.reference else _one_line(document.number),
        encoding="utf-8",
    )


def _one_line(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text.split())))
