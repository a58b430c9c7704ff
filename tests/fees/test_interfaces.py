"""Add-ons and features by command, by the client, in the console and on the document."""

from io import BytesIO

import pytest
from pypdf import PdfReader

from onerater.catalog.reader import read_catalog
from onerater.client import Client
from onerater.errors import InvalidInputError
from onerater.invoices.pdfs import invoice_pdf
from onerater.repricing.catalog.changing import change_catalog
from onerater.subscriptions.views import get_subscription
from tests.books import METERS, SELLER
from tests.console.visitor import Visitor, serving
from tests.corrections.shorthand import cancel
from tests.documents.test_einvoice import check_schema
from tests.documents.test_render import text_of
from tests.fees.shorthand import ADDONS, TEAM, TWENTY_PERCENT, subscribed
from tests.frames import run_command
from tests.mail.parties import ADDRESS


@pytest.fixture
def acme(books):
    books.catalog(TEAM, ADDONS)
    books.customer()
    return books


def test_by_command(acme):
    def run(line, **options):
        return run_command(acme.engine.settings, acme.engine.clock, *line.split(), **options)

    line = "subscriptions create s --customer acme --plan team --addon sso --addon packs=2"
    created = run(f"{line} --bill-on-first-of-month --fees-in-arrears --json").json
    assert created["addons"] == {"packs": 2, "sso": 1}
    assert created["features"] == {"sso": True, "projects": 20}
    assert created["bill_on_first_of_month"] and created["fees_in_arrears"]
    changed = run("subscriptions change s --addon sso=0 --when period_end").out
    assert "team with 1 seats, with 2 × packs, from 2026-05-01" in changed
    assert "addons.sso" in run("subscriptions change s --addon sso=some", code=2).err
    assert "once" in run("subscriptions change s --addon sso --addon sso", code=2).err


def test_by_the_client(acme, api_key):
    with serving(acme.engine) as url, Client(url, api_key) as client:
        created = client.create_subscription("s", customer="acme", plan="team", addons={"packs": 1})
        assert created.features == {"sso": False, "projects": 15}
        acme.sweep("2026-04-16")
        outcome = client.change_subscription("s", addons={"sso": 1}, invoice_now=True)

    assert outcome.subscription.addons == {"packs": 1, "sso": 1}
    assert [(line.item, line.amount) for line in outcome.invoices[0].lines] == [("addon:sso", 75)]


def test_in_the_console(acme):
    console = Visitor(acme.engine).join()
    form = console.open("/subscription/new", customer="acme")
    assert "€60.00 and €10.00 a seat each month" in form.text
    typed = {"id": "s", "plan": "team", "addon:sso:count": "2", "bill_on_first_of_month": "true"}
    assert "whole number" in console.press(form, "Preview", **typed | {"addon:sso:count": "x"}).text
    shown = console.confirm(form, "Create subscription", **typed)
    for words in ("2 × sso", "ssoYes", "The first of the month"):
        assert words in shown.text

    typed = {"addon:sso:count": "0", "addon:packs:count": "3"}
    console.confirm(console.open("/subscription/change", id="s"), "Change subscription", **typed)
    assert get_subscription(acme.engine, "s").addons == {"packs": 3}


def test_the_document_has_a_line_for_each_item_and_the_discount(books):
    books.customer(**ADDRESS)
    subscribed(books, addons={"packs": 3}, agreed={"discounts": TWENTY_PERCENT}, tax="19")
    pdf = PdfReader(BytesIO(invoice_pdf(books.engine, "INV-000001")))

    [[xml]] = pdf.attachments.values()
    check_schema(xml)
    for words in ("team base fee", "packs", "72.00", "Discount on fees (20%)", "46.40", "220.86"):
        assert words in text_of(*pdf.pages) and words.encode() in xml


def test_features_follow_the_catalog_and_end_with_the_subscription(books):
    subscribed(books)
    books.catalog(TEAM.replace("projects = 10", "projects = 12"), ADDONS)
    assert get_subscription(books.engine, "acme-team").features == {"sso": False, "projects": 12}
    with pytest.raises(InvalidInputError, match=r"addons\.sso\.features\.sso: .* same kind"):
        books.catalog(TEAM, ADDONS.replace("sso = true", 'sso = "yes"'))
    cancel(books, "2026-04-10")

    assert get_subscription(books.engine, "acme-team").features == {}


@pytest.mark.parametrize(("old", "new"), [('"150.00"', '"170.00"'), ('"60.00"', '"80.00"')])
def test_a_new_catalog_says_whose_addon_or_base_fee_it_reprices(books, old, new):
    subscribed(books, addons={"sso": 1})
    books.move_to("2026-04-10")
    text = SELLER.format(tax="0") + METERS + (TEAM + ADDONS).replace(old, new)

    [bill] = change_catalog(books.engine, read_catalog(text.encode())).bills
    assert (bill.before.subtotal, bill.after.subtotal) == ("310.00", "330.00")
