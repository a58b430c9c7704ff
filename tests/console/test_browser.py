"""Stories from start to end, in real Chromium."""

import os
import shutil
from contextlib import ExitStack
from html import escape

import pytest
from playwright.sync_api import Error, expect, sync_playwright

from onerater.access.users import NewUser, create_user
from onerater.bank.importing import import_statement
from onerater.console.rendering import address
from tests.books import plan
from tests.closing.shorthand import mid_month
from tests.console import company
from tests.console.deals import open_shop
from tests.console.visitor import PASSWORD, serving

pytestmark = pytest.mark.slow

MARKUP = "\"'><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        try:
            launched = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        except Error as error:
            reason = f"Chromium is not installed or does not start: {str(error).splitlines()[0]}"
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
        expect.set_options(timeout=30_000)
        yield launched
        launched.close()


@pytest.fixture
def sign_in(browser):
    """Serves the books, signs in by keyboard, and then checks that the CSP refused nothing."""
    complaints = []
    with ExitStack() as stack:

        def start(books, name="finance", **options):
            create_user(books.engine, NewUser(name=name, role="operator", password=PASSWORD))
            url = stack.enter_context(serving(books.engine))
            page = stack.enter_context(browser.new_context(base_url=url, **options)).new_page()
            page.on("console", lambda message: complaints.append(message.text))
            page.on("dialog", lambda dialog: (complaints.append("a script ran"), dialog.dismiss()))
            page.goto("/")
            page.get_by_label("Name").fill(name)
            page.keyboard.press("Tab")
            page.keyboard.insert_text(PASSWORD)
            page.keyboard.press("Enter")
            expect(page.get_by_role("heading", name="Home")).to_be_visible()
            return page

        yield start
    assert not [text for text in complaints if "404" not in text and "status of 422" not in text]


def click(page, name, role="link"):
    page.get_by_role(role, name=name, exact=True).first.click()


def press(page, name):
    click(page, name, "button")


def shows(page, text):
    expect(page.get_by_role("main")).to_contain_text(text)


def test_a_disputed_line_is_explained_and_credited(billed, sign_in):
    page = sign_in(billed, java_script_enabled=False)
    click(page, "Invoices")
    click(page, "INV-000002")
    page.get_by_text("More", exact=True).click()
    click(page, "Mark disputed")
    page.get_by_label("Reason").fill("The load test should be free")
    press(page, "Mark disputed")
    shows(page, "Disputed since 10 May 2026")

    click(page, "envelopes")
    shows(page, "as on the invoice")
    expect(page.locator(".chart rect")).to_have_count(30)
    with page.expect_download() as download:
        click(page, "Download events")
    assert len(download.value.path().read_text().splitlines()) == 3
    click(page, "Credit this line")
    expect(page.get_by_label("2. envelopes")).to_have_value("30.00")
    page.get_by_label("2. envelopes").fill("20")
    press(page, "Preview")
    shows(page, "Then due on INV-000002€110.00")
    page.get_by_role("button", name="Issue credit note").dblclick()
    shows(page, "Issued the credit note CN-000001")

    click(page, "INV-000002")
    click(page, "Resolve dispute")
    press(page, "Resolve dispute")
    shows(page, "The dispute is resolved")
    assert billed.totals(kind="credit_note") == ["-20.00"]
    assert billed.invoices()[1].amount_due == "110.00"


def test_a_contract_is_entered_by_keyboard_on_a_phone(books, sign_in):
    page = sign_in(open_shop(books), viewport={"width": 375, "height": 700})

    def add(button, first_field):
        page.get_by_role("button", name=button).last.press("Enter")
        expect(page.get_by_label(first_field).last).to_be_focused()
        assert page.evaluate("document.documentElement.scrollWidth") == 375

    page.goto(address("/customer", id="acme"))
    click(page, "New contract")
    page.get_by_label("Subscription id").fill("acme-team")
    page.get_by_label("Starts on").fill("2026-04-01")
    page.get_by_label("Plan").select_option("team")
    page.get_by_label("Seats").fill("20")
    add("Add discount", "How much")
    page.keyboard.type("200")
    add("Add minimum", "At least")
    page.keyboard.type("500\n")
    click(page, "Phase 1, Discount 1, How much")
    expect(page.get_by_label("How much")).to_be_focused()
    page.get_by_label("How much").fill("20")

    add("Add a phase after phase 1", "Starts on")
    page.get_by_label("Starts on").last.fill("2026-05-01")
    page.get_by_label("20% off fees and usage").press("Space")
    page.get_by_label("Seats").last.press("Enter")
    shows(page, "Total€160.00")
    press(page, "Create subscription")
    shows(page, "€0.00 of €500.00")
    with page.expect_download() as download:
        click(page, "Download file")
    assert 'clear = ["discounts"]' in download.value.path().read_text()
    books.sweep("2026-05-01")
    assert books.totals() == ["160.00", "700.00"]


