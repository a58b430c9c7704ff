"""E-invoices from real books: frozen, completed later, downloaded and mailed."""

import csv
from dataclasses import replace
from io import BytesIO
from zipfile import ZipFile

import psycopg
import pytest
from facturx import get_facturx_xml_from_pdf
from pypdf import PdfReader

from onerater.audit.derived_findings import refresh_findings
from onerater.client import ApiError, Client
from onerater.errors import RefusedError
from onerater.findings.listing import list_findings
from onerater.imports.subscriptions import import_subscriptions
from onerater.invoices import einvoice_archive
from onerater.invoices.einvoices import einvoice_status, invoice_einvoice
from onerater.invoices.pdfs import invoice_pdf
from onerater.mail.sending import mail_history, send_due_mail
from onerater.receivables.credit_notes import NewCreditNote, issue_credit_note
from onerater.subscriptions.customers import get_customer, update_customer
from tests.books import Books, plan
from tests.console.visitor import Visitor, serving
from tests.currencies.shorthand import rate
from tests.documents.test_national_formats import LEITWEG_ID, identifiers, texts, totals_of
from tests.frames import run_command
from tests.mail.parties import ADDRESS, apply_seller
from tests.mail.postbox import open_postbox
from tests.prepaid.shorthand import grant
from tests.stages.shorthand import FIFTH_OFF, contract, void

FIRST = "INV-000001"
CONTACT = {"postcode": "10115", "email": "billing@seller.example", "phone": "+49 30 1234567"}
SELLERS = {
    "xrechnung": CONTACT | {"tax_percent": "20"},
    "peppol": {"country": "BE", "vat_id": "BE0403019261", "tax_percent": "20"},
    "factur-x-fr": {
        "country": "FR",
        "vat_id": "FR44732829320",
        "tax_percent": "20",
        "timezone": "Europe/Paris",
    },
}
BUYERS = {
    "xrechnung": {"postcode": "50667", "buyer_reference": LEITWEG_ID},
    "peppol": {"country": "BE", "vat_id": "BE0428759497"},
    "factur-x-fr": {"country": "FR", "vat_id": "FR40303265045"},
}


def sell(books, format, *plans, **changes):
    apply_seller(books, *plans or [plan(envelopes="0.01")], **SELLERS[format] | changes)


def bill(books, format, id="acme", **changes):
    books.customer(id, email="ap@acme.example", **ADDRESS | BUYERS[format] | changes)
    books.subscribe(f"{id}-team", id)
    books.sweep()


def xml_of(einvoice):
    is_pdf = einvoice.file_name.endswith(".pdf")
    return get_facturx_xml_from_pdf(einvoice.content)[1] if is_pdf else einvoice.content


def findings(books):
    refresh_findings(books.engine)
    return [each for each in list_findings(books.engine).items if each.kind[:8] == "einvoice"]


