from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from io import BytesIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pypdf import PdfReader

from onerater.documents import render, typesetting
from onerater.documents.einvoice import invoice_xml
from onerater.documents.fonts import printable
from onerater.documents.render import render_pdf
from tests.documents.examples import (
    BUYER,
    NAMES_IN_OTHER_SCRIPTS,
    SELLER,
    billed_to,
    credit_note,
    invoice,
    line,
    untaxed,
    with_several_rates,
)


def rendered(document):
    return PdfReader(BytesIO(render_pdf(document)))


def text_of(*pages):
    return " ".join(" ".join(page.extract_text() for page in pages).split())


def printed(document):
    return text_of(*rendered(document).pages)


def test_the_pdf_declares_pdf_a_3b_and_carries_its_einvoice():
    pdf = rendered(invoice())
    assert pdf.attachments["factur-x.xml"] == [invoice_xml(invoice())]
    assert (pdf.xmp_metadata.pdfaid_part, pdf.xmp_metadata.pdfaid_conformance) == ("3", "B")
    assert pdf.root_object["/OutputIntents"]
    assert pdf.trailer["/ID"]


def test_the_file_contains_one_pdf_and_no_remains_of_another():
    assert render_pdf(invoice()).count(b"%PDF-") == 1


def test_an_invoice_states_what_a_tax_office_and_a_payer_need():
    text = printed(invoice(credit="100", po_number="PO-7781", note="Thank you"))
    for expected in [
        "Invoice INV-2026-00042",
        "ISSUE DATE SERVICE PERIOD PURCHASE ORDER CUSTOMER",
        "Due 31 Mar 2026 (30 days net)",
        "1 Mar 2026 1 Feb 2026 – 31 Mar 2026 PO-7781 acme",
        "Beispielstraße 12 10115 Berlin Germany VAT ID DE136695976",
        "69002 Lyon France VAT ID FR40303265045",
        "1 Feb 2026 – 28 Feb 2026",
        "24 49.00 1,176.00",
        "12,345 0.0015 18.52",
        "Subtotal 1,606.89 EUR VAT 19% 305.31 EUR Total 1,912.20 EUR",
        "Credit applied −100.00 EUR Amount due 1,812.20 EUR",
        "IBAN DE89 3704 0044 0532 0130 00",
        "Reference RF18 5390 0754 7034",
        "Scan with your banking app",
        "Thank you",
    ]:
        assert expected in text


def test_a_credit_note_is_positive_names_its_invoice_and_asks_for_nothing():
    text = printed(credit_note())
    assert "INV-2026-00041 of 1 Feb 2026" in text
    assert "Subtotal 98.00 EUR VAT 19% 18.62 EUR Total credited 116.62 EUR" in text
    assert "−" not in text
    assert "IBAN" not in text


def test_several_rates_corrections_and_usage_can_be_followed_on_the_page():
    text = printed(with_several_rates())
    for expected in [
        "VAT 19% 231.847 0.10 23.18",
        "VAT 7% · Corrects INV-2026-00041 −1,000 0.01 −10.00",
        "VAT (exempt) 1,500 avg. 0.003333 5.00",
        "VAT 20% on 100.00 20.00 EUR VAT 19% on 23.18 4.40 EUR VAT 7% on −10.00 −0.70 EUR",
        "Exempt from VAT.",
    ]:
        assert expected in text


def test_a_quantity_keeps_the_places_that_its_amount_needs():
    assert "1.23457 1,000.00 1,234.57" in printed(invoice(line("1234.57", "1.234567891", "1000")))


def test_an_invoice_settled_by_credit_asks_for_no_transfer():
    text = printed(invoice(credit="1912.20"))
    assert "Settled from your credit" in text
    assert "IBAN" not in text


@pytest.mark.parametrize(
    ("category", "reason", "wording"),
    [
        ("reverse_charge", None, "Reverse charge: the customer accounts for the VAT."),
        ("reverse_charge", "Article 196", "Reverse charge: Article 196"),
        ("exempt", "Article 132", "Article 132"),
        ("out_of_scope", None, "Not subject to VAT."),
    ],
)
def test_the_page_says_why_there_is_no_tax(category, reason, wording):
    assert wording in printed(untaxed(category, exemption_reason=reason))


def test_three_decimals_are_printed_though_they_get_no_xml():
    pdf = rendered(invoice(line("1.230"), step="0.001", currency="KWD"))
    assert not pdf.attachments
    assert "Total 1.464 KWD" in text_of(*pdf.pages)


