"""Contracts that a restore has forgotten."""

import json
from contextlib import contextmanager

import pytest

from onerater.core.engine import Engine
from onerater.core.settings import Settings
from onerater.errors import RefusedError
from onerater.pauses.restores import confirm_restore
from onerater.restore.forgotten.invoice_list import IssuedFile
from onerater.restore.forgotten.invoices import enter_invoices
from onerater.restore.stripe_usage import adopt_tags, release_usage
from tests.books import Books, plan
from tests.contracts.shorthand import cancel, change, first, phase, totals_until
from tests.corrections.shorthand import correct
from tests.receivables.desk import ONE, credit_note
from tests.stripe.test_restore import losing_everything_since_now

CHEAPER = phase("2026-05-01", 'seat_price = "7.00"', 'usage.envelopes.price = "0.005"')
LATEST = first() + CHEAPER + phase("2026-07-01", "seats = 20")


@pytest.mark.parametrize("had_contract", [False, True])
def test_invoices_are_entered_only_under_the_latest_contract(books, create_database, had_contract):
    with create_database() as url:
        lost = Books(Engine.open(Settings(database_url=url), books.engine.clock))
        for each in books, lost:
            each.catalog()
            each.contract(first()) if had_contract else each.subscribe(seats=10)
            each.sweep("2026-04-10")
        lost.move_to("2026-04-20")
        lost.contract(LATEST)
        lost.sweep("2026-05-10")
        change(lost, seats=12, when="period_end")
        lost.use(1000, "2026-05-05")
        lost.sweep("2026-06-01")
        issued = [each.model_dump(mode="json") for each in lost.invoices()]
        lost.engine.close()
    file = IssuedFile(json.dumps(issued).encode())
    refused = enter_invoices(books.engine, file).refused
    assert "acme-team was entered or amended on 2026-04-20" in refused.reason
    with pytest.raises(RefusedError, match="contract made or amended"):
        books.sweep()

    books.contract(LATEST)
    assert enter_invoices(books.engine, file).refused is None
    books.use(1000, "2026-05-05")
    assert release_usage(books.engine).refused == {}
    confirm_restore(books.engine)
    with pytest.raises(RefusedError, match="billed up to 2026-06-01"):
        books.contract(LATEST.replace("0.005", "0.004"), correct=True)
    assert totals_until(books, "2026-07-01") == ["100.00", "70.00", "89.00", "140.00"]


def test_stripes_usage_is_released_only_under_the_contract_that_priced_it(
    stripe_books, create_database
):
    books, text = stripe_books, phase("2026-04-01", 'usage.envelopes.price = "0.005"')
    books.catalog()
    books.subscribe_in_stripe()
    books.contract(text.replace("0.005", "0.008"))
    books.use(1000, "2026-04-01")
    with losing_everything_since_now(books, create_database):
        books.contract(text)
        books.move_to("2026-05-02")
    books.reconcile()
    adopt_tags(books.engine)
    assert "contract that the backup does not have" in str(release_usage(books.engine).refused)
    books.contract(text)
    assert release_usage(books.engine).subscriptions == ["acme-team"]
    books.use(1000, "2026-05-02")
    books.work("2026-06-02")
    assert books.amounts("usage") == ["5.00", "5.00"]
    books.assert_sound()
    books.engine.close()


@contextmanager
def lost_since_april(books, create_database, text, seat_price="10.00"):
    """Yields a copy of the books with the contract, and then enters what it has issued."""
    with create_database() as url:
        lost = Books(Engine.open(Settings(database_url=url), books.engine.clock))
        for each in books, lost:
            each.catalog(plan(seat_price=seat_price, envelopes="0.01"))
            each.contract(text)
            each.sweep()
        yield lost
        issued = [each.model_dump(mode="json") for each in lost.invoices()]
        lost.engine.close()
    assert enter_invoices(books.engine, IssuedFile(json.dumps(issued).encode())).refused is None


def billed_in_the_end(books):
    assert release_usage(books.engine).refused == {}
    confirm_restore(books.engine)
    totals_until(books, "2026-07-01")
    return books.billed()


@pytest.mark.parametrize(("seat_price", "end"), [("10.00", "2026-04-16"), (None, "2026-05-01")])
def test_a_minimum_that_was_billed_to_the_end_of_the_term_stays_owed(
    books, create_database, seat_price, end
):
    text = "committed_until = 2026-08-01" + first('minimum = { amount = "1000", per = "phase" }')
    with lost_since_april(books, create_database, text, seat_price) as lost:
        cancel(lost, when=end, rest_of_term="bill")
        lost.sweep("2026-05-02")
    books.use(60_000, "2026-04-05")
    assert billed_in_the_end(books) == (1400 if seat_price else 1000)


def test_an_end_where_a_phase_would_have_begun_is_made_again(books, create_database):
    with lost_since_april(books, create_database, first() + CHEAPER) as lost:
        cancel(lost)
        lost.use(1000, "2026-04-01")
        lost.sweep("2026-05-02")
    books.use(1000, "2026-04-01")
    assert billed_in_the_end(books) == 110


def test_a_correction_that_a_credit_note_had_partly_given_is_entered_whole(books, create_database):
    text = first('discounts = [{ percent = "20", on = "usage" }]', seats=0)
    with lost_since_april(books, create_database, text) as lost:
        lost.use(100_000, "2026-04-01")
        lost.sweep("2026-05-02")
        credit_note(lost, ONE, amount="100.00")
        correct(lost, "e0001", 10_000)
        lost.sweep("2026-06-02")
    books.use(10_000, "2026-04-01")
    assert billed_in_the_end(books) == 80
