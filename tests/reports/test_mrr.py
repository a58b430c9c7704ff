"""MRR, worked by hand. A seat of `team` is 10.00 a month."""

import pytest

from onerater.changes.cancellation import Cancellation, cancel_subscription
from onerater.changes.terms import TermsChange, change_terms
from onerater.moves.from_stripe import move_from_stripe
from onerater.moves.to_stripe import move_to_stripe
from onerater.reports.mrr.movement import mrr_movement
from onerater.reports.report import Between
from onerater.repricing.agreements.deciding import PriceAgreement, negotiate_price
from onerater.subscriptions.customers import update_customer
from tests.books import plan
from tests.closing.shorthand import close_regardless, reopen
from tests.reports.rendering import table
from tests.stripe.test_add_ons import SSO, add_sso
from tests.stripe.test_move_differences import coupon

MOVES = "opening new expansion contraction churn reactivation closing"
COUNTS = """
    opening_customers new_customers churned_customers reactivated_customers closing_customers
    customer_churn_percent mrr_churn_percent net_mrr_churn_percent
"""
PLANS = (plan(), plan("yearly", "100.00", "year"), plan("quarterly", "45.00", "quarter"), SSO)


def report(books, first="2026-04-01"):
    return mrr_movement(books.engine, Between(first_day=first))


def moves(books, first="2026-04-01"):
    return [row.replace(".00", "") for row in table(report(books, first).rows, MOVES)]


def closings(books):
    return table(report(books).rows, "closing")


def cancel(books, name, when="now"):
    cancel_subscription(books.engine, name, Cancellation(when=when))


def test_each_customer_moves_by_all_their_subscriptions_together(books):
    books.catalog(*PLANS, tax="19")
    for name in ("grows", "shrinks", "leaves", "swaps"):
        books.subscribe(name, name, seats=5)
    books.sweep("2026-04-01"), cancel(books, "leaves", "period_end")
    books.sweep("2026-05-10")
    change_terms(books.engine, "grows", TermsChange(seats=8))
    change_terms(books.engine, "shrinks", TermsChange(seats=4))
    cancel(books, "swaps"), books.subscribe("other", "swaps", start="2026-05-10", seats=5)
    books.sweep("2026-07-05"), books.subscribe("back", "leaves", start="2026-07-05", seats=2)
    assert moves(books) == [
        "0 200 0 0 0 0 200",
        "200 0 30 -10 -50 0 170",
        "170 0 0 0 0 0 170",
        "170 0 0 0 0 20 190",
    ]
    whole = report(books)
    assert table([whole.rows[1], *whole.totals], COUNTS) == [
        "4 0 1 0 3 25.00 30.00 15.00",
        "0 4 1 1 4 None None None",
    ]
    assert moves(books, "2026-07-03") == ["170 0 0 0 0 20 190"]


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ({"plan": "yearly", "seats": 2}, ["16.67", "16.67"]),
        ({"plan": "quarterly"}, ["15.00", "15.00"]),
        ({"addons": {"sso": 2}}, ["310.00", "310.00"]),
        ({"trial_days": 35}, ["10.00"]),
        ({"fees_in_arrears": True}, ["10.00", "10.00"]),
        ({"start": "2026-04-20", "bill_on_first_of_month": True}, ["10.00", "10.00"]),
        ({"plan": "yearly", "billed_through": "2027-04-01"}, ["8.33", "8.33"]),
    ],
)
def test_it_is_a_months_share_of_a_whole_periods_fees(books, terms, expected):
    books.catalog(*PLANS)
    books.subscribe(**terms), books.move_to("2026-05-20")
    assert closings(books) == expected


def test_phases_discounts_and_pauses_count_from_their_day(books):
    books.catalog(*PLANS)
    books.contract("""
        pauses = [{ start = 2026-06-15, end = 2026-07-15 }]
        [[phases]]
        start = 2026-04-01
        plan = "team"
        seats = 10
        seat_price = "8.00"
        discounts = [{ percent = "25", on = "fees" }, { amount = "5.00", on = "all" }]
        [[phases]]
        start = 2026-05-20
        discounts = []
    """)
    books.move_to("2026-07-20")
    assert moves(books) == [
        "0 55 0 0 0 0 55",
        "55 0 25 0 0 0 80",
        "80 0 0 0 -80 0 0",
        "0 0 0 0 0 80 80",
    ]


