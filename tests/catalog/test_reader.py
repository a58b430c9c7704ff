from decimal import Decimal

import pytest

from onerater.catalog.model import Catalog
from onerater.catalog.reader import CATALOG_BYTES_MAX, read_catalog
from onerater.catalog.seller import tax_category
from onerater.errors import InvalidInputError, TooLargeError

CATALOG = """
[seller]
name = "Example Mail GmbH"
street = "1 Example Street"
city = "Berlin"
postcode = "10115"
country = "DE"
vat_id = "DE136695976"
iban = "DE89370400440532013000"
tax_percent = "19"

[meters.envelopes]
aggregation = "sum"

[plans.team]
currency = "EUR"
interval = "year"
usage_interval = "month"
seat_price = "8.10"
stripe_prices = ["price_team"]

[plans.team.usage.envelopes]
model = "graduated"
tiers = [{ up_to = 1000, price = "0" }, { price = "0.01", flat = "5.00" }]
"""


def read(old="", new=""):
    assert old in CATALOG
    return read_catalog(CATALOG.replace(old, new).encode())


def test_a_catalog_is_read_and_survives_json():
    catalog = read()
    plan = catalog.plans["team"]
    assert (plan.months, plan.usage_months, plan.seat_price) == (12, 1, Decimal("8.10"))
    assert plan.usage["envelopes"].amount(Decimal(1200)) == 7
    assert not catalog.meters["envelopes"].is_level
    assert Catalog.model_validate(catalog.model_dump(mode="json")) == catalog


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"8.10"', "8.10"),
        ('"19"', "19"),
        ('"EUR"', '" eur"'),
        ('"DE"', '"de"'),
        ('"sum"', '"Sum"'),
        ('"graduated"', '"GRADUATED"'),
        ("DE89370400440532013000", "de89 3704 0044 0532 0130 00"),
        ("DE136695976", "DE 136 695 976"),
        ("\n", "\r\n"),
        ("\n[seller]", "\ufeff[seller]"),
    ],
)
def test_other_spellings_read_the_same(old, new):
    assert read(old, new) == read()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('tax_percent = "19"', "", "seller.tax_percent: is missing"),
        ('"19"', '"190"', "seller.tax_percent.*100"),
        ('"19"', '"19"\ntax_category = "E"', "add tax_exemption_reason"),
        ('"19"', '"19"\nreminder_days = [10, 3]', "rising order"),
        ('"19"', '"19"\nemail = "a@b, c@d"', "one address"),
        ("013000", "013001", "seller.iban.*checksum"),
        ("695976", "695977", "seller.vat_id.*checksum"),
        ('"DE"', '"UK"', "seller.country.*ISO 3166"),
        ("Berlin", "Ber\\u0000lin", "seller.city.*control"),
        ('"EUR"', '"EURO"', "plans.team.currency.*ISO 4217"),
        ("seat_price", "seatprice", "plans.team: unknown key.*did you mean seat_price"),
        ('"8.10"', '"8,10"', "plans.team.seat_price.*point for decimals"),
        ('"8.10"', "8,10", "not valid TOML.*line 19"),
        ('"8.10"', "1e99999999999999999999", "absurd number"),
        ('"8.10"', "[" * 5000, "too deeply"),
        ('"year"\nusage_interval = "month"', '"month"\nusage_interval = "year"', "not be longer"),
        ("usage.envelopes", "usage.letters", "plans.team.usage.letters: there is no such meter"),
        ('"sum"', '"sum"\nstripe_prices = ["price_team"]', "already named by meters.envelopes"),
        ("[meters.e", '[plans.x]\ncurrency="EUR"\ninterval="year"\n[meters.e', "nothing is priced"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_named_with_its_key(old, new, message):
    with pytest.raises(InvalidInputError, match=message):
        read(old, new)


def test_a_seller_needs_only_a_name_a_country_and_a_rate():
    seller = read_catalog(b'seller = { name = "A", country = "US", tax_percent = 0 }').seller
    assert (seller.iban, seller.tax_percent, seller.payment_terms_days) == (None, 0, 14)


def test_an_iban_may_be_of_a_bank_that_we_do_not_know():
    catalog = CATALOG.replace("DE89370400440532013000", "BE68 5390 0754 7034")
    assert read_catalog(catalog.encode()).seller.iban == "BE68539007547034"


def test_other_encodings_are_refused_with_the_fix():
    with pytest.raises(InvalidInputError, match="save it as UTF-8"):
        read_catalog(CATALOG.encode("utf-16"))


@pytest.mark.parametrize("data", [b"#" * (CATALOG_BYTES_MAX + 1), b"a." * 10_000], ids=len)
def test_input_past_a_limit_is_refused(data):
    with pytest.raises(TooLargeError):
        read_catalog(data)


def test_tax_categories_are_known_by_name_or_code():
    assert {tax_category(text) for text in ("AE", " Reverse charge", "reverse-charge")} == {
        "reverse_charge"
    }
    with pytest.raises(InvalidInputError, match="out_of_scope"):
        tax_category("zero")
