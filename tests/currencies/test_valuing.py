"""The journal in euros, worked by hand. A dollar is worth 0.80 EUR, then 1.00, then 0.50."""

from datetime import date

import psycopg
import pytest

from onerater.audit.run import audit
from onerater.currencies.missing import missing_rates
from onerater.currencies.valuing import value_where_rates_are_in
from onerater.errors import RefusedError
from onerater.receivables.adjustments import WriteOff, write_off
from onerater.receivables.payments import NewRefund, PaymentUndo, record_refund, undo_payment
from onerater.reports.report import Between
from onerater.reports.tax import tax_report
from tests.books import plan
from tests.closing.shorthand import reopen
from tests.currencies.shorthand import rate, valued, worth
from tests.exports.shorthand import export
from tests.journal.reading import close
from tests.receivables.desk import ONE, THREE, TWO, credit_note, invoice, pay

EVERYTHING = "SELECT * FROM valued_journal(%s) ORDER BY date, entry, position"
INVOICED = {"revenue": "-640.00", "tax": "-160.00"}


@pytest.fixture(autouse=True)
def audited(books):
    books.catalog(tax="25")
    books.move_to("2026-04-10")
    yield
    worth(books)
    assert audit(books.engine).violations == []


@pytest.fixture
def owed(books):
    """1,000 USD with tax, invoiced in April. It is now May."""
    for day, dollars in (("2026-04-10", "1.25"), ("2026-05-10", "1"), ("2026-06-10", "2")):
        rate(books, dollars, day)
    invoice(books, "800", currency="USD")
    books.move_to("2026-05-10")
    return books


def missing(books):
    with books.engine.db.connection() as connection:
        return [(each.currency, str(each.day)) for each in missing_rates(connection, "EUR")]


def test_dollars_are_worth_what_they_were_on_the_day_they_arrived(owed):
    assert worth(owed) == INVOICED | {"receivables": "800.00"}
    pay(owed, "600", ONE)
    assert worth(owed, "2026-05-01") == {
        "bank": "600.00",
        "receivables": "-480.00",
        "exchange_gains": "-120.00",
    }
    owed.move_to("2026-06-10")
    pay(owed, "400", ONE)
    assert worth(owed, "2026-06-01") == {
        "bank": "200.00",
        "receivables": "-320.00",
        "exchange_losses": "120.00",
    }


def test_euros_for_dollars_are_booked_as_they_arrived_and_need_no_rate(owed):
    invoice(owed, "800", currency="USD")
    invoice(owed, "800", currency="USD")
    owed.move_to("2026-05-30")
    pay(owed, "2900.00", ONE, TWO, THREE, currency="EUR", settles="3000")
    # 966.67, 966.66 and 966.67 against 800, 1,000 and 1,000.
    assert worth(owed, "2026-05-30") == {
        "bank": "2900.00", "receivables": "-2800.00",
        "exchange_gains": "-166.67", "exchange_losses": "66.67",
    }  # fmt: skip
    assert missing(owed) == []


def test_dollars_for_euros_wait_for_their_rate(books):
    invoice(books, "800")
    paid = pay(books, "1225", ONE, currency="USD", settles="1000")
    assert missing(books) == [("USD", "2026-04-10")]
    rate(books, "1.25", "2026-04-10")
    sold = {"revenue": "-800.00", "tax": "-200.00"}
    assert worth(books) == sold | {"bank": "980.00", "exchange_losses": "20.00"}
    undo_payment(books.engine, paid.id, PaymentUndo())
    assert worth(books) == sold | {"receivables": "1000.00"}


@pytest.mark.parametrize("is_valued_between", [False, True])
def test_a_mistake_is_undone_without_a_trace_whatever_the_rate_is_by_then(owed, is_valued_between):
    paid = pay(owed, "1100", ONE)
    if is_valued_between:
        worth(owed)
        rate(owed, "1.1", "2026-05-10")
    undo_payment(owed.engine, paid.id, PaymentUndo())
    assert worth(owed) == INVOICED | {"receivables": "800.00"}


