import pytest

from onerater.catalog.identifiers import electronic_address, legal_identifier
from onerater.catalog.seller import Seller
from onerater.core.inputs import parse_input
from onerater.errors import InvalidInputError
from onerater.subscriptions.customer_details import Customer


@pytest.mark.parametrize(
    ("country", "typed", "read"),
    [
        ("FR", "303 265 045", ("0002", "303265045")),
        ("FR", "732 829 320 00074", ("0009", "73282932000074")),
        ("BE", "BE 0403.019.261", ("0208", "0403019261")),
        ("BE", "403019261", ("0208", "0403019261")),
        ("NL", "1234 5678", ("0106", "12345678")),
        ("DE", "HRB 12345 B", (None, "HRB 12345 B")),
    ],
)
def test_a_company_number_is_read_as_its_register_writes_it(country, typed, read):
    assert legal_identifier(country, typed) == read


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("0208:BE 0403.019.261", ("0208", "0403019261")),
        ("iso6523-actorid-upis::9930:DE136695976", ("9930", "DE136695976")),
        ("0225:303265045_COMPTA", ("0225", "303265045_COMPTA")),
        ("0204:991-03730-19", ("0204", "991-03730-19")),
    ],
)
def test_an_electronic_address_is_read_as_people_copy_it(typed, read):
    assert electronic_address(typed) == read


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"country": "FR", "legal_id": "303265046"}, "not a valid SIREN or SIRET"),
        ({"country": "BE", "legal_id": "0403019262"}, "not a valid enterprise number"),
        ({"electronic_address": "0403019261"}, "scheme, a colon"),
        ({"electronic_address": "1234:5"}, "scheme, a colon"),
        ({"electronic_address": "0204:991-03730-18"}, "not a valid Leitweg-ID"),
        ({"electronic_address": "0225:COMPTA"}, "French directory"),
    ],
)
@pytest.mark.parametrize(
    ("model", "rest"),
    [(Customer, {"id": "a"}), (Seller, {"name": "A", "country": "DE", "tax_percent": "19"})],
)
def test_a_mistyped_identifier_is_refused(model, rest, fields, cause):
    with pytest.raises(InvalidInputError, match=cause):
        parse_input(model, rest | fields)


def test_a_format_is_known_by_its_usual_spellings():
    def read(text):
        return parse_input(Customer, {"id": "a", "einvoice_format": text}).einvoice_format

    assert [read("XRechnung"), read("ZUGFeRD")] == ["xrechnung", "factur-x"]
    with pytest.raises(InvalidInputError, match="'ksef' is not an e-invoice format"):
        read("ksef")
