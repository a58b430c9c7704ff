from datetime import date
from decimal import Decimal

import pytest

from onerater.catalog.seller import Seller
from onerater.invoices.tax import tax_for
from onerater.subscriptions.customer_details import Customer
from onerater.taxes.rules import TaxUnknownError

FRENCH, GERMAN, GREEK = "FR40303265045", "DE136695976", "EL094259216"
BERLIN = {"country": "DE", "vat_id": "DE811569869", "tax_percent": "19"}
PARIS = {"country": "FR", "vat_id": FRENCH, "tax_percent": "20"}
LONDON = {"country": "GB", "tax_percent": "20"}
UNTAXED_IN_US = {"country": "US", "tax_percent": "0"}
SMALL = BERLIN | {"tax_category": "exempt", "tax_exemption_reason": "Small business"}


def tax(seller, **customer):
    return tax_for(Seller(name="S", **seller), Customer(id="c", **customer), date(2026, 4, 1))


@pytest.mark.parametrize(
    ("seller", "customer", "expected"),
    [
        (BERLIN, {}, "standard 19"),
        (BERLIN, {"country": "DE", "vat_id": GERMAN}, "standard 19"),
        (BERLIN, {"country": "DE", "vat_id": FRENCH}, "standard 19"),
        (BERLIN, {"vat_id": "30/123/45678"}, "standard 19"),
        (BERLIN, {"country": "FR", "vat_id": FRENCH}, "reverse_charge 0"),
        (BERLIN, {"vat_id": GREEK}, "reverse_charge 0"),
        (BERLIN, {"country": "AT", "vat_id": FRENCH}, "reverse_charge 0"),
        (BERLIN, {"country": "MC", "vat_id": "FR53000004605"}, "reverse_charge 0"),
        (PARIS, {"country": "MC"}, "standard 20"),
        (BERLIN, {"country": "US"}, "out_of_scope 0"),
        (BERLIN, {"country": "US", "vat_id": FRENCH}, "out_of_scope 0"),
        (BERLIN, {"vat_id": "XI980780684"}, "out_of_scope 0"),
        (BERLIN, {"vat_id": "NO995525828MVA"}, "out_of_scope 0"),
        (BERLIN, {"country": "FR", "tax_percent": 20}, "standard 20"),
        (BERLIN, {"country": "US", "tax_category": "standard"}, "standard 19"),
        (BERLIN, {"country": "FR", "vat_id": FRENCH, "tax_percent": 7}, "standard 7"),
        (BERLIN, {"country": "FR", "vat_id": FRENCH, "tax_percent": 0}, "reverse_charge 0"),
        (BERLIN, {"country": "FR", "tax_percent": 0}, "exempt 0"),
        (BERLIN, {"tax_percent": 0}, "exempt 0"),
        (BERLIN | {"tax_percent": "0"}, {}, "exempt 0"),
        (SMALL, {"country": "FR"}, "exempt 0"),
        (LONDON, {"country": "IM"}, "standard 20"),
        (LONDON, {"country": "US", "tax_percent": 0}, "out_of_scope 0"),
        (UNTAXED_IN_US, {"country": "FR"}, "out_of_scope 0"),
        (UNTAXED_IN_US, {"country": "US"}, "out_of_scope 0"),
    ],
)
def test_the_tax_follows_from_where_both_are(seller, customer, expected):
    category, percent = expected.split()
    told = tax(seller, **customer)
    assert (told.category, told.percent) == (category, Decimal(percent))
    assert category != "exempt" or told.exemption_reason


@pytest.mark.parametrize(
    ("seller", "customer", "words"),
    [
        (BERLIN, {"country": "FR"}, "no EU VAT id.*customers update c --vat-id"),
        (BERLIN, {"country": "FR", "vat_id": "40303265045"}, "no EU VAT id"),
        (BERLIN, {"country": "FR", "vat_id": "NO995525828MVA"}, "no EU VAT id"),
        (BERLIN, {"country": "FR", "vat_id": "EU372022452"}, "no EU VAT id"),
        (BERLIN, {"country": "FR", "vat_id": GERMAN}, "the seller's own country"),
        (BERLIN | {"vat_id": None}, {"vat_id": FRENCH}, "the seller's vat_id"),
        (LONDON, {"country": "FR", "vat_id": FRENCH}, "charges tax in GB.*--tax-percent"),
    ],
)
def test_where_it_cannot_be_told_the_refusal_names_the_remedy(seller, customer, words):
    with pytest.raises(TaxUnknownError, match=words):
        tax(seller, **customer)
