from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from onerater.changes.applying import start_subscription
from onerater.changes.cancellation import Cancellation, cancel_subscription, resume_subscription
from onerater.changes.charges import (
    OneOffInvoice,
    SubscriptionCharge,
    add_charge,
    issue_one_off_invoice,
)
from onerater.changes.creation import NewSubscription
from onerater.changes.terms import TermsChange, change_terms
from onerater.errors import RefusedError
from onerater.previews.confirming import confirm, preview
from onerater.repricing.agreements.deciding import PriceAgreement, negotiate_price
from onerater.subscriptions.views import get_subscription, list_subscriptions
from tests.books import at, plan
from tests.receivables.desk import pay


def change(books, time, **request):
    books.move_to(time)
    return change_terms(books.engine, "acme-team", TermsChange(**request))


def cancel(books, time, **request):
    books.move_to(time)
    return cancel_subscription(books.engine, "acme-team", Cancellation(**request))


def parked(books):
    return [row.id for row in books.sql("SELECT id FROM parked_events ORDER BY id")]


@pytest.mark.parametrize("swept_first", [True, False])
def test_a_seat_change_is_prorated_by_exact_time(books, swept_first):
    books.catalog(plan(envelopes='model = "unit", price = "1", included = 20'))
    books.subscribe(seats=10)
    if swept_first:
        books.sweep()
    books.use(15, "2026-04-05")
    change(books, "2026-04-16", seats=16)
    books.sweep("2026-05-01")
    assert books.amounts() == ["100.00", "160.00", "-50.00", "80.00", "0.00"]
    adjusted = books.sql("SELECT adjusts_position FROM invoice_lines WHERE kind = 'adjustment'")
    assert adjusted == [(1,), (1,)]


def test_a_change_inside_time_billed_elsewhere_is_prorated_at_each_period_s_price(books):
    books.catalog(plan(seat_price=None, envelopes="1"))
    books.subscribe(billed_through="2026-06-01")
    books.move_to("2026-04-10")
    books.catalog(plan(seat_price="10", envelopes="1"))
    change(books, "2026-04-16", seats=3, invoice_now=True)
    assert books.amounts() == ["-10.00", "30.00"]


def test_a_preview_changes_nothing_and_matches_the_change(books):
    books.catalog(tax=19)
    books.subscribe(seats=7)
    books.sweep()
    books.move_to("2026-04-11T07:08:09Z")
    request = TermsChange(seats=12, invoice_now=True)
    shown = preview(books.engine, lambda e: change_terms(e, "acme-team", request)).result
    assert (shown.applied, get_subscription(books.engine, "acme-team").seats) == (False, 7)

    outcome = change(books, "2026-04-11T07:08:09Z", seats=12, invoice_now=True)
    assert outcome.issued == ["INV-000002"]
    [expected], issued = shown.invoices, books.invoices()[1]
    assert (expected.total, expected.lines) == (issued.total, issued.lines)
    books.sweep("2026-05-01")
    assert [line.amount for line in books.invoices()[2].lines] == ["120.00"]


def test_a_peak_is_priced_by_the_plan_in_force_when_it_was_reached(books):
    books.catalog(plan("team", None, mailboxes="2.00"), plan("plus", None, mailboxes="3.00"))
    books.subscribe()
    books.use(10, "2026-04-01", "mailboxes")
    change(books, "2026-04-16", plan="plus")
    books.use(12, "2026-04-20", "mailboxes")
    books.sweep("2026-05-01")
    assert books.totals() == ["26.00"]


def test_yearly_to_monthly_waits_for_the_period_s_end(books):
    books.catalog(plan("yearly", "100", "year"), plan())
    books.subscribe(plan="yearly")
    books.sweep()
    with pytest.raises(RefusedError, match="period's end"):
        change(books, "2026-09-10", plan="team")
    change(books, "2026-09-10", plan="team", when="period_end")
    assert books.sweep("2027-03-31T23:59:59Z").invoices == 0
    books.sweep("2027-05-01")
    assert books.totals() == ["100.00", "10.00", "10.00"]


def test_monthly_to_yearly_now_pays_the_rest_of_the_month_at_the_yearly_rate(books):
    books.catalog(plan(seat_price="60"), plan("yearly", "365", "year"))
    books.subscribe()
    books.sweep()
    change(books, "2026-04-21", plan="yearly")
    books.sweep("2027-04-30")
    assert books.amounts() == ["60.00", "-20.00", "10.00", "365.00"]
    assert books.lines("subscription")[1].period_end == at("2027-05-01")


