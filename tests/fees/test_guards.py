"""The schema refuses a fee twice, and the audit finds one that is wrong."""

import psycopg
import pytest

from onerater.audit.run import audit
from onerater.explain.lines import explain_invoice, explain_line
from tests.audit.histories import damage
from tests.db.test_guards import new_invoice, new_line
from tests.fees.shorthand import TWENTY_PERCENT, agree, change, subscribed

OUTSIDE = "UPDATE ownerships SET ends_at = '2026-05-01';"
# Each is: the line's type, its item, its day, and the guard.
FORBIDDEN = [
    ("base_fee", "'base'", "04-30", "seats_are_billed_once"),
    ("addon", "'addon:sso'", "04-30", "seats_are_billed_once"),
    ("addon", "'addon:packs'", "05-01", "outside our ownership"),
    ("base_fee", "'base'", "05-01", "outside our ownership"),
    ("seats", "'more seats'", "04-30", "our_fees_name_their_item"),
    ("base_fee", "'addon:packs'", "04-30", "our_fees_name_their_item"),
    ("addon", "NULL", "04-30", "our_fees_name_their_item"),
]
# Each is: the kind that must be found, its amount, and the damage. Counts go by half months.
DAMAGE = [
    ("seat_price", "1.00", "UPDATE invoice_lines SET amount = 61 WHERE item = 'base'"),
    ("seat_price", "18.00", "UPDATE invoice_lines SET amount = 90 WHERE item = 'addon:packs'"),
    ("seats_not_billed", "30.00", "DELETE FROM invoice_lines WHERE item = 'base'"),
    ("seats_not_billed", "36.00", "DELETE FROM invoice_lines WHERE item = 'addon:packs'"),
    ("seats_billed_twice", "6.00", """UPDATE terms SET addons = '{"packs": 2}'"""),
    ("seat_price", "10.00", "DELETE FROM invoice_lines WHERE invoice = 2"),
    ("fee_discount", "0.40", "UPDATE invoice_lines SET amount = -46 WHERE amount = -46.40"),
    ("fee_discount", "2.00", "DELETE FROM invoice_lines WHERE amount = -2"),
    ("fee_discount", "48.40", "UPDATE terms SET agreed = agreed - 'discounts'"),
]


@pytest.fixture
def repriced(books):
    """232.00 less 20%, and then seats at 12.00 for half of the month."""
    subscribed(books, addons={"packs": 3}, agreed={"discounts": TWENTY_PERCENT})
    agree(books, "2026-04-16", discounts=TWENTY_PERCENT, seat_price="12")
    change(books, "2026-04-17", seats=10, invoice_now=True)
    return books


def test_the_schema_refuses_an_item_twice_or_outside_our_ownership(books):
    subscribed(books, addons={"sso": 1})
    for line_type, item, day, guard in FORBIDDEN:
        line = new_line(month=day, type=f"'{line_type}'", item=item)
        with pytest.raises(psycopg.IntegrityError, match=guard):
            books.sql(OUTSIDE + new_invoice() + line)
    with pytest.raises(psycopg.IntegrityError, match="is final"):
        books.sql("UPDATE invoice_lines SET item = 'addon:other' WHERE type = 'addon'")

    books.sql(
        OUTSIDE + new_invoice() + new_line(month="04-30", type="'addon'", item="'addon:packs'")
    )


@pytest.mark.parametrize(("kind", "amount", "statement"), DAMAGE)
def test_the_audit_names_a_wrong_fee_or_discount(repriced, kind, amount, statement):
    damage(repriced, statement)

    found = [(each.kind, each.amount) for each in audit(repriced.engine).violations]
    assert (f"audit_{kind}", amount) in found


def test_explain_shows_tiers_and_the_discount_and_notices_a_wrong_one(repriced):
    *_, packs, _ = explain_invoice(repriced.engine, "INV-000001").lines
    assert packs.steps[0].calculation == "(2 × 30.00 + 1 × 12.00)"
    _, seats, discount = explain_invoice(repriced.engine, "INV-000002").lines
    assert seats.price.text == "The price in this subscription's contract."
    assert [(step.calculation, step.amount) for step in discount.steps] == [
        ("20% off 242.00", "-48.40"),
        ("", "46.40"),
    ]

    damage(repriced, "UPDATE invoice_lines SET amount = -3 WHERE amount = -2")
    assert explain_line(repriced.engine, "INV-000002", 3).agrees is False
