"""Every write of a status follows the table of transitions, and any other stores nothing."""

from typing import get_args

import pytest

from onerater.billing.drafting import draft_run
from onerater.billing.preview import preview_subscriptions
from onerater.catalog.pricebook import load_price_book
from onerater.subscriptions.loading import load_subscription, lock_subscription
from onerater.subscriptions.states import (
    TRANSITIONS,
    Event,
    ImpossibleTransitionError,
    OurStatus,
    State,
)
from onerater.subscriptions.store.subscriptions import status
from tests.books import at, plan

NAME, MAY = "acme-team", at("2026-05-01")
OURS = [(each, None) for each in ("trialing", "active", "moving", "canceled")]
STRIPES_LIVE = ("trialing", "active", "past_due", "unpaid", "paused", "invented", "moving")
LIVE = [(each, "sub_1") for each in STRIPES_LIVE]
ENDED = [("canceled", "sub_1"), ("incomplete_expired", "sub_1")]
INCOMPLETE = [("incomplete", "sub_1")]
STRIPES = LIVE + ENDED + INCOMPLETE


def mirror(connection, subscription, stripes_status):
    dates = {"trial_end": None, "ends_at": None, "period_start": MAY, "period_end": MAY}
    status.mirror_stripe(connection, subscription, stripes_status, **dates)


# Each write, the rows that it may be made on, and the row that it leaves.
WRITES = {
    "start a move": (status.start_move_to_stripe, OURS[:2], ("moving", None)),
    "call it off": (status.call_off_move_to_stripe, [("moving", None)], ("active", None)),
    "give to Stripe": (
        lambda connection, s: status.give_to_stripe(connection, s, "sub_2", "past_due"),
        OURS + ENDED,
        ("past_due", "sub_2"),
    ),
    "take from Stripe": (
        lambda connection, s: status.take_from_stripe(connection, s, MAY),
        ENDED + INCOMPLETE,
        ("active", None),
    ),
    "mirror": (lambda connection, s: mirror(connection, s, "unpaid"), STRIPES, ("unpaid", "sub_1")),
}


@pytest.fixture
def connection(books):
    books.catalog(plan())
    books.subscribe()
    with books.engine.db.connection() as connection:
        yield connection


def put_in(connection, row):
    connection.execute("UPDATE subscriptions SET status = %s, stripe_sub_id = %s", row)
    return lock_subscription(connection, NAME)


def stored(connection):
    subscription = load_subscription(connection, NAME)
    return subscription.status, subscription.stripe_sub_id


def test_the_table_covers_every_event_and_state():
    states = set(get_args(State))
    assert set(TRANSITIONS) == set(get_args(Event))
    assert {state for each in TRANSITIONS.values() for state in each.before} == states
    assert {state for each in TRANSITIONS.values() for state in each.after} == states - {"new"}


def test_the_schema_accepts_each_of_our_statuses(connection):
    for ours in get_args(OurStatus):
        assert put_in(connection, (ours, None)).state == ours


@pytest.mark.parametrize("name", WRITES)
def test_a_write_is_made_only_from_the_states_that_allow_it(connection, name):
    write, allowed, result = WRITES[name]
    for row in OURS + STRIPES:
        subscription = put_in(connection, row)
        if row in allowed:
            write(connection, subscription)
        else:
            with pytest.raises(ImpossibleTransitionError, match=f"'{NAME}' cannot go from"):
                write(connection, subscription)
        expected = result if row in allowed else row
        assert stored(connection) == (subscription.status, subscription.stripe_sub_id) == expected


def test_stripe_may_say_anything_after_anything(connection):
    subscription = put_in(connection, STRIPES[0])
    for before in STRIPES:
        for after in STRIPES:
            mirror(connection, subscription, before[0])
            mirror(connection, subscription, after[0])
            assert stored(connection) == after


@pytest.mark.parametrize("first", ["moving", "canceled", "past_due"])
def test_one_of_ours_is_created_only_in_trial_or_active(connection, first):
    subscription = load_subscription(connection, NAME)
    subscription.id, subscription.status = "another", first
    with pytest.raises(ImpossibleTransitionError, match=f"from 'new' to '{first}'"):
        status.insert_ours(connection, [subscription], MAY)


def test_one_that_is_moving_is_neither_previewed_nor_billed(books, connection):
    assert preview_subscriptions(connection, books.engine, [NAME], MAY)
    moving, book = put_in(connection, ("moving", None)), load_price_book(connection)
    assert preview_subscriptions(connection, books.engine, [NAME], MAY) == []
    with pytest.raises(ImpossibleTransitionError, match="from 'moving' to 'active' by 'bill'"):
        draft_run(connection, book, [moving], until=MAY, watermark=0, now=MAY, boundaries_max=1)
