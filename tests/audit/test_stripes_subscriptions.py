"""The rows that a hand-over leaves, written directly so that each case is exact."""

from uuid import uuid4

import pytest

from onerater.audit.run import audit
from onerater.catalog.pricebook import load_price_book
from onerater.explain import explain_invoice
from onerater.stripe.findings.refresh import review
from onerater.stripe.invoices.ledger import mirror_invoice
from onerater.subscriptions.loading import lock_subscription
from onerater.usage.measuring import measure
from onerater.usage.periods import close_periods_through
from onerater.usage.ratings import store_rating
from onerater.usage.watermark import read_watermark
from tests.audit.histories import damage, two_months
from tests.audit.test_damage import STRIPE_BILLS_MAY
from tests.books import METERS, plan


def april_on_stripe(books, *, currency="EUR", metered_prices=()):
    meters = METERS.replace('"sum"', '"sum", stripe_prices = ["price_metered"]')
    books.catalog(plan(currency=currency, envelopes="0.001"), meters=meters)
    books.subscribe()
    books.sql("UPDATE subscriptions SET stripe_sub_id = 'sub_1'")
    books.sql("UPDATE ownerships SET rater = 'stripe'")
    books.sql("UPDATE terms SET metered_prices = %s", [list(metered_prices)])
    books.move_to("2026-05-01")
    books.use(12_340 if currency == "EUR" else 12_346, "2026-04-03")
    with books.engine.db.connection() as connection:
        watermark, now = read_watermark(connection), books.engine.now()
        with connection.transaction():
            book, locked = load_price_book(connection), [lock_subscription(connection, "acme-team")]
            closing = close_periods_through(locked[0], book, now)
            store_rating(
                connection, locked, measure(connection, book, locked, closing, watermark, now)
            )


def invoice_by_stripe(books, id, status="open", *edits):
    """A seat line of 80, and the measurement that is waiting."""
    damage(
        books,
        f"""
        INSERT INTO invoices (id, number, issuer, kind, customer, subscription, issued_at, currency,
            line_count, subtotal, tax, total, buyer, stripe_id, amount_due, status)
        SELECT {id}, 'S-{id}', 'stripe', 'invoice', 'acme', subscription, rated_at, currency, 2,
            80 + amount, 0, 80 + amount, '{{}}', 'in_{id}', 80 + amount, '{status}'
        FROM measurements WHERE invoiced_on IS NULL;
        INSERT INTO invoice_lines (invoice, position, kind, rater, subscription, meter, description,
            quantity, amount, period_start, period_end, measurement)
        SELECT {id}, 2, 'usage', 'onerater', subscription, meter, meter, quantity, amount,
            period_start, period_end, id FROM measurements WHERE invoiced_on IS NULL
        UNION ALL SELECT {id}, 1, 'subscription', 'stripe', 'acme-team', NULL, 'Seats', 1, 80,
            '2026-05-01', '2026-06-01', NULL;
        UPDATE measurements SET invoiced_on = {id}, stripe_item_id = 'ii_{id}'
        WHERE invoiced_on IS NULL
        """,
        *edits,
        f"SELECT post_stripe_document({id})",
    )


def test_usage_rounded_to_stripes_step_waits_and_is_then_billed(books):
    april_on_stripe(books, currency="KWD")
    report = audit(books.engine)
    assert (report.violations, report.events.waiting) == ([], 1)

    invoice_by_stripe(books, 1)

    report = audit(books.engine)
    assert (report.violations, report.events.billed) == ([], 1)
    seats, usage = explain_invoice(books.engine, "S-1").lines
    assert seats.rated_by.startswith("Stripe priced this line, as it bills the subscription")
    assert (seats.agrees, usage.agrees, usage.recomputed_amount) == (None, True, "12.350")
    damage(books, "UPDATE measurements SET amount = amount + 0.01")
    assert [violation.kind for violation in audit(books.engine).violations] == ["audit_usage_price"]


def test_usage_offered_again_after_a_void_counts_once(books):
    april_on_stripe(books)
    invoice_by_stripe(books, 1, "void")
    books.sql(
        """
        INSERT INTO measurements (id, subscription, meter, period_start, period_end, part, quantity,
            amount, currency, plan, catalog_version, watermark, rated_at, replaces)
        SELECT %s, subscription, meter, period_start, period_end, 2, quantity, amount, currency,
            plan, catalog_version, watermark, rated_at, id FROM measurements
        """,
        [uuid4()],
    )
    invoice_by_stripe(books, 2)
    assert audit(books.engine).violations == []
    usage = explain_invoice(books.engine, "S-2").lines[1]
    assert (usage.agrees, usage.recomputed_amount, usage.usage.part) == (True, "12.34", 1)


def test_a_measurement_adopted_after_a_restore_is_reported_and_not_recounted(books):
    april_on_stripe(books)
    invoice_by_stripe(books, 1)
    damage(books, "UPDATE measurements SET watermark = NULL, plan = NULL", "DELETE FROM events")
    report = audit(books.engine)
    assert (report.violations, report.checked.adopted) == ([], 1)
    assert explain_invoice(books.engine, "S-1").lines[1].agrees is None


def test_a_meter_that_stripe_rates_is_not_owed_to_us(books):
    april_on_stripe(books, metered_prices=["price_metered"])
    report = audit(books.engine)
    assert (report.violations, report.events.rated_by_stripe) == ([], 1)


def test_usage_that_both_rated_is_named(books):
    april_on_stripe(books)
    books.sql("UPDATE terms SET metered_prices = '{price_metered}'")
    [violation] = audit(books.engine).violations
    assert (violation.kind, violation.amount) == ("audit_usage_price", "12.34")


def mirrored(books, status, paid=0, balance_applied=0):
    books.sql(
        "INSERT INTO stripe_invoices (id, stripe_customer, purpose, status, created_at, period_end,"
        " currency, invoice, paid, balance_applied)"
        " VALUES ('in_1', 'cus_1', 'renewal', %s, '2026-05-01', '2026-05-01', 'EUR', 1, %s, %s)",
        [status, paid, balance_applied],
    )
    with books.engine.db.transaction() as connection:
        mirror_invoice(connection, books.engine, "in_1", {})


@pytest.mark.parametrize(
    ("status", "paid"), [("open", 0), ("paid", "92.34"), ("void", 0), ("uncollectible", 0)]
)
def test_the_roll_forward_closes_in_each_state_of_stripes_invoice(books, status, paid):
    april_on_stripe(books)
    invoice_by_stripe(books, 1)
    mirrored(books, status, paid)
    assert audit(books.engine).violations == []


def test_a_negative_total_that_went_to_stripes_balance_closes(books):
    april_on_stripe(books)
    invoice_by_stripe(books, 1, "open", "UPDATE invoices SET total = -5, amount_due = -5")
    mirrored(books, "paid", balance_applied=5)
    assert audit(books.engine).violations == []


def test_an_overlap_reported_on_arrival_fails_the_audit_once(books):
    two_months(books)
    damage(books, STRIPE_BILLS_MAY)
    with books.engine.db.transaction() as connection:
        review(connection, books.engine.now(), ["acme-team"])
    assert [v.kind for v in audit(books.engine).violations] == ["stripe_seats_overlap"]