def test_money_that_goes_back_later_does_so_at_that_days_rate(owed):
    paid = pay(owed, "1000", ONE)
    owed.move_to("2026-06-10")
    undo_payment(owed.engine, paid.id, PaymentUndo(returned_on="2026-06-10"))
    assert worth(owed, "2026-06-01") == {
        "bank": "-500.00",
        "receivables": "800.00",
        "exchange_gains": "-300.00",
    }


def test_credit_notes_write_offs_and_fees_go_at_the_invoices_rate(owed):
    credit_note(owed, amount="80")
    pay(owed, "500", ONE)
    write_off(owed.engine, ONE, WriteOff(amount="100"))
    pay(owed, "290", ONE, bank_fees=True)
    assert worth(owed) == {
        "revenue": "-576.00", "tax": "-144.00", "bank": "790.00", "exchange_gains": "-158.00",
        "bad_debts": "80.00", "bank_fees": "8.00",
    }  # fmt: skip


def test_a_paid_invoice_that_is_credited_and_refunded_leaves_only_differences(owed):
    pay(owed, "1000", ONE)
    credit_note(owed)
    owed.move_to("2026-06-10")
    record_refund(owed.engine, NewRefund(customer="acme"))
    assert worth(owed) == {"bank": "500.00", "exchange_gains": "-500.00"}


def test_credit_that_is_spent_at_another_rate_gives_a_difference(owed):
    pay(owed, "1100", ONE)
    owed.move_to("2026-06-10")
    invoice(owed, "80", currency="USD")
    # The 100 USD of credit were worth 100 EUR, and pay an invoice of 50 EUR.
    assert worth(owed, "2026-06-01") == {
        "revenue": "-40.00",
        "tax": "-10.00",
        "receivables": "100.00",
        "exchange_gains": "-50.00",
    }
    assert "receivables" not in worth(owed)


def test_a_years_fee_is_released_at_its_invoices_rate_to_the_cent(books):
    books.catalog(
        plan(envelopes="0.01"),
        plan("yearly", seat_price="1000.00", interval="year", currency="USD"),
        tax="19",
    )
    rate(books, "1.0873", "2026-04-10")
    rate(books, "2", "2026-05-01", through="2026-12-31")
    books.subscribe(plan="yearly", start="2026-04-10", seats=1)
    books.sweep("2026-04-10T12:00:00Z")
    # 1,190 / 1.0873 = 1,094.45, and 190 / 1.0873 = 174.74. May earns 84.94 USD.
    assert worth(books) == {"receivables": "1094.45", "tax": "-174.74", "revenue": "-919.71"}
    assert worth(books, "2026-05-01", "2026-05-31") == {
        "deferred_revenue": "78.12",
        "revenue": "-78.12",
    }


def test_rounding_makes_no_exchange_difference(books):
    rate(books, "1.0873", "2026-04-10")
    for cents in range(1, 8):
        issued = invoice(books, f"10.0{cents}", "3.33", currency="USD")
        pay(books, issued.total, issued.number)
    assert set(worth(books)) == {"bank", "revenue", "tax"}


def test_a_value_for_a_closed_day_is_posted_on_the_first_open_one(books):
    invoice(books, "800", currency="USD")
    books.move_to("2026-04-20")
    pay(books, "1000", ONE)
    assert missing(books) == [("USD", "2026-04-10"), ("USD", "2026-04-20")]
    close(books, "2026-04-30")
    april = valued(books, EVERYTHING)
    assert {row[-1] for row in april} == {None}
    rate(books, "1", "2026-04-20")
    assert (worth(books), missing(books)) == ({}, [("USD", "2026-04-10")])
    rate(books, "1.25", "2026-04-10")
    assert worth(books, "2026-05-01", "2026-05-01") == INVOICED | {
        "bank": "1000.00",
        "exchange_gains": "-200.00",
    }
    assert [row for row in valued(books, EVERYTHING) if row[5] < date(2026, 5, 1)] == april
    assert tax_report(books.engine, Between()).totals[0].accounting_tax is None
    close(books, None, "reopen")
    assert tax_report(books.engine, Between()).totals[0].accounting_tax == "160.00"


