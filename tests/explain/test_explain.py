import csv
import io
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from onerater.changes.terms import TermsChange, change_terms
from onerater.errors import NotFoundError, RefusedError
from onerater.explain import events, events_csv, explain_invoice, explain_line
from onerater.explain.working import Setting
from onerater.receivables.credit_notes import LineCredit, NewCreditNote, issue_credit_note
from onerater.repricing.agreements.deciding import PriceAgreement, negotiate_price
from onerater.usage.corrections import replace_event
from tests.audit.histories import damage, two_months
from tests.books import plan

TIERS = (
    'model = "graduated", tiers = [{ up_to = 1000, price = "0" }, { price = "0.01", flat = "5" }]'
)


@pytest.mark.parametrize(
    ("start", "end", "words"),
    [
        ("2026-03-01", "2026-04-01", "from 1 to 31 March 2026"),
        ("2026-04-15", "2026-05-15", "from 15 April to 14 May 2026"),
        ("2026-12-15", "2027-01-15", "from 15 December 2026 to 14 January 2027"),
        ("2026-03-29", "2026-03-30", "on 29 March 2026"),
        ("2026-04-20 09:30", "2026-05-01", "from 20 April 2026 09:30 to 30 April 2026"),
        ("2026-04-01", "2026-04-20 09:30", "from 1 April 2026 until 20 April 2026 09:30"),
    ],
)
def test_a_period_that_ends_at_midnight_is_named_by_its_last_day(start, end, words):
    zone = ZoneInfo("Europe/Berlin")
    bounds = (datetime.fromisoformat(t).replace(tzinfo=zone).astimezone(UTC) for t in (start, end))
    assert Setting(None, None, None, None, zone.key, None).during(*bounds) == words


def steps(explanation):
    return [(step.label, step.calculation, step.amount) for step in explanation.steps]


def rows(books, number, position, *columns):
    text = "".join(events_csv(books.engine, number, position))
    return [tuple(row[name] for name in columns) for row in csv.DictReader(io.StringIO(text))]


def test_usage_is_traced_to_its_tiers_and_to_days_in_the_customers_zone(books):
    books.catalog(plan(seat_price=None, envelopes=TIERS))
    books.customer(timezone="America/Los_Angeles")
    books.subscribe()
    books.move_to("2026-04-30")
    books.use(900, "2026-04-03T02:00:00Z")
    books.use("400.5", "2026-04-03T10:00:00Z")
    books.sweep("2026-05-02")

    line = explain_line(books.engine, "INV-000001", 1)

    assert steps(line) == [
        ("Up to 1,000", "1,000 × 0.00", "0.00"),
        ("Over 1,000", "300.5 × 0.01 + 5.00", "8.005"),
        ("Rounding", "", "0.005"),
    ]
    assert [day.quantity for day in line.usage.daily[:4]] == ["0", "900", "400.5", "0"]
    assert len(line.usage.daily) == 30
    assert "from 1 to 30 April 2026 came to 1,300.5" in line.summary[0]
    assert [moment.text for moment in line.timeline] == ["Rated", "Invoiced by us on INV-000001"]
    assert (line.recomputed_amount, line.agrees, line.price.catalog_version) == ("8.01", True, 1)


def test_a_correction_deducts_what_was_billed_and_what_was_credited(books):
    two_months(books)
    request = NewCreditNote(lines=[LineCredit(position=2, amount="1.00")])
    issue_credit_note(books.engine, "INV-000002", request)
    replace_event(books.engine, "acme", "e0001", {"value": 100}, "recounted")
    books.use(50, "2026-04-04")
    books.sweep("2026-07-01")

    line = explain_line(books.engine, "CN-000002", 1)

    assert steps(line) == [
        ("Units", "150 × 0.01", "1.50"),
        ("Already billed on INV-000002", "", "-7.00"),
        ("Already refunded by a credit note", "", "1.00"),
    ]
    assert (line.line.amount, line.agrees) == ("-4.50", True)
    assert rows(books, "CN-000002", 1, "id", "value", "role") == [
        ("e0001", "100", "counted"),
        ("e0001", "700", "withdrawn"),
        ("e0003", "50", "counted"),
    ]
    original = explain_line(books.engine, "INV-000002", 2)
    assert original.agrees
    assert [moment.text for moment in original.timeline[-2:]] == [
        "1.00 EUR credited on CN-000001",
        "4.50 EUR corrected on CN-000002",
    ]
    assert rows(books, "INV-000002", 2, "value") == [("700",)]