def test_a_statement_pays_invoices_on_a_phone(billed, sign_in):
    page = sign_in(billed, viewport={"width": 375, "height": 700})
    click(page, "Bank")
    click(page, "Upload statement")
    transfers = [("Acme Ltd", "inv 000001", "100.00"), ("ACME LTD", "thank you", "130.00")]
    file = {"name": "may.xml", "mimeType": "text/xml", "buffer": company.statement_of(transfers)}
    page.get_by_label("Statement").set_input_files(file)
    press(page, "Upload")
    shows(page, "1 matched, 1 left for you")
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    press(page, "Accept")
    shows(page, "Matched €130.00 to INV-000002")
    click(page, "Invoices")
    expect(page.locator("tbody .pill")).to_have_text(["Paid", "Paid"])


def test_a_customer_moves_from_transfer_to_card(stripe_books, sign_in):
    books = stripe_books
    books.catalog()
    books.subscribe(seats=4)
    books.sweep()
    page = sign_in(books)
    click(page, "Subscriptions")
    click(page, "acme-team")
    click(page, "Move to card")
    page.get_by_label("Charge no tax").check()
    press(page, "Preview")
    shows(page, "4 seats at €10.00")
    press(page, "Move to card")
    shows(page, "Send this link to the customer")
    click(page, "Done")
    shows(page, "Until they use it, we go on billing")

    company.complete_checkout(books)
    page.reload()
    expect(page.locator(".legend li")).to_have_text(
        ["onerater 1 – 30 Apr 2026", "Stripe from 1 May 2026"]
    )
    books.sweep("2026-05-01")
    books.work("2026-05-01T02:00:00Z")
    seats = [line for line in books.lines("subscription") if line.amount != "0.00"]
    assert [(line.rater, line.amount) for line in seats] == [
        ("onerater", "40.00"),
        ("stripe", "40.00"),
    ]


def test_markup_in_every_name_stays_text(books, sign_in):
    named = f"name = '''{MARKUP}'''"
    meters = f"[meters.envelopes]\naggregation = 'sum'\n{named}\nunit = '''{MARKUP}'''\n"
    books.catalog(plan(more=named, envelopes="0.01"), meters=meters)
    books.move_to("2026-05-09")
    page = sign_in(books, MARKUP)

    def fill_in(path, labels, *buttons, **query):
        page.goto(address(path, **query))
        for label in labels:
            page.get_by_label(label, exact=True).fill(MARKUP)
        for button in buttons:
            press(page, button)
        expect(page.get_by_role("status").first).to_be_visible()

    details = ["Customer id", "Name", "Street", "Postcode", "City", "VAT id", "PO number"]
    fill_in("/customer/new", details, "Create customer")
    books.subscribe(MARKUP, MARKUP, po_number=MARKUP)
    books.use(500, "2026-04-03", customer=MARKUP, id=MARKUP)
    books.use(1, "2026-04-03", MARKUP, customer=f"{MARKUP}2")
    books.sweep()
    fill_in("/invoice/dispute", ["Reason"], "Mark disputed", id="INV-000002")
    fill_in("/invoice/pay", ["Note"], "Record payment", id="INV-000001")
    fill_in("/subscription/hold", ["Reason"], "Hold", id=MARKUP)
    fill_in("/key/new", ["Name"], "Create key")
    fill_in("/customer/link", [], "Create link", id=MARKUP)
    link = own_link(page, books)
    import_statement(books.engine, company.statement_of([(escape(MARKUP), escape(MARKUP), "1")]))

    sections = ("", "/customers", "/subscriptions", "/invoices", "/next-run", "/bank", "/payments")
    for href in (
        *map(address, (*sections, "/reports", "/parked", "/activity", "/access")),
        *(address(path, id=MARKUP) for path in ("/customer", "/subscription", "/customer/link")),
        *(address(path, id="INV-000002", line=2) for path in ("/invoice", "/invoice/line")),
        address("/invoice/credit", id="INV-000002"),
        address("/usage", customer=MARKUP),
        address("/search", search=MARKUP),
        link,
        f"{link}/invoice/line?id=INV-000002&line=2",
    ):
        page.goto(href)
        assert MARKUP in page.get_by_role("main").text_content(), href
        assert not page.locator("script, img[src=x]").count(), href
    page.goto(address("/customer/edit", id=MARKUP))
    expect(page.get_by_label("Street")).to_have_value(MARKUP)