def unzipped(content):
    with ZipFile(BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.slow
@pytest.mark.parametrize("format", SELLERS)
def test_a_contract_s_invoices_and_credit_notes_meet_the_rules(books, format, objections_to):
    sell(books, format)
    books.customer(email="ap@acme.example", **ADDRESS | BUYERS[format])
    books.contract(contract(FIFTH_OFF + 'minimum = { amount = "50.00" }'))
    grant(books, "20")
    books.sweep()
    books.use(3000, "2026-04-01T00:00:00Z")
    books.sweep("2026-05-01T12:00:00Z")
    issue_credit_note(books.engine, "INV-000002", NewCreditNote(reason="Wrong"))
    files = [invoice_einvoice(books.engine, each.number) for each in books.invoices()]
    assert {each.format for each in files} == {format}
    assert [objections_to(xml_of(each), format) for each in files] == [[]] * 3
    amounts = sorted(line.amount for line in books.invoices()[1].lines)
    assert amounts == ["-20.00", "-6.00", "10.00", "26.00", "30.00"]
    totals = ["10.00 2.00 12.00 - 12.00", *["40.00 8.00 48.00 - 48.00"] * 2]
    assert [totals_of(xml_of(each)) for each in files] == totals


@pytest.mark.slow
@pytest.mark.parametrize("format", SELLERS)
def test_the_sweep_s_own_credit_note_meets_the_rules(books, format, objections_to):
    sell(books, format)
    bill(books, format)
    books.use(9000, "2026-04-01T00:00:00Z")
    books.sweep("2026-05-01T12:00:00Z")
    void(books, "e0001")
    books.sweep("2026-06-01T12:00:00Z")
    xml = xml_of(invoice_einvoice(books.engine, "CN-000001"))
    assert objections_to(xml, format) == []
    assert totals_of(xml) == "90.00 18.00 108.00 - 108.00"


def test_the_details_are_those_at_issue_and_the_file_never_changes(books):
    sell(books, "xrechnung")
    bill(books, "xrechnung")
    update_customer(books.engine, "acme", {"buyer_reference": "7", "einvoice_format": "peppol"})
    sell(books, "xrechnung", phone="+49 40 7654321")
    file = invoice_einvoice(books.engine, FIRST)
    assert (file.format, file.file_name) == ("xrechnung", "INV-000001.xml")
    assert texts(file.content, "BuyerReference") == [LEITWEG_ID]
    assert texts(file.content, "Telephone") == [CONTACT["phone"]]
    update_customer(books.engine, "acme", {"legal_id": "HRB 1"})
    assert invoice_einvoice(books.engine, FIRST) == file
    with pytest.raises(psycopg.Error, match="an issued e-invoice is final"):
        books.sql("DELETE FROM einvoices")


def test_missing_details_stop_no_billing_and_can_be_supplied_afterwards(books):
    sell(books, "xrechnung", phone=None)
    for id in ("acme", "beta"):
        bill(books, "xrechnung", id, einvoice_format="xrechnung", buyer_reference=None)
    assert books.totals() == ["12.00", "12.00"]
    with pytest.raises(RefusedError, match=r"Add phone to the seller.*acme --buyer-reference"):
        invoice_einvoice(books.engine, FIRST)
    found = {each.subject: each for each in findings(books)}
    assert sorted(found) == ["xrechnung:buyer_reference:acme", "xrechnung:seller.phone"]
    assert "acme and 1 more customer cannot be XRechnung" in found["xrechnung:seller.phone"].cause

    sell(books, "xrechnung")
    update_customer(books.engine, "acme", {"buyer_reference": LEITWEG_ID})
    assert texts(invoice_einvoice(books.engine, FIRST).content, "BuyerReference") == [LEITWEG_ID]
    assert [each.customer for each in findings(books)] == ["beta"]
    update_customer(books.engine, "beta", {"einvoice_format": "factur-x"})
    status = einvoice_status(books.engine, "INV-000002")
    assert (status.format, status.problems, findings(books)) == ("factur-x", [], [])


def test_a_detail_of_the_invoice_itself_takes_a_reissue(books):
    sell(books, "xrechnung")
    bill(books, "xrechnung", city=None)
    update_customer(books.engine, "acme", {"city": "Köln"})
    status = einvoice_status(books.engine, FIRST)
    assert (status.problems, status.awaits_details) == (["The customer has no city."], False)
    assert f"invoices reissue {FIRST}" in status.remedy


def test_a_french_pdf_is_the_e_invoice_unless_it_was_made_without_the_siren(books):
    sell(books, "factur-x-fr")
    bill(books, "factur-x-fr")
    assert invoice_einvoice(books.engine, FIRST).content == invoice_pdf(books.engine, FIRST)

    bill(books, "factur-x-fr", "beta", vat_id=None)
    as_issued = invoice_pdf(books.engine, "INV-000002")
    assert einvoice_status(books.engine, "INV-000002").awaits_details
    update_customer(books.engine, "beta", {"legal_id": "303 265 045"})
    xml = xml_of(invoice_einvoice(books.engine, "INV-000002"))
    assert identifiers(xml, "URIID") == ["0225:732829320", "0225:303265045"]
    assert invoice_pdf(books.engine, "INV-000002") == as_issued


def test_a_foreign_e_invoice_waits_for_its_exchange_rate(books):
    sell(books, "peppol", plan(currency="USD"))
    bill(books, "peppol")
    status = einvoice_status(books.engine, FIRST)
    assert status.problems == ["It has no exchange rate to state its VAT in EUR."]
    assert status.awaits_details
    rate(books, "1.25", "2026-04-01")
    assert texts(invoice_einvoice(books.engine, FIRST).content, "TaxTotal/TaxAmount") == [
        "2.00",
        "1.60",
    ]


def test_a_pdf_made_before_its_rate_gets_an_e_invoice_with_the_converted_vat(books):
    sell(books, "peppol", plan(currency="USD"))
    bill(books, "peppol")
    as_mailed = invoice_pdf(books.engine, FIRST)
    with pytest.raises(RefusedError, match="no exchange rate"):
        invoice_einvoice(books.engine, FIRST, "factur-x")
    rate(books, "1.25", "2026-04-01")
    _, xml = get_facturx_xml_from_pdf(invoice_einvoice(books.engine, FIRST, "factur-x").content)
    assert b'currencyID="EUR">1.60<' in xml
    assert invoice_pdf(books.engine, FIRST) == as_mailed


@pytest.fixture
def postbox():
    with open_postbox() as postbox:
        yield postbox


@pytest.fixture
def on(books, postbox):
    mail = {"smtp_url": f"smtp://127.0.0.1:{postbox.port}", "mail_from": "billing@example.com"}
    return Books(replace(books.engine, settings=replace(books.engine.settings, **mail)))


def attachments(postbox):
    return [[a.get_filename() for a in each.iter_attachments()] for each in postbox.messages]


def test_a_french_invoice_names_both_sirens_and_its_mail_calls_it_a_copy(on, postbox):
    sell(on, "factur-x-fr", plan())
    bill(on, "factur-x-fr")
    send_due_mail(on.engine)
    assert "only a copy" in postbox.messages[0].get_body().get_content()
    page = PdfReader(BytesIO(invoice_pdf(on.engine, FIRST))).pages[0].extract_text()
    assert "SIREN 732829320" in page and "SIREN 303265045" in page


def test_mail_waits_for_an_xrechnung_and_carries_it_once(on, postbox):
    sell(on, "xrechnung", plan(interval="year"), phone=None)
    bill(on, "xrechnung")
    assert send_due_mail(on.engine) == 0
    assert "no telephone number" in mail_history(on.engine, FIRST)[0].problem
    sell(on, "xrechnung", plan(interval="year"))
    for time in ("2026-04-02", "2026-04-20T09:00:00Z", "2026-04-20T12:00:00Z"):
        on.move_to(time)
        send_due_mail(on.engine)
    assert attachments(postbox) == [["INV-000001.pdf", "INV-000001.xml"], ["INV-000001.pdf"]]
    assert "only a copy" not in postbox.messages[0].get_body().get_content()
    pdf, xml = (each.get_content() for each in postbox.messages[0].iter_attachments())
    assert xml == invoice_einvoice(on.engine, FIRST).content
    assert not get_facturx_xml_from_pdf(pdf)[1]


def test_a_peppol_file_is_not_mailed_and_no_mail_waits_for_it(on, postbox):
    sell(on, "peppol")
    bill(on, "peppol", vat_id=None)
    send_due_mail(on.engine)
    assert attachments(postbox) == [["INV-000001.pdf"]]


@pytest.fixture
def three(books):
    """Peppol for `acme`, none possible for `beta`, and plain Factur-X for `gamma`."""
    sell(books, "peppol")
    bill(books, "peppol")
    bill(books, "peppol", "beta", vat_id=None)
    bill(books, "peppol", "gamma", einvoice_format="factur-x")
    return books


def test_by_command(three, tmp_path, monkeypatch):
    def run(line, **options):
        return run_command(three.engine.settings, three.engine.clock, *line.split(), **options)

    monkeypatch.chdir(tmp_path)
    assert run(f"invoices einvoice {FIRST}").out.strip() == "INV-000001.xml"
    assert "not an e-invoice format" in run(f"invoices einvoice {FIRST} --format ksef", code=2).err
    assert "Left out: 1 document" in run("invoices einvoices -o all.zip", code=1).err
    files = unzipped((tmp_path / "all.zip").read_bytes())
    assert list(files) == ["peppol/INV-000001.xml", "factur-x/INV-000003.pdf", "left-out.csv"]
    assert files["peppol/INV-000001.xml"] == (tmp_path / "INV-000001.xml").read_bytes()
    [row] = csv.DictReader(files["left-out.csv"].decode("utf-8-sig").splitlines())
    assert (row["number"], row["customer"], row["format"]) == ("INV-000002", "beta", "peppol")
    assert "customers update beta --electronic-address" in row["reason"]

    run("customers update beta --electronic-address 0208:0428.759.497")
    done = run("invoices einvoices --from 2026-04-01 --to 2026-04-01 --format peppol --json").json
    name = "e-invoices-2026-04-01-2026-04-01.zip"
    assert done == {"file": name, "files": {"peppol": 2}, "left_out": 0}
    assert run("invoices einvoices --from 2026-03-01 --to 2026-03-31 --json").json["files"] == {}


def test_by_the_client(three, api_key, monkeypatch):
    with serving(three.engine) as url, Client(url, api_key) as client:
        assert client.einvoice_status("INV-000002").awaits_details
        with pytest.raises(ApiError, match="no electronic address"):
            client.invoice_einvoice("INV-000002")
        client.update_customer("beta", legal_id="0428759497")
        xml = client.invoice_einvoice("INV-000002")
        assert identifiers(xml, "EndpointID") == ["0208:0403019261", "0208:0428759497"]
        archive = client.einvoices(first_day="2026-04-01", customer="beta")
        assert unzipped(archive) == {"peppol/INV-000002.xml": xml}
        assert client.invoice_einvoice("INV-000003", format="peppol").startswith(b"<?xml")
        monkeypatch.setattr(einvoice_archive, "DOWNLOAD_NEW_PDFS_MAX", 0)
        with pytest.raises(ApiError, match="Choose fewer days"):
            client.einvoices()


def test_in_the_console(three):
    console = Visitor(three.engine).join()
    lacking = console.open("/invoice", id="INV-000002")
    assert "The customer has no electronic address." in lacking.text
    assert "As Factur-X / ZUGFeRD" in lacking.text and "As XRechnung" not in lacking.text
    console.press(console.follow(lacking.link("Edit customer")), "Save", legal_id="0428759497")
    file = console.http.get(console.open("/invoice", id="INV-000002").link("Download"))
    assert file.content == invoice_einvoice(three.engine, "INV-000002").content
    action, values = console.follow(console.open("/invoices").link("E-invoices")).form("Download")
    archive = console.http.get(action, params=values | {"format": "peppol"})
    assert list(unzipped(archive.content)) == ["peppol/INV-000001.xml", "peppol/INV-000002.xml"]


def test_an_invoice_with_the_starter_s_account_stays_out_of_the_zip(books):
    sell(books, "peppol", iban="DE89370400440532013000")
    bill(books, "peppol")
    file, day = BytesIO(), books.invoices()[0].issue_date
    einvoice_archive.write_archive(books.engine, einvoice_archive.Selection(day, day), file)
    [(name, listing)] = unzipped(file.getvalue()).items()
    assert name == "left-out.csv" and b"lacks the seller's own iban" in listing


def test_stripe_s_invoice_to_a_peppol_buyer_is_listed_as_left_out(stripe_books):
    sell(stripe_books, "peppol")
    stripe_books.customer(**ADDRESS | BUYERS["peppol"])
    stripe_books.subscribe_in_stripe()
    stripe_books.work()
    [invoice] = stripe_books.invoices()
    with pytest.raises(RefusedError, match="Stripe issued"):
        invoice_einvoice(stripe_books.engine, invoice.number)
    file, day = BytesIO(), invoice.issue_date
    einvoice_archive.write_archive(stripe_books.engine, einvoice_archive.Selection(day, day), file)
    [listing] = unzipped(file.getvalue()).values()
    assert f'{invoice.number},acme,peppol,"Stripe issued it' in listing.decode()


def test_an_import_sets_the_details(books, tmp_path):
    sell(books, "peppol")
    file = tmp_path / "subscriptions.csv"
    file.write_text(
        "id;customer;plan;seats;start;country;Einvoice format;Buyer reference;legal_id\n"
        "s;acme;team;1;2026-04-01;BE;Peppol;Desk 7;0428.759.497\n"
    )
    import_subscriptions(books.engine, file)
    customer = get_customer(books.engine, "acme")
    assert (customer.einvoice_format, customer.buyer_reference) == ("peppol", "Desk 7")
    assert customer.legal_id == "0428.759.497"