def test_a_scheduled_change_follows_a_later_change_and_can_be_taken_back(books):
    books.catalog(plan(), plan("plus", "20"))
    books.subscribe(seats=2)
    books.sweep()
    change(books, "2026-04-05", plan="plus", when="period_end")
    scheduled = change(books, "2026-04-06", seats=3).subscription.scheduled
    assert (scheduled.plan, scheduled.seats) == ("plus", 3)
    assert (
        change(books, "2026-04-07", plan="team", when="period_end").subscription.scheduled is None
    )


def test_a_negative_total_is_a_credit_note_and_the_credit_pays_the_next_invoice(books):
    books.catalog(tax=20)
    books.subscribe(seats=10)
    books.sweep()
    pay(books, "120", "INV-000001")
    change(books, "2026-04-16", seats=2, invoice_now=True)
    books.sweep("2026-07-01")
    assert [(i.number, i.total, i.amount_due, i.status) for i in books.invoices()] == [
        ("INV-000001", "120.00", "0.00", "paid"),
        ("CN-000001", "-48.00", "0.00", "paid"),
        ("INV-000002", "24.00", "0.00", "paid"),
        ("INV-000003", "24.00", "0.00", "paid"),
        ("INV-000004", "24.00", "24.00", "open"),
    ]


def test_the_final_invoice_has_usage_and_no_seats(books):
    books.catalog(plan(seat_price="50", envelopes="1"))
    books.subscribe()
    books.use(7, "2026-04-09")
    cancel(books, "2026-04-10")
    books.sweep("2026-08-01")
    assert books.totals() == ["50.00", "7.00"]
    assert get_subscription(books.engine, "acme-team").status == "canceled"


@pytest.mark.parametrize("order", ["cancel first", "sweep first", "together"])
def test_a_cancellation_that_races_the_sweep_costs_no_seats(books, order):
    books.catalog(plan(envelopes="1"))
    books.subscribe()
    books.sweep()
    books.use(7, "2026-04-09")
    books.move_to("2026-05-01")
    steps = [lambda: cancel(books, "2026-05-01", when="2026-05-01"), books.sweep]
    with ThreadPoolExecutor(2 if order == "together" else 1) as pool:
        list(pool.map(lambda step: step(), steps[:: -1 if order == "sweep first" else 1]))
    books.sweep("2026-07-01")
    assert (books.amounts("usage"), books.billed()) == (["7.00"], 17)


@pytest.mark.parametrize("sent_before_cancelling", [True, False])
def test_usage_from_the_instant_of_cancelling_is_parked(books, sent_before_cancelling):
    books.catalog(plan(seat_price=None, envelopes="1"))
    books.subscribe()
    books.use(10, "2026-04-10T14:59:00Z")
    if sent_before_cancelling:
        books.use(5, "2026-04-10T15:00:00Z")
    cancel(books, "2026-04-10T15:00:00Z", when="now")
    if not sent_before_cancelling:
        assert books.use(5, "2026-04-10T15:00:00Z").parked == 1
    assert (books.totals(), parked(books)) == (["10.00"], ["e0002"])

    books.subscribe("second", start="2026-04-10T15:00:00Z")
    books.sweep("2026-06-01")
    assert (books.totals(), parked(books)) == (["10.00", "5.00"], [])


def test_usage_that_arrives_after_the_end_is_billed_once(books):
    books.catalog(plan(envelopes="1"))
    books.subscribe()
    cancel(books, "2026-04-10", when="now")
    books.move_to("2026-04-11")
    books.use(8, "2026-04-09")
    books.sweep()
    books.sweep()
    assert books.totals() == ["10.00", "8.00"]


@pytest.mark.parametrize("swept_first", [True, False])
@pytest.mark.parametrize(("credit_unused", "owed"), [(True, 210), (False, 910)])
def test_unused_seats_are_credited_only_on_request(books, swept_first, credit_unused, owed):
    books.catalog(plan(seat_price="910", interval="quarter"))
    books.subscribe()
    if swept_first:
        books.sweep()
    cancel(books, "2026-04-22", when="now", credit_unused=credit_unused)
    books.sweep("2026-12-01")
    assert books.billed() == owed


