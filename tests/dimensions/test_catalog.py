"""The catalog refuses rates between which some event could not choose."""

from itertools import combinations, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onerater.errors import InvalidInputError
from onerater.rating.rates import rate_key, refuse_ties, where_of
from tests.books import plan
from tests.dimensions.shorthand import billed, rates, sell, unit

GERMAN, PREMIUM = '{ country = "DE" }', '{ route = "premium" }'
BOTH = '{ country = "DE", route = "premium" }'


def listed(*wheres):
    tables = ", ".join(f"{{ where = {where}, {unit(2)} }}" for where in wheres)
    return unit(1, f"rates = [{tables}]")


@pytest.mark.parametrize(
    ("price", "message"),
    [
        (listed(GERMAN, PREMIUM), "rates 1 and 2 tie for an event with country: DE, route: prem"),
        (listed(GERMAN, BOTH, GERMAN), "rates 1 and 3 are both for country: DE"),
        (listed('{ land = "DE" }'), r"usage.envelopes.rates\[1\].where.land: the meter has no"),
        (listed("{}"), "name a dimension"),
        (listed('{ country = "" }'), r"where.country = '': is empty"),
        (listed('{ country = ["DE", "AT"] }'), "where.country: put the text in quotes"),
        (listed(f'{{ country = "{"x" * 200}" }}'), "at most 200 characters"),
        (unit(1, rates(DE=unit(2, rates(FR=unit(3))))), "unknown key 'rates'"),
        (unit(1, f"where = {GERMAN}"), "unknown key 'where'"),
    ],
)
def test_what_is_refused_names_the_key(books, price, message):
    with pytest.raises(InvalidInputError, match=message):
        sell(books, plan(envelopes=price))


def test_a_rate_with_more_keys_settles_a_tie(books):
    sell(books, plan(seat_price=None, envelopes=listed(GERMAN, PREMIUM, BOTH)))
    books.subscribe()
    for value, properties in enumerate(["country=DE", "route=premium", "country=DE,route=premium"]):
        books.use(value + 1, "2026-04-02", properties=where_of(properties))
    books.sweep("2026-05-02")
    assert [line[:2] for line in billed(books)] == [
        ("country=DE", "1"),
        ("country=DE,route=premium", "3"),
        ("route=premium", "2"),
    ]


@given(
    st.lists(
        st.dictionaries(st.sampled_from("abcd"), st.sampled_from("12"), min_size=1),
        max_size=7,
        unique_by=rate_key,
    )
)
def test_exactly_the_ties_that_an_event_could_meet_are_refused(wheres):
    def has_tie(event):
        sizes = sorted(len(where) for where in wheres if where.items() <= event.items())
        return any(one == other == sizes[-1] for one, other in combinations(sizes, 2))

    if any(has_tie(dict(zip("abcd", v, strict=True))) for v in product("12x", repeat=4)):
        with pytest.raises(ValueError, match="tie"):
            refuse_ties(wheres)
    else:
        refuse_ties(wheres)


@given(st.dictionaries(st.text("a%,=2C ü", min_size=1), st.text("a%,=3D", min_size=1)))
def test_a_key_names_one_where(where):
    assert where_of(rate_key(where)) == where


def test_values_are_only_ever_text(books):
    odd = "50%, a='b' {c} \\\\ %(x)s"
    sell(books, plan(seat_price=None, envelopes=listed(f'{{ country = "{odd}" }}', "{country=7}")))
    books.subscribe()
    for value, country in enumerate([odd.replace("\\\\", "\\"), 7, "7", "07"], 1):
        books.use(value, "2026-04-02", properties={"country": country})
    books.sweep("2026-05-02")
    assert [quantity for _, quantity, _ in billed(books)] == ["1", "5", "4"]


def test_a_change_to_one_rate_is_one_difference(books):
    sell(books, plan(envelopes=unit(1, rates(DE=unit(2), FR=unit(3)))))
    change = sell(books, plan(envelopes=unit(1, rates(FR=unit(4), DE=unit(2)))))
    assert [(each.key, each.before, each.after) for each in change.differences] == [
        ("plans.team.usage.envelopes.rates[country=FR].price", "3", "4")
    ]
