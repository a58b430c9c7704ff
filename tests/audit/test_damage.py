import pytest

from onerater.audit import run
from onerater.audit.run import audit
from onerater.findings.listing import Dismissal, dismiss_finding, list_findings
from onerater.receivables.credit_notes import NewCreditNote, issue_credit_note
from onerater.usage.corrections import replace_event
from tests.audit.histories import ALL_METERS, damage, two_months
from tests.books import plan

MAY_SEATS = "invoice = 2 AND position = 1"
APRIL_USAGE = "invoice = 2 AND position = 2"
COPY_LINE = """
    INSERT INTO invoice_lines (invoice, position, kind, rater, subscription, description, quantity,
        amount, period_start, period_end, plan, catalog_version, measurement)
    SELECT 3, 9, kind, rater, subscription, description, quantity, amount, period_start, period_end,
        plan, catalog_version, measurement FROM invoice_lines WHERE """
STRIPE_BILLS_MAY = """
    INSERT INTO invoices (id, number, issuer, kind, customer, subscription, issued_at, currency,
        line_count, subtotal, tax, total, buyer, stripe_id, amount_due, status)
    VALUES (99, 'S-1', 'stripe', 'invoice', 'acme', 'acme-team', '2026-05-01', 'EUR', 1, 80, 0, 80,
        '{}', 'in_1', 80, 'open');
    INSERT INTO invoice_lines (invoice, position, kind, rater, subscription, description, quantity,
        amount, period_start, period_end)
    VALUES (99, 1, 'subscription', 'stripe', 'acme-team', 'Seats', 10, 80, '2026-05-01',
        '2026-06-01');
    SELECT post_stripe_document(99)
"""

