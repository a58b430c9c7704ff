"""Grants and draws that a restore has forgotten."""

import json

import pytest

from onerater.audit.run import audit
from onerater.core.engine import Engine
from onerater.core.settings import Settings
from onerater.findings.listing import list_findings
from onerater.pauses.restores import confirm_restore
from onerater.restore.forgotten.invoice_list import IssuedFile
from onerater.restore.forgotten.invoices import enter_invoices
from onerater.restore.stripe_usage import adopt_tags, release_usage
from tests.books import Books
from tests.corrections.shorthand import correct
from tests.journal.reading import balances
from tests.prepaid.shorthand import assert_sound, grant, open_books, remaining
from tests.stripe.test_restore import losing_everything_since_now

RECURRING = 'prepaid = { amount = "100" }'


def test_our_invoices_bring_back_their_draws_once_the_grant_is_there(books, create_database):
    with create_database() as url:
        lost = Books(Engine.open(Settings(database_url=url), books.engine.clock))
        for each in books, lost:
            open_books(each, tax="19", more=RECURRING).subscribe()
        sale = grant(lost, price="900")
        lost.use(600, "2026-04-01")
        lost.sweep("2026-05-01")
        issued = [each.model_dump(mode="json") for each in lost.invoices()]
        lost.engine.close()
    file = IssuedFile(json.dumps(issued).encode())
    assert f"--id {sale.id}" in enter_invoices(books.engine, file).refused.reason
    audit(books.engine)
    assert "prepaid_without_grant" in [each.kind for each in list_findings(books.engine).items]
    grant(books, price="900", id=sale.id, invoice=sale.invoice)
    assert enter_invoices(books.engine, file).refused is None
    books.use(620, "2026-04-01")
    assert release_usage(books.engine).refused == {}
    confirm_restore(books.engine)
    books.sweep("2026-06-01")
    assert books.totals() == ["1071.00", "9.52", "9.52", "9.52"]
    assert sorted(remaining(books)) == ["0.00", "0.00", "100.00", "480.00"]
    # What remains of the sale, at 0.90.
    assert balances(books)["prepaid_credit"] == "-432.00"
    assert_sound(books)


def test_stripes_lines_bring_back_their_draws(stripe_books, create_database):
    books = open_books(stripe_books, more=RECURRING)
    books.subscribe_in_stripe()
    books.use(600, "2026-04-01")
    with losing_everything_since_now(books, create_database):
        sale = grant(books, price="900")
        books.move_to("2026-05-03")
    books.reconcile()
    assert f"--id {sale.id}" in adopt_tags(books.engine).refused["acme-team"]
    grant(books, price="900", id=sale.id, invoice=sale.invoice)
    assert adopt_tags(books.engine).measurements == 3
    assert release_usage(books.engine).refused == {}
    books.work("2026-06-02")
    assert sorted(books.totals()) == ["10.00", "10.00", "10.00", "900.00"]
    assert books.sql("SELECT drawn FROM prepaid_grants WHERE kind = 'bought'")[0][0] == 500
    assert_sound(books)
    books.engine.close()


def test_a_sale_repeated_under_its_id_finds_its_invoice_in_stripe(stripe_books, create_database):
    books = open_books(stripe_books)
    books.subscribe_in_stripe()
    with losing_everything_since_now(books, create_database):
        sale = grant(books, price="900", id="g")
    books.reconcile()
    again = grant(books, price="900", id="g")
    assert (again.invoice, again.remaining) == (sale.invoice, "1000.00")
    assert len(books.sim.invoices()) == 2
    books.engine.close()


@pytest.mark.parametrize("drawing", ["acme-team", "acme-other"])
def test_credit_that_one_sweep_gave_back_and_drew_again_is_entered(books, create_database, drawing):
    with create_database() as url:
        lost = Books(Engine.open(Settings(database_url=url), books.engine.clock))
        for each in books, lost:
            open_books(each).subscribe()
            each.subscribe("acme-other")
            grant(each, id="g")
        for each in books, lost:
            each.use(1000, "2026-04-01", subscription="acme-team")
            each.sweep("2026-05-01")
        correct(lost, "e0001", 400)
        lost.use(700, "2026-05-01", subscription=drawing)
        lost.sweep("2026-06-01")
        issued = [each.model_dump(mode="json") for each in lost.invoices()]
        lost.engine.close()
    assert enter_invoices(books.engine, IssuedFile(json.dumps(issued).encode())).refused is None
    correct(books, "e0001", 400)
    books.use(700, "2026-05-01", subscription=drawing)
    assert release_usage(books.engine).refused == {}
    confirm_restore(books.engine)
    books.sweep("2026-07-01")
    assert (books.billed("usage"), remaining(books)) == (100, ["0.00"])
    assert_sound(books)


def test_credit_given_back_and_drawn_again_is_adopted_from_stripe(stripe_books, create_database):
    books = open_books(stripe_books)
    books.subscribe_in_stripe()
    grant(books, id="g")
    books.use(1000, "2026-04-01")
    books.work("2026-05-03")
    correct(books, "e0001", 400)
    books.use(700, "2026-05-02")
    with losing_everything_since_now(books, create_database):
        books.move_to("2026-06-03")
    books.reconcile()
    assert adopt_tags(books.engine).refused == {}
    assert release_usage(books.engine).refused == {}
    assert (books.billed("usage"), remaining(books)) == (100, ["0.00"])
    assert_sound(books)
    books.engine.close()
