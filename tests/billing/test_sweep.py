from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from stdnum import iso11649

from onerater.billing import runs
from onerater.billing.preview import preview_next_invoice, preview_run
from onerater.changes.holds import hold_subscription, release_subscription
from onerater.errors import InvalidInputError, RefusedError
from onerater.invoices.numbering import NewSeries, start_series
from onerater.subscriptions.customers import update_customer
from tests.books import at, plan

FREE_THOUSAND = 'model = "graduated", tiers = [{up_to = 1000, price = "0"}, {price = "0.01"}]'


def test_seats_in_advance_and_usage_in_arrears_share_one_invoice(books):
    tiers = '[{up_to = 1000, price = "0"}, {price = "0.01", flat = "5.00"}]'
    books.catalog(
        plan(seat_price="8.00", envelopes=f'model = "graduated", tiers = {tiers}'), tax=19
    )
    books.subscribe(seats=10)
    books.use(1200, "2026-04-03T10:00:00Z")
    books.sweep("2026-05-01")

    first, second = books.invoices()
    assert (first.number, first.total) == ("INV-000001", "95.20")
    assert (second.subtotal, second.tax, second.total) == ("87.00", "16.53", "103.53")
    assert (second.status, second.amount_due) == ("open", "103.53")
    assert iso11649.is_valid(second.reference)
    assert [(x.kind, x.rater, x.quantity, x.amount, x.period_start) for x in second.lines] == [
        ("subscription", "onerater", "10", "80.00", at("2026-05-01")),
        ("usage", "onerater", "1200", "7.00", at("2026-04-01")),
    ]


def test_sweeps_that_start_together_raise_each_invoice_once(books):
    books.catalog(plan(envelopes="0.10"))
    for number in range(20):
        books.subscribe(f"s{number}", f"c{number}")
        books.use(60, "2026-04-02", customer=f"c{number}")
    books.move_to("2026-05-01")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: books.sweep(), range(4)))

    assert sum(result.invoices for result in results) == 40
    assert sorted(i.number for i in books.invoices()) == [f"INV-{n:06}" for n in range(1, 41)]
    assert books.amounts("usage") == ["6.00"] * 20


def test_a_late_first_sweep_raises_one_invoice_for_each_boundary(books):
    books.catalog()
    books.subscribe(start="2026-01-31")
    books.sweep("2026-05-01")

    assert books.totals() == ["10.00"] * 4
    starts = ["2026-01-31", "2026-02-28", "2026-03-31", "2026-04-30"]
    assert [line.period_start for line in books.lines()] == list(map(at, starts))


def test_catching_up_on_years_takes_several_batches(books):
    books.catalog()
    books.subscribe(start="2023-04-01")
    assert books.sweep("2026-04-01").invoices == 37
    assert books.sweep().invoices == 0


def test_the_sweep_never_selects_what_stripe_bills(books):
    books.catalog()
    books.subscribe()
    books.sql("UPDATE subscriptions SET stripe_sub_id = 'sub_1'")
    result = books.sweep("2026-06-01")
    assert (result.invoices, result.set_aside) == (0, [])
    assert books.sql("SELECT set_aside FROM subscriptions") == [(None,)]


def test_only_a_dry_run_may_look_ahead(books):
    books.catalog()
    books.subscribe()
    with pytest.raises(InvalidInputError, match="future"):
        books.sweep(until=at("2026-05-01"))
    assert preview_run(books.engine, at("2026-05-01")).totals == {"EUR": "20.00"}
    assert books.invoices() == []


def test_a_dry_run_matches_the_run(books):
    books.catalog(plan(envelopes="0.013", gigabytes="0.07"), tax=19)
    for name in "abc":
        books.subscribe(name, name, seats=3)
        books.use(777, "2026-04-02", customer=name)
        books.use("3.3", "2026-04-12T01:02:03Z", "gigabytes", name)
    books.sweep("2026-05-01")
    books.use(55, "2026-04-20", customer="b")
    books.move_to("2026-07-01")
    previews, before = [], len(books.invoices())

    first_of_b = preview_next_invoice(books.engine, "b")
    dry = preview_run(books.engine, on_drafted=previews.extend)
    assert dry == books.sweep()
    shared = {"subscription", "subtotal", "tax", "total", "amount_due", "lines"}
    issued = [invoice.model_dump(include=shared) for invoice in books.invoices()[before:]]
    assert [preview.model_dump(include=shared) for preview in previews] == issued
    assert first_of_b.model_dump(include=shared) == issued[1]


def test_a_trial_ends_at_the_same_wall_time_and_its_usage_is_free(books):
    books.catalog()
    books.customer(timezone="America/Los_Angeles")
    books.subscribe(start="2026-03-01T23:30", trial_days=30)
    books.use(500, "2026-03-15")
    assert books.sweep("2026-04-01T06:29:59Z").invoices == 0
    books.sweep("2026-04-01T06:30:00Z")
    assert [(x.kind, x.period_start) for x in books.lines()] == [
        ("subscription", at("2026-03-31T23:30:00-07:00"))
    ]


def test_seats_billed_elsewhere_are_not_billed_again(books):
    books.catalog(plan(seat_price="120", interval="year", envelopes="1"))
    books.move_to("2027-01-02")
    books.subscribe(start="2025-06-15", billed_through="2027-06-15")
    books.use(3, "2026-06-14")
    books.use(5, "2026-06-15")
    assert books.sweep("2027-06-14T23:59:59Z").invoices == 0
    books.sweep("2027-06-15")
    assert books.amounts() == ["120.00", "5.00"]