def test_a_new_price_counts_from_each_subscriptions_next_period(books):
    books.catalog(plan())
    for name, start in (("first", "2026-04-01"), ("late", "2026-04-25"), ("agreed", "2026-04-25")):
        books.subscribe(name, name, start=start)
    negotiate_price(books.engine, "agreed", PriceAgreement(plan="team", seat_price="7"))
    books.sweep("2026-05-20"), books.catalog(plan(seat_price="12.00"))
    assert closings(books) == ["27.00", "27.00"]
    books.move_to("2026-06-01")
    assert closings(books) == ["27.00", "29.00", "31.00"]


def test_stripes_are_what_it_invoices_and_a_change_counts_before_its_invoice(stripe_books):
    books = stripe_books
    books.catalog(plan(seat_price="8.00"), SSO), books.sim.create_price(15_000, id="price_sso")
    ours = books.subscribe_in_stripe(seats=4, discounts=[{"coupon": coupon(books, percent_off=10)}])
    books.subscribe_in_stripe("trial", "trial", trial_period_days=40)
    books.move_to("2026-05-20"), books.change_in_stripe(ours, seats=5)
    books.move_to("2026-06-20"), add_sso(books, ours, 1)
    books.move_to("2026-08-20"), books.cancel_in_stripe(ours)
    may, _, july, august = table(report(books, "2026-05-01").rows, MOVES)
    assert may == "36.00 10.00 9.00 0.00 0.00 0.00 55.00"
    assert july.endswith(" 190.00")
    assert august == "190.00 0.00 0.00 0.00 -180.00 0.00 10.00"


def test_a_move_between_raters_is_no_movement(stripe_books):
    books = stripe_books
    books.catalog(plan())
    phase = 'start = 2026-04-01\nplan = "team"\nseats = 10\nseat_price = "7.00"'
    books.contract(f"[[phases]]\n{phase}"), books.sweep(), books.move_to("2026-04-12")
    update_customer(books.engine, "acme", {"stripe_customer_id": books.sim.create_customer()})
    for move, times in (
        (move_to_stripe, ["2026-04-20", "2026-05-01T00:00:01Z", "2026-06-10"]),
        (move_from_stripe, ["2026-06-20", "2026-07-01T00:00:01Z", "2026-08-10"]),
    ):
        move(books.engine, "acme-team")
        for time in times:
            books.is_deaf = "T" in time
            for step in (books.move_to, books.work):
                step(time)
                assert set(moves(books)[1:]) <= {"70 0 0 0 0 0 70"}, time
                assert len(moves(books)) == int(time[5:7]) - 3
            books.sweep()
    assert {invoice.issuer for invoice in books.invoices()} == {"onerater", "stripe"}


def test_what_is_backdated_into_a_closed_month_moves_the_first_open_one(books):
    books.catalog(plan())
    books.subscribe(), books.subscribe("gone", "gone"), books.move_to("2026-05-10")
    cancel(books, "gone"), books.move_to("2026-06-10")
    close_regardless(books, "2026-06-05")
    books.subscribe("late", "late", start="2026-03-01", seats=3)
    books.subscribe("back", "gone", start="2026-06-10", seats=2)
    closed = ["0 20 0 0 0 0 20", "20 0 0 0 -10 0 10"]
    assert moves(books, "2026-01-01") == [*closed, "10 30 0 0 0 20 60"]
    reopen(books, "2026-05-01")
    reopened = [closed[0], "20 30 0 0 -10 0 40", "40 0 0 0 0 20 60"]
    assert moves(books) == reopened
    close_regardless(books, "2026-05-31")
    assert moves(books) == reopened
    # March stays closed, and it was closed before any subscription began.
    reopen(books, "2026-04-01")
    assert moves(books, "2026-01-01")[0] == "0 50 0 0 0 0 50"