def test_a_late_part_marks_the_new_events(books):
    two_months(books)
    books.use(50, "2026-04-04")
    books.sweep("2026-07-01")
    assert rows(books, "INV-000004", 2, "id", "is_new") == [("e0001", "no"), ("e0003", "yes")]


def test_a_level_shows_the_reading_carried_in(books):
    books.catalog(plan(seat_price=None, gigabytes="0.10"))
    books.subscribe()
    books.move_to("2026-04-30")
    books.use(100, "2026-04-01", "gigabytes")
    books.use(400, "2026-04-11", "gigabytes")
    books.sweep("2026-06-01")
    may = explain_line(books.engine, "INV-000002", 1)
    assert (may.usage.carried_in, may.usage.events, may.agrees) == ("400", 0, True)
    assert {day.quantity for day in may.usage.daily} == {"400"}
    assert rows(books, "INV-000002", 1, "id", "role") == [("e0002", "carried_in")]


def test_a_proration_shows_its_share_of_the_period_at_the_agreed_price(books):
    books.catalog()
    books.customer()
    negotiate_price(books.engine, "acme", PriceAgreement(plan="team", seat_price="9.00"))
    books.subscribe(seats=10)
    books.sweep("2026-04-21")
    change_terms(books.engine, "acme-team", TermsChange(seats=12, invoice_now=True))

    back, due = explain_invoice(books.engine, "INV-000002").lines

    assert steps(back)[0][1:] == ("-10 × 9.00 × 10 days / 30 days", "-30.00")
    assert steps(due)[0][1:] == ("12 × 9.00 × 10 days / 30 days", "36.00")
    assert "It adjusts line 1 of INV-000001." in back.summary
    assert "we bill the subscription from 1 April 2026 onwards" in due.rated_by
    assert due.price.is_negotiated


@pytest.mark.parametrize(
    ("position", "statement"),
    [
        (1, "UPDATE invoice_lines SET amount = 105 WHERE kind = 'subscription'"),
        (2, "UPDATE events SET value = 200"),
        (2, "UPDATE events SET value = 700.1"),
        (2, "UPDATE measurements SET amount = 8; UPDATE invoice_lines SET amount = 8"),
    ],
)
def test_it_says_so_when_a_line_does_not_agree(books, position, statement):
    two_months(books)
    damage(books, statement)
    explanation = explain_invoice(books.engine, "INV-000002")
    assert not explanation.agrees
    assert explanation.lines[position - 1].agrees is False


def test_the_events_come_once_across_chunks_and_stay_text(books, monkeypatch):
    monkeypatch.setattr(events, "_ROWS_PER_CHUNK", 2)
    books.catalog(plan(seat_price=None, senders="1"))
    books.subscribe()
    books.move_to("2026-04-30")
    for day in (2, 3, 3, 3, 3, 3, 4, 5, 6):
        books.use("=1+1", f"2026-04-{day:02}", "senders")
    books.sweep("2026-05-01")
    expected = [(f"e{number:04}", "'=1+1") for number in range(1, 10)]
    assert rows(books, "INV-000001", None, "id", "value") == expected


def test_what_has_no_events_is_refused_before_anything_is_streamed(books):
    two_months(books)
    with pytest.raises(RefusedError, match="no usage"):
        events_csv(books.engine, "INV-000002", 1)
    with pytest.raises(NotFoundError, match="has no line"):
        explain_line(books.engine, "INV-000002", 10**30)


def test_unused_seats_that_a_credit_note_gave_back_are_deducted(books):
    books.catalog()
    books.subscribe(seats=10)
    books.sweep("2026-04-16")
    issue_credit_note(books.engine, "INV-000001", NewCreditNote(amount="80.00"))
    change_terms(books.engine, "acme-team", TermsChange(seats=12, invoice_now=True))
    line = explain_line(books.engine, "INV-000002", 1)
    assert [step.amount for step in line.steps] == ["-50.00", "30.00"]
    assert line.agrees
    damage(books, "UPDATE invoice_lines SET amount = -10 WHERE amount = -20")
    assert explain_line(books.engine, "INV-000002", 1).recomputed_amount == "-20.00"
