from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import psycopg
import pytest

from onerater.audit.run import audit
from onerater.changes.cancellation import Cancellation, cancel_subscription
from onerater.changes.holds import hold_subscription
from onerater.changes.terms import TermsChange, change_terms
from onerater.early.invoicing import invoice_usage
from onerater.errors import ChangedError, RefusedError
from onerater.previews.confirming import perform, preview
from onerater.receivables.credit_notes import NewCreditNote, issue_credit_note
from onerater.receivables.reissuing import Reissue, reissue_invoice
from onerater.reports.report import AsOf
from onerater.reports.unbilled import unbilled_usage
from onerater.usage.corrections import void_events
from onerater.usage.so_far import usage_so_far
from tests.books import METERS, plan
from tests.early.shorthand import TIERS, agree, amounts, early
from tests.guards.shorthand import dry_run
from tests.prepaid.shorthand import assert_sound, correct, grant, remaining

VOLUME = 'model = "volume", tiers = [{up_to = 1000, price = "0.10"}, {price = "0.05"}]'


def usage(books):
    return [(line.type, line.amount) for line in books.lines("usage")]


@pytest.fixture
def running(books):
    books.catalog(plan(envelopes="1.00"), tax="19")
    agree(books)
    books.use(600, "2026-04-05")
    books.move_to("2026-04-10")
    return books


def test_the_allowance_and_tiers_count_over_the_whole_period(books):
    books.catalog(plan(envelopes=TIERS))
    agree(books)
    books.use(90, "2026-04-02")
    assert early(books, "2026-04-03").issued == []
    books.use(215, "2026-04-05")
    assert early(books, "2026-04-10").issued == ["INV-000002"]
    assert early(books).lines == []
    books.use(400, "2026-04-08")
    books.use(1000, "2026-04-25")
    early(books, "2026-04-20")
    assert_sound(books)
    assert audit(books.engine).events.billed == 3
    assert usage_so_far(books.engine, "acme-team").amount == "7.00"
    books.sweep("2026-05-01")
    books.use(100, "2026-04-30")
    books.sweep("2026-06-01")
    assert usage(books) == [
        *(("early_usage", "2.67"), ("early_usage", "4.57")),
        *(("usage", "7.00"), ("late_usage", "0.70")),
    ]
    assert [line.description for line in books.lines("usage")[1:3]] == [
        "envelopes (billed early)",
        "envelopes (less what was billed early)",
    ]
    assert_sound(books)


TERMS = [
    'discounts = [{percent = "17", on = "all"}]\nminimum = {amount = "90.00"}',
    'discounts = [{amount = "14.00", on = "all"}]',
    'minimum = {amount = "99.00", counts = "all"}\nprepaid = {amount = "7.00"}',
    'discounts = [{percent = "50", on = "usage"}]\n[[phases]]\nstart = 2026-04-12\ndiscounts = []\n'
    "usage.envelopes = {included = 900}",
    'minimum = {amount = "300.00", per = "phase"}\n[[phases]]\nstart = 2026-05-01\nseats = 2',
]


@pytest.mark.parametrize("terms", TERMS)
def test_the_total_is_that_of_a_twin_that_is_never_invoiced_early(books, terms):
    rates = 'model = "unit", price = "0.011", '
    rates += 'rates = [{where = {to = "DE"}, model = "unit", price = "0.3"}]'
    prices = dict.fromkeys(("senders", "mailboxes", "domains", "gigabytes"), "0.37")
    meters = METERS.replace('"count" }', '"count", dimensions = ["to"] }')
    books.catalog(plan(envelopes=TIERS, calls=rates, **prices), meters=meters)
    agree(books, terms)
    agree(books, terms, 'subscription = "twin"\ncustomer = "twin"')
    for day, level in ((3, 7), (9, 31), (17, 2), (28, 11)):
        for customer in ("acme", "twin"):
            time = f"2026-04-{day:02}"
            books.use(333, time, customer=customer)
            books.use(1, time, "calls", customer, properties={"to": "DE" if day % 2 else "FR"})
            for meter in prices:
                books.use(level, time, meter, customer)
        assert early(books, f"2026-04-{day + 1:02}T07:00:00Z").issued
        if day == 17:
            assert_sound(books)
    assert "shortfall" not in dict(usage(books))
    books.sweep("2026-05-01")
    assert books.billed(customer="acme") == books.billed(customer="twin")
    assert "late_usage" not in dict(usage(books))
    assert_sound(books)


