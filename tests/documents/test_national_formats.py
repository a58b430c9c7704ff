from dataclasses import replace
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from lxml import etree

from onerater.catalog.seller import Seller
from onerater.documents.einvoice import invoice_xml, missing_for_einvoice, xml_for_pdf
from onerater.documents.einvoice_france import legal_notes
from onerater.documents.einvoice_parties import completed, format_by_country
from onerater.documents.model import ConvertedTax
from onerater.rating.exchange import ExchangeRate
from tests.documents.examples import BUYER, SELLER, credit_note, earlier, invoice, line, untaxed

GERMAN = replace(SELLER, contact="Accounts", phone="+49 30 1234567")
BELGIAN = replace(SELLER, country="BE", vat_id="BE0403019261")
FRENCH = replace(SELLER, country="FR", vat_id="FR44732829320", legal_id="732 829 320 00074")
DUTCH = replace(
    SELLER,
    country="NL",
    vat_id="NL004495445B01",
    legal_id="12345678",
    electronic_address="0106:12345678",
)
IN_GERMANY = replace(BUYER, country="DE", vat_id="DE811907980")
IN_BELGIUM = replace(BUYER, country="BE", vat_id="BE0428759497")
LEITWEG_ID = "991-03730-19"


def french_notes(**terms):
    return legal_notes(Seller(name="A", country="FR", tax_percent=20, french_terms=terms))


# Peppol has further rules for sales within Germany, and for Dutch sellers.
SALES = {
    "xrechnung": {"seller": GERMAN, "buyer": IN_GERMANY, "buyer_reference": LEITWEG_ID},
    "peppol": {"seller": BELGIAN, "buyer": IN_BELGIUM},
    "peppol in Germany": {
        "seller": replace(GERMAN, electronic_address="9930:DE136695976"),
        "buyer": replace(IN_GERMANY, electronic_address="9930:DE811907980"),
    },
    "peppol in the Netherlands": {
        "seller": DUTCH,
        "buyer": replace(DUTCH, id="acme", legal_id="87654321", electronic_address="0106:87654321"),
    },
    "factur-x-fr": {"seller": FRENCH, "buyer": BUYER, "legal_notes": french_notes()},
    "factur-x": {"seller": FRENCH, "buyer": IN_BELGIUM, "legal_notes": french_notes()},
}


def sold(document, sale, **fields):
    return replace(document, **{"einvoice_format": sale.split()[0]} | SALES[sale] | fields)


def at(percent, category="standard"):
    return {"tax_category": category, "tax_percent": Decimal(percent)}


SEATS = line("1176.00", "24", "49.00", "Team plan, seats")
UNTAXED = "1606.89 0.00 1606.89 - 1606.89"
# The document; its net, tax, gross, already paid and due.
CASES = {
    "standard": (
        invoice(percent="20", po_number="PO-1", note="Thank you", replaces=earlier()),
        "1606.89 321.38 1928.27 - 1928.27",
    ),
    "discount, shortfall and prepaid credit": (
        invoice(
            SEATS,
            line("-117.60", "1", "-117.60", "Discount, 10%"),
            line("412.37", "1284113"),
            line("87.63", "1", "87.63", "Shortfall against the minimum"),
            line("-300.00", "1", None, "Prepaid credit"),
            percent="20",
            credit="100",
        ),
        "1258.40 251.68 1510.08 100.00 1410.08",
    ),
    "several rates": (
        invoice(
            line("100.00", "10", "10.00", **at(20)),
            line("23.18", "231.846774193548", "0.10", "Storage", **at("5.5")),
            line("1.23", "9999999", "0.000000123", **at(10)),
            line("-10.00", "-1000", "0.01", **at(7)),
            line("5.00", "1500", **at(0, "exempt")),
            line("1.00", **at(0)),
            corrects=(earlier(), earlier("INV-2026-00040")),
        ),
        "120.41 20.69 141.10 - 141.10",
    ),
    "reverse charge": (untaxed("reverse_charge"), UNTAXED),
    "exempt": (untaxed("exempt", exemption_reason="Article 132"), UNTAXED),
    "out of scope": (untaxed("out_of_scope"), UNTAXED),
    "credit note": (credit_note(percent="20"), "98.00 19.60 117.60 - 117.60"),
    "credit note with a discount and two rates": (
        credit_note(
            line("-98.00", "2", "49.00", **at(20)),
            line("9.80", "1", None, "Discount", **at(20)),
            line("-40.00", "-800", **at(10)),
        ),
        "128.20 21.64 149.84 - 149.84",
    ),
    "credit note with prepaid credit, under reverse charge": (
        credit_note(
            line("-400.00", "-40000", "0.01"),
            line("40.00", "1", None, "Discount on usage"),
            line("300.00", "1", None, "Prepaid credit given back"),
            percent="0",
            tax_category="reverse_charge",
        ),
        "60.00 0.00 60.00 - 60.00",
    ),
    "credit note, out of scope": (
        credit_note(percent="0", tax_category="out_of_scope"),
        "98.00 0.00 98.00 - 98.00",
    ),
}
TOTALS = [
    ("TaxBasisTotalAmount", "TaxExclusiveAmount"),
    ("TaxTotalAmount", "TaxTotal/TaxAmount"),
    ("GrandTotalAmount", "TaxInclusiveAmount"),
    ("TotalPrepaidAmount", "PrepaidAmount"),
    ("DuePayableAmount", "PayableAmount"),
]


