"""What grants pay for on our invoices, and what corrections give back."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from onerater.billing import preview, sweep
from onerater.billing.preview import preview_next_invoice, preview_run
from onerater.changes.charges import SubscriptionCharge, add_charge
from onerater.errors import RefusedError
from onerater.invoices.store.number_series import lock_series
from onerater.prepaid.views import list_grants
from onerater.receivables.credit_notes import NewCreditNote, issue_credit_note
from onerater.usage.so_far import usage_so_far
from tests.books import at, plan
from tests.frames import eventually
from tests.prepaid.shorthand import (
    assert_sound,
    correct,
    grant,
    history,
    last_amounts,
    open_books,
    remaining,
)


@pytest.fixture
def acme(books):
    open_books(books, tax="19").subscribe()
    books.sweep()
    return books


def bill(books, value, time, swept):
    books.move_to(time)
    books.use(value, time)
    books.sweep(swept)
    return last_amounts(books)


def test_the_worked_case(acme):
    gift = grant(acme)
    assert bill(acme, 600, "2026-04-10", "2026-05-01") == ["8.00", "600.00", "-600.00"]
    assert bill(acme, 700, "2026-05-10", "2026-06-01") == ["8.00", "700.00", "-400.00"]
    assert acme.totals() == ["9.52", "9.52", "366.52"]
    correct(acme, "e0001", 100, "2026-04-10")
    acme.sweep("2026-07-01")
    # May's 300 was billed in money, and stays so.
    assert sorted(last_amounts(acme)) == ["-500.00", "500.00", "8.00"]
    assert acme.totals()[3:] == ["9.52"]
    assert remaining(acme) == ["500.00"]
    assert history(acme, gift.id) == [
        *(("given", "1000.00"), ("drawn", "-600.00"), ("drawn", "-400.00"), ("returned", "500.00"))
    ]


def test_the_grant_that_expires_first_pays_first_and_is_paid_back_last(acme):
    grant(acme, "100", id="never")
    grant(acme, "100", id="soon", expires_at="2026-09-01")
    grant(acme, "100", id="later", expires_at="2026-12-01")
    bill(acme, 350, "2026-04-10", "2026-05-01")
    correct(acme, "e0001", 320, "2026-04-10")
    acme.sweep("2026-06-01")
    assert (acme.billed("usage"), remaining(acme)) == (20, ["0.00"] * 3)
    correct(acme, "e0002", 130, "2026-04-10")
    acme.sweep("2026-07-01")
    left = {each.id: each.remaining for each in list_grants(acme.engine, "acme").items}
    assert (acme.billed("usage"), left) == (
        0,
        {"soon": "0.00", "later": "70.00", "never": "100.00"},
    )


def test_a_new_grant_pays_for_late_usage_but_not_for_what_is_billed(acme):
    bill(acme, 600, "2026-04-10", "2026-05-01")
    grant(acme)
    acme.use(50, "2026-04-20")
    acme.sweep("2026-06-01")
    assert (last_amounts(acme), remaining(acme)) == (["8.00", "50.00", "-50.00"], ["950.00"])


def test_it_covers_the_periods_that_it_overlaps_also_after_it_has_expired(acme):
    gift = grant(acme, starts_at="2026-05-31", expires_at="2026-06-02")
    assert bill(acme, 10, "2026-04-10", "2026-05-01") == ["8.00", "10.00"]
    assert bill(acme, 20, "2026-05-10", "2026-06-01") == ["8.00", "20.00", "-20.00"]
    acme.sweep("2026-06-15")
    assert [g.status for g in list_grants(acme.engine, "acme").items] == ["expiring"]
    assert bill(acme, 30, "2026-06-20", "2026-07-01") == ["8.00", "30.00", "-30.00"]
    assert bill(acme, 40, "2026-07-10", "2026-08-01") == ["8.00", "40.00"]
    acme.use(5, "2026-06-21")
    acme.sweep("2026-09-01")
    correct(acme, "e0002", 0, None)
    acme.sweep("2026-10-01")
    assert (acme.billed("usage"), remaining(acme)) == (50, ["0.00"])
    assert history(acme, gift.id)[3:] == [
        *(("expired", "-950.00"), ("expired", "5.00"), ("drawn", "-5.00")),
        *(("returned", "20.00"), ("expired", "-20.00")),
    ]
    assert_sound(acme)


def test_it_is_shared_by_the_customers_subscriptions_in_its_currency(books):
    books.move_to("2026-04-01")
    books.catalog(plan(envelopes="1.00"), plan("dollars", currency="USD", envelopes="1.00"))
    for name, customer, on in ("a", "acme", "team"), ("b", "acme", "team"), ("c", "other", "team"):
        books.subscribe(name, customer, on)
        books.use(60, "2026-04-01", customer=customer, subscription=name)
    books.subscribe("d", plan="dollars")
    books.use(60, "2026-04-01", subscription="d")
    grant(books, "100")
    books.sweep("2026-05-01")
    assert [books.billed("usage", subscription=name) for name in "abcd"] == [0, 20, 60, 60]


def test_previews_show_the_draw_and_draw_nothing(acme, monkeypatch):
    acme.subscribe("acme-2")
    acme.sweep()
    grant(acme, "100")
    for name in ("acme-team", "acme-2"):
        acme.use(60, "2026-04-01", subscription=name)
    monkeypatch.setattr(preview, "_BATCH_SIZE", 1)
    with acme.engine.db.transaction() as connection:
        connection.execute("SELECT FROM prepaid_grants FOR UPDATE")
        assert [x.amount for x in usage_so_far(acme.engine, "acme-2").lines] == ["60.00", "-60.00"]
        assert preview_next_invoice(acme.engine, "acme-2").total == "9.52"
        dry = preview_run(acme.engine, at("2026-05-01"))
    assert remaining(acme) == ["100.00"]
    assert dry.totals == acme.sweep("2026-05-01").totals == {"EUR": "42.84"}


def test_sweeps_at_once_neither_overdraw_nor_set_anything_aside(books, monkeypatch):
    open_books(books, seat_price=None)
    for number in range(24):
        customer = f"c{number % 3}"
        books.subscribe(f"s{number:02}", customer)
        books.use(30, "2026-04-01", customer=customer, subscription=f"s{number:02}")
    for number in range(6):
        grant(books, "50", customer=f"c{number % 3}")
    books.move_to("2026-05-01")
    monkeypatch.setattr(sweep, "_BATCH_SIZE", 2)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: books.sweep(), range(3)))
    assert [result.set_aside for result in results] == [[]] * 3
    assert books.billed() == 24 * 30 - 6 * 50
    assert_sound(books)
    assert books.sql("SELECT sum(remaining) FROM prepaid_grants")[0][0] == 0


def test_a_change_waits_for_the_grant_before_it_takes_the_series(acme):
    """The other way round, it would deadlock with a sweep of the customer's other subscription."""
    grant(acme)
    charge = SubscriptionCharge(description="Set-up", unit_price=5, invoice_now=True)
    with ThreadPoolExecutor(1) as pool, acme.engine.db.transaction() as connection:
        connection.execute("SELECT FROM prepaid_grants FOR NO KEY UPDATE")
        change = pool.submit(add_charge, acme.engine, "acme-team", charge)
        eventually(lambda: acme.sql("SELECT pid FROM pg_locks WHERE NOT granted"))
        lock_series(connection)
    assert len(change.result().issued) == 1