def test_a_discount_and_credit_apply_early_and_the_shortfall_at_the_end(books):
    books.catalog(plan(envelopes="1.00"), tax="19")
    agree(books, 'discounts = [{percent = "20", on = "usage"}]\nminimum = {amount = "2000.00"}')
    grant(books, "500")
    books.use(1000, "2026-04-05")
    done = early(books, "2026-04-10")
    assert amounts(done.lines) == ["1000.00", "-200.00", "-500.00"]
    assert (done.amount, done.invoices[0].total) == ("300.00", "357.00")
    assert amounts(done.left_to_period_end) == ["1200.00"]
    assert_sound(books)
    books.use(1400, "2026-04-15")
    books.sweep("2026-05-01")
    assert books.amounts("usage")[3:] == ["1400.00", "-280.00", "80.00"]
    assert_sound(books)


def test_what_may_yet_get_cheaper_waits(books):
    books.catalog(plan(envelopes=VOLUME, domains="1.00"))
    agree(books)
    books.use(9, "2026-04-02", "domains")
    books.use(400, "2026-04-02")
    assert amounts(early(books, "2026-04-03").lines) == ["40.00"]
    books.use(500, "2026-04-04")
    waits = early(books, "2026-04-05")
    assert (waits.lines, amounts(waits.left_to_period_end)) == ([], ["9.00", "50.00"])
    books.use(300, "2026-04-06")
    assert amounts(early(books, "2026-04-07").lines) == ["20.00"]
    assert_sound(books)


def test_the_end_gives_back_what_was_corrected(running):
    early(running)
    void_events(running.engine, "acme", ["e0001"], "a mistake")
    running.use(100, "2026-04-06")
    assert early(running, "2026-04-12").lines == []
    assert_sound(running)
    running.sweep("2026-05-01")
    assert usage(running) == [("early_usage", "600.00"), ("usage_correction", "-500.00")]
    assert sum(map(Decimal, running.totals())) == Decimal("142.80")
    assert_sound(running)


def test_the_end_returns_credit_that_was_drawn_early(running):
    grant(running, "1000")
    early(running)
    correct(running, "e0001", 100, "2026-04-06")
    running.sweep("2026-05-01")
    assert (remaining(running), running.billed("usage")) == (["900.00"], 0)
    assert_sound(running)


@pytest.mark.parametrize("how", ["credited", "reissued"])
def test_what_was_credited_or_reissued_is_neither_billed_nor_given_back_again(running, how):
    [number] = early(running).issued
    if how == "credited":
        issue_credit_note(running.engine, number, NewCreditNote(amount="500"))
    else:
        reissue_invoice(running.engine, number, Reissue())
    assert early(running, "2026-04-11").lines == []
    correct(running, "e0001", 100, "2026-04-06")
    running.sweep("2026-05-01")
    assert sum(map(Decimal, running.totals())) == Decimal("142.80")
    assert_sound(running)


def test_a_cancellation_bills_the_rest_and_cannot_reach_behind_it(running):
    early(running)
    with pytest.raises(RefusedError, match="settled up to 2026-04-10"):
        cancel_subscription(running.engine, "acme-team", Cancellation(when="2026-04-01"))
    running.use(50, "2026-04-11")
    running.move_to("2026-04-12")
    cancel_subscription(running.engine, "acme-team", Cancellation(when="now"))
    assert usage(running) == [("early_usage", "600.00"), ("usage", "50.00")]
    assert_sound(running)
    with pytest.raises(RefusedError, match="has ended"):
        early(running)


def test_a_plan_that_reprices_the_period_gives_back_the_difference(books):
    books.catalog(
        plan(envelopes="1.00"), plan("big", more='on_plan_change = "reprice"', envelopes="0.10")
    )
    books.subscribe()
    books.use(600, "2026-04-05")
    assert len(early(books, "2026-04-10").issued) == 2, "the first fees were due too"
    change_terms(books.engine, "acme-team", TermsChange(plan="big"))
    books.use(400, "2026-04-15")
    assert early(books, "2026-04-20").lines == []
    books.sweep("2026-05-01")
    assert books.billed("usage") == 100
    assert_sound(books)