# Each is: the kind that must be found, its amount, and the damage.
DAMAGE = {
    "ownership deleted": ("no_rater", None, "DELETE FROM ownerships"),
    "ownership ended": ("no_rater", None, "UPDATE ownerships SET ends_at = '2026-07-01'"),
    "second rater": (
        "two_raters",
        None,
        "ALTER TABLE ownerships DROP CONSTRAINT one_rater_at_a_time;"
        "INSERT INTO ownerships (subscription, rater, starts_at, ends_at)"
        " VALUES ('acme-team', 'stripe', '2026-05-01', '2026-06-01')",
    ),
    "marked as Stripe's": ("two_raters", None, "UPDATE subscriptions SET stripe_sub_id = 'sub_1'"),
    "terms deleted": ("no_terms", None, "DELETE FROM terms"),
    "seats twice": (
        "seats_billed_twice",
        "100.00",
        f"ALTER TABLE invoice_lines DROP CONSTRAINT seats_are_billed_once;{COPY_LINE}{MAY_SEATS}",
    ),
    "seats beyond ownership": (
        "seats_billed_twice",
        "100.00",
        "UPDATE ownerships SET ends_at = '2026-06-01'",
    ),
    "seats by Stripe too": ("seats_billed_twice", "80.00", STRIPE_BILLS_MAY),
    "seats missing": ("seats_not_billed", "100.00", f"DELETE FROM invoice_lines WHERE {MAY_SEATS}"),
    "period skipped": (
        "seats_not_billed",
        "100.00",
        "UPDATE subscriptions SET billed_through = '2026-08-01'",
    ),
    "never due again": (
        "seats_not_billed",
        None,
        "UPDATE subscriptions SET current_period_end = '2030-01-01'",
    ),
    "proration missing": (
        "seats_not_billed",
        "10.00",
        "INSERT INTO terms (subscription, starts_at, plan, seats, anchor, is_settled)"
        " VALUES ('acme-team', '2026-06-16', 'team', 12, '2026-04-01', true)",
    ),
    "seat price": (
        "seat_price",
        "5.00",
        f"UPDATE invoice_lines SET amount = 105 WHERE {MAY_SEATS}",
    ),
    "period gap": (
        "usage_periods",
        None,
        "UPDATE usage_periods SET period_end = '2026-04-20' WHERE period_start = '2026-04-01'",
    ),
    "event changed": ("usage_price", "5.00", "UPDATE events SET value = 200 WHERE value = 700"),
    "event deleted": ("usage_price", "7.00", "DELETE FROM events WHERE value = 700"),
    "rated wrongly": ("usage_price", "1.00", "UPDATE measurements SET amount = 8 WHERE amount = 7"),
    "event passed over": (
        "usage_not_measured",
        "0.50",
        "INSERT INTO events (time, received_at, customer, id, meter, subscription, value)"
        " VALUES ('2026-04-09', '2026-06-09', 'acme', 'x', 'envelopes', 'acme-team', 50);"
        "UPDATE subscriptions SET usage_watermark = 100",
    ),
    "never measured": ("usage_not_measured", "7.00", "DELETE FROM measurements WHERE amount = 7"),
    "line without measurement": (
        "line_not_measured",
        "7.00",
        "DELETE FROM measurements WHERE amount = 7",
    ),
    "event detached": ("event_lost", None, "UPDATE events SET subscription = NULL"),
    "event on no such subscription": ("event_lost", None, "UPDATE events SET subscription = 'x'"),
    "event of no such meter": ("event_lost", None, "UPDATE events SET meter = 'stamps'"),
    "event unpriced": ("event_lost", None, "UPDATE events SET meter = 'calls'"),
    "event after the end": (
        "event_lost",
        None,
        "UPDATE events SET time = '2026-06-09'; UPDATE subscriptions SET ends_at = '2026-06-05'",
    ),
    "another's event": ("event_misrouted", None, "UPDATE events SET customer = 'other'"),
    "two live revisions": (
        "event_counted_twice",
        None,
        "INSERT INTO events (time, received_at, customer, id, meter, subscription, value, revision)"
        " SELECT time, received_at, customer, id, meter, subscription, value, 1 FROM events",
    ),
    "measurement on two lines": (
        "measurement_lines",
        "7.00",
        f"DROP INDEX invoice_lines_carry_a_measurement_once;{COPY_LINE}{APRIL_USAGE}",
    ),
    "measurement on no line": (
        "measurement_lines",
        "7.00",
        f"DELETE FROM invoice_lines WHERE {APRIL_USAGE}",
    ),
    "measurement free again": (
        "measurement_lines",
        "7.00",
        "UPDATE measurements SET invoiced_on = NULL WHERE amount = 7",
    ),
    "given to Stripe too": (
        "measurement_lines",
        "0.00",
        "UPDATE measurements SET stripe_item_id = 'ii_1' WHERE amount = 7",
    ),
    "credit kept back": (
        "credit_withheld",
        "2.00",
        "UPDATE measurements SET amount = -3, already_credited = 2 WHERE amount = 3",
    ),
    "lines": ("invoice_lines", "2.00", f"UPDATE invoice_lines SET amount = 9 WHERE {APRIL_USAGE}"),
    "total": (
        "invoice_total",
        "1.00",
        "ALTER TABLE invoices DROP CONSTRAINT our_totals_add_up;"
        "UPDATE invoices SET total = total + 1 WHERE id = 2",
    ),
    "tax": (
        "invoice_tax",
        "0.01",
        "UPDATE invoices SET tax = tax + 0.01, total = total + 0.01 WHERE id = 2",
    ),
    "first invoice deleted": ("number_gap", None, "DELETE FROM invoices WHERE id = 1"),
    "last invoice deleted": ("number_gap", None, "DELETE FROM invoices WHERE id = 3"),
    "series rewound": ("number_gap", None, "UPDATE number_series SET next = 3 WHERE id = 1"),
    "amount due": ("amount_due", "19.00", "UPDATE invoices SET amount_due = 100 WHERE id = 1"),
    "marked paid": ("amount_due", "0.00", "UPDATE invoices SET status = 'paid' WHERE id = 1"),
    "credit from nowhere": (
        "customer_credit",
        "5.00",
        "INSERT INTO customer_credits VALUES ('acme', 'EUR', 'onerater', 5)",
    ),
    "payment that never came": (
        "payment_overspent",
        "19.00",
        "INSERT INTO ledger_entries (customer, currency, holder, kind, amount, invoice, payment,"
        " effective_at, recorded_at, actor) VALUES ('acme', 'EUR', 'onerater', 'payment',"
        " -19, 1, 7, '2026-06-01', '2026-06-01', 'x')",
    ),
    "credit applied on one side": (
        "roll_forward",
        "19.00",
        "INSERT INTO ledger_entries (customer, currency, holder, kind, amount, invoice,"
        " effective_at, recorded_at, actor) VALUES ('acme', 'EUR', 'onerater', 'credit_applied',"
        " -19, 1, '2026-06-01', '2026-06-01', 'x');"
        "UPDATE invoices SET amount_due = 100 WHERE id = 1",
    ),
}


def found(books):
    return [(v.kind.removeprefix("audit_"), v.amount) for v in audit(books.engine).violations]


@pytest.mark.parametrize("name", DAMAGE)
def test_each_kind_of_damage_is_named(books, name):
    kind, amount, statements = DAMAGE[name]
    two_months(books)
    damage(books, statements)

    report = audit(books.engine)

    assert not report.passed
    named = [v for v in report.violations if (v.kind, v.amount) == (f"audit_{kind}", amount)]
    assert named, report.violations
    assert named[0].customer == (None if kind == "number_gap" else "acme")
    assert "onerater " in named[0].remedy


