"""Each tie between the journal and the books names the damage that breaks it, and no other."""

from onerater.audit.run import audit
from tests.audit.histories import damage, two_months
from tests.prepaid.shorthand import grant
from tests.receivables.desk import ONE, pay

MAY_SEATS = "invoice = 2 AND kind = 'revenue' AND product = 'plan:team'"
MAY_TAX = "invoice = 2 AND credit = 'tax'"

# Each is the damage, and what must be found.
DAMAGE = {
    "DELETE FROM journal WHERE invoice = 2": {
        "document": "127.33",
        "receivables": "127.33",
        "tax": "20.33",
    },
    "UPDATE journal SET belongs_to = date + 1, date = date + 1 WHERE kind = 'invoice'"
    " AND invoice = 2": {"document": "127.33"},
    "DELETE FROM journal WHERE kind = 'payment'": {"ledger": "50.00", "receivables": "50.00"},
    "UPDATE journal SET debit = 'bad_debts' WHERE kind = 'payment'": {"ledger": "50.00"},
    "UPDATE journal SET kind = 'void', source = 9 WHERE kind = 'payment'": {"ledger": "50.00"},
    f"UPDATE journal SET tax_percent = 7 WHERE {MAY_TAX}": {"tax": "20.33"},
    f"UPDATE journal SET credit = 'revenue' WHERE {MAY_TAX}": {"tax": "20.33"},
    f"UPDATE journal SET amount = 99 WHERE {MAY_SEATS}": {"revenue": "1.00"},
    "DELETE FROM journal WHERE invoice = 2 AND debit = 'accrued_revenue'": {"revenue": "7.00"},
    f"UPDATE journal SET belongs_to = date + 1, date = date + 1 WHERE {MAY_SEATS}": {
        "revenue": "100.00"
    },
    f"UPDATE journal SET date = date + 1 WHERE {MAY_SEATS}": {"date": "100.00"},
    "UPDATE journal SET credit = 'revenue' WHERE credit = 'prepaid_credit'": {"prepaid": "900.00"},
}


def test_each_kind_of_damage_is_named(books):
    two_months(books)
    pay(books, "50.00", ONE)
    grant(books, price="900", starts_at="2026-06-10")
    damage(books, "CREATE TABLE sound AS TABLE journal")
    for statement, expected in DAMAGE.items():
        damage(books, "DELETE FROM journal", "INSERT INTO journal TABLE sound", statement)
        found = audit(books.engine).violations
        assert {v.kind.removeprefix("audit_journal_"): v.amount for v in found} == expected, (
            statement
        )
        assert {v.customer for v in found} == {"acme"}
