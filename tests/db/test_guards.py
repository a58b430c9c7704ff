"""Each guard in the schema refuses its forbidden write, made in raw SQL."""

import psycopg
import pytest

from onerater.changes.charges import SubscriptionCharge, add_charge
from onerater.repricing.agreements.deciding import PriceAgreement, negotiate_price
from onerater.usage.corrections import void_events
from tests.books import plan


def new_invoice(issuer="onerater", number="X", total=10, sequence="NULL"):
    stripe_id = "'in_1'" if issuer == "stripe" else "NULL"
    return f"""
        INSERT INTO invoices (id, number, series, sequence, issuer, stripe_id, kind, customer,
                              issued_at, currency, line_count, subtotal, tax, total, amount_due,
                              status, buyer)
        VALUES (99, '{number}', 1, {sequence}, '{issuer}', {stripe_id}, 'invoice', 'acme', now(),
                'EUR', 1, 10, 0, {total}, {total}, 'open', '{{}}');
    """


def new_line(kind="subscription", rater="onerater", month="06-01", amount=10, **more):
    fields = {"invoice": 99, "position": 1, "amount": amount, **more}
    return f"""
        INSERT INTO invoice_lines (kind, rater, subscription, description, quantity, period_start,
                                   period_end, {", ".join(fields)})
        VALUES ('{kind}', '{rater}', 'acme-team', 'x', 1, '2026-{month}',
                date '2026-{month}' + 1, {", ".join(map(str, fields.values()))});
    """


def new_measurement(part, stripe_item_id="NULL", invoiced_on="NULL"):
    return f"""
        INSERT INTO measurements (id, subscription, meter, period_start, period_end, part, quantity,
                                  amount, currency, rated_at, stripe_item_id, invoiced_on)
        VALUES (gen_random_uuid(), 'acme-team', 'envelopes', '2026-04-01', '2026-05-01', {part}, 1,
                10, 'EUR', now(), {stripe_item_id}, {invoiced_on});
    """


def new_entry(amount, invoice="NULL", currency="EUR"):
    return f"""
        INSERT INTO ledger_entries (customer, currency, holder, kind, amount, invoice, effective_at,
                                    recorded_at, actor)
        VALUES ('acme', '{currency}', 'onerater', 'credit_applied', {amount}, {invoice}, now(),
                now(), 'test');
    """


def new_usage_period(start):
    return f"""
        INSERT INTO usage_periods
        VALUES ('acme-team', '2026-{start}', '2026-07-01', 1, false, false)
    """