def test_billed_through_must_be_the_end_of_a_period(books):
    books.catalog()
    with pytest.raises(InvalidInputError, match="nearest ends are 2026-04-01T00:00:00Z and"):
        books.subscribe(start="2026-01-01", billed_through="2026-04-30")


def test_a_yearly_plan_can_bill_usage_monthly(books):
    books.catalog(plan("team", "120", "year", more='usage_interval = "month"', envelopes="1"))
    books.subscribe()
    books.use(2, "2026-04-10")
    books.use(3, "2026-06-10")
    books.sweep("2026-07-01")
    assert books.totals() == ["120.00", "2.00", "3.00"]


def test_late_usage_is_labelled_with_its_own_period_and_price(books):
    books.catalog(plan(envelopes=FREE_THOUSAND))
    books.subscribe()
    books.use(900, "2026-04-10")
    books.move_to("2026-04-20")
    books.catalog(plan(envelopes=FREE_THOUSAND.replace("0.01", "0.05")))
    books.sweep("2026-05-01")
    books.use(300, "2026-04-28")
    books.use(1010, "2026-05-02")
    books.sweep("2026-06-01")

    assert [(x.quantity, x.amount, x.period_start.month) for x in books.lines("usage")] == [
        ("900", "0.00", 4),
        ("300", "2.00", 4),
        ("1010", "0.50", 5),
    ]


@pytest.mark.parametrize(
    ("currency", "price", "seats", "percent", "tax"),
    [
        ("EUR", "1460.50", 1, "25", "365.13"),
        ("EUR", "10.03", 3, "20", "6.02"),
        ("JPY", "677", 1, "10", "68"),
        ("KWD", "12.345", 1, "5", "0.617"),
    ],
)
def test_tax_is_rounded_half_up_once(books, currency, price, seats, percent, tax):
    books.catalog(plan(seat_price=price, currency=currency), tax=percent)
    books.subscribe(seats=seats)
    books.sweep()
    [invoice] = books.invoices()
    assert (invoice.tax, Decimal(invoice.total)) == (tax, Decimal(price) * seats + Decimal(tax))


@pytest.mark.parametrize(
    ("details", "tax"),
    [
        ({}, "1.90"),
        ({"tax_percent": "7"}, "0.70"),
        ({"tax_percent": "0"}, "0.00"),
        ({"tax_category": "reverse_charge", "vat_id": "FR40303265045"}, "0.00"),
        ({"tax_category": "exempt"}, "0.00"),
        ({"tax_category": "out_of_scope"}, "0.00"),
    ],
)
def test_a_customer_s_own_tax_overrides_the_seller_s(books, details, tax):
    books.catalog(tax=19)
    books.customer(**details)
    books.subscribe()
    books.sweep()
    assert books.invoices()[0].tax == tax


def test_the_buyer_is_copied_at_issue(books):
    books.catalog()
    books.customer(name="Old Name")
    books.subscribe()
    books.sweep()
    update_customer(books.engine, "acme", {"name": "New Name"})
    books.sweep("2026-05-01")
    assert [invoice.customer_name for invoice in books.invoices()] == ["Old Name", "New Name"]


def test_a_failing_subscription_is_set_aside_and_leaves_no_gap(books, monkeypatch):
    books.catalog()
    start_series(books.engine, NewSeries(prefix="2026-", next=41, digits=4))
    for name in "abc":
        books.subscribe(name, name)
    issue = runs.issue

    def fail_after_numbering(connection, engine, book, drafts, *more):
        issue(connection, engine, book, drafts, *more)
        if any(draft.subscription == "b" for draft in drafts):
            raise RuntimeError("out of order")

    with monkeypatch.context() as patch:
        patch.setattr(runs, "issue", fail_after_numbering)
        result = books.sweep()
    assert [(s.subscription, s.reason) for s in result.set_aside] == [("b", "out of order")]
    assert books.sweep(unattended=True).set_aside == []
    assert [(i.number, i.customer) for i in books.invoices()] == [
        ("2026-0041", "a"),
        ("2026-0042", "c"),
        ("2026-0043", "b"),
    ]


def test_a_series_cannot_run_into_numbers_already_issued(books):
    books.catalog()
    books.subscribe()
    books.sweep("2026-05-01")
    with pytest.raises(RefusedError, match="INV-000002"):
        start_series(books.engine, NewSeries(prefix="inv/", next=2))
    with pytest.raises(RefusedError, match="different prefixes"):
        start_series(books.engine, NewSeries(prefix="CN-", next=2))


@pytest.mark.parametrize("let_through", ["sweep", "release"])
def test_the_worker_does_not_back_bill_a_careless_import(books, let_through):
    books.catalog()
    books.subscribe("old", "old", start="2026-01-01")
    books.subscribe("new", "new", start="2026-03-02")
    result = books.sweep(unattended=True)
    assert [(s.subscription, s.why) for s in result.set_aside] == [("old", "behind")]
    assert [invoice.customer for invoice in books.invoices()] == ["new"]

    if let_through == "release":
        release_subscription(books.engine, "old")
    assert books.sweep(unattended=let_through == "release").invoices == 4


def test_a_hold_outlasts_any_sweep_and_loses_nothing(books):
    books.catalog()
    books.subscribe()
    hold_subscription(books.engine, "acme-team", "checking the contract")
    assert books.sweep("2026-05-01").invoices == 0
    release_subscription(books.engine, "acme-team")
    assert books.sweep(unattended=True).invoices == 2