def test_reopening_brings_a_late_value_back_to_its_day(books):
    invoice(books, "800", currency="USD")
    books.move_to("2026-04-20")
    paid = pay(books, "1000", ONE)
    pay(books, "8", invoice(books, "80").number, currency="USD", settles="10")
    close(books, "2026-04-30")
    books.move_to("2026-05-10")
    rate(books, "1.25", "2026-04-10")
    rate(books, "1", "2026-04-20")
    whole = worth(books)
    with pytest.raises(psycopg.IntegrityError):
        books.sql("UPDATE journal_values SET is_late = false")
    reopen(books, "2026-04-15")
    assert worth(books, "2026-05-01") == INVOICED | {"receivables": "800.00"}
    close(books, "2026-04-30")
    reopen(books, "2026-04-01")
    assert (worth(books, last="2026-04-30"), worth(books, "2026-05-01")) == (whole, {})
    assert export(books, "datev")[1].is_complete
    undo_payment(books.engine, paid.id, PaymentUndo())
    assert worth(books)["receivables"] == "890.00"
    assert "exchange_gains" not in worth(books)


def test_the_worker_waits_for_a_days_own_rate(books):
    rate(books, "1.25", "2026-04-10")
    invoice(books, "800", currency="USD")
    books.move_to("2026-04-14")
    pay(books, "1000", ONE)
    value_where_rates_are_in(books.engine)
    assert books.sql("SELECT count(*) FROM journal_values") == [(1,)]
    rate(books, "1", "2026-04-14")
    assert worth(books)["bank"] == "1000.00"


def test_the_accounting_currency_can_change_until_a_day_is_closed(owed):
    assert worth(owed)["receivables"] == "800.00"
    owed.catalog(tax="25", seller='accounting_currency = "USD"\n')
    assert worth(owed)["receivables"] == "1000.00"
    close(owed, "2026-04-30")
    with pytest.raises(RefusedError, match="closed through 2026-04-30 in USD"):
        owed.catalog(tax="25")


def test_the_tax_report_sums_what_the_documents_state(owed):
    invoice(owed, "100", currency="USD")
    invoice(owed, "100")
    invoice(owed, "100", currency="CHF")
    report = tax_report(owed.engine, Between(first_day="2026-04-01"))
    assert [(r.currency, r.accounting_net, r.accounting_tax) for r in report.rows] == [
        ("CHF", None, None), ("EUR", "100.00", "25.00"), ("USD", "740.00", "185.00")
    ]  # fmt: skip
    assert [each.accounting_tax for each in report.totals] == [None, "25.00", "185.00"]


@pytest.mark.parametrize(
    "write",
    ["UPDATE journal_values SET amounts = '{}'", "DELETE FROM journal_additions"],
)
def test_the_schema_keeps_values_final(owed, write):
    with pytest.raises(psycopg.IntegrityError):
        owed.sql(write)


@pytest.mark.parametrize(
    ("table", "change", "kinds"),
    [
        ("invoice_rates", "tax = tax + {}", {"converted_tax"}),
        (
            "journal_values",
            "amounts[1] = amounts[1] + {} * entry",
            {"entry_value", "foreign_balance"},
        ),
        ("journal_additions", "accounting_amount = accounting_amount + {}", {"foreign_balance"}),
    ],
)
def test_the_audit_finds_a_value_that_is_a_cent_off(owed, table, change, kinds):
    def damage(by):
        owed.sql(
            f"ALTER TABLE {table} DISABLE TRIGGER USER; UPDATE {table} SET {change.format(by)}"
        )

    pay(owed, "1000", ONE)
    worth(owed)
    damage("0.01")
    assert {each.kind for each in audit(owed.engine).violations} == {f"audit_{k}" for k in kinds}
    damage("-0.01")
