from decimal import Decimal

import psycopg
import pytest

from onerater.changes.cancellation import resume_subscription
from onerater.errors import InvalidInputError, RefusedError
from tests.books import at
from tests.contracts.shorthand import cancel, change, first, phase, totals_until, view

DISCOUNT = 'discounts = [{ percent = "50", on = "usage" }]'
PER_PHASE = 'minimum = { amount = "25.00", per = "phase" }'


@pytest.fixture
def may(books):
    """Ten seats are billed for April and May, and April's 1,000 envelopes; it is 21 May."""
    books.catalog()
    books.contract(first())
    books.use(1000, "2026-04-10")
    books.sweep("2026-05-01")
    books.move_to("2026-05-21")
    return books


def test_a_later_phase_is_applied_and_can_be_taken_out_again(may):
    outcome = may.contract(first() + phase("2026-06-01", "seats = 20"))
    assert (outcome.effect, outcome.contract.version, outcome.corrects_from) == ("amended", 2, None)
    assert outcome.next_invoice_before.total == "100.00"
    assert [invoice.total for invoice in outcome.invoices] == ["200.00", "200.00"]
    may.contract(first())
    assert totals_until(may, "2026-06-01") == ["100.00", "110.00", "100.00"]


def test_usage_terms_may_change_for_the_running_period(may):
    may.use(1000, "2026-05-10")
    may.contract(first() + phase("2026-05-01", DISCOUNT))
    assert totals_until(may, "2026-06-01")[-1] == "105.00"


def test_repricing_billed_fees_is_a_correction_that_must_be_asked_for(may):
    text = first() + phase("2026-05-01", 'seat_price = "8.00"')
    with pytest.raises(RefusedError, match=r"phases\[2\].seat_price: .*2026-05-01.*--correct"):
        may.contract(text)
    assert view(may).version == 1
    assert may.contract(text, correct=True).corrects_from == at("2026-05-01")
    assert totals_until(may, "2026-06-01")[-2:] == ["-20.00", "80.00"]


def test_it_is_a_correction_even_at_the_instant_of_billing(books):
    books.catalog()
    books.move_to("2026-04-01")
    books.contract(first())
    books.contract(first(seats=12))
    books.sweep()
    with pytest.raises(RefusedError, match="--correct"):
        books.contract(first(seats=11))
    books.contract(first(seats=11), correct=True)
    assert totals_until(books, "2026-05-01") == ["120.00", "-10.00", "110.00"]


@pytest.mark.parametrize(
    ("key", "difference"),
    [(DISCOUNT, "-5.00"), ('usage.envelopes.price = "0.03"', "20.00"), (PER_PHASE, "15.00")],
)
def test_billed_usage_is_repriced_as_a_correction_and_can_be_put_back(may, key, difference):
    text = first(key) + phase("2026-05-01", f'clear = ["{key.partition(".")[0].split()[0]}"]')
    with pytest.raises(RefusedError, match=r"phases\[1\].* from 2026-04-01.*--correct"):
        may.contract(text)
    outcome = may.contract(text, correct=True)
    june = [each for each in outcome.invoices if each.due_at == at("2026-06-01")]
    assert sum(Decimal(each.total) for each in june) == 100 + Decimal(difference)
    totals_until(may, "2026-06-01")
    assert may.billed("usage") == 10 + Decimal(difference)
    may.contract(first(), correct=True)
    totals_until(may, "2026-07-01")
    assert may.billed("usage") == 10


@pytest.mark.parametrize(
    ("text", "key"),
    [
        (first(seats=9), "phases[1].seats"),
        (first('discounts = [{ percent = "5", on = "all" }]'), "phases[1].discounts"),
        (first() + phase("2026-04-30", 'prepaid.amount = "5"'), "phases[2].prepaid"),
        ("pauses = [{ start = 2026-04-20 }]" + first(), "pauses"),
    ],
)
def test_fees_and_credit_of_a_closed_period_are_never_repriced(may, text, key):
    with pytest.raises(RefusedError, match="billed up to 2026-05-01") as refusal:
        may.contract(text, correct=True)
    assert key in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ('customer = "globex"' + first(), "customer"),
        ('currency = "USD"' + first(), "currency"),
        ("fees_in_arrears = true" + first(), "fees_in_arrears"),
        ("trial_days = 3" + first(), "trial_days"),
        (phase("2026-06-01", "seats = 3"), r"phases\[1\].start"),
    ],
)
def test_what_makes_it_this_subscription_cannot_be_amended(may, text, key):
    with pytest.raises(InvalidInputError, match=key):
        may.contract(text)


def test_a_minimum_per_phase_can_be_amended_until_it_is_billed(books):
    def text(amount):
        minimum = f'minimum = {{ amount = "{amount}", per = "phase" }}'
        return first(minimum, seats=0) + phase("2026-06-01", 'clear = ["minimum"]')

    books.catalog()
    books.contract(text(300))
    books.use(1000, "2026-04-10")
    books.sweep("2026-05-01")
    books.contract(text(200))
    assert totals_until(books, "2026-06-01") == ["10.00", "190.00"]
    with pytest.raises(RefusedError, match="--correct"):
        books.contract(text(100))


def test_a_plain_subscription_keeps_what_its_new_contract_leaves_out(books):
    books.catalog()
    books.subscribe(seats=3)
    books.sweep("2026-04-01")
    books.move_to("2026-04-16")
    change(books, seats=5)
    books.contract('po_number = "PO-7"' + phase("2026-05-01", 'seat_price = "8.00"'))
    assert totals_until(books, "2026-05-01") == ["30.00", "50.00"]
    assert books.invoices()[-1].po_number == "PO-7"


def test_fees_in_arrears_can_be_amended_until_they_are_billed(books):
    books.catalog()
    books.contract("fees_in_arrears = true" + first())
    books.sweep("2026-05-21")
    with pytest.raises(RefusedError, match="billed up to 2026-05-01"):
        books.contract("fees_in_arrears = true" + first(seats=5), correct=True)
    books.contract("fees_in_arrears = true" + first() + phase("2026-05-01", "seats = 5"))
    assert totals_until(books, "2026-06-01") == ["100.00", "50.00"]


def test_a_backdated_cancellation_that_is_taken_back_loses_no_phase(books):
    books.catalog()
    books.move_to("2026-04-01")
    books.contract(first() + phase("2026-04-16", "seats = 20"))
    books.sweep()
    books.sql("UPDATE subscriptions SET set_aside = 'held', set_aside_reason = 'for now'")
    books.move_to("2026-04-20")
    cancel(books, when="2026-04-10")
    assert view(books).notes == ["It ends before the terms from 2026-04-16 begin."]
    resume_subscription(books.engine, "acme-team")
    books.sql("UPDATE subscriptions SET set_aside = NULL, set_aside_reason = NULL")
    assert totals_until(books, "2026-05-01") == ["100.00", "250.00"]


def test_a_version_is_final(may):
    with pytest.raises(psycopg.IntegrityError, match="final"):
        may.sql("UPDATE contracts SET phases = '[]'")


def test_a_new_phase_does_not_double_a_minimum_by_inheriting_it(books):
    text = "committed_until = 2027-04-01" + first(PER_PHASE)
    books.catalog()
    books.contract(text)
    with pytest.raises(InvalidInputError, match=r"phases\[2\].minimum: the 25.00 .* then again"):
        books.contract(text + phase("2026-10-01", "seats = 20"))
    assert books.contract(text + phase("2026-10-01", "seats = 20", PER_PHASE)).applied
