"""Each unit is priced by the plan in force when it was used."""

from decimal import Decimal

import pytest

from onerater.audit.run import audit
from onerater.changes.terms import TermsChange, change_terms
from onerater.explain.lines import explain_invoice
from onerater.reports.report import AsOf
from onerater.reports.unbilled import unbilled_usage
from onerater.usage.corrections import replace_event, void_events
from onerater.usage.so_far import usage_so_far
from onerater.usage.tallying import tally_subscription
from tests.books import plan

SMALL = 'model = "unit", price = "0.001", included = 50000'
LARGE = 'model = "unit", price = "0.001", included = 1000000'
REPRICE = 'on_plan_change = "reprice"'
METERS = ("envelopes", "calls", "senders", "mailboxes", "domains", "gigabytes")


def start(books, first, second, more=""):
    books.catalog(plan("first", None, **first), plan("second", None, more=more, **second))
    books.subscribe(plan="first")


def change(books, time, **terms):
    books.move_to(time)
    change_terms(books.engine, "acme-team", TermsChange(**terms))


def checked(books):
    """What was billed for usage, once the audit and every explanation agree with it."""
    assert audit(books.engine).violations == []
    for invoice in books.invoices():
        for line in explain_invoice(books.engine, invoice.number).lines:
            assert line.agrees, line.verdict
            assert sum(Decimal(step.amount) for step in line.steps) == Decimal(line.line.amount)
    return books.amounts("usage")


@pytest.mark.parametrize(
    ("first", "second", "more", "before", "after", "billed"),
    [
        (SMALL, LARGE, "", 900_000, 50_000, "850.00"),
        (LARGE, SMALL, "", 900_000, 10_000, "10.00"),
        (SMALL, LARGE, "", 610_000, 0, "560.00"),
        (LARGE, SMALL, "", 610_000, 0, "0.00"),
        (SMALL, LARGE, REPRICE, 900_000, 50_000, "0.00"),
        (LARGE, SMALL, REPRICE, 900_000, 10_000, "860.00"),
    ],
)
def test_a_change_on_the_last_day_leaves_earlier_usage_at_its_price(
    books, first, second, more, before, after, billed
):
    start(books, {"envelopes": first}, {"envelopes": second}, more)
    books.use(before, "2026-04-05")
    change(books, "2026-04-30", plan="second")
    books.use(after, "2026-04-30")
    tally_subscription(books.engine, "acme-team")
    assert usage_so_far(books.engine, "acme-team").amount == billed
    unbilled = unbilled_usage(books.engine, AsOf()).rows
    assert sum(Decimal(row.amount) for row in unbilled) == Decimal(billed)
    books.sweep("2026-05-01")
    assert checked(books) == [billed]


def test_each_aggregation_is_split_at_its_running_total_as_events_come_and_go(books):
    start(books, dict.fromkeys(METERS, "1"), dict.fromkeys(METERS, "10"))
    change(books, "2026-04-16", plan="second")

    def billed_for_april():
        lines = [line for line in books.lines("usage") if line.period_start.month == 4]
        return [sum(Decimal(x.amount) for x in lines if x.meter == meter) for meter in METERS]

    for meter in METERS:
        for value, day in [(6, "01"), (12, "16"), (6, "26")]:
            books.use(value, f"2026-04-{day}", meter, id=f"{meter}-{day}")
    books.sweep("2026-05-01")
    assert billed_for_april() == [6 + 180, 1 + 20, 1 + 10, 6 + 60, 60, 3 + 50]
    for meter in METERS:
        books.use(18, "2026-04-11", meter)
    books.sweep("2026-06-01")
    assert billed_for_april() == [24 + 180, 2 + 20, 2 + 10, 18, 60, 5 + 50]
    void_events(books.engine, "acme", [f"{meter}-01" for meter in METERS], "test traffic")
    books.sweep("2026-07-01")
    assert billed_for_april() == [18 + 180, 1 + 20, 1 + 20, 18, 60, 3 + 50]
    checked(books)


