"""A period's lines are corrected as one pool: at the tax charged, and never twice."""

import pytest

from onerater.errors import RefusedError
from onerater.explain.lines import explain_line
from onerater.receivables.credit_notes import creditable_lines
from tests.corrections.shorthand import (
    assert_sound,
    cancel,
    correct,
    documents,
    reissue,
    set_customer,
)
from tests.prepaid.shorthand import grant, remaining
from tests.receivables.desk import ONE, TWO, credit_note, pay, state
from tests.stages.shorthand import FIFTH_OFF, MINIMUM, billed_at, phase, sign, void

APRIL_ONLY = phase("2026-05-01", 'clear = ["minimum"]')
FRENCH = {"country": "FR", "vat_id": "FR40303265045"}


def april(books, terms, envelopes, texts=0, is_paid=True):
    sign(books, terms + (APRIL_ONLY if "minimum" in terms else ""), tax="19")
    books.use(envelopes, "2026-04-03")
    if texts:
        books.use(texts, "2026-04-03", "texts")
    books.sweep("2026-05-01")
    if is_paid:
        pay(books, books.totals()[0], ONE)
    books.move_to("2026-05-02")


def shown(invoice):
    return [(line.amount, line.tax_percent) for line in invoice.lines]


def test_a_discount_comes_off_each_line_in_proportion(books):
    april(books, FIFTH_OFF, 100, 900)
    left = [line.creditable for line in creditable_lines(books.engine, ONE)]
    assert left == ["80.00", "720.00", "0.00"]
    with pytest.raises(RefusedError):
        credit_note(books, lines=[{"position": 3}])
    assert credit_note(books).total == "-952.00"
    assert_sound(books)


def test_a_correction_of_an_unpaid_invoice_gives_back_the_net_on_a_credit_note(books):
    april(books, FIFTH_OFF, 1000, is_paid=False)
    correct(books, "e0001", 500)
    assert explain_line(books.engine, ONE, 1).standing.correction_to_come == "400.00"
    lines = [("usage_correction", "-500.00"), ("usage_discount", "100.00")]
    assert billed_at(books, "2026-06-01") == lines
    assert documents(books)[-1] == ("CN-000001", "-476.00", ONE)
    assert state(books) == ("open", "476.00")
    assert_sound(books)


@pytest.mark.parametrize(
    ("credit", "left_after", "billed"),
    [
        ({}, 500, 0),
        ({}, 0, 0),
        ({"amount": "100.00"}, 500, 400),
        ({"amount": "400.00"}, 500, 400),
        ({"lines": [{"position": 1, "amount": "600.00"}]}, 500, 200),
        ({"lines": [{"position": 2}]}, 0, 0),
    ],
)
def test_what_a_person_credited_is_not_given_back_again(books, credit, left_after, billed):
    april(books, FIFTH_OFF, 600, 400) if left_after == 0 else april(books, FIFTH_OFF, 1000)
    credit_note(books, **credit)
    correct(books, "e0001", left_after)
    if not left_after:
        void(books, "e0002")
    books.sweep("2026-06-01")
    books.sweep("2026-07-01")
    assert books.billed() == billed
    assert_sound(books)


def test_a_shortfall_that_was_waived_does_not_also_pay_for_late_usage(books):
    april(books, MINIMUM, 1500)
    credit_note(books, lines=[{"position": 2}])
    books.use(300, "2026-04-04")
    assert billed_at(books, "2026-06-01") == [("late_usage", "300.00"), ("shortfall", "0.00")]
    assert books.billed() == 1800
    assert_sound(books)


def test_less_usage_costs_nothing_after_all_was_credited(books):
    april(books, MINIMUM, 1500)
    credit_note(books)
    correct(books, "e0001", 1000)
    books.sweep("2026-06-01")
    assert books.billed() == 0
    assert_sound(books)


@pytest.mark.parametrize(
    ("used", "lines", "total"),
    [
        (500, [("-500.00", "19"), ("100.00", "19")], "-476.00"),
        (1500, [("500.00", "19"), ("-100.00", "19")], "476.00"),
    ],
)
def test_a_later_change_of_tax_leaves_all_of_a_periods_lines_at_its_rate(books, used, lines, total):
    april(books, FIFTH_OFF, 1000)
    set_customer(books, tax_category="standard", tax_percent="7")
    correct(books, "e0001", used)
    books.sweep("2026-06-01")
    assert (shown(books.invoices()[-1]), books.totals()[-1]) == (lines, total)
    assert_sound(books)


@pytest.mark.parametrize(("used", "total"), [(500, "-476.00"), (1500, "476.00")])
def test_a_period_stays_with_its_address_after_a_move_of_country(books, used, total):
    books.customer(country="DE")
    april(books, FIFTH_OFF, 1000)
    set_customer(books, **FRENCH)
    correct(books, "e0001", used)
    books.sweep("2026-06-01")
    assert books.totals()[1:] == [total]
    assert_sound(books)


def test_usage_that_turns_up_under_a_shortfall_follows_its_address_too(books):
    books.customer(country="DE")
    sign(books, MINIMUM + APRIL_ONLY, tax="19")
    books.sweep("2026-05-01")
    set_customer(books, **FRENCH)
    books.use(2100, "2026-04-03")
    books.sweep("2026-06-01")
    assert books.totals() == ["2380.00", "119.00"]
    assert_sound(books)


def test_a_replacement_shows_the_discount_and_is_corrected_at_its_own_tax(books):
    april(books, FIFTH_OFF + MINIMUM, 2000, 400, is_paid=False)
    set_customer(books, tax_category="standard", tax_percent="7")
    for number in (ONE, TWO):
        again = reissue(books, number)
        assert [x.amount for x in again.invoice.lines] == ["2000.00", "400.00", "80.00", "-480.00"]
        assert again.invoice.total == "2140.00"
    assert books.totals()[1] == "-2380.00"
    books.use(600, "2026-04-04")
    books.sweep("2026-06-01")
    assert books.totals()[-1] == "428.00"
    void(books, "e0001")
    cancel(books, "2026-06-02")
    assert (books.totals()[-1], books.billed()) == ("-428.00", 2000)
    assert_sound(books)


def test_credit_that_paid_for_usage_goes_back_to_its_grant_and_cash_only_once(books):
    sign(books, FIFTH_OFF, tax="19")
    grant(books, "400")
    books.use(1000, "2026-04-03")
    books.sweep("2026-05-01")
    assert [x.amount for x in reissue(books, ONE).invoice.lines] == [
        "1000.00",
        "-200.00",
        "-400.00",
    ]
    credit_note(books, TWO, amount="300.00")
    void(books, "e0001")
    books.sweep("2026-06-01")
    assert (books.totals()[-1], books.billed(), remaining(books)) == ("-119.00", 0, ["400.00"])
    assert_sound(books)


@pytest.mark.parametrize("is_paid", [False, True])
def test_late_usage_follows_a_reissue_though_another_document_billed_the_period_since(
    books, is_paid
):
    april(books, MINIMUM, 2400, is_paid=is_paid)
    set_customer(books, country="DE")
    books.use(100, "2026-04-04") if is_paid else correct(books, "e0001", 100)
    books.sweep("2026-06-01")
    set_customer(books, **FRENCH)
    reissue(books, ONE)
    books.use(2000, "2026-04-05")
    books.sweep("2026-07-01")
    assert books.totals()[-1] == ("2000.00" if is_paid else "100.00")
    assert_sound(books)
