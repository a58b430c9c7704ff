from dataclasses import replace
from decimal import Decimal

import pytest
from facturx import xml_check_xsd
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from onerater.documents.einvoice import invoice_xml, missing_for_einvoice
from onerater.documents.model import Party
from onerater.errors import InvalidInputError
from tests.documents.examples import (
    BUYER,
    SELLER,
    billed_to,
    credit_note,
    earlier,
    invoice,
    line,
    untaxed,
    with_several_rates,
)

TOTALS = ("LineTotal", "TaxTotal", "GrandTotal", "TotalPrepaid", "DuePayable")
TAXED = "1606.89 305.31 1912.20 - 1912.20"
UNTAXED = "1606.89 0.00 1606.89 - 1606.89"
NO_PERIOD = {"first_day": None, "last_day": None}

# The document; its type code and tax category; its TOTALS.
CASES = {
    "standard": (invoice(po_number="PO-1", note="Thank you"), "380 S", TAXED),
    "fractional rate": (invoice(percent="8.100"), "380 S", "1606.89 130.16 1737.05 - 1737.05"),
    "zero rate": (untaxed("standard"), "380 Z", UNTAXED),
    "reverse charge": (untaxed("reverse_charge"), "380 AE", UNTAXED),
    "exempt": (untaxed("exempt", exemption_reason="Article 132"), "380 E", UNTAXED),
    "exempt with no reason given": (untaxed("exempt"), "380 E", UNTAXED),
    "out of scope": (untaxed("out_of_scope"), "380 O", UNTAXED),
    "out of scope with no VAT id": (
        untaxed("out_of_scope", seller=replace(SELLER, vat_id=None, id="HRB 1")),
        "380 O",
        UNTAXED,
    ),
    "credit applied": (invoice(credit="100"), "380 S", "1606.89 305.31 1912.20 100.00 1812.20"),
    "settled by credit": (invoice(credit="1912.2"), "380 S", "1606.89 305.31 1912.20 1912.20 0.00"),
    "negative line": (
        invoice(line("100.00"), line("-49.00", "1", "-49.00")),
        "380 S",
        "51.00 9.69 60.69 - 60.69",
    ),
    "yen": (
        invoice(line("1235", "823", "1.5"), percent="10", step="1", currency="JPY"),
        "380 S",
        "1235 124 1359 - 1359",
    ),
    "amounts padded by the database": (
        invoice(line("10.000000", "2.000000000000", "5.000000"), step="0.000001"),
        "380 S",
        "10.00 1.90 11.90 - 11.90",
    ),
    "bare": (
        invoice(
            line("10", **NO_PERIOD),
            buyer=Party(name="Acme", country="US"),
            **dict.fromkeys(["iban", "bic", "reference", "due_date"]),
        ),
        "380 S",
        "10.00 1.90 11.90 - 11.90",
    ),
    "local tax numbers": (
        invoice(seller=replace(SELLER, vat_id="30/123/45678"), buyer=replace(BUYER, vat_id="12-3")),
        "380 S",
        TAXED,
    ),
    "several rates": (
        with_several_rates(replaces=earlier("INV-2026-00039")),
        "380 S",
        "118.18 23.70 141.88 - 141.88",
    ),
    "Kosovo": (billed_to(country="XK", vat_id=None), "380 S", TAXED),
    "credit note": (credit_note(), "381 S", "98.00 18.62 116.62 - 116.62"),
    "credit note, reverse charge": (
        credit_note(percent="0", tax_category="reverse_charge"),
        "381 AE",
        "98.00 0.00 98.00 - 98.00",
    ),
    "credit note for a negative period": (
        credit_note(
            line("-300.00", "-6000"),
            line("49.00", "1", "49.00"),
            corrects=(),
        ),
        "381 S",
        "251.00 47.69 298.69 - 298.69",
    ),
}


def read(xml, path):
    """The text at a path of element names, or None."""
    return etree.fromstring(xml).findtext(".//{*}" + path.replace("/", "/{*}"))


def check_schema(xml):
    xml_check_xsd(xml, flavor="factur-x", level="en16931")


@pytest.mark.parametrize(("document", "codes", "totals"), CASES.values(), ids=CASES)
def test_the_official_rules_accept_it_and_its_totals_are_exact(
    document, codes, totals, broken_rules
):
    xml = invoice_xml(document)
    check_schema(xml)
    assert broken_rules(xml) == []
    assert [read(xml, "ExchangedDocument/TypeCode"), read(xml, "CategoryCode")] == codes.split()
    summation = "SpecifiedTradeSettlementHeaderMonetarySummation"
    assert [read(xml, f"{summation}/{name}Amount") or "-" for name in TOTALS] == totals.split()


@pytest.mark.parametrize(
    ("right", "wrong", "rule"),
    [
        (b"GrandTotalAmount>1912.20", b"GrandTotalAmount>1912.21", "BR-CO-15"),
        (b"ChargeAmount>49.00", b"ChargeAmount>-49.00", "BR-27"),
        (b"CategoryCode>S", b"CategoryCode>AE", "BR-AE-05"),
        (b"CountryID>FR", b"CountryID>ZZ", "CountryID"),
    ],
)
def test_the_schematron_rejects_a_wrong_invoice(right, wrong, rule, broken_rules):
    objections = broken_rules(invoice_xml(invoice()).replace(right, wrong))
    assert any(rule in objection for objection in objections)


