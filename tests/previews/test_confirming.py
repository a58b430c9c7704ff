from datetime import timedelta

import pytest

from onerater.audit.run import audit
from onerater.changes.applying import start_subscription
from onerater.changes.cancellation import Cancellation, cancel_subscription, resume_subscription
from onerater.changes.charges import SubscriptionCharge, add_charge
from onerater.changes.creation import NewSubscription
from onerater.changes.holds import hold_subscription
from onerater.changes.terms import TermsChange, change_terms
from onerater.core.db.locks import Lock
from onerater.errors import ChangedError, RefusedError
from onerater.previews.confirming import confirm, preview
from onerater.subscriptions.customers import update_customer
from onerater.usage.corrections import void_events
from tests.books import at, plan


@pytest.fixture
def books(books):
    """Ten seats at 10.00 and envelopes at 0.01, with 19% tax; April is billed, and half over."""
    books.catalog(tax=19)
    books.customer(country="DE")
    books.subscribe(seats=10)
    books.sweep()
    books.move_to("2026-04-16")
    return books


def changing(**request):
    return lambda engine: change_terms(engine, "acme-team", TermsChange(**request))


def cancelling(**request):
    return lambda engine: cancel_subscription(engine, "acme-team", Cancellation(**request))


def starting(**request):
    request = {"id": "new", "customer": "acme", "plan": "team"} | request
    return lambda engine: start_subscription(engine, NewSubscription(**request))


def confirmed(books, previewed, operation):
    return operation(confirm(books.engine, previewed.confirmation, operation))


def wait(books, minutes):
    books.move_to(books.engine.now() + timedelta(minutes=minutes))


def contents(books):
    tables = books.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'onerater'")
    return {
        name: books.sql(f"SELECT t::text FROM {name} t ORDER BY 1")
        for (name,) in tables
        if name != "previews"
    }


def test_confirming_prorates_from_the_previewed_instant(books):
    books.move_to("2026-04-16T00:00:13Z")
    upgrade = changing(seats=170, invoice_now=True)
    previewed = preview(books.engine, upgrade)
    assert previewed.result.invoices[0].total == "951.99"
    wait(books, 4)
    assert preview(books.engine, upgrade).result.invoices[0].total == "951.81"

    assert confirmed(books, previewed, upgrade).issued == ["INV-000002"]
    invoice = books.invoices()[1]
    assert (invoice.total, invoice.issued_at) == ("951.99", at("2026-04-16T00:04:13Z"))
    assert audit(books.engine).violations == []


def test_a_preview_leaves_every_table_as_it_was(books):
    books.use(500, "2026-04-12")
    before = contents(books)
    outcome = preview(books.engine, cancelling(when="2026-04-10", credit_unused=True)).result
    assert (outcome.applied, outcome.issued, outcome.invoices[0].total) == (False, [], "-83.30")
    assert contents(books) == before


