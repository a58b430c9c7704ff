import io
from datetime import timedelta

import pytest

from onerater.ledger.entries import post_entries
from onerater.ledger.store.ledger_entries import LedgerEntry
from onerater.receivables.adjustments import WriteOff, write_off
from onerater.receivables.payments import NewRefund, PaymentUndo, record_refund, undo_payment
from onerater.reports.ageing import ageing, stream_ageing
from onerater.reports.report import AsOf, Between
from onerater.reports.roll_forward import roll_forward
from onerater.reports.tax import tax_report
from onerater.reports.unbilled import refresh_unbilled_totals, unbilled_totals, unbilled_usage
from tests.books import plan
from tests.receivables.desk import ONE, THREE, TWO, credit_note, foreign_invoice, invoice, pay

APRIL, MAY = Between(last_day="2026-04-30"), Between(last_day="2026-05-31")


@pytest.fixture
def two_months(books):
    books.catalog(tax="20")
    books.customer(name="=1+1", country="DE", payment_terms_days=0)
    invoice(books, "100"), invoice(books, "50"), invoice(books, "10")
    invoice(books, "900", currency="JPY")
    foreign_invoice(books, "ABC-1", "11", tax="1")
    foreign_invoice(books, "OLD-1", "5", issuer="onerater")
    books.move_to("2026-05-01")
    pay(books, "130", ONE)
    credit_note(books, TWO, amount="10")
    write_off(books.engine, THREE, WriteOff())
    record_refund(books.engine, NewRefund(customer="acme", amount="4", currency="EUR"))
    with books.engine.db.transaction() as connection:
        void = LedgerEntry(
            "acme", "EUR", "credit_note", -11, books.engine.now(), 5, holder="stripe"
        )
        post_entries(connection, books.engine, [void])
        connection.execute("UPDATE invoices SET status = 'void' WHERE id = 5")
    return books


def values(row):
    return list(dict(row).values())


def test_the_roll_forward_covers_both_raters_and_each_month_opens_where_the_last_closed(two_months):
    april, may = (roll_forward(two_months.engine, month) for month in (APRIL, MAY))
    assert [total.closing for total in april.totals] == ["208.00", "1080"]
    assert [values(row)[1:] for row in may.rows if row.currency == "EUR"] == [
        ["onerater", "197.00", "0.00", "12.00", "130.00", "4.00", "12.00", "47.00"],
        ["stripe", "11.00", "0.00", "11.00", "0.00", "0.00", "0.00", "0.00"],
    ]


@pytest.mark.parametrize(
    ("day", "expected"),
    [
        ("2026-04-01", {"not_due": "208.00", "total": "208.00"}),
        ("2026-04-30", {"days_1_30": "208.00", "total": "208.00"}),
        ("2026-05-01", {"days_1_30": "53.00", "credit": "-6.00", "total": "47.00"}),
        ("2026-05-02", {"days_31_60": "53.00", "credit": "-6.00", "total": "47.00"}),
        ("2026-06-30", {"days_61_90": "53.00", "credit": "-6.00", "total": "47.00"}),
        ("2026-07-01", {"over_90": "53.00", "credit": "-6.00", "total": "47.00"}),
    ],
)
def test_ageing_is_as_of_the_end_of_any_day(two_months, day, expected):
    row = ageing(two_months.engine, AsOf(as_of=day)).rows[0]
    assert {name: value for name, value in list(row)[3:] if value != "0.00"} == expected


def test_ageing_cut_short_keeps_the_largest_and_every_total(two_months):
    report = ageing(two_months.engine, AsOf(), rows_max=1)
    assert [row.total for row in report.rows + report.totals] == ["1080", "47.00", "1080"]


def test_nothing_is_owed_before_the_first_invoice(two_months):
    assert ageing(two_months.engine, AsOf(as_of="2026-03-31")).totals == []


