"""How e-invoices name a company: by its number in a register, and by an electronic address."""

import re
from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple

from stdnum import ean, luhn
from stdnum.au import abn
from stdnum.be import vat as belgian_number
from stdnum.de import leitweg
from stdnum.dk import cvr
from stdnum.fr import siren, siret
from stdnum.no import orgnr

from onerater.core.inputs import checked_by
from onerater.errors import InvalidInputError

EinvoiceFormat = Literal["factur-x", "factur-x-fr", "xrechnung", "peppol"]
# Their XML travels inside the PDF. The others are XML alone.
IN_A_PDF = ("factur-x", "factur-x-fr")
FORMAT_NAMES: dict[EinvoiceFormat, str] = {
    "factur-x": "Factur-X / ZUGFeRD",
    "factur-x-fr": "Factur-X for France",
    "xrechnung": "XRechnung",
    "peppol": "Peppol BIS",
}

# Of the ISO 6523 and Electronic Address Scheme code lists.
SIREN, SIRET, FRENCH_DIRECTORY = "0002", "0009", "0225"
BELGIAN_ENTERPRISE, LEITWEG_ID, KVK, OIN, EMAIL = "0208", "0204", "0106", "0190", "EM"

_FORMATS: dict[str, EinvoiceFormat] = {
    "facturx": "factur-x",
    "zugferd": "factur-x",
    "facturxfr": "factur-x-fr",
    "xrechnung": "xrechnung",
    "peppol": "peppol",
}
# The schemes that Peppol BIS Billing 3.0.19 routes by.
_PEPPOL_SCHEMES = re.compile(
    r"00(0[279]|37|60|88|9[67])|01(06|3[05]|4[27]|5[148]|7[07]|8[348]|9[0-689])"
    r"|02(0[0-589]|1[0-35-8]|2[15]|3[05]|40)|99(1[03-589]|2[02-9]|[34]\d|5[0-379])"
)


class Identifier(NamedTuple):
    scheme: str | None
    value: str


def _digits(count: int, is_valid: Callable[[str], bool] = bool) -> Callable[[str], bool]:
    return lambda number: bool(re.fullmatch(f"[0-9]{{{count}}}", number)) and is_valid(number)


def _is_french_address(address: str) -> bool:
    # A SIREN, alone or followed by an establishment or a department.
    has_the_form = re.fullmatch(r"[0-9]{9}(_[A-Za-z0-9_.-]+)?", address)
    return bool(has_the_form) and siren.is_valid(address[:9])


_CHECKS: dict[str, tuple[str, Callable[[str], bool]]] = {
    SIREN: ("SIREN", _digits(9, siren.is_valid)),
    SIRET: ("SIRET", _digits(14, siret.is_valid)),
    FRENCH_DIRECTORY: ("address in the French directory", _is_french_address),
    BELGIAN_ENTERPRISE: ("enterprise number", _digits(10, belgian_number.is_valid)),
    LEITWEG_ID: ("Leitweg-ID", leitweg.is_valid),
    KVK: ("KvK number", _digits(8)),
    OIN: ("OIN", _digits(20)),
    "0007": ("Swedish organisation number", _digits(10, luhn.is_valid)),
    "0088": ("GLN", _digits(13, ean.is_valid)),
    "0151": ("ABN", _digits(11, abn.is_valid)),
    "0184": ("CVR number", lambda number: _digits(8, cvr.is_valid)(number.removeprefix("DK"))),
    "0192": ("Norwegian organisation number", _digits(9, orgnr.is_valid)),
}
_REGISTERS = {"FR": (SIREN, SIRET), "BE": (BELGIAN_ENTERPRISE,), "NL": (KVK, OIN)}


def einvoice_format(text: str) -> EinvoiceFormat:
    try:
        return _FORMATS[re.sub(r"[\s_-]", "", text).lower()]
    except KeyError:
        raise InvalidInputError(
            f"{text[:40]!r} is not an e-invoice format: "
            "use factur-x, factur-x-fr, xrechnung or peppol."
        ) from None


def legal_identifier(country: str | None, legal_id: str) -> Identifier:
    """Reads a company's number as its country's register writes it. Elsewhere any text will do."""
    if country not in _REGISTERS:
        return Identifier(None, legal_id)
    number = re.sub(r"[\s.-]", "", legal_id)
    if country == "BE":
        number = belgian_number.compact(number)
    for scheme in _REGISTERS[country]:
        if _CHECKS[scheme][1](number):
            return Identifier(scheme, number)
    names = " or ".join(_CHECKS[scheme][0] for scheme in _REGISTERS[country])
    raise InvalidInputError(f"legal_id {legal_id[:40]!r} is not a valid {names}; copy it again")


def check_legal_id(country: str | None, legal_id: str | None) -> None:
    """Raises the error that a model's validator must."""
    try:
        if legal_id:
            legal_identifier(country, legal_id)
    except InvalidInputError as error:
        raise ValueError(str(error)) from None


def electronic_address(text: str) -> Identifier:
    """Reads `scheme:number`, also as the Peppol directory shows it, and checks what can be."""
    scheme, _, value = "".join(text.split()).removeprefix("iso6523-actorid-upis::").partition(":")
    if not _PEPPOL_SCHEMES.fullmatch(scheme) or not re.fullmatch(r"[!-~]{1,125}", value):
        raise InvalidInputError(
            f"{text[:40]!r} is not an electronic address: write Peppol's scheme, a colon and "
            "the number, as in 0208:0123456749."
        )
    if scheme == BELGIAN_ENTERPRISE:
        value = belgian_number.compact(value)
    name, is_valid = _CHECKS.get(scheme, ("", bool))
    if not is_valid(value):
        raise InvalidInputError(f"{value[:40]!r} is not a valid {name}; copy it again.")
    return Identifier(scheme, value)


EinvoiceFormatText = Annotated[EinvoiceFormat, checked_by(einvoice_format)]
ElectronicAddress = Annotated[
    str, checked_by(lambda text: "{}:{}".format(*electronic_address(text)))
]
