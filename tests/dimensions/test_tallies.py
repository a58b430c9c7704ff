"""A tally of rates spares usage so far a count, and never changes what it shows."""

import pytest

from onerater.usage.corrections import void_events
from onerater.usage.so_far import usage_so_far
from onerater.usage.tallying import tally_subscription
from tests.books import plan
from tests.dimensions.shorthand import billed, change, rates, sell, unit, use, use_the_worked_case

DE, FR, PREMIUM = "country=DE", "country=FR", "country=DE,route=premium"


def shown(books):
    lines = usage_so_far(books.engine, "acme-team").lines
    return {line.rate or "": line.quantity for line in lines}


@pytest.fixture
def tallied(books):
    by_route = unit(1, rates(DE=unit(2), DE_premium=unit(3)))
    with_france = plan("other", seat_price=None, envelopes=unit(1, rates(FR=unit(4))))
    sell(books, plan(seat_price=None, envelopes=by_route), with_france)
    books.subscribe()
    use_the_worked_case(books)
    tally_subscription(books.engine, "acme-team")
    return books


def test_it_is_built_on_for_showing_and_never_for_billing(tallied):
    tallied.sql("""UPDATE rate_tallies SET totals = totals || '{"country=DE": 1}'""")
    use(tallied, 7, "2026-04-01", "DE")
    assert shown(tallied) == {DE: "8", PREMIUM: "50", "": "400"}
    tally_subscription(tallied.engine, "acme-team")
    use(tallied, 2, "2026-04-04", "FR")
    assert shown(tallied) == {DE: "8", PREMIUM: "50", "": "402"}
    tallied.sweep("2026-05-01 02:00")
    assert billed(tallied)[0] == (DE, "1007", "2014.00")


def test_a_void_spoils_it(tallied):
    void_events(tallied.engine, "acme", ["e0002"], "a test")
    assert shown(tallied) == {DE: "1000", "": "400"}
    tally_subscription(tallied.engine, "acme-team")
    assert shown(tallied) == {DE: "1000", "": "400"}


def test_other_rates_have_their_own(tallied):
    change(tallied, "2026-04-10", plan="other")
    use(tallied, 5, "2026-04-11", "FR")
    use(tallied, 6, "2026-04-12", "DE")
    expected = {DE: "1000", PREMIUM: "50", FR: "5", "": "406"}
    assert shown(tallied) == expected
    tally_subscription(tallied.engine, "acme-team")
    assert shown(tallied) == expected