def find(xml, path):
    return etree.fromstring(xml).findall(".//{*}" + path.replace("/", "/{*}"))


def texts(xml, path):
    return [each.text for each in find(xml, path)]


def identifiers(xml, path):
    return [f"{each.get('schemeID')}:{each.text}" for each in find(xml, path)]


def totals_of(xml):
    return " ".join((texts(xml, cii) or texts(xml, ubl) or ["-"])[0] for cii, ubl in TOTALS)


@pytest.mark.slow
@pytest.mark.parametrize("sale", SALES)
@pytest.mark.parametrize(("document", "totals"), CASES.values(), ids=CASES)
def test_the_official_rules_accept_it_and_its_totals_are_exact(
    document, totals, sale, objections_to
):
    document = sold(document, sale)
    xml = invoice_xml(document)
    assert objections_to(xml, document.einvoice_format) == []
    assert totals_of(xml) == totals


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sale", "right", "wrong", "rule"),
    [
        ("xrechnung", b"cbc:BuyerReference", b"cbc:AccountingCost", "BR-DE-15"),
        ("xrechnung", b"cbc:Telephone", b"cbc:Telefax", "BR-DE-6"),
        ("xrechnung", b"DE89370400440532013000", b"DE88370400440532013000", "BR-DE-19"),
        ("xrechnung", b">1928.27</cbc:PayableAmount", b">1928.28</cbc:PayableAmount", "BR-CO-16"),
        ("peppol", b">0428759497<", b">0428759498<", "PEPPOL-COMMON-R043"),
        ("peppol", b">49.00<", b">49.01<", "PEPPOL-EN16931-R120"),
        ("peppol", b'EndpointID schemeID="0208"', b'EndpointID schemeID="EM"', "CL008"),
        ("peppol in Germany", b"cbc:Telephone", b"cbc:Telefax", "DE-R-006"),
        ("peppol in the Netherlands", b'CompanyID schemeID="0106"', b"CompanyID", "NL-R-003"),
        ("factur-x-fr", b">PMT<", b">AAI<", "BR-FR-05"),
        ("factur-x-fr", b">S1<", b">A1<", "BR-FR-08"),
        ("factur-x-fr", b'"0225">303265045', b'"0225">732829320', "BR-FR-21"),
        ("factur-x-fr", b">0.0015<", b">0.0015001<", "BR-FR-DEC-03"),
    ],
)
def test_the_rules_reject_a_wrong_invoice(sale, right, wrong, rule, objections_to):
    xml = invoice_xml(sold(invoice(percent="20"), sale)).replace(right, wrong)
    assert any(rule in objection for objection in objections_to(xml, sale.split()[0]))


