"""A move carries add-ons, base fees, prices and discounts both ways, and usage terms go on."""

import pytest

from onerater.audit.derived_findings import refresh_findings
from onerater.changes.terms import TermsChange, change_terms
from onerater.errors import RefusedError, UnavailableError
from onerater.moves.from_stripe import move_from_stripe
from onerater.moves.requests import MoveFromStripe, MoveToStripe
from onerater.moves.to_stripe import move_to_stripe
from onerater.repricing.agreements.deciding import PriceAgreement, negotiate_price
from onerater.sandbox.simulator import Fault
from onerater.stripe.handover.reoffer import reoffer_usage
from onerater.subscriptions.contract_views import get_contract
from tests.books import plan
from tests.guards.test_kept_prices import keep
from tests.prepaid.shorthand import grant, remaining
from tests.stripe.test_add_ons import SSO, add_sso, has
from tests.stripe.test_move_differences import coupon, names, previewed
from tests.stripe.test_moves import NAME, billed, run_to
from tests.stripe_books import either_way

WITH_BASE = plan(envelopes="1.00", more='base_price = "49.00"\ndiscountable = true')
AGREED = """
seats = 20
seat_price = "7.00"
addons = { sso = 2 }
addon_prices = { sso = "120.00" }
discounts = [{ percent = "12.5", on = "all" }, { amount = "25.00", on = "fees" }]
"""


@pytest.fixture
def books(stripe_books):
    stripe_books.sim.create_price(15_000, id="price_sso")
    stripe_books.catalog(WITH_BASE, SSO)
    return stripe_books


def signed(books, phase="", head="", **customer):
    """It is 12 April, and Stripe has a card."""
    card = books.sim.create_customer(address={"country": "DE"})
    books.customer(stripe_customer_id=card, **customer)
    books.contract(f'{head}\n[[phases]]\nstart = 2026-04-01\nplan = "team"\n{phase}')
    books.sweep()
    books.move_to("2026-04-12")


def totals(move):
    return move.before.total, move.after.total, names(move)


@either_way
@pytest.mark.parametrize("automatic_tax", [False, True])
def test_a_contract_costs_the_same_there_and_back(books, automatic_tax):
    books.catalog(WITH_BASE, SSO, tax="20")
    signed(books, AGREED + 'minimum = { amount = "100.00" }', country="DE")
    grant(books, "200")
    request = MoveToStripe(automatic_tax=automatic_tax)
    # (49 + 140 + 240) less 12.5%, less 25, is 350.37.
    assert totals(previewed(books, move_to_stripe, request)) == ("420.44", "420.44", [])
    assert books.sim.calls["POST /v1/plans"] == books.sim.calls["POST /v1/coupons"] == 0
    move_to_stripe(books.engine, NAME, request)
    books.use(160, "2026-04-12")
    run_to(books, "2026-05-02")
    assert has(books)[:3] == ("team", 20, {"sso": 2})
    assert names(move_from_stripe(books.engine, NAME)) == []
    run_to(books, "2026-06-02")
    run_to(books, "2026-07-02")
    # The grant pays April's 140, and 60 of May's shortfall.
    assert billed(books) == [
        ("onerater", "420.44"),
        ("stripe", "420.44"),
        ("onerater", "468.44"),
        ("onerater", "540.44"),
    ]
    assert (has(books)[:3], remaining(books)) == (("team", 20, {"sso": 2}), ["0.00"])
    books.assert_sound()


def test_an_amount_off_all_comes_off_stripes_fees_first(books):
    books.catalog(plan(envelopes="1.00"))
    signed(books, 'seats = 6\ndiscounts = [{ amount = "100.00", on = "all" }]')
    move_to_stripe(books.engine, NAME)
    run_to(books, "2026-05-02")
    books.use(70, "2026-05-02")
    run_to(books, "2026-06-02")
    assert (billed(books), books.amounts("usage")) == ([("stripe", "30.00")], ["30.00", "0.00"])
    books.assert_sound()


@pytest.mark.parametrize("seats", [1, 4])
def test_a_plan_that_has_only_a_base_fee_moves_with_its_seats(books, seats):
    books.catalog(plan(seat_price=None, more='base_price = "10.00"'))
    signed(books, f"seats = {seats}")
    move_to_stripe(books.engine, NAME)
    run_to(books, "2026-05-02")
    move_from_stripe(books.engine, NAME)
    run_to(books, "2026-06-02")
    assert [total for _, total in billed(books)] == ["10.00"] * 3
    assert (has(books)[1], books.lines()[-1].type) == (seats, "base_fee")


