import io
from functools import partial

import pytest

from onerater.changes.terms import TermsChange, change_terms
from onerater.errors import InvalidInputError
from onerater.imports.subscriptions import import_subscriptions
from onerater.previews.confirming import preview
from onerater.subscriptions.customers import get_customer
from tests.books import at, plan

HEADER = "id,customer,plan,seats,start"


@pytest.fixture
def run(books):
    books.catalog(plan(envelopes="0.01"), plan("annual", "100.00", "year"), tax="19")

    def run(*lines, dry_run=False, **options):
        file = io.BytesIO("\n".join(lines).encode())
        operation = partial(import_subscriptions, source=file, **options)
        return preview(books.engine, operation).result if dry_run else operation(books.engine)

    return run


def reasons(report):
    return {row.line: row.reason for row in report.rejected}


def test_an_import_creates_customers_and_raises_no_invoice(books, run):
    report = run(
        f"{HEADER},name,timezone,tax_percent,payment_terms_days,po_number,notes",
        "a-team,a,Team,10,2026-04-01,Ä GmbH,Europe/Berlin,7%,30,PO-1,call first",
        "b-team,b,team,1,2026-04-01,,,,,,",
    )
    assert (report.created, report.customers_created, report.rejected) == (2, 2, [])
    assert report.unknown_columns == ["notes"]
    assert books.invoices() == []
    books.sweep()
    first, second = books.invoices()
    assert (first.customer_name, first.total, first.po_number) == ("Ä GmbH", "107.00", "PO-1")
    assert str(first.due_date) == "2026-05-01"
    assert first.lines[0].period_start == at("2026-03-31T22:00:00Z")
    assert second.total == "11.90"


def test_time_billed_elsewhere_is_not_billed_again(books, run):
    run(f"{HEADER},billed_through", "a,a,annual,1,2025-06-15,2027-06-15")
    books.sweep("2027-06-14")
    assert books.invoices() == []
    books.sweep("2027-06-15")
    assert books.amounts() == ["100.00"]


def test_usage_parked_before_the_import_is_billed_from_usage_from(books, run):
    books.move_to("2026-04-20")
    books.use(100, "2026-04-05T00:00:00Z")
    books.use(700, "2026-04-15T00:00:00Z")
    run(f"{HEADER},billed_through,usage_from", "s,acme,team,1,2026-01-01,2026-05-01,2026-04-10")
    books.sweep("2026-05-01")
    assert books.amounts("usage") == ["7.00"]


def test_the_same_file_is_unchanged_after_billing_has_moved_on(books, run):
    lines = (
        f"{HEADER},billed_through,trial_days,vat_id,tax_category",
        "a,a,team,2,2026-01-01,2026-05-01,,de 136695976,Reverse charge",
        "b,b,team,3,2026-04-01,,14,,",
    )
    assert run(*lines).created == 2
    books.sweep("2026-08-01")
    change_terms(books.engine, "a", TermsChange(seats=9))
    again = run(*lines)
    assert (again.created, again.unchanged, again.rejected) == (0, 2, [])


def test_a_row_that_differs_is_refused_with_the_difference(books, run):
    run(f"{HEADER},email", "a,a,team,2,2026-04-01,a@example.com")
    report = run(
        f"{HEADER},email,billed_through",
        "a,a,team,5,2026-04-01,,",
        "a,a,team,2,2026-04-01,,2026-05-01",
        "a2,a,team,2,2026-04-01,b@example.com,",
        "a3,a,team,2,2026-04-01,,",
    )
    assert "seats is 2, not 5" in reasons(report)[2]
    assert "billed_through is empty, not 2026-05-01" in reasons(report)[3]
    assert "email is 'a@example.com', not 'b@example.com'" in reasons(report)[4]
    assert report.created == 1
    assert get_customer(books.engine, "a").email == "a@example.com"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("x,x,gold,1,2026-04-01,,", "no plan 'gold'"),
        ("x,x,team,,2026-04-01,,", "seats: must not be empty"),
        ("x,x,team,1.5,2026-04-01,,", "not a whole number"),
        ("x,x,team,1.000,2026-04-01,,", "not a whole number"),
        ("x,x,team,-1,2026-04-01,,", "seats"),
        ("x,x,team,1,2026-02-30,,", "not a date"),
        ("x,x,team,1,2026-04-01,2026-04-30,", "not the end of a period"),
        ("x,x,team,1,2026-04-01,,0.19", "looks like a fraction"),
        ("x,1.23457E+11,team,1,2026-04-01,,", "spreadsheet has rounded"),
    ],
)
def test_a_bad_row_is_named_and_the_rest_are_stored(books, run, row, cause):
    report = run(f"{HEADER},billed_through,tax_percent", row, "good,good,team,1,2026-04-01,,")
    assert cause in reasons(report)[2]
    assert books.sql("SELECT id FROM customers") == [("good",)]


def test_a_customer_is_not_created_bare_when_the_row_with_its_details_is_refused(books, run):
    report = run(f"{HEADER},tax_category", "1,a,gold,1,2026-04-01,exempt", "2,a,team,1,2026-04-01,")
    assert "line 2" in reasons(report)[3]
    assert books.sql("SELECT id FROM customers") == []


@pytest.mark.parametrize("last", ["z,z,team,1,03/04/2026", 'z,"z,team,1,2026-04-01'])
def test_a_fault_of_the_file_far_down_stores_nothing(books, run, last):
    rows = [f"s{n},c{n},team,1,2026-04-01" for n in range(2100)]
    with pytest.raises(InvalidInputError, match="Line 2102"):
        run(HEADER, *rows, last)
    assert books.sql("SELECT id FROM subscriptions") == []


def test_the_date_order_can_be_given(books, run):
    run(HEADER, "z,z,team,1,03/04/2026", date_order="dmy")
    assert books.sql("SELECT started_at FROM subscriptions") == [(at("2026-04-03"),)]


def test_a_dry_run_reports_what_the_real_one_does_across_batches(books, run):
    rows = [f"s{n},c{n % 7},team,1,2026-04-01" for n in range(2001)]
    lines = (HEADER, *rows, "s0,c0,team,1,2026-04-01", "s1,c1,team,9,2026-04-01")
    dry, seen = run(*lines, dry_run=True), []
    assert books.sql("SELECT id FROM customers") == []
    real = run(*lines, progress=lambda *counts: seen.append(counts))
    assert dry.model_dump() == real.model_dump() | {"dry_run": True}
    assert (real.created, real.customers_created, real.unchanged) == (2001, 7, 1)
    assert list(reasons(real)) == [2004]
    assert seen == [(2000, 2003), (2003, 2003)]


def test_it_stops_where_it_would_have_to_remember_too_many_refusals(run, monkeypatch):
    monkeypatch.setattr("onerater.imports.subscriptions._UNDESCRIBED_MAX", 2)
    rows = [f"{name},{name},mistyped,1,2026-04-01,{name} Ltd" for name in "abc"]
    assert run(f"{HEADER},name", *rows[:2]).rejected_count == 2
    with pytest.raises(InvalidInputError, match=r"over 2 customers .* Line 2: .*mistyped"):
        run(f"{HEADER},name", *rows)