SECOND_PART = "(SELECT id FROM measurements WHERE part = 2)"
FORBIDDEN = {
    "two raters for one instant": (
        "INSERT INTO ownerships (subscription, rater, starts_at)"
        " VALUES ('acme-team', 'stripe', '2026-09-01')",
        "one_rater_at_a_time",
    ),
    "giving away time that we billed": (
        "UPDATE ownerships SET ends_at = '2026-05-15'",
        "must cover the seats",
    ),
    "a status of Stripe's on one of ours": (
        "UPDATE subscriptions SET status = 'past_due'",
        "our_status_is_known",
    ),
    "taking one from Stripe with its status": (
        "UPDATE subscriptions SET status = 'paused', stripe_sub_id = 'sub_1';"
        "UPDATE subscriptions SET stripe_sub_id = NULL",
        "our_status_is_known",
    ),
    "relabelling our ownership": ("UPDATE ownerships SET rater = 'stripe'", "must cover the seats"),
    "deleting our ownership": ("DELETE FROM ownerships", "must cover the seats"),
    "emptying ownerships": ("TRUNCATE ownerships CASCADE", "must cover the seats"),
    "seats outside our ownership": (
        "UPDATE ownerships SET ends_at = '2026-06-01';" + new_invoice() + new_line(),
        "outside our ownership",
    ),
    "seats twice for one instant": (
        new_invoice() + new_line(month="05-31"),
        "seats_are_billed_once",
    ),
    "our seats on Stripe's invoice": (new_invoice("stripe") + new_line(), "fit its issuer"),
    "Stripe's seats on our invoice": (new_invoice() + new_line(rater="stripe"), "fit its issuer"),
    "usage with no measurement": (new_invoice() + new_line("usage"), "fit its issuer"),
    "a measurement on two lines": (
        new_invoice() + new_line("usage", measurement="(SELECT id FROM measurements)"),
        "carry_a_measurement_once",
    ),
    "a measurement on a line without its flag": (
        new_invoice() + new_measurement(2) + new_line("usage", measurement=SECOND_PART),
        "does not belong",
    ),
    "a measurement that Stripe has, on our invoice": (
        new_invoice()
        + new_measurement(2, "'ii_1'", 99)
        + new_line("usage", measurement=SECOND_PART),
        "does not belong|hand-over",
    ),
    "rating the same part twice": (new_measurement(1), "measurements_have_each_part_once"),
    "adjusting a line that is not there": (
        new_invoice() + new_line("adjustment", adjusts_invoice=1, adjusts_position=9),
        "does not exist",
    ),
    "lines that miss the subtotal": (new_invoice() + new_line(amount=9), "add up"),
    "a total that is not subtotal plus tax": (new_invoice(total=11), "our_totals_add_up"),
    "a number twice": (new_invoice(number="INV-000001"), "number_issuer"),
    "a place in the series twice": (new_invoice(sequence=1), "invoices_by_sequence"),
    "adding a line to an issued invoice": (
        new_line("adjustment", amount=0, invoice=1, position=2),
        "written together",
    ),
    "changing an invoice": ("UPDATE invoices SET buyer = '{}'", "invoice is final"),
    "deleting an invoice": ("DELETE FROM invoices", "invoice is final"),
    "changing a line": ("UPDATE invoice_lines SET amount = 1", "invoice is final"),
    "deleting a line": ("DELETE FROM invoice_lines", "invoice is final"),
    "emptying the lines": ("TRUNCATE invoice_lines CASCADE", "final"),
    "marking an invoice paid": ("UPDATE invoices SET status = 'paid'", "only through ledger"),
    "changing what is due": ("UPDATE invoices SET amount_due = 0", "only through ledger"),
    "changing a rated amount": ("UPDATE measurements SET amount = 1", "rated amount is final"),
    "deleting a measurement": ("DELETE FROM measurements", "rated amount is final"),
    "clearing invoiced_on": ("UPDATE measurements SET invoiced_on = NULL", "final once set"),
    "moving invoiced_on": ("UPDATE measurements SET invoiced_on = 1", "final once set"),
    "changing an event": ("UPDATE events SET value = 1", "event is final"),
    "deleting an event": ("DELETE FROM events", "event is final"),
    "an event id twice": (
        "INSERT INTO events (time, received_at, customer, id, meter)"
        " VALUES (now(), now(), 'acme', 'e0001', 'calls')",
        "events_pkey",
    ),
    "taking back a void": ("DELETE FROM event_voids", "void is final"),
    "a usage period that overlaps": (new_usage_period("04-20"), "gap or an overlap"),
    "a usage period after a gap": (new_usage_period("05-02"), "gap or an overlap"),
    "moving a usage period": ("UPDATE usage_periods SET period_end = now()", "period is final"),
    "rewriting the catalog": ("UPDATE catalogs SET content = '{}'", "version is final"),
    "rewriting a negotiated price": ("DELETE FROM negotiated_prices", "price is final"),
    "invoicing a charge again": ("UPDATE charges SET invoiced_on = NULL", "charge is final"),
    "erasing who did what": ("DELETE FROM activity", "is final"),
    "settling more than is due": (new_entry(-11, invoice=1), "our_due_within_total"),
    "settling in another currency": (new_entry(-1, 1, "USD"), "currency and issuer"),
    "spending credit that is not there": (new_entry(1), "never_overdrawn"),
    "changing the ledger": (new_entry(-1, 1) + "DELETE FROM ledger_entries", "entry is final"),
    "inventing credit": (
        "INSERT INTO customer_credits VALUES ('acme', 'EUR', 'onerater', 5)",
        "only through ledger",
    ),
}


@pytest.fixture
def billed(books):
    books.catalog(plan(envelopes="1"))
    books.subscribe()
    books.use(10, "2026-04-02")
    books.use(1, "2026-04-03", id="mistake")
    void_events(books.engine, "acme", ["mistake"], "test traffic")
    books.move_to("2026-04-05")
    add_charge(books.engine, "acme-team", SubscriptionCharge(description="Set-up", unit_price=5))
    books.sweep("2026-05-01")
    agreement = PriceAgreement(plan="team", seat_price="9", effective_from="2026-06-01")
    negotiate_price(books.engine, "acme", agreement)
    return books


@pytest.mark.parametrize("write", FORBIDDEN)
def test_the_schema_refuses(billed, write):
    statement, guard = FORBIDDEN[write]
    with pytest.raises(psycopg.IntegrityError, match=guard):
        billed.sql(statement)


def test_the_same_statements_pass_where_nothing_is_wrong(billed):
    billed.sql(new_invoice() + new_line() + new_measurement(2) + new_entry(-10, invoice=1))
    billed.sql(new_usage_period("05-01"))
    assert billed.sql("SELECT status FROM invoices WHERE id = 1") == [("paid",)]
