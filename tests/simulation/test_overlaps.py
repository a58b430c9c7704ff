"""An overlap of seats is reported exactly when the model says that somebody paid twice."""

from datetime import timedelta

import pytest

from onerater.stripe.findings import refresh as findings
from tests.simulation import our_steps, stories, stripe_steps
from tests.simulation.accounts import sign_up
from tests.simulation.faults import Calm
from tests.simulation.world import BrokenPromiseError, Record


def overlaps_reported(url, prorations):
    def quarter_cut_short_then_moved(world):
        account = sign_up(world, "acme", "stripe", "quarterly")
        world.pass_time(world.now + timedelta(days=7))
        restart = {"billing_cycle_anchor": {"type": "now"}}
        stripe_steps.change_to(world, account, "team", 6, prorations, restart)
        world.pass_time(world.now + timedelta(days=1))
        our_steps.move_to_transfer(world, account)
        world.pass_time(world.now + timedelta(days=35))
        return lambda: world.work("upkeep", "sweep")

    stories.tell(quarter_cut_short_then_moved, url, Calm(), record := Record())
    return record.features["seats paid twice, and reported"]


@pytest.mark.parametrize(("prorations", "expected"), [("none", 2), ("create_prorations", 0)])
def test_each_of_our_months_in_a_quarter_without_credit_is_reported(
    database_url, prorations, expected
):
    assert overlaps_reported(database_url, prorations) == expected


@pytest.mark.parametrize(
    ("old", "new", "prorations", "complaint"),
    [
        ("WHERE amount > 0", "WHERE false", "none", "not reported"),
        ("SELECT p.amount < 0", "SELECT false", "create_prorations", "open: stripe_seats_overlap"),
    ],
)
def test_a_missed_overlap_and_a_false_one_are_both_noticed(
    database_url, monkeypatch, old, new, prorations, complaint
):
    assert findings._CAUSES.count(old) == 1
    monkeypatch.setattr(findings, "_CAUSES", findings._CAUSES.replace(old, new))
    with pytest.raises(BrokenPromiseError, match=complaint):
        overlaps_reported(database_url, prorations)
