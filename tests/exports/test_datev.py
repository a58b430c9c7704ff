"""What DATEV makes of the export: the journal's balances, and each sale once in the VAT return."""

from decimal import Decimal
from typing import get_args
from xml.etree import ElementTree

import pytest

from onerater.exports.datev import batches
from onerater.exports.datev.layout import KIND_TEXTS
from onerater.journal.accounts import EntryKind
from onerater.subscriptions.customers import update_customer
from tests.exports.datev_reader import cells, imported, read
from tests.exports.shorthand import (
    DATEV,
    NASTY,
    SKR03,
    bill_april,
    by_account,
    chart,
    close,
    export,
    files,
    sums,
)
from tests.prepaid.shorthand import grant
from tests.receivables.desk import foreign_invoice, invoice
from tests.stripe.test_tax_and_settings import tax_rate


def bookings(books, **query):
    return read(export(books, "datev", **query)[0])[1]


def brief(found):
    return [" ".join(filter(None, (each[n] for n in (1, 2, 7, 8, 9, 40, 41)))) for each in found]


def declared(books, **query):
    """Returns the VAT return's sales, once DATEV's balances prove to be the journal's."""
    balances, sales = imported(bookings(books, **query))
    collected = sums(("1400" if len(code) == 5 else code, n) for code, n in balances.items())
    assert collected == by_account(books, **query)
    return sales


def test_a_month_as_the_adviser_sees_it(books):
    content, result = export(bill_april(books, SKR03), "datev")
    assert (result.file_name, result.warnings) == (
        "EXTF_Buchungsstapel_20260401_20260430_001.csv",
        [],
    )
    header, found = read(content)
    assert ";".join(header) == (
        '"EXTF";700;21;"Buchungsstapel";13;20260430000000000;;"RE";"onerater";"";29098;55003;'
        '20260101;4;20260401;20260430;"Faktura 01.04.-30.04.2026";"";1;0;0;"EUR";;"";;;"03";;;"";""'
    )
    assert brief(found) == [
        "119,00 S 10001 8400",
        "100,00 H 0990 8400 40",
        "200,00 S 10002 8336 FR40303265045",
        "50,00 H 10002 8336 FR40303265045",
        "800,00 S 10003 8338",
        "119,00 H 10001 1200",
        "1000,00 H 10003 1200",
        "200,00 S 10003 2660",
        "50,00 S 0990 8400 40",
        "15,00 S 1410 8400 40",
    ]
    assert [found[0][n] for n in (10, 11, 14, 117)] == [
        *("1604", "INV-000001", "Rechnung INV-000001 Acme GmbH", "30042026")
    ]
    assert (found[3][11], found[4][24], found[5][11]) == ("INV-000002", "USD 1000,00", "INV-000001")
    assert declared(books) == {"8400": 100, "8336": 150, "8338": 800}
    assert declared(books, first_day="2026-05-01", last_day="2026-06-30") == {"8400": 130}


def test_the_columns_are_those_of_datevs_own_description(books, samples):
    if not (description := samples / "datev" / "Format_Buchungsstapel.xml").exists():
        pytest.skip("DATEV's description is absent")
    chart(books)
    invoice(books, "10")
    _, names, booking = map(cells, export(books, "datev")[0].decode("cp1252").splitlines())
    fields = ElementTree.parse(description).findall("Field")
    # It is of version 12. Version 13 added the last column, and shortened one name.
    assert len(fields) == len(names) - 1
    for field, name, cell in zip(fields, names, booking, strict=False):
        label = field.findtext("Label").replace("Buchungstyp (Anzahlungen)", "Buchungstyp")
        assert name in (label, field.findtext("LabelAlias"))
        assert cell.startswith('"') == (field.findtext("FormatType") == "Text"), name
        assert cell.strip('"') or field.findtext("Necessary") == "0"


def test_with_no_settings_it_says_what_it_assumes(books):
    chart(books)
    invoice(books, "100")
    content, result = export(books, "datev")
    assert (brief(read(content)[1]), result.is_complete) == (["119,00 S 10001 8400"], True)
    assert ["SKR03" in result.warnings[0], "set adviser and client" in result.warnings[1]] == [1, 1]


