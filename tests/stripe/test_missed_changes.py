"""A change that we hear of late must not alter the periods before and after it."""

import pytest

from onerater.stripe.store.stripe_sightings import Facts, Sighting
from onerater.stripe.subscriptions.sightings import with_anchors_dated, without_replays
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


def test_an_old_event_under_a_new_id_and_date_does_not_bring_its_plan_back(books):
    books.catalog(plan(envelopes="0.10"), plan("plus", envelopes="0.01"))
    books.sim.create_price(2000, id="price_plus")
    stripe_id = books.subscribe_in_stripe()
    books.move_to("2026-04-05")
    books.sim.manual_webhooks = True
    books.change_in_stripe(stripe_id, description="Still on team")
    [old] = books.sim.pending_deliveries()
    books.sim.manual_webhooks = False
    books.move_to("2026-04-10")
    books.change_in_stripe(stripe_id, price="price_plus")
    books.move_to("2026-04-15")
    books.sim.drop(books.sim.duplicate(old, new_event_id=True))
    books.reconcile()
    books.use(100, "2026-04-12")
    books.work("2026-05-02")
    assert books.usage_in_stripe() == ["1.00"]
    books.assert_sound()


@pytest.mark.parametrize(
    ("seen", "believed"),
    [
        ("a B a b", "a B b"),
        ("a B a a b", "a B b"),
        ("a B A B a", "a B A a"),
        ("a B A b a", "a B A a"),
        ("a B A B", "a B A B"),
        ("a B A a", "a B A a"),
        ("a B A c", "a B A c"),
        ("a B a", "a B a"),
        ("b a b", "b a b"),
    ],
)
def test_only_a_repeat_that_nothing_bears_out_is_a_replay(seen, believed):
    """Each letter is an event that shows that price; a capital also says that it changed."""
    sightings = [
        Sighting(at(f"2026-04-{day:02}"), 2 * letter.isupper(), Facts({letter.lower(): 1}))
        for day, letter in enumerate(seen.split(), 1)
    ]
    letters = [
        min(s.prices).upper() if s.weight else min(s.prices) for s in without_replays(sightings)
    ]
    assert " ".join(letters) == believed
