"""The model follows a resumption whose card is declined, which few random histories reach."""

import pytest

from onerater.sandbox.simulator import Quirks
from tests.books import at
from tests.simulation import stripe_states, stripe_steps, usage_steps
from tests.simulation.accounts import observe, set_up, sign_up
from tests.simulation.checks import check, settle
from tests.simulation.world import Record, open_world


def use_at(world, time):
    world.pass_time(at(time))
    world.work("upkeep")
    observe(world)
    usage_steps.report_random_usage(world)
    usage_steps.start_senders(world)
    world.run()


@pytest.mark.parametrize(
    ("asked", "card_mended", "first_end"),
    [
        ("2027-03-20", "2027-03-20T05:00:00Z", "2027-03-20"),
        ("2027-03-31T20:00:00Z", "2027-04-01T05:00:00Z", "2027-04-01"),
        ("2027-03-20", "2027-03-23", "2027-04-01"),
    ],
    ids=["paid soon", "paid after a period's end", "expired"],
)
def test_a_declined_resumption_is_billed_as_owed(database_url, asked, card_mended, first_end):
    with open_world(database_url, 1, at("2027-03-01"), Quirks(), None, Record()) as world:
        set_up(world)
        account = sign_up(world, "acme", "stripe")
        use_at(world, "2027-03-10")
        stripe_states.pause_or_resume(world, account)
        use_at(world, asked)
        stripe_steps.change_card(world, account)
        stripe_states.pause_or_resume(world, account)
        use_at(world, card_mended)
        settle(world)
        check(world)
        assert world.books.sql("SELECT min(period_end) FROM usage_periods") == [(at(first_end),)]
        assert world.record.features["billed by sum"]