def test_a_trial_has_nothing_and_a_hold_is_refused(books):
    books.catalog()
    books.subscribe(trial_days=14)
    books.use(600, "2026-04-05")
    assert early(books, "2026-04-10").lines == []
    hold_subscription(books.engine, "acme-team", "a dispute")
    with pytest.raises(RefusedError, match="a dispute"):
        early(books)


def test_a_confirmed_preview_bills_what_it_showed_or_nothing(running):
    def operation(engine):
        return invoice_usage(engine, "acme-team")

    first, second = preview(running.engine, operation), preview(running.engine, operation)
    assert (first.result.invoices[0].total, usage(running)) == ("714.00", [])
    running.use(5, "2026-04-09")
    running.move_to("2026-04-10T00:05:00Z")
    done, _ = perform(running.engine, operation, is_preview=False, confirmation=first.confirmation)
    assert (done.amount, amounts(done.left_to_period_end)) == ("600.00", ["5.00"])
    with pytest.raises(ChangedError):
        perform(running.engine, operation, is_preview=False, confirmation=second.confirmation)


def test_requests_and_a_sweep_at_once_bill_nothing_twice(running):
    def racing(time):
        with ThreadPoolExecutor(4) as pool:
            running.move_to(time)
            jobs = [pool.submit(early, running) for _ in range(3)] + [pool.submit(running.sweep)]
        for job in jobs:
            job.result()

    racing("2026-04-10")
    running.use(50, "2026-04-20")
    running.use(7, "2026-05-01")
    racing("2026-05-02")
    assert running.amounts("usage") == ["600.00", "50.00", "7.00"]
    assert_sound(running)


@pytest.mark.parametrize("credit", [None, "650"])
def test_the_unbilled_report_leaves_out_what_was_invoiced_by_its_day(running, credit):
    def unbilled(day):
        report = unbilled_usage(running.engine, AsOf(as_of=date(2026, 4, day)))
        return sum(Decimal(row.amount) for row in report.totals)

    if credit:
        grant(running, credit)
    early(running)
    running.use(70, "2026-04-12")
    running.use(8, "2026-04-22")
    for then in (lambda: early(running, "2026-04-25"), lambda: running.sweep("2026-05-02")):
        then()
        expected = [0, 0, 20, 0] if credit else [600, 0, 70, 0]
        assert [unbilled(day) for day in (9, 10, 15, 25)] == expected


def test_the_audit_catches_a_wrong_early_amount(running):
    early(running)
    running.sql(
        "SET session_replication_role = replica; UPDATE events SET value = 500;"
        " RESET session_replication_role"
    )
    [violation] = audit(running.engine).violations
    assert "600.00 EUR early" in violation.cause and "costs 500.00" in violation.cause


@pytest.mark.parametrize("timing, start", [(None, "04-01"), ("early", "04-02")])
def test_the_schema_refuses_a_measurement_of_no_period(running, timing, start):
    early(running)
    with pytest.raises(psycopg.IntegrityError, match="must be of a closed period"):
        running.sql(
            "INSERT INTO measurements (id, subscription, meter, period_start, period_end, part,"
            " quantity, amount, currency, rated_at, timing) VALUES (gen_random_uuid(), 'acme-team',"
            " 'calls', %s, '2026-04-09Z', 1, 1, 1, 'EUR', now(), %s)",
            [f"2026-{start}Z", timing],
        )


def test_the_audit_catches_a_wrong_early_discount(books):
    books.catalog(plan(envelopes="1.00"))
    agree(books, 'discounts = [{percent = "20", on = "usage"}]')
    books.use(600, "2026-04-05")
    early(books, "2026-04-10")
    books.sql(
        "SET session_replication_role = replica;"
        " UPDATE measurements SET amount = -100 WHERE stage = 'discount';"
        " RESET session_replication_role"
    )
    assert any("it is -120.00" in each.cause for each in audit(books.engine).violations)


def test_a_replay_prices_the_whole_period(running):
    early(running)
    running.use(50, "2026-04-20")
    running.sweep("2026-05-01")
    [row] = dry_run(running, plan(envelopes="2.00")).replay.differences
    assert (row.before, row.after) == ("660.00", "1310.00")
