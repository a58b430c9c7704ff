"""What stops a closing, what is recorded, and what happens to a fact that comes late."""

import psycopg
import pytest

from onerater.audit.derived_findings import refresh_findings
from onerater.closing.history import list_closings
from onerater.core.activity import list_activity
from onerater.errors import RefusedError
from onerater.findings.listing import list_findings
from onerater.pauses.restores import begin_restore
from tests.books import plan
from tests.closing.shorthand import close, mid_month, not_clear, reopen
from tests.currencies.shorthand import rate, worth
from tests.journal.reading import rows
from tests.receivables.desk import ONE, invoice, receive, transfer


def test_a_day_can_be_closed_once_it_has_ended_for_the_seller(books):
    books.catalog(seller='timezone = "America/New_York"\n')
    books.move_to("2026-05-01T03:59:59Z")
    with pytest.raises(RefusedError, match="2026-04-30 has not ended in America/New_York"):
        close(books)
    books.move_to("2026-05-01T04:00:00Z")
    assert [close(books).result, close(books).result] == ["closed", "closed_already"]
    with pytest.raises(RefusedError, match="closed through 2026-04-30"):
        close(books, "2026-03-31")
    with pytest.raises(RefusedError, match="2026-05-01 is open"):
        reopen(books, "2026-05-01")
    assert len(list_closings(books.engine).history) == 1


def test_each_open_item_must_be_accepted_by_name_and_is_recorded(books):
    mid_month(books).move_to("2026-06-02")
    books.use(1, "2026-05-31", customer="nobody")
    receive(books, transfer("12.00", "for what?", day="2026-05-31"))
    assert not_clear(close(books, dry_run=True)) == {}
    items = ["unmatched_money", "waiting_usage", "invoices_due"]
    assert not_clear(close(books, "2026-05-31", dry_run=True)) == dict.fromkeys(items, "open")
    with pytest.raises(RefusedError, match="Or accept invoices_due"):
        close(books, "2026-05-31", *items[:2])
    assert (list_closings(books.engine).history, rows(books)) == ([], [])

    close(books, "2026-05-31", *items, "stripe_behind", reason="Agreed with the accountant")
    reopen(books, "2026-05-01")
    reopening, closing = list_closings(books.engine).history
    assert (closing.accepted, closing.reason) == (items, "Agreed with the accountant")
    assert "1 parked event" in closing.open_items[1].problem
    assert (str(reopening.through), reopening.reason) == ("2026-04-30", "A statement was missing")
    reopened, closed = list_activity(books.engine, subject="books").items
    assert (reopened.action, closed.detail["accepted"]) == ("books reopened", items)


def test_wrong_books_and_an_unconfirmed_restore_cannot_be_accepted(books):
    mid_month(books).sweep("2026-05-15")
    books.sql("BEGIN; SET LOCAL session_replication_role = replica; DELETE FROM journal; COMMIT")
    begin_restore(books.engine)
    assert not_clear(close(books, dry_run=True)) == {"billing_paused": "blocks", "audit": "blocks"}
    with pytest.raises(RefusedError, match="The audit found"):
        close(books)
    with pytest.raises(ValueError, match="unmatched_money"):
        close(books, "2026-04-30", "audit")


def test_a_missing_rate_is_named_and_its_value_later_goes_on_the_first_open_day(books):
    mid_month(books, plan(seat_price=None, envelopes="1.00", currency="USD"))
    assert not_clear(close(books, dry_run=True)) == {"exchange_rates": "noted"}
    close(books)
    [item] = list_closings(books.engine).history[0].open_items
    assert "between USD and EUR is known for 2026-04-30" in item.problem
    rate(books, "1.25", "2026-04-30")
    assert (worth(books, last="2026-04-30"), worth(books)) == ({}, {})


def test_a_transfer_of_a_closed_day_is_posted_on_the_first_open_one(books):
    books.catalog()
    books.customer()
    books.move_to("2026-04-10")
    invoice(books, "100")
    books.move_to("2026-05-05")
    close(books)
    receive(books, transfer("100.00", ONE, day="2026-04-20"))
    [payment] = rows(books, "payment")
    assert (str(payment.belongs_to), str(payment.date)) == ("2026-04-20", "2026-05-01")


def test_accruals_are_final(books):
    close(mid_month(books))
    reopen(books)
    for table in ("accruals", "accrual_parts", "cancelled_accruals"):
        with pytest.raises(psycopg.IntegrityError, match="is final"):
            books.sql(f"DELETE FROM {table}")


def lost(books):
    refresh_findings(books.engine)
    return [each.remedy for each in list_findings(books.engine).items if "clos" in each.kind]


def forget_last_closing(books):
    books.sql(
        "BEGIN; SET LOCAL session_replication_role = replica;"
        " DELETE FROM closings WHERE id = last_closing(); COMMIT"
    )


def test_a_lost_closing_or_reopening_is_a_finding_until_it_is_made_again(books):
    books.catalog()
    books.move_to("2026-06-02")
    close(books, "2026-05-31")
    assert lost(books) == []
    forget_last_closing(books)
    books.move_to("2026-06-03")
    close(books, "2026-04-30")
    assert "onerater close --through 2026-05-31" in lost(books)[0]
    close(books, "2026-05-31")
    assert lost(books) == []

    books.move_to("2026-06-04")
    reopen(books, "2026-05-01")
    assert lost(books) == []
    forget_last_closing(books)
    assert "onerater reopen --from 2026-05-01" in lost(books)[0]
    reopen(books, "2026-05-01")
    assert lost(books) == []
