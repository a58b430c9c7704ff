from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

import pytest

from onerater.early.invoicing import invoice_usage
from onerater.errors import RefusedError
from onerater.previews.confirming import perform, preview
from onerater.sandbox.simulator import Fault
from tests.books import plan
from tests.early.shorthand import early
from tests.prepaid.shorthand import assert_sound, grant
from tests.stripe.test_tax_and_settings import with_stripe_tax


@pytest.fixture
def books(stripe_books):
    stripe_books.move_to("2026-04-01")
    stripe_books.catalog(plan(envelopes='model = "unit", price = "1.00", included = 100'))
    return stripe_books


def begin(books):
    stripe_id = books.subscribe_in_stripe()
    books.use(600, "2026-04-01")
    books.move_to("2026-04-10")
    return stripe_id


def in_stripe(books):
    return sum(map(Decimal, books.usage_in_stripe()))


def assert_all_sound(books):
    books.assert_sound()
    assert_sound(books)


def test_it_gets_an_invoice_of_its_own_and_the_renewal_bills_the_rest(books):
    def operation(engine):
        return invoice_usage(engine, "acme-team")

    begin(books)
    shown = preview(books.engine, operation)
    assert (shown.result.amount, len(books.sim.invoices())) == ("500.00", 1)
    done, _ = perform(books.engine, operation, is_preview=False, confirmation=shown.confirmation)
    assert (done.issued, done.waiting) == ([books.invoices()[-1].number], None)
    assert early(books).lines == []
    books.work("2026-04-11")
    assert_all_sound(books)
    books.use(70, "2026-04-11")
    books.work("2026-05-02")
    assert sorted(books.totals()) == ["10.00", "500.00", "80.00"]
    assert [line.type for line in books.lines("usage")] == ["early_usage", "usage"]
    assert_all_sound(books)


def test_with_a_contract_credit_and_stripe_tax(books):
    with_stripe_tax(books)
    terms = 'discounts = [{percent = "20", on = "usage"}]\nminimum = {amount = "1000.00"}'
    books.contract(f"[[phases]]\nstart = 2026-04-01\n{terms}")
    grant(books, "150")
    books.use(600, "2026-04-01")
    assert early(books, "2026-04-10").amount == "250.00"
    books.work("2026-04-11")
    assert_all_sound(books)
    books.use(100, "2026-04-11")
    books.work("2026-05-02")
    assert in_stripe(books) == 850
    assert_all_sound(books)


@pytest.mark.parametrize("path", ["/v1/invoices", "/v1/invoices/*/add_lines", "/v1/*/finalize"])
def test_the_worker_finishes_it_after_a_lost_answer(books, path):
    begin(books)
    books.sim.fail_next(Fault("drop", "full"), "POST", path)
    early(books)
    for hours in 1, 7, 7:
        books.work(books.engine.now() + timedelta(hours=hours))
    assert (books.usage_in_stripe(), books.billed("usage")) == (["500.00"], 500)
    assert_all_sound(books)


@pytest.mark.parametrize("how", ["cancelled", "date moved", "corrected"])
def test_the_period_may_end_otherwise_than_expected(books, how):
    stripe_id = begin(books)
    early(books)
    books.use(30, "2026-04-10")
    books.move_to("2026-04-15")
    if how == "cancelled":
        books.cancel_in_stripe(stripe_id)
    elif how == "date moved":
        books.change_in_stripe(stripe_id, billing_cycle_anchor={"type": "now"})
    else:
        books.void("e0001")
    books.work("2026-04-16")
    books.work("2026-05-17")
    books.work("2026-05-18")
    assert in_stripe(books) == (0 if how == "corrected" else 530)
    assert_all_sound(books)


def test_requests_and_the_worker_at_once_bill_nothing_twice(books):
    begin(books)
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(early, books) for _ in range(2)] + [pool.submit(books.work)]
    assert sorted(job.result().amount for job in jobs[:2]) == ["0.00", "500.00"]
    assert books.usage_in_stripe() == ["500.00"]


def test_nothing_is_rated_while_collection_is_paused(books):
    books.change_in_stripe(begin(books), pause_collection={"behavior": "void"})
    with pytest.raises(RefusedError, match="collection is paused"):
        early(books)
    assert books.sql("SELECT * FROM measurements") == []
