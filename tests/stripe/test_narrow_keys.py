"""Usage is billed and corrected although the key, or the account, lacks what is only an aid."""

import pytest

from onerater.audit.run import audit
from onerater.errors import RefusedError
from onerater.moves.from_stripe import move_from_stripe
from tests.books import at
from tests.stripe.test_account_trouble import use_key
from tests.stripe.test_corrections import rates
from tests.stripe.test_moves import NAME, run_to
from tests.stripe.test_tax_and_settings import tax_rate, with_stripe_tax


def narrow_key(books, **access):
    lacking = dict.fromkeys(("tax_rate", "plan", "product", "dispute", "billing_clock"), "none")
    use_key(books, books.sim.restricted_key("write", **lacking | access))


@pytest.mark.parametrize("tax", ["default rate", "the item's rate", "Stripe Tax"])
def test_usage_is_billed_with_its_tax_by_a_key_that_reads_no_rates_or_products(books, tax):
    narrow_key(books)
    rate = [tax_rate(books, 20)]
    if tax == "Stripe Tax":
        stripe_id = with_stripe_tax(books)
    else:
        stripe_id = books.subscribe_in_stripe(default_tax_rates=rate)
    if tax == "the item's rate":
        [item] = books.sim.subscription(stripe_id)["items"]["data"]
        items = [{"id": item["id"], "tax_rates": rate}]
        books.change_in_stripe(stripe_id, items=items, default_tax_rates="")
    books.use(1000, "2026-04-01")
    books.work("2026-05-02")
    books.use(3000, "2026-05-01")
    books.cancel_in_stripe(stripe_id)
    books.work()
    assert books.totals() == ["12.00", "24.00", "36.00"]
    assert list(books.findings()) == ["stripe_key_refused"]
    report = audit(books.engine)
    assert (report.violations, report.stripe_error) == ([], None)
    if tax == "default rate":
        assert rates(books, "2026-05-31") == [("standard", "20", "50.00", "10.00")]


def test_a_subscription_on_a_test_clock_that_cannot_be_read_still_gets_its_usage(books):
    narrow_key(books)
    clock = books.sim.create_clock()
    books.subscribe_in_stripe(stripe_customer=books.sim.create_customer(test_clock=clock))
    books.use(700, "2026-04-01")
    books.sim.advance_clock(clock, at("2026-05-02"))
    books.work()
    assert books.totals() == ["10.00", "17.00"]


@pytest.fixture
def corrected(books):
    stripe_id = books.subscribe_in_stripe(seats=10, default_tax_rates=[tax_rate(books, 19)])
    books.use(5000, "2026-04-01", id="wrong")
    books.move_to("2026-05-02")
    books.void("wrong")
    return stripe_id


@pytest.mark.parametrize("access", ["read", "none"])
def test_with_no_credit_notes_a_correction_is_a_negative_line(books, corrected, access):
    narrow_key(books, credit_note=access)
    books.work("2026-06-02")
    assert list(books.findings()) == ["stripe_key_refused"]
    use_key(books, books.sim.api_key)
    books.work("2026-07-02")
    assert books.totals() == ["119.00", "178.50", "59.50", "119.00"]
    books.assert_sound()


def test_it_waits_for_a_credit_note_if_a_line_would_give_back_another_tax(books, corrected):
    narrow_key(books, credit_note="read")
    books.change_in_stripe(corrected, default_tax_rates=[tax_rate(books, 7)])
    books.work("2026-06-02")
    assert books.findings()["stripe_correction_waiting"].amount == -50
    use_key(books, books.sim.api_key)
    books.work("2026-06-03")
    assert books.totals() == ["119.00", "178.50", "107.00", "-59.50"]
    books.assert_sound()


def test_a_line_does_not_repeat_a_credit_note_that_the_key_cannot_read(books, corrected):
    narrow_key(books, credit_note="none")
    invoice, books.is_deaf = books.sim.invoices()[-1], True
    line = {"type": "invoice_line_item", "invoice_line_item": invoice["lines"]["data"][-1]["id"]}
    note = {"invoice": invoice["id"], "lines": [line | {"amount": 5000}], "credit_amount": 5950}
    books.in_stripe("POST", "/v1/credit_notes", **note)
    books.is_deaf = False
    books.work("2026-06-02")
    assert books.totals() == ["119.00", "178.50", "119.00"]
    use_key(books, books.sim.api_key)
    books.work("2026-07-02")
    assert sorted(books.totals()) == ["-59.50", "119.00", "119.00", "119.00", "178.50"]


def test_a_move_from_stripe_shows_the_credit_that_stays_there(books, corrected, cli):
    books.change_in_stripe(corrected, seats=1, proration_behavior="none")
    books.work("2026-06-02")
    shown = cli("subscriptions", "move-from-stripe", NAME, "--preview").out
    assert "credit of 47.60 EUR stays with Stripe" in shown


@pytest.mark.parametrize(
    "share", [{"application_fee_percent": 5}, {"transfer_data": {"destination": "acct_1"}}]
)
def test_a_subscription_that_is_shared_with_another_account_has_its_usage_billed(books, share):
    books.subscribe_in_stripe(**share)
    books.use(700, "2026-04-01")
    run_to(books, "2026-05-02")
    assert books.totals() == ["10.00", "17.00"]
    books.assert_sound()
    with pytest.raises(RefusedError, match="on to another account"):
        move_from_stripe(books.engine, NAME)
