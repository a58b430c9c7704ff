"""What every page of ours has: the two parties, the logo and the small print."""

from base64 import b64encode

from onerater.catalog.logo import LOGO_PIXELS
from onerater.documents.einvoice_parties import registration
from onerater.documents.fonts import printable
from onerater.documents.model import Document, Party
from onerater.documents.statement import Statement
from onerater.languages.phrases import Wording, wording_in

_POSTCODE_AFTER_CITY = {"AU", "CA", "GB", "IE", "IN", "NZ", "SG", "US", "ZA"}


def letterhead(shown: Document | Statement) -> dict[str, object]:
    """Makes that part of the template's input."""
    words = wording_in(shown.language)
    small_print = filter(None, [shown.seller.register_details, shown.footer])
    return {
        "language": shown.language,
        "issued": shown.issue_date.timetuple()[:3],
        "logo": shown.logo and _logo_svg(shown.logo),
        "seller": _party(words, shown.seller),
        "buyer": _party(words, shown.buyer),
        "small_print": list(map(printable, small_print)),
    }


def _party(words: Wording, party: Party) -> dict[str, object]:
    place = [party.postcode, party.city]
    if party.country in _POSTCODE_AFTER_CITY:
        place.reverse()
    country = party.country and words.country(party.country)
    address = [party.street, " ".join(filter(None, place)), country]
    contact = [
        party.vat_id and words.say("page.vat_id", id=party.vat_id),
        _legal_id(words, party),
        party.email,
    ]
    return {
        "name": printable(party.name),
        "address": [printable(row) for row in address if row],
        "contact": [printable(row) for row in contact if row],
    }


def _legal_id(words: Wording, party: Party) -> str | None:
    if party.country != "FR":
        return party.legal_id and words.say("page.legal_id", id=party.legal_id)
    if party.legal_id:
        return f"SIREN/SIRET {party.legal_id}"
    # A French invoice names both parties' SIREN, which the XML reads from their VAT ids too.
    siren = registration(party)
    return siren and f"SIREN {siren.value}"


def _logo_svg(png: bytes) -> str:
    """Wraps the logo at the left of its box, since the template's input can only be text."""
    size = 'width="{}" height="{}"'.format(*LOGO_PIXELS)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size}><image {size} '
        f'preserveAspectRatio="xMinYMid" href="data:image/png;base64,{b64encode(png).decode()}"/>'
        "</svg>"
    )
