"""Seats from Stripe and usage from us, on one invoice, however the renewal differs."""

import pytest

from onerater.stripe.comparison import compare_with_stripe
from tests.books import at

ODD_STRIPE = {
    "item_metadata_on_lines": False,
    "revision_keeps_item_ids": True,
    "invoice_created_when_paused": False,
    "empty_final_invoice": True,
    "final_invoice_is_draft": False,
    "leftover_items_billed": True,
    "add_lines_atomic": True,
    "refused_add_lines_keeps_earlier": True,
    "unpaid_invoices_stay_draft": False,
    "draft_delay_seconds": 120,
    "api_version": "2020-08-27",
    "account_api_version": "2020-08-27",
}
either_way = pytest.mark.parametrize("stripe_books", [{}, ODD_STRIPE], indirect=True)


@pytest.fixture
def books(stripe_books):
    stripe_books.catalog()
    return stripe_books


@either_way
def test_the_may_renewal_has_usage_for_april_and_seats_for_may(books):
    books.subscribe_in_stripe(seats=10)
    books.use(700, "2026-04-01")
    books.move_to("2026-05-02")

    first, renewal = books.invoices()
    assert (first.total, renewal.total) == ("100.00", "107.00")
    assert (renewal.issuer, renewal.status, renewal.amount_due) == ("stripe", "paid", "0.00")
    assert [(x.kind, x.rater, x.quantity, x.period_start, x.period_end) for x in renewal.lines] == [
        ("subscription", "stripe", "10", at("2026-05-01"), at("2026-06-01")),
        ("usage", "onerater", "700", at("2026-04-01"), at("2026-05-01")),
    ]
    [flags] = books.sql("SELECT stripe_item_id, invoiced_on FROM measurements")
    assert flags.stripe_item_id.startswith("ii_") and flags.invoiced_on
    assert books.sweep().invoices == 0
    assert (books.findings(), compare_with_stripe(books.engine)) == ({}, [])
    assert books.reconcile().changes == 0
