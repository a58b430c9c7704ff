"""Whatever its subscription's state, usage reaches a collected invoice or is a finding."""

import pytest

from onerater.audit.run import audit
from onerater.moves.to_stripe import move_to_stripe
from tests.books import plan


def violations(books):
    return {violation.kind for violation in audit(books.engine).violations}


def yearly(books):
    books.catalog(plan("yearly", interval="year", envelopes="0.01"))
    price = books.sim.create_price(10000, interval="year", id="price_yearly")
    return books.subscribe_in_stripe(price=price)


def test_a_paused_subscriptions_usage_is_invoiced_as_each_period_ends(books):
    stripe_id = books.subscribe_in_stripe()
    books.use(700, "2026-04-01")
    books.move_to("2026-04-10")
    books.in_stripe("POST", f"/v1/subscriptions/{stripe_id}/pause")
    books.work("2026-05-02")
    books.use(300, "2026-05-02")
    books.work("2026-06-02")
    books.work("2026-06-03")
    assert books.amounts("usage", status="paid") == ["7.00", "3.00"]
    books.assert_sound()


@pytest.mark.parametrize("behavior", ["void", "mark_uncollectible", "keep_as_draft"])
def test_usage_waits_with_a_finding_while_collection_is_paused(books, behavior):
    stripe_id = books.subscribe_in_stripe()
    books.use(700, "2026-04-01")
    books.change_in_stripe(stripe_id, pause_collection={"behavior": behavior})
    books.work("2026-05-01T00:10:00Z")
    finding = books.findings()["stripe_usage_not_sent"]
    assert (finding.amount, "paused" in finding.cause, books.usage_in_stripe()) == (7, True, [])
    books.work("2026-06-20")
    assert violations(books) == set()


def test_usage_that_was_written_off_as_it_was_issued_is_a_finding_until_paid(books):
    books.subscribe_in_stripe()
    books.use(700, "2026-04-01")
    books.move_to("2026-05-01T00:10:00Z")
    path = f"/v1/invoices/{books.sim.invoices()[-1]['id']}"
    books.in_stripe("POST", f"{path}/finalize", auto_advance=False)
    books.in_stripe("POST", f"{path}/mark_uncollectible")
    assert books.findings()["stripe_usage_uncollected"].amount == 7
    books.move_to("2026-06-06")
    assert violations(books) == set()
    books.sql("UPDATE findings SET cleared_at = now()")
    assert violations(books) == {"audit_usage_not_collected"}
    books.in_stripe("POST", f"{path}/pay")
    books.assert_sound()


@pytest.mark.parametrize("stripe_books", [{"unpaid_invoices_stay_draft": False}], indirect=True)
def test_usage_on_an_unpaid_subscriptions_invoice_is_a_finding(books):
    customer = books.sim.subscription(books.subscribe_in_stripe())["customer"]
    books.sim.set_card(customer, "declining")
    books.move_to("2026-05-02")
    books.use(200, "2026-05-02")
    books.move_to("2026-06-02")
    assert books.findings()["stripe_usage_uncollected"].amount == 2


def test_usage_on_an_invoice_that_a_cancellation_stopped_is_a_finding(books):
    stripe_id = books.subscribe_in_stripe()
    books.sim.set_card(books.sim.subscription(stripe_id)["customer"], "declining")
    books.use(700, "2026-04-01")
    books.move_to("2026-05-02")
    assert books.findings() == {}
    books.cancel_in_stripe(stripe_id)
    assert books.findings()["stripe_usage_uncollected"].amount == 7


def test_late_usage_on_a_yearly_plan_does_not_wait_a_year(stripe_books):
    books = stripe_books
    yearly(books)
    books.work("2027-04-02")
    books.use(700, "2027-03-30")
    books.move_to("2027-05-08")
    assert violations(books) == {"audit_usage_stranded"}
    books.work()
    books.work("2027-05-09")
    assert books.totals() == ["100.00", "100.00", "7.00"]
    books.assert_sound()


def test_the_audit_finds_usage_in_a_period_that_was_never_closed(books):
    books.subscribe_in_stripe()
    books.use(700, "2026-04-01")
    books.is_deaf = True
    books.move_to("2026-06-04")
    assert "audit_usage_stranded" not in violations(books)
    books.move_to("2026-06-06")
    assert "audit_usage_stranded" in violations(books)
    books.reconcile()
    books.is_deaf = False
    books.work("2026-07-02")
    books.assert_sound()


@pytest.mark.parametrize("is_rated", [False, True])
def test_the_audit_finds_usage_that_waits_with_no_finding(books, is_rated):
    stripe_id = books.subscribe_in_stripe()
    books.use(700, "2026-04-01")
    books.change_in_stripe(stripe_id, pause_collection={"behavior": "void"})
    books.move_to("2026-05-02")
    if is_rated:
        books.work()
    books.move_to("2026-06-20")
    books.sql("UPDATE findings SET cleared_at = now()")
    assert violations(books) == {"audit_usage_stranded"}


def test_usage_is_invoiced_where_a_period_was_paid_ahead(books):
    until = {"type": "duration", "duration": {"interval": "month", "interval_count": 3}}
    books.subscribe_in_stripe(billing_schedules=[{"bill_until": until}])
    books.use(700, "2026-04-01")
    books.work("2026-05-02T01:00:00Z")
    books.work("2026-05-03")
    assert books.amounts("usage", status="paid") == ["7.00"]
    books.use(300, "2026-06-01")
    books.work("2026-07-02")
    assert books.totals() == ["30.00", "7.00", "13.00"]
    books.assert_sound()


def test_monthly_usage_is_billed_while_a_year_that_we_billed_runs_out_after_a_move(books):
    books.sim.create_price(10_000, id="price_annual", interval="year")
    monthly = 'usage_interval = "month"'
    books.catalog(plan("annual", "100.00", interval="year", more=monthly, envelopes="0.01"))
    books.customer(stripe_customer_id=books.sim.create_customer())
    books.subscribe(plan="annual")
    books.sweep()
    move_to_stripe(books.engine, "acme-team")
    for month in (4, 5):
        books.use(700, f"2026-0{month}-01")
        books.work(f"2026-0{month + 1}-02")
        assert books.billed("usage") == 7 * (month - 3)
    books.use(100, "2026-04-02")
    books.work("2026-07-05")
    assert books.billed("usage") == 15
    books.work("2027-03-05")
    books.use(300, "2027-03-05")
    books.work("2027-04-02")
    assert [total for total in books.totals() if total != "0.00"] == [
        *("100.00", "7.00", "7.00", "1.00", "103.00")
    ]
    books.assert_sound()
