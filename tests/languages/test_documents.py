"""Documents, their lines and their mail, in the customer's language."""

import io
import json
from dataclasses import replace
from decimal import Decimal

import pytest

from onerater.billing.preview import preview_run
from onerater.changes.charges import OneOffInvoice, issue_one_off_invoice
from onerater.core.engine import Engine
from onerater.core.settings import Settings
from onerater.documents.einvoice import invoice_xml
from onerater.documents.model import TaxTotal
from onerater.documents.presentation import tax_note
from onerater.imports.subscriptions import import_subscriptions
from onerater.invoices.document import invoice_document
from onerater.invoices.store.invoices import find_invoice
from onerater.receivables.credit_notes import NewCreditNote, issue_credit_note
from onerater.receivables.reissuing import Reissue, reissue_invoice
from onerater.restore.forgotten.invoice_list import IssuedFile
from onerater.restore.forgotten.invoices import enter_invoices
from onerater.subscriptions.customers import get_customer, update_customer
from tests.books import Books, at, plan
from tests.documents.examples import credit_note, invoice
from tests.documents.test_render import printed
from tests.mail.parties import ADDRESS, apply_seller
from tests.stripe_books import open_stripe_books

FIRST = "INV-000001"


def document(books, number=FIRST):
    with books.engine.db.connection() as connection:
        return invoice_document(connection, find_invoice(connection, number))


def descriptions(shown):
    return [line.description for line in shown.lines]


def test_the_language_is_the_customers_then_the_sellers_and_stays_as_issued(books):
    books.catalog()
    books.customer(country="DE")
    books.subscribe()
    books.sweep()
    books.catalog(seller='language = "German"\n')
    books.sweep("2026-05-02")
    update_customer(books.engine, "acme", {"language": "it"})
    books.sweep("2026-06-02")
    assert [(each.language, each.lines[0].description) for each in books.invoices()] == [
        ("en", "team seats"),
        ("de", "team, Nutzerlizenzen"),
        ("it", "team, licenze"),
    ]
    assert document(books).language == "en"


def test_a_credit_note_keeps_the_invoices_language_and_a_reissue_takes_the_new_one(books):
    books.catalog(seller='language = "de"\n')
    books.subscribe()
    books.sweep()
    update_customer(books.engine, "acme", {"language": "fr"})
    note = issue_credit_note(books.engine, FIRST, NewCreditNote(amount="1.00", reason="Goodwill"))
    assert (note.language, note.note) == ("de", "Goodwill")
    done = reissue_invoice(books.engine, FIRST, Reissue())
    assert done.credit_note.note == "Storniert und durch eine neue Rechnung ersetzt."
    assert descriptions(done.credit_note) == ["team, Nutzerlizenzen"]
    assert (done.invoice.language, descriptions(done.invoice)) == ("fr", ["team, licences"])


def test_a_users_text_stays_even_where_it_reads_like_ours(books):
    books.catalog()
    books.customer(language="de")
    lines = [{"description": "Discount on usage", "unit_price": "5"}]
    request = OneOffInvoice(customer="acme", currency="EUR", lines=lines, note="Amount due")
    issued = issue_one_off_invoice(books.engine, request)
    assert (descriptions(issued), issued.note) == (["Discount on usage"], "Amount due")


def with_a_contract(books):
    books.catalog(plan(envelopes="0.01", more='base_price = "1500.00"'))
    books.customer(language="de")
    books.contract(
        """
        [[phases]]
        start = 2026-04-01
        plan = "team"
        seats = 2
        discounts = [{ percent = "12.5", on = "all" }]
        minimum = { amount = "100.00" }
        """
    )
    books.sweep()
    books.use(700, "2026-04-01")


def test_a_contracts_lines_are_translated_previewed_and_restored(books, create_database):
    with create_database() as url:
        lost = Books(Engine.open(Settings(database_url=url), books.engine.clock))
        with_a_contract(books)
        with_a_contract(lost)
        previews = []
        preview_run(lost.engine, at("2026-05-02"), on_drafted=previews.extend)
        lost.sweep("2026-05-02")
        issued = lost.invoices()[-1]
        lost.engine.close()
    assert descriptions(previews[0]) == descriptions(issued)
    assert descriptions(issued) == [
        "team, Grundgebühr",
        "team, Nutzerlizenzen",
        "Rabatt auf Gebühren (12,5\xa0%)",
        "envelopes",
        "Rabatt auf Nutzung",
        "Differenz zum Mindestumsatz",
    ]
    update_customer(books.engine, "acme", {"language": None})
    listed = IssuedFile(json.dumps([issued.model_dump(mode="json")]).encode())
    assert enter_invoices(books.engine, listed).refused is None
    restored = books.invoices()[-1]
    assert (restored.language, descriptions(restored)) == ("de", descriptions(issued))


def test_our_lines_on_stripes_draft_follow_the_language_that_stripe_gave(engine):
    with open_stripe_books(engine) as books:
        books.catalog()
        books.subscribe_in_stripe()
        update_customer(books.engine, "acme", {"language": "de"})
        books.use(1700, "2026-04-01")
        books.work("2026-05-01T02:00:00Z")
        books.work("2026-05-02")
        assert [line.description for line in books.lines("usage")] == ["envelopes: 1.700"]


def test_an_import_reads_language_and_copies(books):
    books.catalog()
    rows = b"id,customer,plan,seats,start,Language,cc\n"
    rows += b"s,c,team,1,2026-04-01,nl-BE,a@c.example; b@c.example\n"
    for _ in range(2):
        assert import_subscriptions(books.engine, io.BytesIO(rows)).rejected == []
    customer = get_customer(books.engine, "c")
    assert (customer.language, customer.cc) == ("nl", ["a@c.example", "b@c.example"])


@pytest.mark.parametrize(
    ("language", "expected"),
    [
        ("de", "Steuerschuldnerschaft des Leistungsempfängers"),
        ("fr", "Autoliquidation"),
        ("nl", "Btw verlegd"),
        ("es", "Inversión del sujeto pasivo"),
        ("it", "Inversione contabile"),
    ],
)
def test_reverse_charge_has_the_words_of_the_law_on_the_page_and_in_the_xml(
    books, language, expected
):
    apply_seller(books, tax_percent="19")
    books.customer(**ADDRESS | {"country": "FR"}, vat_id="FR40303265045", language=language)
    books.subscribe()
    books.sweep()
    shown = document(books)
    for text in (printed(shown), invoice_xml(shown).decode()):
        assert expected in text and "customer accounts" not in text
    own = TaxTotal(
        category="reverse_charge", percent=0, exemption_reason="§ 13b", net=Decimal(1), tax=0
    )
    assert tax_note(own, language).startswith(expected)
    assert tax_note(own, language).endswith(": § 13b")


def test_the_page_has_local_labels_dates_figures_and_countries():
    text = printed(replace(invoice(credit="100"), language="de"))
    for expected in [
        "Rechnung INV-2026-00042",
        "Fällig am 31.03.2026 (30 Tage netto)",
        "10115 Berlin Deutschland USt-IdNr. DE136695976",
        "Verrechnetes Guthaben −100,00 EUR",
        "Seite 1 von 1",
    ]:
        assert expected in text
    assert "Porté au crédit de votre compte." in printed(replace(credit_note(), language="fr"))
