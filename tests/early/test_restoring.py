import json

import pytest

from onerater.core.engine import Engine
from onerater.core.settings import Settings
from onerater.pauses.restores import confirm_restore
from onerater.restore.forgotten.invoice_list import IssuedFile
from onerater.restore.forgotten.invoices import enter_invoices
from onerater.restore.stripe_usage import adopt_tags, release_usage
from tests.books import Books
from tests.early.shorthand import early
from tests.prepaid.shorthand import assert_sound, open_books
from tests.stripe.test_restore import losing_everything_since_now


@pytest.mark.parametrize("lost_until", ["2026-04-20", "2026-05-01"])
def test_our_early_invoices_count_as_billed(books, create_database, lost_until):
    with create_database() as url:
        lost = Books(Engine.open(Settings(database_url=url), books.engine.clock))
        for each in books, lost:
            open_books(each, tax="19", more='prepaid = { amount = "100" }').subscribe()
        for time, until in ("2026-04-01", "2026-04-05"), ("2026-04-05", "2026-04-10"):
            lost.use(300, time)
            early(lost, until)
        lost.use(20, "2026-04-10")
        lost.sweep(lost_until)
        issued = [each.model_dump(mode="json") for each in lost.invoices()]
        lost.engine.close()
    entered = enter_invoices(books.engine, IssuedFile(json.dumps(issued).encode()))
    assert (entered.refused, entered.notes) == (None, [])
    assert "short of what was billed" in release_usage(books.engine).refused["acme-team"]
    books.use(600, "2026-04-01")
    books.use(20, "2026-04-10")
    assert release_usage(books.engine).refused == {}
    confirm_restore(books.engine)
    books.sweep("2026-05-01")
    assert books.amounts("usage") == ["300.00", "-100.00", "300.00", "20.00"]
    assert books.lines("usage")[-1].type == "usage"
    assert_sound(books)


def test_stripes_early_lines_count_as_billed(stripe_books, create_database):
    books = open_books(stripe_books)
    books.subscribe_in_stripe()
    with losing_everything_since_now(books, create_database):
        books.use(600, "2026-04-01")
        early(books, "2026-04-10")
        books.work("2026-04-11")
    books.reconcile()
    assert adopt_tags(books.engine).measurements == 1
    assert "short of what was billed" in release_usage(books.engine).refused["acme-team"]
    books.use(620, "2026-04-01")
    assert release_usage(books.engine).refused == {}
    books.work("2026-05-02")
    assert books.usage_in_stripe() == ["600.00", "20.00"]
    assert_sound(books)
    books.engine.close()
