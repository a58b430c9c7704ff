"""An overlap of seats is reported exactly when the model says that somebody paid twice."""

from datetime import timedelta

import pytest

from onerater.stripe.findings import invoices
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


def other_kinds():
    return tuple(kind for kind in findings.KINDS if kind.name != "stripe_seats_overlap")


def test_a_missed_overlap_is_noticed(database_url, monkeypatch):
    monkeypatch.setattr(findings, "KINDS", other_kinds())
    with pytest.raises(BrokenPromiseError, match="not reported"):
        overlaps_reported(database_url, "none")


def test_an_overlap_that_stripe_gave_back_is_noticed_if_it_is_reported(database_url, monkeypatch):
    monkeypatch.setattr(invoices, "_TIME_GIVEN_BACK", "false")
    monkeypatch.setattr(findings, "KINDS", (*other_kinds(), invoices._seats_overlap()))
    with pytest.raises(BrokenPromiseError, match="open: stripe_seats_overlap"):
        overlaps_reported(database_url, "create_prorations")
