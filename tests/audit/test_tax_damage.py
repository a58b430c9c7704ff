import pytest

from onerater.audit.run import audit
from onerater.subscriptions.customers import update_customer
from tests.mail.parties import ADDRESS, apply_seller

JANUARY = "INV-000002"
ITS_USAGE = "WHERE invoice = 2 AND kind = 'usage'"


@pytest.fixture
def billed(books):
    """January's seat at the new 20%, and December's usage at 19%, as the year begins in Berlin."""
    books.move_to("2026-12-02")
    apply_seller(books, tax_percent="19")
    books.customer(timezone="Europe/Berlin", **ADDRESS)
    books.subscribe(start="2026-12-01")
    books.use(100, "2026-12-01")
    books.sweep()
    books.move_to("2026-12-31T20:00:00Z")
    apply_seller(books, tax_percent="20")
    books.sweep("2026-12-31T23:00:00Z")
    return books


def damage(books, statement):
    books.sql(f"BEGIN; SET LOCAL session_replication_role = replica; {statement}; COMMIT")


def named(books):
    return {(each.kind, each.subject) for each in audit(books.engine).violations}


@pytest.mark.parametrize(
    ("kind", "statement"),
    [
        ("issue_date", "UPDATE invoices SET issue_date = '2026-12-31' WHERE id = 2"),
        ("later_tax_rate", f"UPDATE invoice_lines SET tax_percent = 20 {ITS_USAGE}"),
        ("untaxed_without_grounds", f"UPDATE invoice_lines SET tax_percent = 0 {ITS_USAGE}"),
        ("home_tax_abroad", """UPDATE invoices SET buyer = buyer || '{"country": "US"}'"""),
        (
            "mailed_incomplete",
            "UPDATE invoices SET buyer = buyer - 'street';"
            "INSERT INTO mails (invoice, state, actor, queued_at) VALUES (2, 'sent', '', now())",
        ),
    ],
)
def test_damage_is_named_unless_earlier_rules_allowed_it(billed, kind, statement):
    damage(billed, statement)
    assert (f"audit_{kind}", JANUARY) in named(billed)
    billed.sql("UPDATE earlier_rules SET last_invoice = 2")
    assert (f"audit_{kind}", JANUARY) not in named(billed)


def test_right_books_pass_though_a_rate_of_the_customers_own_is_gone_again(billed):
    update_customer(billed.engine, "acme", {"country": "FR", "tax_percent": "5.5"})
    billed.use(100, "2026-12-02")
    billed.sweep("2027-02-01")
    update_customer(billed.engine, "acme", {"vat_id": "FR40303265045", "tax_percent": None})
    billed.sweep("2027-03-01")
    assert named(billed) == set()
