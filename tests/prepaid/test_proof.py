"""Draws are explained, audited and reported."""

import pytest

from onerater.audit.run import audit
from onerater.explain.lines import explain_invoice
from onerater.findings.listing import list_findings
from onerater.reports.report import AsOf
from onerater.reports.unbilled import unbilled_usage
from tests.audit.histories import damage
from tests.prepaid.shorthand import assert_sound, correct, grant, open_books, remaining


@pytest.fixture
def drawn(books):
    """April costs 700, then 450. It draws its own 100, 200 of `soon`, and on `g`."""
    open_books(books, tax="19", more='prepaid = { amount = "100" }').subscribe()
    grant(books, "200", id="soon", expires_at="2026-05-15")
    grant(books, "300", id="g", price="250")
    books.use(700, "2026-04-01")
    books.sweep("2026-05-01")
    correct(books, "e0001", 450, "2026-04-01")
    books.sweep("2026-06-01")
    return books


def test_a_draw_and_a_return_are_worked_out_again(drawn):
    explained = [
        line
        for invoice in drawn.invoices()
        for line in explain_invoice(drawn.engine, invoice.number).lines
        if line.line.rate == "g"
    ]
    assert [[step.amount for step in line.steps] for line in explained] == [
        ["-700.00", "300.00", "100.00"],
        ["300.00", "-150.00"],
    ]
    assert "had 0.00 EUR left before this line, and 150.00 EUR after" in explained[1].summary[-1]
    assert_sound(drawn)


_MEASUREMENT = "UPDATE measurements SET {} WHERE rate = '{}' AND part = {}"


@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        ("UPDATE prepaid_grants SET drawn = drawn - 1 WHERE id = 'g'", "balance"),
        ("UPDATE prepaid_grants SET refunded = 10 WHERE id = 'g'", "balance"),
        ("UPDATE prepaid_grants SET is_expired = true WHERE id = 'g'", "balance"),
        ("DELETE FROM prepaid_entries WHERE kind = 'returned'", "balance"),
        ("UPDATE prepaid_grants SET starts_at = '2026-05-02' WHERE id = 'soon'", "cover"),
        (_MEASUREMENT.format("amount = 100", "g", 2), "draw"),
        (_MEASUREMENT.format("amount = -401", "g", 1), "draw"),
        ("UPDATE prepaid_grants SET amount = 250 WHERE id = 'soon'", "passed_over"),
        ("UPDATE prepaid_grants SET amount = 120 WHERE kind = 'recurring'", "recurring"),
        ("DELETE FROM prepaid_grants WHERE starts_at = '2026-05-01'", "not_granted"),
    ],
)
def test_the_audit_catches_a_wrong_amount(drawn, statement, kind):
    damage(drawn, statement)
    assert f"audit_prepaid_{kind}" in {each.kind for each in audit(drawn.engine).violations}


def test_credit_pays_a_shortfall_after_the_discount_and_late_usage_moves_nothing(books):
    open_books(books, tax="19")
    books.contract(
        """
        [[phases]]
        start = 2026-04-01
        plan = "team"
        discounts = [{ percent = "20", on = "usage" }]
        minimum = { amount = "500" }
        """
    )
    grant(books)
    books.use(400, "2026-04-01")
    books.sweep("2026-05-01")
    assert books.amounts("usage") == ["400.00", "-80.00", "180.00", "-500.00"]
    books.use(100, "2026-04-20")
    books.sweep("2026-06-01")
    assert (books.billed("usage"), remaining(books)) == (0, ["0.00"])
    assert_sound(books)


def test_unbilled_usage_of_a_past_day_stays_net_of_what_it_went_on_to_draw(books):
    open_books(books).subscribe()
    grant(books, "100")
    books.move_to("2026-04-25")
    books.use(130, "2026-04-05")
    books.use(50, "2026-04-20")

    def unbilled():
        return [row.amount for row in unbilled_usage(books.engine, AsOf(as_of="2026-04-10")).rows]

    assert unbilled() == ["30.00"]
    books.sweep("2026-05-01")
    assert unbilled() == ["30.00"]


def test_in_stripe_a_correction_goes_back_to_the_grant_and_a_void_is_a_finding(stripe_books):
    books = open_books(stripe_books)
    books.subscribe_in_stripe(collection_method="send_invoice", days_until_due=90)
    grant(books, price="900", id="g")
    for value, month, renewed in (600, "04", "2026-05-02"), (700, "05", "2026-06-02"):
        books.use(value, f"2026-{month}-01")
        books.work(renewed)
    correct(books, "e0001", 100, "2026-04-01")
    books.work("2026-07-02")
    assert books.totals() == ["900.00", "10.00", "10.00", "310.00", "10.00"]
    assert remaining(books) == ["500.00"]
    assert_sound(books)
    books.in_stripe("POST", f"/v1/invoices/{books.invoices()[0].stripe_id}/void")
    assert_sound(books)
    found = {each.kind: each.amount for each in list_findings(books.engine).items}
    assert (remaining(books), found["prepaid_unpaid"]) == (["0.00"], "500.00")