def test_others_ingest_reroute_and_bill_while_a_preview_is_open(books):
    books.use(500, "2026-04-12")
    books.use(700, "2026-04-12", customer="globex")

    def slow_cancellation(engine):
        outcome = cancelling(when="2026-04-10", credit_unused=True)(engine)
        locks = books.sql(
            "SELECT objid, mode FROM pg_locks WHERE locktype = 'advisory'"
            " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        )
        # Only a closing waits for this one.
        assert locks == [(Lock.JOURNAL, "ShareLock")]
        assert books.use(1, "2026-04-02").accepted == 1
        books.subscribe("globex-team", "globex")
        assert books.sweep(unattended=True).invoices == 1
        return outcome

    assert preview(books.engine, slow_cancellation).result.usage_parked[0].events == 1
    assert [invoice.number for invoice in books.invoices()] == ["INV-000001", "INV-000002"]


@pytest.mark.parametrize(
    ("meanwhile", "said"),
    [
        (changing(seats=15), "seats was 10 and is now 15"),
        (cancelling(), "ends at was empty and is now 2026-05-01"),
        (lambda e: hold_subscription(e, "acme-team", "Disputed"), "hold was empty"),
        (
            lambda e: update_customer(e, "acme", {"tax_percent": 7}),
            "total was 59.50 EUR and is now 47.50 EUR",
        ),
        (
            lambda e: add_charge(e, "acme-team", SubscriptionCharge(description="x", unit_price=1)),
            "total was 59.50 EUR and is now 60.69 EUR",
        ),
    ],
)
def test_confirming_is_refused_with_what_has_changed(books, meanwhile, said):
    upgrade = changing(seats=20, invoice_now=True)
    previewed = preview(books.engine, upgrade)
    meanwhile(books.engine)
    with pytest.raises(ChangedError, match=said):
        confirmed(books, previewed, upgrade)
    assert books.totals() == ["119.00"]


def test_a_change_that_slips_in_after_the_comparison_is_caught_under_the_lock(books):
    upgrade = changing(seats=20, invoice_now=True)
    engine = confirm(books.engine, preview(books.engine, upgrade).confirmation, upgrade)
    changing(seats=15)(books.engine)
    with pytest.raises(ChangedError, match="seats was 10 and is now 15"):
        upgrade(engine)


def test_tax_that_slips_in_before_the_invoice_refuses_the_change_too(books):
    charge = SubscriptionCharge(description="Training", unit_price=100, invoice_now=True)

    def charging(engine):
        return add_charge(engine, "acme-team", charge)

    engine = confirm(books.engine, preview(books.engine, charging).confirmation, charging)
    update_customer(books.engine, "acme", {"tax_percent": 7})
    with pytest.raises(ChangedError, match=r"total was 119\.00 EUR and is now 107\.00 EUR"):
        charging(engine)
    assert (books.totals(), books.sql("TABLE charges")) == (["119.00"], [])


def test_a_preview_does_not_reach_across_a_renewal(books):
    books.move_to("2026-04-30T23:58:00Z")
    upgrade = changing(seats=20)
    previewed = preview(books.engine, upgrade)
    books.sweep("2026-05-01T00:01:00Z")
    with pytest.raises(ChangedError, match="latest invoice was INV-000001 and is now INV-000002"):
        confirmed(books, previewed, upgrade)


def test_a_preview_is_confirmed_once_in_time_and_only_as_it_was_asked(books):
    def charging(price):
        charge = SubscriptionCharge(description="Workshop", unit_price=price)
        return lambda engine: add_charge(engine, "acme-team", charge)

    first, second = (preview(books.engine, charging(50)) for _ in range(2))
    with pytest.raises(ChangedError, match=r"amount was 50\.00 and is now 500\.00"):
        confirmed(books, first, charging(500))
    confirmed(books, first, charging(50))
    with pytest.raises(RefusedError, match="confirmed already"):
        confirmed(books, first, charging(50))
    wait(books, 16)
    with pytest.raises(ChangedError, match="more than 15 minutes old"):
        confirmed(books, second, charging(50))
    assert len(books.sql("SELECT 1 FROM charges")) == 1


@pytest.mark.parametrize(
    "operation", [changing(seats=20), changing(seats=20, invoice_now=True), cancelling()]
)
def test_usage_that_keeps_arriving_does_not_stop_a_confirmation(books, operation):
    previewed = preview(books.engine, operation)
    wait(books, 2)
    books.use(300, "2026-04-15")
    assert confirmed(books, previewed, operation).applied


def test_a_final_invoice_is_as_previewed_and_later_usage_is_billed_after_it(books):
    books.use(1000, "2026-04-10")
    previewed = preview(books.engine, cancelling(when="now"))
    wait(books, 2)
    books.use(300, "2026-04-15")
    confirmed(books, previewed, cancelling(when="now"))
    assert books.totals()[1:] == [previewed.result.invoices[0].total] == ["11.90"]
    books.sweep()
    assert books.amounts("usage") == ["10.00", "3.00"]
    assert audit(books.engine).violations == []


def test_usage_that_was_corrected_since_the_preview_is_not_billed(books):
    books.use(1000, "2026-04-10")
    books.use(90_000, "2026-04-11")
    previewed = preview(books.engine, cancelling(when="now"))
    void_events(books.engine, "acme", ["e0002"], "Sent by a test")
    with pytest.raises(ChangedError, match=r"total was 1082\.90 EUR and is now 11\.90"):
        confirmed(books, previewed, cancelling(when="now"))


def test_a_new_subscription_s_preview_has_the_parked_usage_that_it_will_bill(books):
    books.customer("globex", country="DE")
    books.use(2500, "2026-03-20", customer="globex")
    start = starting(customer="globex", seats=8, start="2026-03-16", billed_through="2026-04-16")
    previewed = preview(books.engine, start)
    [taken_up], [invoice] = previewed.result.usage_taken_up, previewed.result.invoices
    assert (taken_up.meter, taken_up.events, invoice.total) == ("envelopes", 1, "124.95")

    books.use(5, "2026-04-16", customer="globex")
    confirmed(books, previewed, start)
    books.sweep(unattended=True)
    assert books.totals(customer="globex") == ["124.95"]


def test_parked_usage_of_the_running_period_is_shown_on_the_invoice_that_will_bill_it(books):
    books.customer("globex", country="DE")
    books.use(2500, "2026-04-03", customer="globex")
    shown = preview(books.engine, starting(customer="globex", seats=8, start="2026-04-01")).result
    assert [each.total for each in shown.invoices + shown.usage_invoices] == ["95.20", "124.95"]


def test_a_preview_says_when_nothing_will_be_invoiced_yet(books):
    back_dated = preview(books.engine, starting(start="2026-01-01")).result
    assert "more than one period behind" in back_dated.waiting
    assert [invoice.is_estimate for invoice in back_dated.invoices] == [True] * 4

    hold_subscription(books.engine, "acme-team", "Disputed")
    held = preview(books.engine, changing(seats=20, invoice_now=True)).result
    assert held.waiting == "It is on hold until it is released: Disputed"
    assert [(i.total, i.is_estimate) for i in held.invoices] == [("59.50", True)]


def test_a_preview_says_which_usage_will_be_parked(books):
    books.catalog(plan(envelopes="0.01"), plan("support"), tax=19)
    assert preview(books.engine, starting()).result.shared_meters == ["envelopes"]
    assert preview(books.engine, starting(plan="support")).result.shared_meters == []

    for day in ("05", "12", "14"):
        books.use(100, f"2026-04-{day}")
    hold_subscription(books.engine, "acme-team", "Disputed")
    [parked] = preview(books.engine, cancelling(when="2026-04-10")).result.usage_parked
    assert (parked.events, parked.earliest) == (2, at("2026-04-12"))

    cancelling(when="2026-04-10")(books.engine)
    resumed = preview(books.engine, lambda e: resume_subscription(e, "acme-team")).result
    assert (resumed.usage_taken_up[0].events, resumed.usage_parked) == (2, [])


def test_a_preview_has_the_next_invoice_before_and_after(books):
    books.use(1000, "2026-04-10")
    outcome = preview(books.engine, changing(seats=20, invoice_now=True)).result
    bills = (outcome.next_invoice_before, *outcome.invoices, outcome.next_invoice_after)
    assert [bill.total for bill in bills] == ["130.90", "59.50", "249.90"]


def test_the_api_confirms_a_preview(books, api):
    path, body = "/v1/subscriptions/acme-team/change", {"seats": 20, "invoice_now": True}
    first, second = (api.post(f"{path}?preview=true", json=body).json() for _ in range(2))
    wait(books, 10)
    done = api.post(path, params={"confirm": first["confirmation"]}, json=body).json()
    assert (done["applied"], done["invoices"]) == (True, first["invoices"])
    refused = api.post(path, params={"confirm": second["confirmation"]}, json=body)
    assert (refused.status_code, refused.json()["code"]) == (409, "changed")


def test_the_command_line_confirms_a_preview(books, cli):
    command = ("subscriptions", "change", "acme-team", "--seats", 20, "--invoice-now")
    assert "--confirm" in cli(*command, "--preview").err
    code = cli(*command, "--preview", "--json").json["confirmation"]
    wait(books, 10)
    assert "confirmation" not in cli(*command, "--confirm", code, "--json").json
    assert books.totals() == ["119.00", "59.50"]