def test_the_schema_rejects_an_unknown_element():
    with pytest.raises(Exception, match="Surname"):
        check_schema(invoice_xml(invoice()).replace(b"ram:Name", b"ram:Surname"))


@pytest.mark.parametrize(
    ("booked", "quantity", "price", "base_quantity"),
    [
        (line("18.52", "12345", "0.0015"), "12345", "0.0015", None),
        (line("412.37", "1284113"), "1284113", "412.37", "1284113"),
        (line("163.33", "10", "49.00"), "10", "163.33", "10"),
        (line("-98.00", "2", "-49.00"), "-2", "49.00", None),
        (line("-5.00", "-100"), "-100", "5.00", "100"),
        (line("-5.00", "100"), "-1", "5.00", None),
        (line("5.00", "0"), "1", "5.00", None),
        (line("0.00", "700"), "700", "0.00", None),
        (line("0.01", "1E-12"), "0.000000000001", "0.01", "0.000000000001"),
    ],
)
def test_quantity_and_price_lead_to_the_amount(booked, quantity, price, base_quantity):
    xml = invoice_xml(invoice(booked, line("500")))
    first = "IncludedSupplyChainTradeLineItem[1]/"
    priced = first + "SpecifiedLineTradeAgreement/NetPriceProductTradePrice/"
    assert read(xml, "BilledQuantity") == quantity
    assert read(xml, priced + "ChargeAmount") == price
    assert read(xml, priced + "BasisQuantity") == base_quantity


@settings(max_examples=25)
@given(
    st.lists(
        st.builds(
            line,
            amount=st.decimals(-(10**7), 10**7, places=2),
            quantity=st.decimals(-(10**15), 10**15, places=12),
            unit_price=st.none() | st.decimals(-(10**12), 10**12, places=12),
            description=st.text(),
        ),
        min_size=1,
        max_size=4,
    )
)
def test_any_lines_make_a_valid_document(broken_rules, lines):
    subtotal = sum(each.amount for each in lines)
    xml = invoice_xml((credit_note if subtotal < 0 else invoice)(*lines))
    check_schema(xml)
    assert broken_rules(xml) == []
    assert Decimal(read(xml, "TaxBasisTotalAmount")) == abs(subtotal)


def test_it_says_how_and_when_to_pay():
    xml = invoice_xml(invoice(po_number="PO-1"))
    assert read(xml, "PaymentReference") == "RF18539007547034"
    assert read(xml, "IBANID") == "DE89370400440532013000"
    assert read(xml, "DueDateDateTime/DateTimeString") == "20260331"
    assert read(xml, "BuyerOrderReferencedDocument/IssuerAssignedID") == "PO-1"


def test_a_credit_note_names_its_invoice_and_asks_for_no_payment():
    xml = invoice_xml(credit_note())
    assert read(xml, "InvoiceReferencedDocument/IssuerAssignedID") == "INV-2026-00041"
    assert read(xml, "FormattedIssueDateTime/DateTimeString") == "20260201"
    assert read(xml, "IBANID") is None


def test_each_rate_has_its_breakdown_and_each_earlier_invoice_is_named():
    xml = etree.fromstring(invoice_xml(with_several_rates(replaces=earlier("INV-2026-00039"))))
    breakdown = [
        [tax.findtext("{*}" + name) for name in ("RateApplicablePercent", "CalculatedAmount")]
        for tax in xml.iterfind(".//{*}ApplicableHeaderTradeSettlement/{*}ApplicableTradeTax")
    ]
    assert breakdown == [["20", "20.00"], ["19", "4.40"], ["7", "-0.70"], ["0", "0.00"]]
    named = xml.iterfind(".//{*}InvoiceReferencedDocument/{*}IssuerAssignedID")
    assert [each.text[-2:] for each in named] == ["41", "40", "39"]


def test_markup_stays_text_and_characters_xml_forbids_are_marked():
    xml = invoice_xml(billed_to(name="</ram:Name> & {{ 1 }} \x00\ud800"))
    assert read(xml, "BuyerTradeParty/Name") == "</ram:Name> & {{ 1 }} \ufffd\ufffd"


@pytest.mark.parametrize(
    ("document", "reason"),
    [
        (invoice(line("1.235"), step="0.001", currency="KWD"), "KWD has more decimals"),
        (billed_to(country=None), "buyer has no country"),
        (billed_to(country="UK"), "'UK' is not an ISO 3166 code"),
        (billed_to(name=" "), "buyer has no name"),
        (invoice(seller=replace(SELLER, vat_id=None)), "seller has no VAT id"),
        (invoice(line("1"), untaxed("out_of_scope").lines[0]), "beside out of scope"),
        (untaxed("reverse_charge", buyer=replace(BUYER, vat_id=None)), "buyer's VAT id"),
    ],
)
def test_no_xml_is_better_than_invalid_xml(document, reason):
    [given_reason] = missing_for_einvoice(document)
    assert reason in given_reason
    assert invoice_xml(document) is None


@pytest.mark.parametrize("field", ["subtotal", "total", "amount_due"])
def test_a_document_that_does_not_add_up_is_refused(field):
    with pytest.raises(InvalidInputError, match=f"its {field.replace('_', ' ')} is 1,"):
        invoice_xml(invoice(**{field: Decimal(1)}))


def test_tax_under_reverse_charge_is_refused():
    with pytest.raises(InvalidInputError, match=r"its tax is 305\.31, not 0"):
        invoice_xml(invoice(tax_category="reverse_charge"))
