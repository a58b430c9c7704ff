import pytest

from onerater.changes.cancellation import resume_subscription
from onerater.errors import RefusedError
from tests.books import at
from tests.contracts.shorthand import (
    cancel,
    change,
    first,
    open_findings,
    phase,
    totals_until,
    view,
)
from tests.prepaid.shorthand import grant, remaining

UNTIL_AUGUST = "committed_until = 2026-08-01\n"
RENEWS = UNTIL_AUGUST + "renewal = { months = 12, notice_days = 30 }"
MINIMUM = 'minimum = { amount = "50.00" }'


def begin(books, text):
    """April's fees are billed, and it is 16 April."""
    books.catalog()
    books.move_to("2026-04-01")
    books.contract(text)
    books.sweep()
    books.move_to("2026-04-16")


def test_ending_early_is_refused_with_the_amount_and_changes_nothing(books):
    begin(books, UNTIL_AUGUST + first(MINIMUM) + phase("2026-07-01", "seats = 20"))
    with pytest.raises(RefusedError, match=r"committed until 2026-08-01.* 550.00 EUR"):
        cancel(books)
    assert view(books).ends_at is None
    assert cancel(books, when="2026-08-01").subscription.ends_at == at("2026-08-01")


@pytest.mark.parametrize(("choice", "final"), [("bill", "470.00"), ("waive", "50.00")])
def test_the_rest_is_billed_on_the_final_invoice_or_waived(books, choice, final):
    discount = 'discounts = [{ percent = "10", on = "fees" }]'
    begin(books, UNTIL_AUGUST + first(MINIMUM, discount))
    cancel(books, rest_of_term=choice)
    assert totals_until(books, "2026-09-01") == ["90.00", final]
    [(detail,)] = books.sql("SELECT detail FROM activity WHERE action LIKE 'rest of%%'")
    assert detail["amount"] == "420.00 EUR"


def test_usage_so_far_counts_towards_the_rest_of_a_minimum(books):
    begin(books, UNTIL_AUGUST + first('minimum = { amount = "1000.00", per = "phase" }', seats=0))
    books.use(40_000, "2026-04-10")
    cancel(books, when="now", rest_of_term="bill")
    assert totals_until(books, "2026-09-01") == ["1000.00"]


def test_the_rest_waits_for_the_end_and_goes_if_that_is_taken_back(books):
    begin(books, UNTIL_AUGUST + first())
    cancel(books, when="2026-06-01", rest_of_term="bill")
    books.sweep("2026-05-01")
    with pytest.raises(RefusedError, match="Resume it"):
        cancel(books, when="2026-07-01", rest_of_term="bill")
    resume_subscription(books.engine, "acme-team")
    assert totals_until(books, "2026-08-01") == ["100.00"] * 5


def test_lowering_by_hand_is_measured_against_the_contract(books):
    begin(books, UNTIL_AUGUST + first())
    change(books, seats=14)
    change(books, seats=12, when="period_end")
    with pytest.raises(RefusedError, match=r"Lowering it earlier leaves 60.00 EUR"):
        change(books, seats=8, when="period_end")
    change(books, seats=8, when="period_end", rest_of_term="bill")
    with pytest.raises(RefusedError, match=r"leaves 30.00 EUR"):
        change(books, seats=7, when="period_end")
    assert totals_until(books, "2026-06-01") == ["100.00", "160.00", "80.00"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (UNTIL_AUGUST + first(MINIMUM) + phase("2026-07-01", "seats = 9"), "10.00 EUR"),
        (UNTIL_AUGUST + first(MINIMUM) + phase("2026-06-01", 'clear = ["minimum"]'), "100.00 EUR"),
        (UNTIL_AUGUST + "pauses = [{ start = 2026-07-01 }]" + first(MINIMUM), "150.00 EUR"),
        ("committed_until = 2026-07-01" + first(MINIMUM), "committed_until: "),
        (first(MINIMUM), "committed_until: "),
    ],
)
def test_an_amendment_cannot_lower_it_unasked(books, text, reason):
    begin(books, UNTIL_AUGUST + first(MINIMUM))
    with pytest.raises(RefusedError, match=reason):
        books.contract(text)
    assert view(books).version == 1
    assert books.contract(text, rest_of_term="waive").contract.version == 2


