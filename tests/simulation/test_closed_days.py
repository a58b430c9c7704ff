"""The comparison of closed days can fail: take a defence out, and it names what changed."""

from datetime import UTC, date, datetime

import pytest

from onerater.sandbox.simulator import Quirks
from tests.simulation.accounts import set_up, sign_up
from tests.simulation.closing_steps import Accountant
from tests.simulation.stories import MAY
from tests.simulation.world import BrokenPromiseError, Record, open_world

NO_FIRST_OPEN_DAY = """
    CREATE OR REPLACE FUNCTION hold_first_open_day() RETURNS date LANGUAGE sql RETURN NULL::date
"""


def test_without_the_first_open_day_late_usage_changes_a_closed_month(database_url):
    start = datetime(2027, 4, 1, 9, tzinfo=UTC)
    with open_world(database_url, 0, start, Quirks(), None, Record()) as world:
        set_up(world)
        accountant = Accountant(world, 0)
        sign_up(world, "acme", "us")
        world.work("sweep")
        world.sim.advance_to(MAY)
        accountant.close(date(2027, 4, 30))
        world.books.use(100_000, "2027-04-20")
        world.work("sweep")
        accountant.compare()
        assert world.record.features["posted on the first open day"]

        world.books.sql(NO_FIRST_OPEN_DAY)
        world.books.use(100_000, "2027-04-21")
        world.sim.advance_to(MAY.replace(month=6))
        world.work("sweep")
        with pytest.raises(BrokenPromiseError, match="closed days changed") as caught:
            accountant.compare()
    for name in ("beancount export", "csv export", "datev export", "xero export", "revenue"):
        assert name in str(caught.value)
