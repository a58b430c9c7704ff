"""Sweeps and a renewal that run side by side never draw more than a grant has."""

from datetime import timedelta
from random import Random

import pytest

from onerater.billing import sweep
from tests.simulation import prepaid_steps, stories
from tests.simulation.accounts import sign_up
from tests.simulation.catalogs import SIDE_PLAN
from tests.simulation.contract_steps import put_in_force
from tests.simulation.faults import PAUSE, Calm
from tests.simulation.model.contract import Contract
from tests.simulation.model.subscription import Minimum
from tests.simulation.world import Record


class Interleaved(Calm):
    """Nothing fails, but another process may go on at any statement."""

    def __init__(self, random):
        self.choose = random.choice

    def at(self, process, point):
        return PAUSE


@pytest.mark.parametrize("seed", range(3))
def test_no_grant_is_overdrawn_by_sweeps_at_once(database_url, monkeypatch, seed):
    def four_subscriptions_and_two_grants(world):
        accounts = [sign_up(world, f"acme-{n}", "us", SIDE_PLAN, customer="acme") for n in range(3)]
        accounts.append(sign_up(world, "acme", "stripe"))
        world.pass_time(world.now)
        for account in accounts:
            minimum = Minimum(random.randint(4000, 6000), "period", "usage")
            assert put_in_force(world, account, Contract({world.now: {"minimum": minimum}}))
        for days in (10, 50):
            expires = world.now + timedelta(days=days)
            prepaid_steps.give(
                world, accounts[0], random.randint(2000, 5000), 0, world.now, expires
            )
        world.work("sweep")
        world.sim.advance_to(stories.MAY)

        def bill():
            world.start_jobs("sweep", "sweep", "sweep")
            world.start_webhooks()
            world.run()
            left = [world.draws.ledger.left_of(grant) for grant in world.model.grants.values()]
            assert left == [0, 0] and world.scheduler.lock_waits

        return bill

    random, four_subscriptions_and_two_grants.has_terms = Random(seed), True
    monkeypatch.setattr(sweep, "_BATCH_SIZE", 1)
    stories.tell(four_subscriptions_and_two_grants, database_url, Interleaved(random), Record())