@pytest.mark.slow
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@pytest.mark.parametrize("sale", ["xrechnung", "peppol", "factur-x-fr"])
@given(
    lines=st.lists(
        st.builds(
            line,
            amount=st.decimals(-(10**7), 10**7, places=2),
            quantity=st.decimals(-(10**15), 10**15, places=12) | st.integers(0, 10**14),
            unit_price=st.none() | st.decimals(-(10**12), 10**12, places=12),
            description=st.text(),
        ),
        min_size=1,
        max_size=4,
    )
)
def test_any_lines_make_a_valid_document(objections_to, sale, lines):
    subtotal = sum(each.amount for each in lines)
    xml = invoice_xml(sold((credit_note if subtotal < 0 else invoice)(*lines, percent="20"), sale))
    assert objections_to(xml, sale) == []
    assert Decimal(totals_of(xml).split()[0]) == abs(subtotal)


@pytest.mark.slow
@pytest.mark.parametrize(
    "document",
    [
        sold(invoice(line("1235", "823", "1.5"), percent="10", step="1", currency="JPY"), "peppol"),
        sold(invoice(iban=None, due_date=None), "xrechnung", buyer_reference="Cost centre 7"),
        sold(
            invoice(), "peppol", seller=replace(FRENCH, legal_id=None), legal_notes=french_notes()
        ),
        sold(
            CASES["several rates"][0],
            "factur-x-fr",
            buyer=replace(BUYER, legal_id="30326504500011", electronic_address="0225:303265045_A"),
            legal_notes=french_notes(vat_on_debits=True),
            is_vat_due_on_invoicing=True,
        ),
    ],
    ids=["yen", "no account", "from France", "VAT on debits"],
)
def test_the_rules_accept_rarer_cases(document, objections_to):
    assert objections_to(invoice_xml(document), document.einvoice_format) == []


@pytest.mark.slow
@pytest.mark.parametrize("sale", SALES)
@pytest.mark.parametrize(("kind", "tax"), [(invoice, "257.10"), (credit_note, "-15.68")])
def test_a_foreign_document_states_its_vat_in_euros_and_its_account(sale, kind, tax, objections_to):
    rate = ExchangeRate(
        day=date(2026, 3, 1), base="EUR", quote="USD", rate=Decimal("1.25"), source="ecb"
    )
    document = sold(
        kind(percent="20", currency="USD", iban=None, bic=None),
        sale,
        language="fr",
        account_number="000123456789",
        bank_code="021000021",
        accounting_tax=ConvertedTax(currency="EUR", tax=Decimal(tax), rate=rate),
        seller=replace(SALES[sale]["seller"], register_details="Share capital 25,000 EUR"),
    )
    xml = invoice_xml(document)
    assert objections_to(xml, document.einvoice_format) == []
    in_euros = etree.fromstring(xml).xpath("//*[@currencyID = 'EUR']/text()")
    assert in_euros == [tax.lstrip("-")]
    assert (b">000123456789<" in xml) == (kind is invoice)
    assert b">Share capital 25,000 EUR<" in xml


@pytest.mark.parametrize(
    ("seller", "buyer", "reference", "format"),
    [
        (FRENCH, BUYER, None, "factur-x-fr"),
        (GERMAN, BUYER, None, "factur-x"),
        (BELGIAN, IN_BELGIUM, None, "peppol"),
        (DUTCH, IN_BELGIUM, None, "peppol"),
        (GERMAN, IN_BELGIUM, None, "factur-x"),
        (GERMAN, replace(BUYER, electronic_address="0225:303265045"), None, "peppol"),
        (GERMAN, IN_GERMANY, LEITWEG_ID, "xrechnung"),
        (GERMAN, replace(IN_GERMANY, electronic_address=f"0204:{LEITWEG_ID}"), None, "xrechnung"),
        (GERMAN, IN_GERMANY, "Cost centre 7", "factur-x"),
    ],
)
def test_the_format_follows_the_country(seller, buyer, reference, format):
    assert format_by_country(seller, buyer, reference) == format