def test_a_price_whose_making_was_not_answered_is_found_the_next_time(books):
    signed(books, AGREED)
    books.sim.fail_next(Fault("server_error", "full"), "POST", "/v1/plans")
    with pytest.raises(UnavailableError):
        move_to_stripe(books.engine, NAME)
    assert move_to_stripe(books.engine, NAME).state == "done"
    assert books.sim.calls["POST /v1/plans"] == 3
    run_to(books, "2026-05-02")
    assert billed(books) == [("onerater", "350.37"), ("stripe", "350.37")]


def test_stripes_own_add_on_price_and_lasting_coupon_come_back_as_they_are(books):
    books.catalog(plan(more='base_price = "49.00"'), SSO.replace('"150.00"', '"180.00"'))
    discounts = [{"coupon": coupon(books, percent_off=10)}]
    add_sso(books, books.subscribe_in_stripe(seats=3, discounts=discounts))
    assert totals(move_from_stripe(books.engine, NAME)) == ("297.00", "297.00", [])
    run_to(books, "2026-05-02")
    assert books.amounts(issuer="onerater") == ["30.00", "300.00", "-33.00"]
    books.assert_sound()


@pytest.mark.parametrize(
    ("off", "after", "differences"),
    [
        ({"percent_off": 25}, "27.00", []),
        ({"amount_off": 900, "currency": "eur"}, "25.20", ["coupon"]),
    ],
)
def test_a_price_that_includes_tax_comes_back_net_under_a_coupon(books, off, after, differences):
    books.sim.create_price(1200, id="price_gross")
    books.catalog(plan(seat_price="11.00").replace("price_team", "price_gross"), tax="20")
    rate = {"display_name": "VAT", "percentage": 20, "inclusive": True}
    books.subscribe_in_stripe(
        items=[{"price": "price_gross", "quantity": 3}],
        default_tax_rates=[books.in_stripe("POST", "/v1/tax_rates", **rate)["id"]],
        discounts=[{"coupon": coupon(books, **off)}],
    )
    assert totals(previewed(books, move_from_stripe)) == ("27.00", after, differences)


def test_a_coupon_that_is_removed_meanwhile_calls_the_move_off(books):
    books.catalog(plan())
    stripe_id = books.subscribe_in_stripe(discounts=[{"coupon": coupon(books, percent_off=10)}])
    move_from_stripe(books.engine, NAME)
    books.change_in_stripe(stripe_id, discounts="")
    books.work()
    run_to(books, "2026-05-02")
    assert billed(books) == [("stripe", "9.00"), ("stripe", "10.00")]
    assert "called off" in books.findings()["stripe_move_failed"].cause


def test_a_coupon_that_ends_or_also_comes_off_usage_is_a_difference(books):
    stripe_id = books.subscribe_in_stripe(discounts=[{"coupon": coupon(books, percent_off=10)}])
    assert "off usage too" in previewed(books, move_from_stripe).differences[0].description
    for_a_year = {"duration": "repeating", "duration_in_months": 12, "percent_off": 50}
    ending = books.sim.request("POST", "/v1/coupons", **for_a_year)["id"]
    books.change_in_stripe(stripe_id, discounts=[{"coupon": ending}])
    assert totals(previewed(books, move_from_stripe)) == ("5.00", "10.00", ["coupon"])


@pytest.mark.parametrize(
    ("head", "phase", "name"),
    [
        ("", "[[phases]]\nstart = 2026-09-01\nseats = 40", "later_phases"),
        ("pauses = [{ start = 2026-05-01, end = 2026-07-01 }]", "", "pause"),
        ("committed_until = 2027-04-01", "", "committed_term"),
        ("fees_in_arrears = true", "", "fees_in_arrears"),
        ("", "addons = { extra = 1 }", "add_on"),
        ("", 'discounts = [{ percent = "0.125", on = "fees" }]', "coupon"),
        ("", 'seat_price = "7.125"', "agreed_price"),
    ],
)
def test_what_cannot_be_carried_refuses_the_move_until_it_is_accepted(books, head, phase, name):
    extra = '[addons.extra]\ncurrency = "EUR"\ninterval = "month"\nprice = "5.00"\n'
    books.catalog(WITH_BASE, extra)
    signed(books, phase, head)
    with pytest.raises(RefusedError, match=rf"by name \({name}\)"):
        move_to_stripe(books.engine, NAME)
    assert move_to_stripe(books.engine, NAME, MoveToStripe(accept=[name])).state == "done"
    run_to(books, "2026-05-02")
    # April and May, each once.
    assert (len(billed(books)), billed(books)[-1]) == (2, ("stripe", "59.00"))
    books.assert_sound()