def test_raising_it_or_lowering_it_after_the_term_needs_no_consent(books):
    begin(books, UNTIL_AUGUST + first())
    books.use(1000, "2026-04-10")
    cheaper = first('usage.envelopes.price = "0.001"') + phase("2026-05-01", "seats = 11")
    assert books.contract(UNTIL_AUGUST + cheaper + phase("2026-08-01", "seats = 1")).applied


def test_notice_is_pointed_out_and_once_missed_binds_for_another_term(books):
    begin(books, RENEWS + first())
    books.sweep("2026-06-01")
    assert open_findings(books, "notice_due") == []
    books.move_to("2026-06-02")
    assert open_findings(books, "notice_due") == [
        "The contract of acme-team renews on 2026-08-01 until 2027-08-01, unless notice is given "
        "before 2026-07-02."
    ]
    books.sweep("2026-07-02")
    assert open_findings(books, "notice_due") == []
    assert view(books).committed_until == at("2027-08-01")
    with pytest.raises(RefusedError, match=r"committed until 2027-08-01.* 1200.00 EUR"):
        cancel(books)
    with pytest.raises(RefusedError, match="renewal: "):
        books.contract(UNTIL_AUGUST + first())


def test_notice_in_time_keeps_it_from_renewing(books):
    begin(books, RENEWS + first())
    books.sweep("2026-07-01")
    cancel(books)
    assert open_findings(books, "notice_due") == []
    books.move_to("2026-07-20")
    assert (view(books).committed_until, view(books).notice_by) == (at("2026-08-01"), None)
    cancel(books, when="2026-08-01")
    assert totals_until(books, "2026-09-01") == ["100.00"] * 4


@pytest.mark.parametrize(
    ("minimum", "envelopes", "total"),
    [
        # Four months' fees are 400.00.
        ('amount = "1000.00", per = "phase"', 70_000, 1400),
        ('amount = "1000.00", per = "phase"', 110_000, 1500),
        ('amount = "1000.00", per = "phase", counts = "all"', 50_000, 1000),
        ('amount = "1000.00", per = "phase", counts = "all"', 70_000, 1100),
        ('amount = "300.00"', 25_000, 1600),
        ('amount = "300.00", counts = "all"', 25_000, 1250),
    ],
)
@pytest.mark.parametrize("is_late", [False, True])
def test_with_the_rest_billed_it_costs_what_staying_would_have(
    books, minimum, envelopes, total, is_late
):
    begin(books, UNTIL_AUGUST + first(f"minimum = {{ {minimum} }}"))
    cancel(books, when="2026-05-16", credit_unused=True, rest_of_term="bill")
    books.sweep("2026-05-20" if is_late else "2026-05-10")
    books.use(envelopes, "2026-05-09")
    totals_until(books, "2026-06-01")
    assert books.billed() == total


def test_prepaid_credit_pays_for_the_rest_of_a_running_minimum(books):
    begin(books, UNTIL_AUGUST + first('minimum = { amount = "1000.00", per = "phase" }'))
    grant(books, "1000")
    cancel(books, rest_of_term="bill")
    assert totals_until(books, "2026-06-01") == ["100.00", "300.00"]
    assert remaining(books) == ["0.00"]


def test_the_rest_of_a_minimum_goes_if_the_end_is_taken_back(books):
    begin(books, UNTIL_AUGUST + first('minimum = { amount = "1220.00", per = "phase" }', seats=0))
    cancel(books, rest_of_term="bill")
    with pytest.raises(RefusedError, match="Resume it"):
        cancel(books, when="2026-06-01", rest_of_term="bill")
    resume_subscription(books.engine, "acme-team")
    cancel(books, rest_of_term="waive")
    assert totals_until(books, "2026-06-01") == ["300.00"]


def test_the_rest_of_a_minimum_is_not_guessed_while_usage_is_blocked(books):
    begin(books, UNTIL_AUGUST + first(MINIMUM))
    books.sql("UPDATE subscriptions SET blocked_reason = 'awaiting replay'")
    with pytest.raises(RefusedError, match="usage is blocked"):
        cancel(books, rest_of_term="bill")