def test_numbers_and_addresses_are_derived_from_what_implies_them():
    belgian = invoice_xml(sold(invoice(), "peppol"))
    assert identifiers(belgian, "EndpointID") == ["0208:0403019261", "0208:0428759497"]
    german = invoice_xml(sold(invoice(), "xrechnung"))
    assert identifiers(german, "EndpointID") == ["EM:billing@seller.example", f"0204:{LEITWEG_ID}"]
    assert texts(german, "BuyerReference") == [LEITWEG_ID]
    french = invoice_xml(sold(invoice(percent="20"), "factur-x-fr"))
    assert identifiers(french, "URIID") == ["0225:732829320", "0225:303265045"]
    assert identifiers(french, "GlobalID") == ["0009:73282932000074"]
    assert texts(french, "SpecifiedLegalOrganization/ID") == ["732829320", "303265045"]


def test_a_french_seller_s_own_terms_replace_the_statutory_ones():
    notes = {each.subject: each.text for each in french_notes(late_penalties="12 % par an")}
    assert notes["PMD"] == "12 % par an"
    assert "40 €" in notes["PMT"]
    assert sorted(notes) == ["AAB", "PMD", "PMT"]


@pytest.mark.parametrize(
    ("sale", "fields", "reason"),
    [
        ("xrechnung", {"buyer_reference": None}, "customer has no buyer reference"),
        ("xrechnung", {"seller": SELLER}, "seller has no telephone number"),
        ("xrechnung", {"buyer": replace(IN_GERMANY, postcode=None)}, "customer has no postcode"),
        ("peppol", {"buyer": replace(IN_BELGIUM, vat_id=None)}, "no electronic address"),
        ("peppol", {"seller": replace(DUTCH, country="DK")}, "sellers in DK are not covered"),
        ("peppol in the Netherlands", {"iban": None}, "no bank account"),
        ("factur-x-fr", {"buyer": replace(BUYER, vat_id=None)}, "customer has no company number"),
        ("factur-x-fr", {"buyer": IN_BELGIUM}, "for a seller and a customer in France"),
        ("factur-x-fr", {"buyer": replace(BUYER, electronic_address="0009:1")}, "0225:303265045"),
        ("factur-x-fr", {"number": "INV 1"}, "'INV 1' is not up to 35 letters"),
        ("factur-x-fr", {"taxes": invoice().taxes}, "19% is not a French rate"),
        ("factur-x-fr", {"currency": "USD"}, "VAT in euros"),
        ("factur-x-fr", {"kind": "credit_note"}, "names no invoice"),
    ],
)
def test_what_a_format_would_refuse_is_named_and_no_file_is_written(sale, fields, reason):
    document = sold(invoice(percent="20"), sale, **fields)
    [given_reason] = missing_for_einvoice(document)
    assert reason in given_reason
    assert invoice_xml(document) is None


def test_a_pdf_carries_the_best_xml_that_it_can_but_none_beside_an_xrechnung():
    french = sold(invoice(percent="20"), "factur-x-fr")
    assert xml_for_pdf(french) == invoice_xml(french)
    lacking = replace(french, buyer=replace(BUYER, vat_id=None))
    assert xml_for_pdf(lacking) == invoice_xml(replace(lacking, einvoice_format="factur-x"))
    assert b"CrossIndustryInvoice" in xml_for_pdf(sold(invoice(), "peppol"))
    assert xml_for_pdf(sold(invoice(), "xrechnung")) is None


def test_later_details_fill_gaps_only_and_only_of_the_same_party():
    then = replace(IN_BELGIUM, vat_id=None, postcode=None)
    today = replace(IN_BELGIUM, name="Renamed", email="new@buyer.example")
    assert completed(then, today) == replace(then, postcode="69002", legal_id="0428759497")
    assert completed(then, replace(today, city="Gent")).postcode is None
    assert completed(then, DUTCH) == then
    assert completed(IN_BELGIUM, replace(BELGIAN, legal_id="0403019261")) == IN_BELGIUM


@pytest.mark.parametrize("sale", ["peppol", "xrechnung"])
def test_markup_stays_text(sale):
    name = '</cbc:Name> & "{{ 1 }}"'
    document = sold(invoice(note=name), sale)
    xml = invoice_xml(replace(document, buyer=replace(document.buyer, name=name)))
    assert texts(xml, "RegistrationName")[1] == texts(xml, "Note")[0] == name
