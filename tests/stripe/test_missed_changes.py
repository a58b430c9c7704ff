"""A change that we hear of late must not alter the periods before and after it."""

import pytest

from onerater.stripe.sightings import Facts, Sighting, with_anchors_dated
from tests.books import at, plan


def test_a_missed_month_is_not_averaged_over_the_year_that_followed(books):
    books.catalog(plan(gigabytes="1"), plan("annual", interval="year", gigabytes="1"))
    books.sim.create_price(12_000, interval="year", id="price_annual")
    books.reconcile()
    books.is_deaf = True
    stripe_id = books.subscribe_in_stripe()
    books.use(30, "2026-04-01", "gigabytes")
    books.move_to("2026-05-10")
    books.is_deaf = False
    books.change_in_stripe(stripe_id, price="price_annual", billing_cycle_anchor={"type": "now"})
    periods = books.sql("SELECT period_start, full_seconds FROM usage_periods ORDER BY 1")
    assert periods == [(at("2026-04-01"), 30 * 86_400), (at("2026-05-01"), 31 * 86_400)]


@pytest.mark.parametrize("creation_is_missed", [False, True])
def test_monthly_usage_follows_each_anchor_in_its_own_time(books, creation_is_missed):
    monthly = 'usage_interval = "month"'
    books.catalog(plan("annual", interval="year", more=monthly, mailboxes="1"))
    books.sim.create_price(12_000, interval="year", id="price_annual")
    books.reconcile()
    books.is_deaf = creation_is_missed
    stripe_id = books.subscribe_in_stripe(price="price_annual")
    books.move_to("2026-04-10T12:00:00Z")
    books.is_deaf = True
    books.change_in_stripe(
        stripe_id, billing_cycle_anchor={"type": "now"}, proration_behavior="none"
    )
    books.move_to("2026-04-25")
    books.is_deaf = False
    books.change_in_stripe(stripe_id, description="Seen at last")
    books.work("2026-05-21")
    ends = books.sql("SELECT period_end, full_seconds FROM usage_periods ORDER BY 1")
    assert ends == [
        (at("2026-04-10T12:00:00Z"), 30 * 86_400),
        (at("2026-05-10T12:00:00Z"), 30 * 86_400),
    ]


def test_an_anchor_that_is_seen_late_is_dated_from_its_own_instant():
    old, new = Facts(anchor=at("2026-04-01")), Facts(anchor=at("2026-04-10"))
    seen = [Sighting(at("2026-04-10"), 0, old), Sighting(at("2026-04-25"), 1, new)]
    dated = with_anchors_dated(seen, at("2026-04-01"))
    assert [(s.at.day, s.facts.anchor.day) for s in dated] == [(10, 1), (10, 10), (25, 10)]