@pytest.mark.parametrize("count", [300, 850], ids=["one part", "three parts"])
def test_every_page_of_a_long_invoice_has_the_table_header_and_its_number(count):
    lines = [line("1.00", description=f"Meter {number:03}") for number in range(1, count + 1)]
    pages = [text_of(page) for page in rendered(invoice(*lines)).pages]
    assert len(pages) > 5
    for number, page in enumerate(pages, start=1):
        assert f"Page {number} of {len(pages)}" in page
        assert "DESCRIPTION" in page or "Meter" not in page
    whole = " ".join(pages)
    assert all(whole.count(f" {n} {each.description}") == 1 for n, each in enumerate(lines, 1))
    assert [whole.count(once) for once in ("BILL TO", "Subtotal", "IBAN")] == [1, 1, 1]


@pytest.mark.parametrize("currency", ["EUR", "KWD"], ids=["with XML", "without"])
def test_a_document_set_in_parts_is_still_pdf_a(monkeypatch, currency):
    monkeypatch.setattr(typesetting, "_PART_WEIGHT_MAX", 1)
    pdf = rendered(invoice(currency=currency))
    assert len(pdf.pages) == 3
    assert (pdf.xmp_metadata.pdfaid_part, pdf.xmp_metadata.pdfaid_conformance) == ("3", "B")
    assert pdf.root_object["/OutputIntents"]
    assert pdf.trailer["/ID"]
    assert bool(pdf.attachments) == (currency == "EUR")


def test_a_long_document_is_set_by_another_process(monkeypatch):
    monkeypatch.setattr(render, "typeset", lambda content: 1 / 0)
    pdf = rendered(invoice(*[line("1", description="Long " * 100)] * 10))
    assert "Total 11.90 EUR" in text_of(*pdf.pages)
    assert pdf.attachments


@pytest.mark.parametrize("name", NAMES_IN_OTHER_SCRIPTS)
def test_names_in_other_scripts_have_a_font(name):
    pdf = rendered(billed_to(name=name))
    assert "[U+" not in text_of(*pdf.pages)
    assert name.encode() in pdf.attachments["factur-x.xml"][0]


def test_every_script_and_the_symbols_have_a_font():
    letters = "A α я ա א ب क ক ਕ ક କ க క ಕ ക ක ก ກ က ა ሀ ក あ 漢 한 ⚒ ⚳ 🫨"
    assert "[U+" not in printed(invoice(note=letters))


def test_cjk_and_cyrillic_can_be_copied_from_the_page():
    assert "株式会社 Пример" in printed(billed_to(name="株式会社 Пример"))


def test_a_character_with_no_font_is_spelled_out_and_true_in_the_xml():
    pdf = rendered(billed_to(name="Nile 𓀀 Ltd"))
    assert "Nile [U+13000] Ltd" in text_of(*pdf.pages)
    assert "Nile 𓀀 Ltd".encode() in pdf.attachments["factur-x.xml"][0]


def test_a_mark_from_another_script_finds_the_font_that_also_has_its_base():
    assert "[U+" not in printed(billed_to(name="8\u0951 #\u20e3 \u25cc\u0591"))


def test_control_characters_neither_hide_nor_reorder_text():
    assert printable("a\x00b\tc\r\nd\u202ee\ufeff") == "a[U+0000]b c\nde"


def test_markup_stays_text():
    markup = '#panic("x") *b* $y$ <a> @c \\ // ]'
    document = invoice(
        line("1", description=markup), buyer=replace(BUYER, name=markup), note=markup
    )
    assert printed(document).count(markup) == 3


@settings(max_examples=20)
@given(st.text(st.characters(), max_size=60) | st.text(st.characters(categories=["L", "M", "Cf"])))
def test_any_text_anywhere_still_gives_a_pdf_with_the_right_total(text):
    document = invoice(
        line("100", description=text),
        seller=replace(SELLER, name=text, street=text),
        buyer=replace(BUYER, name=text, city=text, id=text),
        note=text,
        po_number=text,
    )
    assert "Total 119.00 EUR" in printed(document)


def test_threads_never_receive_each_others_documents():
    numbers = [f"INV-{number:03}" for number in range(12)]
    with ThreadPoolExecutor(4) as threads:
        texts = threads.map(lambda number: printed(invoice(number=number)), numbers)
    assert all(f"Invoice {number}" in text for number, text in zip(numbers, texts, strict=True))


def test_a_line_of_one_unit_has_a_price_and_no_average():
    text = printed(invoice(line("460.00"), line("-160.00", "-1")))
    assert "1 460.00 460.00" in text
    assert "−1 160.00 −160.00" in text