def test_a_changed_event_is_noticed_under_every_aggregation(books):
    books.catalog(plan(**ALL_METERS))
    books.subscribe()
    books.move_to("2026-04-30")
    for meter in ALL_METERS:
        for day, value in ((3, "60"), (20, "90")):
            books.use(None if meter == "calls" else value, f"2026-04-{day:02}", meter)
    books.sweep("2026-05-01")
    assert found(books) == []

    damage(books, "DELETE FROM events WHERE time = '2026-04-20'")

    subjects = {violation.subject.split()[1] for violation in audit(books.engine).violations}
    assert subjects == set(ALL_METERS)


def test_among_many_subscriptions_only_the_damaged_ones_are_named(books):
    books.catalog()
    names = [f"s{number}" for number in range(12)]
    for name in names:
        books.subscribe(name, name)
    books.move_to("2026-04-30")
    for number, name in enumerate(names):
        books.use(100 * number + 100, "2026-04-03", customer=name)
    books.sweep("2026-05-01")
    damage(
        books,
        "DELETE FROM terms WHERE subscription = 's1'",
        "UPDATE events SET value = 0 WHERE customer IN ('s10', 's7')",
    )

    violations = audit(books.engine).violations

    assert {(v.subscription, v.kind, v.amount) for v in violations} == {
        ("s1", "audit_no_terms", None),
        ("s10", "audit_usage_price", "11.00"),
        ("s7", "audit_usage_price", "8.00"),
    }


def test_a_reading_counts_only_if_it_is_the_last_of_its_instant(books):
    books.catalog(plan(mailboxes="1"))
    books.subscribe()
    books.move_to("2026-04-30")
    books.use(90, "2026-04-03", "mailboxes")
    books.use(60, "2026-04-03", "mailboxes")
    books.sweep("2026-05-01")
    assert found(books) == []
    damage(books, "UPDATE events SET id = 'z' WHERE value = 90")
    assert found(books) == [("usage_price", "30.00")]


def test_an_audit_that_is_interrupted_gives_its_connections_back(books, monkeypatch):
    def interrupt(findings, prefix):
        next(findings)
        raise KeyboardInterrupt

    two_months(books)
    damage(books, "DELETE FROM ownerships")
    with monkeypatch.context() as patch:
        patch.setattr(run, "_by_kind", interrupt)
        with pytest.raises(KeyboardInterrupt):
            audit(books.engine)
    assert ("no_rater", None) in found(books)


def test_a_credit_note_beyond_its_invoice_is_named(books):
    two_months(books)
    issue_credit_note(books.engine, "INV-000002", NewCreditNote())
    damage(books, "UPDATE invoices SET credits = 1 WHERE credits = 2")
    assert found(books) == [("credited_too_much", "8.33")]


def test_usage_in_a_blocked_period_is_checked_as_far_as_it_was_measured(books):
    two_months(books)
    replace_event(books.engine, "acme", "e0001", {"value": 900}, "recounted")
    books.sql("UPDATE subscriptions SET blocked_reason = 'waiting for a restore'")
    books.sweep("2026-07-01")
    assert found(books) == []
    damage(books, "UPDATE events SET value = 200 WHERE value = 700")
    assert found(books) == [("usage_price", "5.00")]


def test_a_violation_clears_at_the_next_clean_audit(books):
    two_months(books)
    damage(books, "UPDATE events SET value = 200 WHERE value = 700")
    assert found(books) == found(books) == [("usage_price", "5.00")]
    assert list_findings(books.engine).counts == {"audit_usage_price": 1}
    damage(books, "UPDATE events SET value = 700 WHERE value = 200")
    assert audit(books.engine).passed
    assert list_findings(books.engine).items == []


def test_a_dismissed_violation_fails_again_only_when_its_amount_changes(books):
    two_months(books)
    damage(books, "UPDATE events SET value = 200 WHERE value = 700")
    [violation] = audit(books.engine).violations
    dismiss_finding(books.engine, violation.id, Dismissal(reason="credited"))
    report = audit(books.engine)
    assert (report.passed, report.dismissed_violations) == (True, 1)
    damage(books, "UPDATE events SET value = 100 WHERE value = 200")
    assert found(books) == [("usage_price", "6.00")]


def test_widespread_damage_is_bounded_and_counted(books, monkeypatch):
    monkeypatch.setattr(run, "VIOLATIONS_MAX", 1)
    two_months(books)
    damage(books, "UPDATE invoices SET status = 'paid'")
    causes = [violation.cause for violation in audit(books.engine).violations]
    assert len(causes) == 2
    assert "The audit found 2 more violations of this kind." in causes