def test_a_move_waits_for_a_phase_inside_the_period_that_we_have_billed(books):
    signed(books, "[[phases]]\nstart = 2026-04-21\nseats = 4")
    with pytest.raises(RefusedError, match="change on 2026-04-21, inside the period"):
        previewed(books, move_to_stripe)
    run_to(books, "2026-04-22")
    move_to_stripe(books.engine, NAME)
    run_to(books, "2026-05-02")
    # Three more seats for a third of April, and then all four in Stripe.
    assert [total for _, total in billed(books)] == ["59.00", "10.00", "89.00"]
    books.assert_sound()


def test_later_phases_apply_again_once_it_is_back(books):
    signed(books, "[[phases]]\nstart = 2026-07-01\nseats = 4")
    move_to_stripe(books.engine, NAME, MoveToStripe(accept=["later_phases"]))
    run_to(books, "2026-05-02")
    with pytest.raises(RefusedError, match="changes the fees on 2026-07-01"):
        move_from_stripe(books.engine, NAME)
    move_from_stripe(books.engine, NAME, MoveFromStripe(accept=["later_phases"]))
    run_to(books, "2026-06-02")
    run_to(books, "2026-07-02")
    assert [total for _, total in billed(books)] == ["59.00", "59.00", "59.00", "89.00"]
    books.assert_sound()


@pytest.mark.parametrize("terms", ["", 'minimum = { amount = "1.00", counts = "all" }'])
def test_a_price_from_stripe_ends_with_its_plan(books, terms):
    books.catalog(plan(seat_price="12.00"), plan("pro", "30.00"))
    books.subscribe_in_stripe()
    if terms:
        books.contract(f"[[phases]]\nstart = 2026-04-01\n{terms}")
    move_from_stripe(books.engine, NAME)
    run_to(books, "2026-05-02")
    change_terms(books.engine, NAME, TermsChange(plan="pro", when="period_end"))
    run_to(books, "2026-06-02")
    assert [total for _, total in billed(books)] == ["10.00", "10.00", "30.00"]


def test_a_price_from_stripe_is_changed_by_a_contract_and_not_silently_ignored(books):
    books.catalog(plan(seat_price="12.00"))
    books.subscribe_in_stripe()
    move_from_stripe(books.engine, NAME)
    run_to(books, "2026-05-02")
    with pytest.raises(RefusedError, match="kept its price from Stripe"):
        negotiate_price(books.engine, "acme", PriceAgreement(plan="team", seat_price="11.00"))
    books.contract('[[phases]]\nstart = 2026-06-01\nseat_price = "11.00"')
    run_to(books, "2026-06-02")
    assert [total for _, total in billed(books)] == ["10.00", "10.00", "11.00"]
    books.assert_sound()


def test_a_price_that_it_was_kept_on_is_carried(books):
    books.catalog(plan(seat_price="8.00"))
    signed(books)
    keep(books, plan(seat_price="10.00"))
    assert totals(move_to_stripe(books.engine, NAME)) == ("8.00", "8.00", [])


def waiting(books, kind):
    refresh_findings(books.engine)
    return books.sql("SELECT * FROM findings WHERE kind = %s AND cleared_at IS NULL", [kind])


def test_a_discount_that_ends_while_stripe_has_its_coupon_is_noted_and_then_a_finding(books):
    first = 'discounts = [{ percent = "20", on = "all" }]\n'
    signed(books, first)
    move_to_stripe(books.engine, NAME, MoveToStripe(accept=["coupon"]))
    run_to(books, "2026-05-02")
    books.contract(f"""
        [[phases]]
        start = 2026-04-01
        plan = "team"
        {first}
        [[phases]]
        start = 2026-05-05
        minimum = {{ amount = "5.00" }}
        [[phases]]
        start = 2026-06-01
        discounts = []""")
    assert "fees change on 2026-06-01" in get_contract(books.engine, NAME).notes[0]
    assert waiting(books, "fee_change_due") == []
    books.move_to("2026-05-26")
    assert [row.subject for row in waiting(books, "fee_change_due")] == [f"{NAME}:2026-06-01"]


def test_a_correction_of_ours_to_a_voided_invoice_is_a_finding_until_it_is_billed_again(books):
    books.subscribe_in_stripe(collection_method="send_invoice", days_until_due=30)
    books.use(300, "2026-04-02")
    books.use(100, "2026-04-02", id="wrong")
    books.move_to("2026-05-02")
    voided = books.in_stripe("POST", f"/v1/invoices/{books.sim.invoices()[-1]['id']}/void")
    move_from_stripe(books.engine, NAME)
    run_to(books, "2026-06-02")
    assert waiting(books, "given_back_unpaid") == []
    books.void("wrong")
    run_to(books, "2026-07-02")
    assert [row.amount for row in waiting(books, "given_back_unpaid")] == [100]
    reoffer_usage(books.engine, voided["id"])
    run_to(books, "2026-08-02")
    assert waiting(books, "given_back_unpaid") == []
    assert books.billed("usage", issuer="onerater") == 300