def test_resuming_bills_the_rest_of_a_shortened_period(books):
    books.catalog(plan(seat_price="30"))
    books.subscribe()
    cancel(books, "2026-04-01", when="2026-04-11", credit_unused=True)
    books.sweep()
    resume_subscription(books.engine, "acme-team")
    books.sweep("2026-05-01")
    assert books.totals() == ["10.00", "20.00", "30.00"]


def test_a_scheduled_change_survives_a_cancellation_that_is_taken_back(books):
    books.catalog()
    books.subscribe(seats=3)
    change(books, "2026-04-05", seats=2, when="period_end")
    assert cancel(books, "2026-04-06").subscription.scheduled is None
    resume_subscription(books.engine, "acme-team")
    books.sweep("2026-05-01")
    assert books.totals() == ["30.00", "20.00"]


def test_an_end_cannot_be_put_inside_a_closed_period(books):
    books.catalog()
    books.subscribe()
    books.sweep("2026-05-01")
    with pytest.raises(RefusedError, match="settled up to 2026-05-01"):
        cancel(books, "2026-05-02", when="2026-04-20")


def test_a_one_off_charge_goes_on_the_next_invoice_once(books):
    books.catalog()
    books.subscribe()
    books.sweep()
    books.move_to("2026-04-05")
    charge = SubscriptionCharge(description="Migration", unit_price="80", quantity="2.5")
    assert add_charge(books.engine, "acme-team", charge).invoices[0].total == "210.00"
    books.sweep("2026-06-01")
    assert books.totals() == ["10.00", "210.00", "10.00"]


def test_a_customer_without_a_subscription_can_be_invoiced(books):
    books.catalog(tax=19)
    books.customer()
    lines = [{"description": "Workshop", "unit_price": "100"}]
    request = OneOffInvoice(customer="acme", currency="eur", lines=lines)
    operation = partial(issue_one_off_invoice, request=request)
    previewed = preview(books.engine, operation)
    assert (previewed.result.total, books.invoices()) == ("119.00", [])
    issued = operation(confirm(books.engine, previewed.confirmation, operation))
    assert (issued.number, issued.amount_due) == ("INV-000001", "119.00")


def test_a_new_subscription_can_be_previewed(books):
    books.catalog()
    books.customer()
    request = NewSubscription(id="s", customer="acme", plan="team", seats=3, trial_days=14)
    [invoice] = preview(books.engine, lambda e: start_subscription(e, request)).result.invoices
    assert (invoice.total, invoice.due_at) == ("30.00", at("2026-04-15"))
    assert list_subscriptions(books.engine).items == []


def test_a_negotiated_price_is_one_customer_s_and_never_reprices_the_past(books):
    books.catalog(plan(envelopes="1"))
    books.customer()
    negotiate_price(books.engine, "acme", PriceAgreement(plan="team", seat_price="7"))
    for name in ("acme", "other"):
        books.subscribe(name, name, start="2026-03-01")
        books.use(10, "2026-03-05", customer=name)
        books.use(10, "2026-04-05", customer=name)
    books.sweep("2026-04-10")
    half = {"plan": "team", "meter": "envelopes", "usage_price": {"model": "unit", "price": "0.5"}}
    with pytest.raises(RefusedError, match="billed at the old price"):
        negotiate_price(books.engine, "acme", PriceAgreement(**half, effective_from="2026-03-01"))
    negotiate_price(books.engine, "acme", PriceAgreement(**half, effective_from="2026-04-01"))
    books.sweep("2026-05-01")
    assert books.totals(customer="acme") == ["7.00", "17.00", "12.00"]
    assert books.totals(customer="other") == ["10.00", "20.00", "20.00"]


def test_seats_that_stripe_bills_are_changed_and_priced_only_in_stripe(books):
    books.catalog()
    books.subscribe()
    books.sql("UPDATE subscriptions SET stripe_sub_id = 'sub_1'")
    for attempt in (
        lambda: change(books, "2026-04-02", seats=2),
        lambda: cancel(books, "2026-04-02"),
        lambda: negotiate_price(books.engine, "acme", PriceAgreement(plan="team", seat_price="1")),
    ):
        with pytest.raises(RefusedError, match=r"dashboard\.stripe\.com/subscriptions/sub_1"):
            attempt()