def test_tax_leaves_out_imported_invoices_and_takes_credits_in_their_own_month(two_months):
    april, may = (tax_report(two_months.engine, month) for month in (APRIL, MAY))
    assert [values(row) for row in april.rows] == [
        ["EUR", "onerater", "DE", "standard", "20", 3, "160.00", "32.00", "192.00",
         "EUR", "160.00", "32.00"],
        ["EUR", "stripe", "FR", None, None, 1, "10.00", "1.00", "11.00", "EUR", "10.00", "1.00"],
        ["JPY", "onerater", "DE", "standard", "20", 1, "900", "180", "1080", "EUR", None, None],
    ]  # fmt: skip
    assert [row.tax for row in may.rows + may.totals] == ["-2.00", "-1.00", "-3.00"]


def test_a_mistake_is_undone_in_its_own_month_and_a_return_in_the_month_of_the_return(books):
    books.catalog()
    invoice(books, "100")
    mistake, returned = pay(books, "1", ONE), pay(books, "20", ONE)
    books.move_to("2026-05-10")
    undo_payment(books.engine, mistake.id, PaymentUndo())
    undo_payment(books.engine, returned.id, PaymentUndo(returned_on="2026-05-09"))
    paid = [roll_forward(books.engine, month).totals[0].paid for month in (APRIL, MAY)]
    assert paid == ["20.00", "-20.00"]


@pytest.mark.parametrize("totals_only", [False, True])
def test_a_streamed_report_reads_like_a_whole_one(two_months, monkeypatch, totals_only):
    when, as_json, as_csv = AsOf(totals_only=totals_only), io.StringIO(), io.StringIO()
    whole = ageing(two_months.engine, when)
    monkeypatch.setattr("onerater.reports.ageing._ROWS_PER_FETCH", 1)
    stream_ageing(two_months.engine, when).write_json(as_json)
    stream_ageing(two_months.engine, when).write_csv(as_csv)
    assert as_json.getvalue() == whole.model_dump_json()
    customers = [line.split(",")[:2] for line in as_csv.getvalue().splitlines()[1:]]
    assert customers == [[currency, "" if totals_only else "acme"] for currency in ("EUR", "JPY")]


def test_collecting_the_first_rows_keeps_every_total(two_months):
    report = stream_ageing(two_months.engine, AsOf()).collect(rows_max=1)
    assert [row.total for row in report.rows + report.totals] == ["47.00", "47.00", "1080"]


def test_a_name_stays_text_in_csv(two_months):
    file = io.StringIO()
    stream_ageing(two_months.engine, AsOf()).write_csv(file)
    assert "EUR,acme,'=1+1,0.00,53.00,0.00,0.00,0.00,-6.00,47.00" in file.getvalue()


def test_unbilled_usage_is_the_same_for_a_day_before_and_after_it_is_invoiced(books):
    books.catalog(plan(envelopes="1.00"))
    books.subscribe()
    books.sweep()
    books.move_to("2026-05-20")
    for value, day in [(1, "04-10"), (20, "04-20"), (300, "05-10"), (4000, "05-19")]:
        books.use(value, f"2026-{day}T12:00:00Z")

    def amounts(*days):
        reports = [unbilled_usage(books.engine, AsOf(as_of=day)) for day in days]
        return [row.amount for report in reports for row in report.rows]

    days = ("2026-04-15", "2026-04-30", "2026-05-10", None)
    assert amounts(*days) == ["1.00", "21.00", "321.00", "4321.00"]
    books.sweep()
    assert amounts(*days) == ["1.00", "21.00", "321.00", "4300.00"]


def test_the_stored_unbilled_total_is_refreshed_once_it_is_old(books):
    books.catalog(plan(envelopes="1.00"))
    books.subscribe()
    assert unbilled_totals(books.engine) is None
    seen = []
    for minutes in (1, 1, 20):
        books.move_to(books.engine.now() + timedelta(minutes=minutes))
        books.use(1, "2026-04-01T00:00:00Z")
        refresh_unbilled_totals(books.engine)
        seen.append(unbilled_totals(books.engine).totals[0].amount)
    assert seen == ["1.00", "1.00", "3.00"]