def test_a_credit_note_gives_back_only_money_and_a_correction_no_money_twice(acme):
    grant(acme, "400")
    bill(acme, 700, "2026-04-10", "2026-05-01")
    assert issue_credit_note(acme.engine, "INV-000002", NewCreditNote()).subtotal == "-308.00"
    assert remaining(acme) == ["0.00"]
    correct(acme, "e0001", 100, "2026-04-10")
    acme.sweep("2026-06-01")
    assert (acme.totals()[-1], remaining(acme)) == ("9.52", ["300.00"])
    assert_sound(acme)


@pytest.mark.parametrize(
    ("statement", "refusal"),
    [
        ("{draw}, -400.01, 'g' {of}", "a_grant_is_never_overdrawn"),
        ("{draw}, 600.01, 'g' {of}", "prepaid_grants_drawn_check"),
        ("{draw}, -1, 'unknown' {of}", "grant unknown cannot pay"),
        ("{draw}, -1, 'others' {of}", "grant others cannot pay"),
        ("{draw}, -1, 'late' {of}", "grant late cannot pay"),
        (
            "UPDATE prepaid_grants SET called_back = 400; {draw}, -1, 'g' {of}",
            "withdrawn",
        ),
        ("UPDATE prepaid_grants SET remaining = -1", "can only be updated to DEFAULT"),
        ("UPDATE prepaid_grants SET drawn = 0", "only through measurements"),
        ("UPDATE prepaid_grants SET amount = 5000", "a grant is final"),
        ("INSERT INTO prepaid_entries VALUES (DEFAULT, 'g', 'given', 1, now())", "entries follow"),
        ("DELETE FROM prepaid_entries", "an entry is final"),
    ],
)
def test_the_schema_guards_the_ledger(acme, statement, refusal):
    acme.customer("other")
    grant(acme, id="g")
    grant(acme, id="others", customer="other")
    grant(acme, id="late", starts_at="2026-05-01")
    bill(acme, 600, "2026-04-10", "2026-05-01")
    kept = "subscription, meter, period_start, period_end, quantity, currency, watermark, rated_at"
    draw = (
        f"INSERT INTO measurements (id, part, stage, {kept}, amount, rate)"
        f" SELECT gen_random_uuid(), 2, stage, {kept}"
    )
    with pytest.raises(psycopg.Error, match=refusal):
        acme.sql(statement.format(draw=draw, of="FROM measurements WHERE stage = 'prepaid'"))


def test_usage_that_credit_paid_for_cannot_be_credited_in_money(acme):
    grant(acme, "1000")
    bill(acme, 5, "2026-04-10", "2026-05-01")
    request = NewCreditNote(lines=[{"position": 2, "amount": "1"}])
    with pytest.raises(RefusedError, match="Nothing is left to credit"):
        issue_credit_note(acme.engine, "INV-000002", request)
