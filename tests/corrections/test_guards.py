"""What the schema refuses, and what the audit names where the schema was got round."""

import psycopg
import pytest

from onerater.audit.run import audit
from tests.audit.histories import damage
from tests.corrections.shorthand import correct, metered, reissue, set_customer
from tests.receivables.desk import ONE

# INV-000001 (id 1) billed 100.00 at 19%, of which CN-000001 (2) corrected 40.00. CN-000002 (3)
# cancelled the rest for INV-000002 (4), at 7%.
DAMAGE = {
    "given_back_twice": ("10.00", "UPDATE line_corrections SET amount = 50 WHERE invoice = 2"),
    "tax_given_back_twice": ("0.40", "UPDATE line_corrections SET tax = 8 WHERE invoice = 2"),
    "correction_tax": ("4.80", "UPDATE invoice_lines SET tax_percent = 7 WHERE invoice = 2"),
    "credit_not_applied": (
        "47.60",
        "UPDATE ledger_entries SET invoice = NULL WHERE credit_note = 2",
    ),
    "reissue_differs": (
        "40.00",
        "UPDATE invoices SET subtotal = 100, tax = 0, total = 100 WHERE id = 4",
    ),
    "invoice_tax_rates": ("60.00", "UPDATE invoice_lines SET tax_percent = 19 WHERE invoice = 4"),
    "invoice_tax": ("7.20", "UPDATE invoice_taxes SET percent = 19 WHERE invoice = 4"),
}
CREDIT_NOTE = """
    INSERT INTO invoices (id, number, issuer, kind, customer, credits, issued_at, issue_date,
        currency, line_count, subtotal, tax, total, buyer, amount_due, status)
    VALUES (99, 'CN-9', 'onerater', 'credit_note', '{who}', {of}, now(), now(), 'EUR', 1, -{net},
        -{tax}, -{net} - {tax}, '{{}}', 0, 'paid');
    INSERT INTO invoice_lines (invoice, position, kind, type, rater, description, quantity, amount,
        tax_category, tax_percent)
    VALUES (99, 1, 'adjustment', 'credit', 'onerater', 'x', 1, -{net}, 'standard', {percent});
    INSERT INTO line_corrections VALUES ({giving}, {of}, {corrected}, {named}, {tax})
"""
ALL_THAT_IS_LEFT = {"of": 4, "net": "60", "named": "60", "tax": "4.20", "percent": 7}
ALL_THAT_IS_LEFT |= {"who": "acme", "giving": "99, 1", "corrected": 1}


@pytest.fixture
def reissued(books):
    metered(books, 10000)
    correct(books, "e0001", 6000)
    books.sweep("2026-06-01")
    set_customer(books, tax_percent=7)
    reissue(books, ONE)
    return books


@pytest.mark.parametrize("kind", DAMAGE)
def test_the_audit_names_it(reissued, kind):
    amount, statement = DAMAGE[kind]
    damage(reissued, statement)
    named = [(each.kind, each.amount) for each in audit(reissued.engine).violations]
    assert (f"audit_{kind}", amount) in named


def test_the_schema_takes_all_that_is_left_and_no_more(reissued):
    def write(**changes):
        with reissued.engine.db.transaction() as connection:
            connection.execute(CREDIT_NOTE.format(**ALL_THAT_IS_LEFT | changes))

    reissued.sql("INSERT INTO customers (id, name, created_at) VALUES ('other', 'Other', now())")
    for forbidden in [
        {"net": "60.01", "named": "60.01"},
        {"net": "61"},
        {"tax": "4.21"},
        {"percent": 19},
        {"net": "59"},
        {"giving": "99, 2"},
        {"corrected": 9},
        {"who": "other"},
        {"of": 1, "net": "0.01", "named": "0.01", "tax": "0", "percent": 19},
    ]:
        with pytest.raises(psycopg.IntegrityError, match="must stay within"):
            write(**forbidden)
    write()
    for change in [
        "DELETE FROM line_corrections",
        "UPDATE invoice_taxes SET tax = 0",
        "UPDATE invoice_lines SET tax_percent = 0",
        "UPDATE invoices SET replaces = NULL",
    ]:
        with pytest.raises(psycopg.IntegrityError, match="is final"):
            reissued.sql(change)
