"""Finance sets the letterhead and a customer's documents, with no terminal."""

from io import BytesIO

import pytest
from PIL import Image

from onerater.errors import InvalidInputError
from onerater.repricing.catalog.versions import current_catalog
from onerater.subscriptions.customers import get_customer
from tests.books import plan
from tests.console.visitor import Shown, Visitor
from tests.documents.test_letterhead import image
from tests.languages.test_documents import document
from tests.mail.parties import apply_seller

DOLLARS = plan(currency="USD")
ACCOUNT = {"number": "000123456789", "bank_code": "110000000"}


@pytest.fixture
def finance(books):
    books.catalog(DOLLARS)
    return Visitor(books.engine).join()


def save(finance, logo=b"", **typed):
    page = finance.follow(finance.open("/invoices").link("Letterhead"))
    action, values = finance.follow(page.link("Edit")).form("Save")
    values.pop("logo", None)
    files = {"logo": ("logo.png", logo)} if logo else None
    return Shown(finance.http.post(action, data=values | typed, files=files))


def save_account(finance, **typed):
    return finance.press(finance.open("/letterhead/account", currency="USD"), "Save", **typed)


def seller(books):
    return current_catalog(books.engine).seller


def test_it_reaches_the_next_invoice_and_outlasts_a_file_that_is_silent(books, finance):
    shown = save(finance, image(), language="nl", register_details="HRB 1\r\n<b>", footer="Ours")
    assert "HRB 1 <b>" in shown.text
    served = finance.http.get(shown.tree.xpath("//main//img/@src")[0]).content
    assert Image.open(BytesIO(served)).size == (40, 20)
    assert "000123456789" in save_account(finance, **ACCOUNT).text
    assert not books.catalog(DOLLARS).applied
    books.catalog(plan(seat_price="12", currency="USD"), seller='footer = "The file\'s"\n')
    books.subscribe()
    books.sweep()
    issued = document(books)
    assert (issued.logo, issued.language, issued.footer) == (served, "nl", "The file's")
    assert (issued.seller.register_details, issued.account_number) == ("HRB 1\n<b>", "000123456789")

    save(finance, phone="+49 30 1234567")
    assert seller(books).logo
    save(finance, no_logo="true", register_details="")
    save_account(finance, number="", bank_code="")
    books.catalog(DOLLARS)
    now = seller(books)
    assert (now.logo, now.footer, now.register_details, now.accounts) == (None, None, None, {})
    assert now.set_in_console == ("language", "phone")
    assert document(books) == issued


def test_faults_are_named_and_nothing_is_stored(books, finance):
    for shown, words in [
        (save(finance, b"<svg/>", footer="A"), "New logo: It is not a whole PNG or JPEG"),
        (save(finance, bytes(2_000_000)), "New logo: It is over the limit"),
        (save(finance, footer="1\n2\n3\n4\n5"), "Footer: Keep it within 4 lines"),
        (save_account(finance, iban="DE00120300000000202051"), "IBAN: "),
        (save_account(finance, number="1"), "does not say which bank"),
        (save(finance), "Saved."),
    ]:
        assert words in shown.text
    assert books.sql("SELECT count(*) FROM catalogs") == [(1,)]


def test_a_colleagues_newer_change_is_not_overwritten(books, finance):
    opened = finance.open("/letterhead/edit")
    save(finance, footer="Theirs")
    again = finance.press(opened, "Save", contact="Accounts")
    assert "Letterhead has changed since you saw it" in again.text
    finance.press(again, "Save")
    assert (seller(books).footer, seller(books).contact) == ("Theirs", "Accounts")


def test_a_file_that_the_consoles_details_do_not_fit_is_refused(books, finance):
    save(finance, legal_id="HRB 1")
    with pytest.raises(InvalidInputError, match="console's letterhead"):
        apply_seller(books, DOLLARS, country="BE", vat_id="BE0403019261")


def test_a_customers_language_copies_and_e_invoices(books, finance):
    books.customer()
    details = {"language": "it", "einvoice_format": "xrechnung", "buyer_reference": "991-03730-19"}
    form = finance.open("/customer/edit", id="acme")
    assert "Italian" in finance.press(form, "Save", cc="a@a.example, b@a.example", **details).text
    expected = details | {"cc": ["a@a.example", "b@a.example"]}
    assert expected.items() <= dict(get_customer(books.engine, "acme")).items()