def test_one_customers_link_cannot_open_anothers_invoice(billed, sign_in):
    billed.subscribe("rival-team", "rival", start="2026-04-01")
    billed.use(7, "2026-04-03", customer="rival")
    billed.sweep()
    rivals = billed.invoices(customer="rival")[-1].number
    page = sign_in(billed)
    page.goto(address("/customer", id="acme"))
    click(page, "Share billing page")
    press(page, "Create link")
    link = own_link(page, billed)
    page.context.clear_cookies()

    page.goto(link)
    click(page, "INV-000002")
    click(page, "envelopes")
    shows(page, "as on the invoice")
    for path in (
        "/invoice?id",
        "/invoice/pdf?id",
        "/invoice/line?id",
        "/invoice/events?id",
        "?after",
    ):
        tried, unknown = (
            (page.goto(f"{link}{path}={number}&line=2").status, page.content())
            for number in (rivals, "INV-999999")
        )
        assert tried == unknown and tried[0] == 404
    page.goto(address("/invoice", id=rivals))
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def own_link(page, books):
    """Without the public address, since the test's server has a port of its own."""
    return page.locator(".secret").text_content().removeprefix(books.engine.settings.public_url)


def test_finance_closes_a_month_and_reopens_it(books, sign_in):
    mid_month(books).use(1, "2026-04-03", customer="nobody")
    page = sign_in(books)
    click(page, "Closing")
    shows(page, "Checklist through 30 Apr 2026")
    page.get_by_role("main").get_by_role("link", name="Parked usage").click()
    shows(page, "nobody")
    page.go_back()
    press(page, "Trial run")
    shows(page, "What closing would accrue")
    click(page, "Close the books")
    press(page, "Close the books")
    shows(page, "Tick this to go on")
    page.get_by_label("Accept: waiting usage").check()
    page.get_by_label("Note").fill(MARKUP)
    press(page, "Close the books")
    shows(page, "Closed through 30 Apr 2026")
    shows(page, "Accepted: Nothing is accrued for 1 parked event")
    shows(page, MARKUP)
    click(page, "Reopen")
    page.get_by_label("Reason").fill("A statement was missing")
    press(page, "Preview")
    shows(page, "1 Apr 2026 to 30 Apr 2026 will be open")
    press(page, "Reopen")
    shows(page, "Reopened after 31 Mar 2026")


def test_the_journal_leads_from_a_balance_to_its_invoice_and_is_exported(billed, sign_in):
    page = sign_in(billed, java_script_enabled=False)
    click(page, "Journal")
    page.get_by_label("From").fill("2026-04-01")
    press(page, "Show")
    with page.expect_download() as download:
        click(page, "Export CSV")
    assert download.value.suggested_filename == "journal_2026-04-01_2026-05-10.csv"
    assert ",revenue,0.00,30.00,EUR" in download.value.path().read_text()
    click(page, "Export DATEV")
    shows(page, "Ask your tax adviser")
    with page.expect_download() as download:
        click(page, "Download")
    assert download.value.path().read_bytes().startswith(b'"EXTF";700;21;"Buchungsstapel"')
    page.go_back()
    click(page, "Trial balance")
    expect(page.get_by_role("row").filter(has_text="Receivables")).to_contain_text("230.00")
    click(page, "Accrued revenue")
    shows(page, "meter:envelopes")
    expect(page.get_by_role("main")).not_to_contain_text("INV-000001")
    click(page, "INV-000002")
    expect(page.get_by_role("heading", name="INV-000002")).to_be_visible()