def test_each_tax_treatment_reaches_the_return_once(books):
    chart(books, f"{SKR03}[books.accounts]\nprepaid_credit = 1718\n"
          'revenue = [{ product = "meter:*", tax_percent = 19, account = 8210 }]')  # fmt: skip
    books.customer("reduced", tax_percent="7")
    books.customer("greek", country="GR", tax_percent="24")
    books.customer("school", tax_category="exempt", tax_exemption_reason="§ 4 Nr. 21 UStG")
    for customer in ("reduced", "greek", "school"):
        invoice(books, "100", customer=customer)
    books.subscribe()
    grant(books, "10", price="10")
    books.use(33, "2026-04-01")
    books.sweep("2026-05-01")
    assert brief(bookings(books))[:3] == [
        *("107,00 S 10001 8300", "124,00 S 10002 8331 44 EL 24,00", "100,00 S 10003 8200")
    ]
    sales = declared(books, last_day="2026-05-31")
    assert sales == {"8300": 100, "8331": 100, "8400": 200, "8210": 33}


def test_an_account_that_would_compute_other_vat_is_switched_off_and_named(books):
    chart(books, f"{SKR03}[books.accounts]\nrevenue = 8400")
    books.customer(tax_percent="7")
    invoice(books, "100")
    assert brief(bookings(books)) == ["100,00 S 10001 8400 40", "7,00 S 10001 1771"]
    assert declared(books) == {}
    [warning] = export(books, "datev")[1].warnings
    assert "would not compute the VAT of INV-000001 (7%)" in warning


def test_stripes_invoices_and_their_voiding(stripe_books):
    chart(books := stripe_books, SKR03)
    unpaid = {"collection_method": "send_invoice", "days_until_due": 90}
    books.subscribe_in_stripe(default_tax_rates=[tax_rate(books, 19)], **unpaid)
    books.move_to("2026-04-02")
    assert declared(books) == {"8400": Decimal("10.00")}
    books.in_stripe("POST", f"/v1/invoices/{books.sim.invoices()[0]['id']}/void")
    assert declared(books) == {}
    assert export(books, "datev")[1].warnings == []


def test_text_fits_its_fields_and_its_encoding(books):
    chart(books)
    books.customer(name=NASTY)
    invoice(books, "10")
    foreign_invoice(books, "-RE 2025.7/ä;", "5.00", issuer="onerater")
    sold, opening = bookings(books)
    assert sold[14] == 'Rechnung INV-000001 =HYPERLINK("x"); Lódz, Müller \\ ?? & Söh'
    assert (opening[11], opening[8]) == ("RE-2025-7/--", "9008")
    assert set(get_args(EntryKind)) <= set(KIND_TEXTS)


def test_a_file_keeps_to_one_fiscal_year_and_to_the_limit(books, monkeypatch):
    bill_april(books, f"{SKR03}fiscal_year_first_month = 5")
    content, result = export(books, "datev", first_day="2020-01-01", last_day="2030-01-01")
    assert (result.media_type, result.files) == ("application/zip", 2)
    years = [read(each) for each in files(content).values()]
    assert [(header[12], header[15]) for header, _ in years] == [
        *(("20250501", "20260430"), ("20260501", "20270430"))
    ]
    monkeypatch.setattr(batches, "BOOKINGS_MAX", 7)
    parts = [read(each)[1] for each in files(export(books, "datev")[0]).values()]
    assert ([len(part) for part in parts], parts[0] + parts[1]) == ([6, 4], years[0][1])


def test_only_closed_days_are_locked(books):
    bill_april(books, f"{SKR03}lock = true")
    close(books, "2026-04-30")
    parts = map(read, files(export(books, "datev", last_day="2026-05-31")[0]).values())
    locks = [(header[20], {each[114] for each in found}) for header, found in parts]
    assert locks == [("1", {"1"}), ("0", {"0"})]


def test_debtors_fit_the_length_of_accounts(books):
    skr04 = f'[books]\nchart = "skr04"\n{DATEV}'
    chart(books, skr04)
    invoice(books, "100")
    update_customer(books.engine, "acme", {"debtor_number": 70001})
    assert brief(bookings(books)) == ["119,00 S 10000 4400"]
    assert "'acme' has the debtor account 70001" in export(books, "datev")[1].warnings[0]
    chart(books, f"{skr04}account_length = 5\ndebtor_offset = 100000")
    assert brief(bookings(books)) == ["119,00 S 170001 44000"]
    chart(books, f"{skr04}collective_debtor = 69999")
    assert brief(bookings(books)) == ["119,00 S 69999 4400"]
