"""What each form does to the books."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from onerater.billing.next_run import keep_next_run_fresh
from onerater.changes.terms import TermsChange, change_terms
from onerater.subscriptions.customers import get_customer, update_customer
from onerater.subscriptions.views import get_subscription
from tests.console.visitor import Shown, Visitor
from tests.mail.parties import ADDRESS
from tests.mail.postbox import open_postbox

LINE = {"line1.description": "Training", "line1.unit_price": "5"}
CHARGE = {"description": "Training", "unit_price": "5"}


@pytest.mark.parametrize(
    ("path", "id", "typed", "button", "table"),
    [
        ("/invoice/credit", "INV-000002", {"line2.amount": "5"}, "Issue credit note", "invoices"),
        ("/customer/invoice", "acme", LINE, "Issue invoice", "invoices"),
        ("/subscription/charge", "acme-team", CHARGE, "Add charge", "charges"),
        ("/invoice/pay", "INV-000002", None, "Record payment", "payments"),
    ],
)
def test_a_confirm_sent_many_times_acts_once(billed, operator, path, id, typed, button, table):
    shown, before = operator.open(path, id=id), len(billed.sql(f"TABLE {table}"))
    if typed:
        shown = operator.press(shown, "Preview", **typed)
    assert len(billed.sql(f"TABLE {table}")) == before
    action, values = shown.form(button)
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: operator.http.post(action, data=values), range(6)))
    replayed = Shown(operator.http.post(action, data=values))
    assert len(billed.sql(f"TABLE {table}")) == before + 1
    assert {(reply.status_code, reply.url) for reply in replies} == {(200, replayed.response.url)}
    assert "changed nothing more" in replayed.text
    assert billed.sql("SELECT actor FROM activity ORDER BY id DESC")[0].actor == "user:finance"


def test_a_secret_sent_for_twice_is_made_once_and_said_to_be_gone(books, console):
    shown = console.open("/key/new")
    key = console.press(shown, "Create key", name="gateway").secret
    again = console.press(shown, "Create key", name="gateway")
    assert "If you missed it, create another" in again.text and key not in again.text
    assert len(books.sql("TABLE api_keys")) == 1


def test_an_error_names_the_field_and_keeps_what_was_typed(console):
    typed = {"id": "north/east ../ 株式会社 #1?", "name": "North & East", "country": "Germania"}
    shown = console.press(
        console.open("/customer/new"), "Create customer", **typed, tax_percent="1,9"
    )
    assert shown.status == 422
    assert "Country: " in shown.text and "Tax rate, %: Write a plain number" in shown.text
    assert shown.tree.xpath("//*[@aria-invalid]/@name") == ["country", "tax_percent"]
    assert {name: shown.value(name) for name in typed} == typed

    created = console.press(shown, "Create customer", country="de", tax_percent="0")
    assert "Created North & East." in created.text
    console.press(console.follow(created.link("Edit")), "Save", city="Köln", country="")
    saved = get_customer(console.engine, typed["id"])
    assert (saved.city, saved.country, saved.tax_percent) == ("Köln", None, 0)
    for text in ("株式", "north &", "EAST ../"):
        assert "North & East" in console.open("/search", search=text).text
    assert "No customer matches" in console.open("/customers", search="%").text


def test_a_refusal_keeps_the_form_usable(billed, operator):
    shown = operator.open("/invoice/write-off", id="INV-000002")
    refused = operator.press(shown, "Write off", amount="999", reason="Gone")
    assert (refused.status, refused.value("amount")) == (409, "999")
    assert "Written off" in operator.press(refused, "Write off", amount="").text
    assert billed.invoices()[1].status == "uncollectible"
    operator.press(operator.open("/invoice/undo-write-off", id="INV-000002"), "Undo write-off")
    assert billed.invoices()[1].amount_due == "130.00"


def test_a_subscription_is_created_changed_cancelled_and_resumed_as_previewed(billed, operator):
    def now():
        return get_subscription(billed.engine, "second/one")

    shown = operator.open("/subscription/new", customer="acme")
    preview = operator.press(shown, "Preview", id="second/one", seats="3", start="2026-05-10")
    assert "10 May – 9 Jun 2026" in preview.text and "€30.00" in preview.text
    assert operator.press(preview, "Edit").value("seats") == "3"
    page = operator.press(preview, "Create subscription")
    billed.sweep()

    change = {"seats": "5", "invoice_now": "true"}
    page = operator.confirm(operator.follow(page.link("Change")), "Change subscription", **change)
    assert (now().seats, billed.billed(subscription="second/one")) == (5, 50)
    page = operator.confirm(
        operator.follow(page.link("Cancel subscription")), "Cancel subscription"
    )
    assert "Ends 9 Jun 2026" in page.text
    operator.press(operator.follow(page.link("Resume")), "Resume subscription")
    assert now().ends_at is None


def test_negotiated_prices_reach_the_next_bill(billed, operator):
    shown = operator.open("/customer/usage-price", id="acme")
    tiers = {"tier1.up_to": "100", "tier1.price": "0", "tier2.price": "0.005"}
    misfit = operator.press(shown, "Preview", model="unit", **tiers)
    assert "Tier 1 unit price: This does not fit" in misfit.text
    operator.confirm(shown, "Agree price", model="graduated", effective_from="2026-05-01", **tiers)
    shown = operator.open("/customer/seat-price", id="acme")
    page = operator.confirm(shown, "Agree price", seat_price="7.5")
    assert "€7.50 a seat" in page.text and "Beyond: €0.005 each" in page.text
    billed.use(1100, "2026-05-03")
    assert "Total€80.00" in operator.open("/subscription", id="acme-team").text


def test_correcting_a_lines_usage_credits_the_next_invoice(billed, operator):
    line = operator.open("/invoice/line", id="INV-000002", line=2)
    assert "e0002" in operator.http.get(line.link("Download events")).text
    events = operator.follow(line.link("Correct usage"))
    shown = operator.follow(events.link("Correct"))
    operator.press(shown, "Correct event", value="400", reason="Counted bounces")
    shown = operator.follow(events.link("Void several"))
    operator.press(shown, "Void events", events="e0002\r\n", reason="A test")
    billed.sweep("2026-06-01")
    assert billed.amounts("usage") == ["30.00", "-26.00"]


def test_an_overpayment_is_moved_refunded_and_undone(billed, operator):
    operator.press(operator.open("/invoice/pay", id="INV-000001"), "Record payment", amount="250")
    shown = operator.open("/invoice/apply-credit", id="INV-000002")
    operator.press(shown, "Apply credit", amount="30")
    assert [invoice.amount_due for invoice in billed.invoices()] == ["0.00", "100.00"]
    shown = operator.follow(operator.open("/customer", id="acme").link("Refund credit"))
    assert "a refund of €120.00" in operator.press(shown, "Record refund").text
    operator.press(operator.follow(operator.open("/payments").link("Undo")), "Undo payment")
    shown = operator.follow(operator.open("/payments").link("Move"))
    operator.press(shown, "Move payment", **{"share1.invoice": "INV-000002", "share1.amount": ""})
    assert [invoice.status for invoice in billed.invoices()] == ["open", "paid"]


def test_a_csv_is_mapped_once_and_its_entries_split_undone_and_ignored(billed, operator):
    header = "Tag;Wer;Wofür;Wieviel\n"
    shown = operator.upload(f"{header}09.05.2026;Someone;both;1.230,00\n".encode())
    assert "Map the file's columns" in shown.text
    columns = {"date_column": "0", "counterparty_column": "1", "text1": "2", "amount_column": "3"}
    mapping = {"account": "Main", "currency": "EUR", "date_order": "dmy", **columns}
    preview = operator.press(shown, "Preview", **mapping)
    assert "€1,230.00" in preview.text and not billed.sql("TABLE bank_entries")
    page = operator.press(preview, "Import statement")

    shares = {"share1.invoice": "INV-000001", "share1.amount": "40", "share3.invoice": "INV-000002"}
    operator.press(operator.follow(page.link("Match or split")), "Match", **shares)
    assert [invoice.amount_due for invoice in billed.invoices()] == ["60.00", "0.00"]
    undo = operator.open("/bank", view="Matched").link("Undo")
    page = operator.press(operator.follow(undo), "Undo")
    assert [invoice.amount_due for invoice in billed.invoices()] == ["100.00", "130.00"]
    assert "Nothing to match" in operator.press(operator.follow(page.link("Ignore")), "Ignore").text

    again = operator.upload(f"{header}10.05.2026;Acme;INV-000001;100,00\n".encode())
    assert "1 new transaction: 1 matched" in again.text
    assert "Statement: Choose a file" in operator.upload(b"").text


def test_an_invoice_is_sent_again_and_its_mail_listed(billed):
    with open_postbox() as postbox:
        mail = {"smtp_url": f"smtp://127.0.0.1:{postbox.port}", "mail_from": "us@mail.example"}
        engine = replace(billed.engine, settings=replace(billed.engine.settings, **mail))
        operator = Visitor(engine).join()
        page = operator.press(operator.open("/invoice/send", id="INV-000002"), "Send by email")
        backlog = operator.confirm(operator.open("/invoices/send-backlog"), "Send them")
    assert postbox.recipients == ["billing@acme.example"]
    assert "Invoice to billing@acme.example" in page.text
    assert "Waiting to be mailed: 1." in backlog.text


def test_the_next_run_puts_outliers_first_and_a_hold_keeps_one_back(billed, operator):
    billed.customer("a-steady", **ADDRESS)
    billed.subscribe("steady", "a-steady", start="2026-05-01", seats=100)
    billed.sweep()
    billed.use(42_000, "2026-05-03")
    operator.press(operator.open("/next-run"), "Preview the next run")
    page = operator.worked_out("/next-run")
    assert page.text.index("€130.00 €520.00 +300%") < page.text.index("€1,000.00 €1,000.00 None")
    page = operator.press(operator.follow(page.link("Hold")), "Hold", reason="Looks high")
    assert "Set aside" in page.text
    home = operator.open("")
    operator.press(operator.follow(home.link("Release")), "Release")
    assert "Nothing needs you" in operator.open("").text


def test_the_worker_renews_the_preview_daily_once_somebody_has_asked(billed, operator):
    def totals_after_the_job():
        keep_next_run_fresh(billed.engine)
        return [row.total for row in billed.sql("SELECT total FROM next_run_invoices")]

    assert totals_after_the_job() == []
    operator.press(operator.open("/next-run"), "Preview the next run")
    operator.worked_out("/next-run")
    billed.use(500, "2026-05-03")
    billed.move_to("2026-05-10T23:59:00Z")
    assert totals_after_the_job() == [100]
    billed.move_to("2026-05-11")
    assert totals_after_the_job() == [105]


def test_home_shows_the_money_and_runs_the_audit(billed, operator):
    billed.use(500, "2026-05-03")
    billed.use(1, "2026-05-03", customer="stranger")
    operator.press(operator.open(""), "Run audit")
    home = operator.worked_out("")
    for words in ("Last audit Passed", "Overdue €100.00", "yet billed €5.00", "€100.00€130.00"):
        assert words in home.text
    shown = operator.follow(home.link("Dismiss"))
    assert "Nothing needs you" in operator.press(shown, "Dismiss", reason="A test").text


def test_a_report_on_large_books_agrees_with_its_export_after_a_payment(billed, operator):
    billed.sql("SELECT setval('event_seq', 1000000)")
    assert "€230.00" in operator.worked_out("/reports").text
    operator.press(operator.open("/invoice/pay", id="INV-000001"), "Record payment")
    shown = operator.worked_out("/reports")
    assert "As of 10 May 2026" in shown.text and "€230.00" not in shown.text
    export = operator.http.get(shown.link("Export CSV")).text
    assert "€130.00" in shown.text and "130.00" in export


def test_a_subscription_moves_from_stripe_and_is_changed_only_there(stripe_books):
    stripe_books.catalog()
    stripe_id = stripe_books.subscribe_in_stripe()
    operator = Visitor(stripe_books.engine).join()
    refused = operator.press(operator.open("/subscription/change", id="acme-team"), "Preview")
    assert refused.link(f"https://dashboard.stripe.com/subscriptions/{stripe_id}")
    shown = operator.open("/subscription/move-from-stripe", id="acme-team")
    assert (
        "We bill the seats from 1 May 2026" in operator.press(shown, "Move to bank transfer").text
    )
    operator.press(operator.open("/reconcile"), "Catch up")
    assert "Caught up by hand" in operator.worked_out("/webhooks").text
    stripe_books.work("2026-05-01T02:00:00Z")
    assert get_subscription(stripe_books.engine, "acme-team").rater == "onerater"


def test_a_subscription_moves_to_the_card_on_file_once_there_is_one(stripe_books):
    books, typed = stripe_books, {"card": "on_file", "tax": "none"}
    books.catalog()
    books.subscribe(seats=4)
    books.sweep()
    operator = Visitor(books.engine).join()
    shown = operator.open("/subscription/move-to-stripe", id="acme-team")
    assert "Stripe has no card" in operator.press(shown, "Preview", **typed).text
    update_customer(books.engine, "acme", {"stripe_customer_id": books.sim.create_customer()})
    moved = operator.confirm(shown, "Move to card", **typed)
    assert "Stripe bills the seats from 1 May 2026" in moved.text
    books.sweep("2026-05-01")
    books.work("2026-05-01T02:00:00Z")
    seats = [(line.rater, line.amount) for line in books.lines("subscription")]
    assert [s for s in seats if s[1] != "0.00"] == [("onerater", "40.00"), ("stripe", "40.00")]


def test_a_move_ahead_of_the_sweep_says_to_wait_and_then_works(stripe_books):
    books = stripe_books
    books.catalog()
    books.subscribe(seats=4)
    books.sweep()
    books.move_to("2026-05-01T00:00:30Z")
    change_terms(books.engine, "acme-team", TermsChange(seats=5, when="period_end"))
    operator = Visitor(books.engine).join()
    shown = operator.open("/subscription/move-to-stripe", id="acme-team")
    refused = operator.press(shown, "Preview", tax="none")
    assert "Try again once what is due has been invoiced" in refused.text
    books.sweep()
    assert "5 seats at €10.00" in operator.press(refused, "Preview").text


def test_a_findings_button_bills_the_usage_of_a_voided_invoice_again(stripe_books):
    books = stripe_books
    books.catalog()
    stripe_id = books.subscribe_in_stripe()
    books.sim.set_card(books.sim.subscription(stripe_id)["customer"], "declining")
    books.move_to("2026-04-30")
    books.use(700, "2026-04-03")
    books.work("2026-05-01T02:00:00Z")
    books.in_stripe("POST", f"/v1/invoices/{books.sim.invoices()[-1]['id']}/void")
    operator = Visitor(books.engine).join()
    shown = operator.follow(operator.open("").link("Bill again"))
    home = operator.press(shown, "Bill again")
    assert "€7.00 goes on the next invoice" in home.text and "Nothing needs you" in home.text


def test_a_rejected_event_is_discarded(books, console):
    books.sql("INSERT INTO event_inbox (event, rejection) VALUES ('{}', 'It has no id')")
    page = console.follow(console.open("").link("Rejected events"))
    assert "It has no id" in page.text
    console.press(console.follow(page.link("Discard")), "Discard")
    assert not books.sql("TABLE event_inbox")