def test_usage_so_far_reads_each_part_from_its_own_tally(books):
    start(books, dict.fromkeys(METERS, "1"), dict.fromkeys(METERS, "10"))
    change(books, "2026-04-16", plan="second")
    for meter in METERS:
        for value, day in [(6, "01"), (3, "11"), (12, "16")]:
            books.use(value, f"2026-04-{day}", meter)
    counted = usage_so_far(books.engine, "acme-team")
    tally_subscription(books.engine, "acme-team", readings_left_out=0)
    assert usage_so_far(books.engine, "acme-team") == counted
    books.sql(
        "UPDATE usage_tallies SET total = total + 1 WHERE meter = 'calls' AND cut < 'infinity'"
    )
    assert Decimal(usage_so_far(books.engine, "acme-team").amount) == Decimal(counted.amount) - 9


def test_an_event_moved_across_the_change_is_priced_again(books):
    start(books, {"envelopes": "1"}, {"envelopes": "3"})
    change(books, "2026-04-16", plan="second")
    books.use(10, "2026-04-02", id="e1")
    books.sweep("2026-05-01")
    replace_event(books.engine, "acme", "e1", {"time": "2026-04-20"}, "wrong day")
    books.sweep("2026-06-01")
    assert checked(books) == ["10.00", "20.00"]


def test_no_part_is_below_zero_and_a_change_of_seats_makes_no_part(books):
    volume = 'model = "volume", tiers = [{up_to = 100, price = "1"}, {price = "0.1"}]'
    start(books, {"envelopes": volume}, {"envelopes": volume})
    for month, terms in [("04", {"seats": 5}), ("05", {"plan": "second"})]:
        books.use(100, f"2026-{month}-02")
        change(books, f"2026-{month}-16", **terms)
        books.use(100, f"2026-{month}-20")
    books.sweep("2026-06-01")
    assert checked(books) == ["20.00", "100.00"]
    [line] = explain_invoice(books.engine, books.invoices()[-1].number).lines
    assert [(step.label, step.amount) for step in line.steps] == [
        ("first: Up to 100", "100.00"),
        ("second: Over 100", "20.00"),
        ("second: Less the first 100, used before the change", "-100.00"),
        ("second: Raised to zero", "80.00"),
    ]


def test_parts_are_rounded_together_and_a_plan_may_return(books):
    start(books, {"envelopes": "0.004"}, {"envelopes": "0.003"})
    for day, name in [("10", "second"), ("20", "first")]:
        change(books, f"2026-04-{day}", plan=name)
    for day in ("05", "15", "25"):
        books.use(1, f"2026-04-{day}")
    books.sweep("2026-05-01")
    assert checked(books) == ["0.01"]


@pytest.mark.parametrize(("more", "billed"), [("", ["1.00", "5.00"]), (REPRICE, ["2.00", "15.00"])])
def test_a_plan_without_a_price_for_the_meter_charges_nothing(books, more, billed):
    start(books, {"calls": "1"}, {"envelopes": "1"}, more)
    for value, day in [(10, "05"), (5, "25")]:
        books.use(value, f"2026-04-{day}")
        books.use(None, f"2026-04-{day}", "calls")
    change(books, "2026-04-16", plan="second")
    change(books, "2026-04-20", seats=3)
    books.sweep("2026-05-01")
    assert checked(books) == billed


def test_the_audit_names_a_period_priced_wholly_by_the_last_plan(books):
    start(books, {"envelopes": SMALL}, {"envelopes": LARGE})
    books.use(610_000, "2026-04-05")
    change(books, "2026-04-30", plan="second")
    books.sql("UPDATE subscriptions SET reprices_through = '2026-04-01'")
    books.sweep("2026-05-01")
    assert checked(books) == ["0.00"]
    books.sql("UPDATE subscriptions SET reprices_through = NULL")
    [violation] = audit(books.engine).violations
    assert (violation.kind, violation.amount) == ("audit_usage_price", "560.00")
