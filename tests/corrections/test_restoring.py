"""Corrections and reissues come back from an invoice list as they were."""

import json

import pytest

from onerater.core.engine import Engine
from onerater.core.settings import Settings
from onerater.pauses.restores import confirm_restore
from onerater.restore.forgotten.invoice_list import IssuedFile
from onerater.restore.forgotten.invoices import enter_invoices
from tests.books import Books, plan
from tests.corrections.history import History, begin
from tests.corrections.shorthand import assert_sound, correct, metered, reissue
from tests.receivables.desk import ONE, TWO, credit_note, state

# Payments and write-offs are lost, and so are the addresses and prices behind adopted usage.
NOT_RESTORED = {"status": True, "amount_due": True, "lines": {"__all__": {"rest_of", "plan"}}}


def enter(books, documents):
    result = enter_invoices(books.engine, IssuedFile(json.dumps(documents).encode()))
    assert result.refused is None, result.refused
    return result


@pytest.mark.parametrize("seed", [8])
def test_any_history_is_entered_again(books, create_database, seed):
    with create_database() as url:
        lost = Books(Engine.open(Settings(database_url=url), books.engine.clock))
        begin(books)
        begin(lost)
        for _ in History(lost, seed).run(45):
            pass
        before = lost.invoices()
        lost.engine.close()
    enter(books, [each.model_dump(mode="json") for each in before])
    for restored, original in zip(books.invoices(), before, strict=True):
        assert restored.model_dump(exclude=NOT_RESTORED) == original.model_dump(
            exclude=NOT_RESTORED
        )
    assert_sound(books)


def test_a_reissue_after_a_credit_in_full_is_entered_again(books, create_database):
    with create_database() as url:
        lost = Books(Engine.open(Settings(database_url=url), books.engine.clock))
        metered(books, 10000)
        metered(lost, 10000)
        credit_note(lost)
        lost.move_to("2026-05-09")
        reissue(lost, ONE)
        before = lost.invoices()
        lost.engine.close()
    enter(books, [each.model_dump(mode="json") for each in before])
    confirm_restore(books.engine)
    correct(books, "e0001", 6000)
    books.sweep("2026-06-01")
    assert (books.totals()[-1], state(books, TWO)) == ("-47.60", ("open", "71.40"))
    assert_sound(books)


def document(number, day, percent, total, quantity, amount):
    line = {"kind": "usage", "meter": "envelopes", "description": "envelopes"}
    line |= {"period_start": "2026-04-01T00:00:00Z", "period_end": "2026-05-01T00:00:00Z"}
    return {
        **{"number": number, "kind": "credit_note" if total[0] == "-" else "invoice"},
        **{"customer": "acme", "subscription": "acme-team", "currency": "EUR"},
        **{"issued_at": f"{day}T00:00:00Z", "total": total},
        **{"tax_category": "standard", "tax_percent": percent},
        "lines": [line | {"quantity": quantity, "amount": amount}],
    }


def test_an_earlier_list_keeps_its_figures_and_its_corrections_count(books):
    """Such a list has no types, and gave usage back at the tax of the day, to credit."""
    books.catalog(plan(seat_price=None, envelopes="0.01"), tax="19")
    books.subscribe()
    books.move_to("2026-06-02")

    listed = [
        document(ONE, "2026-05-01", "19", "124.95", "10500", "105.00"),
        document("CN-000001", "2026-06-01", "7", "-53.50", "-5000", "-50.00"),
    ]
    enter(books, listed)
    assert (books.totals(), state(books)) == (["124.95", "-53.50"], ("open", "124.95"))
    assert [line.type for line in books.lines()] == ["usage", "usage_correction"]
    assert_sound(books)
    confirm_restore(books.engine)
    assert credit_note(books).total == "-65.45"


def test_undoing_an_earlier_correction_at_the_rate_of_its_day_takes_that_rate(books):
    books.catalog(plan(seat_price=None, envelopes="0.01"), tax="19")
    books.subscribe()
    books.move_to("2026-06-02")
    second = document(TWO, "2026-06-01", "7", "53.50", "-5000", "-50.00")
    may = {"period_start": "2026-05-01T00:00:00Z", "period_end": "2026-06-01T00:00:00Z"}
    second["lines"].append(second["lines"][0] | may | {"quantity": "10000", "amount": "100.00"})
    enter(books, [document(ONE, "2026-05-01", "19", "124.95", "10500", "105.00"), second])
    confirm_restore(books.engine)
    assert [credit_note(books, number).total for number in (TWO, ONE)] == ["-53.50", "-124.95"]
    assert_sound(books)
