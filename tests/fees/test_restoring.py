"""Items, their changes and their discount come back from an invoice list."""

import random
from datetime import timedelta

import pytest

from onerater.changes.cancellation import Cancellation, cancel_subscription
from onerater.core.engine import Engine
from onerater.core.settings import Settings
from onerater.subscriptions.views import get_subscription
from tests.books import Books, at, plan
from tests.corrections.shorthand import assert_sound
from tests.corrections.test_restoring import NOT_RESTORED, enter
from tests.fees.shorthand import TEAM, TWENTY_PERCENT, change, subscribed

PLANS = (TEAM, plan("pro", "20.00"))
KINDS = [{}, {"agreed": {"discounts": TWENTY_PERCENT}}, {"fees_in_arrears": True}]


def live(books, chance, can_invoice_now):
    time = at("2026-04-01")
    for _ in range(10):
        time += timedelta(days=chance.choice([2, 7, 11]), hours=1)
        books.sweep(time)
        what = chance.choice(
            [
                {"seats": chance.randint(1, 20)},
                {"plan": chance.choice(["team", "pro"])},
                {"addons": {"sso": chance.randrange(2), "packs": chance.randrange(4)}},
            ]
        )
        when = chance.choice([{}, {"when": "period_end"}, {"invoice_now": can_invoice_now}])
        change(books, time + timedelta(minutes=1), **what, **when)
    books.sweep(time + timedelta(days=1))
    end = Cancellation(when="now", credit_unused=can_invoice_now or chance.random() < 0.5)
    books.move_to(time + timedelta(days=1, minutes=1))
    cancel_subscription(books.engine, "acme-team", end)


@pytest.mark.parametrize("seed", range(6))
def test_any_history_of_items_is_entered_again(books, create_database, seed):
    kind = KINDS[seed % 3]
    with create_database() as url:
        lost = Books(Engine.open(Settings(database_url=url), books.engine.clock))
        for each in books, lost:
            subscribed(each, *PLANS, addons={"sso": 1}, tax="19", **kind)
        live(lost, random.Random(seed), "fees_in_arrears" not in kind)
        before, ended = lost.invoices(), get_subscription(lost.engine, "acme-team")
        lost.engine.close()

    enter(books, [each.model_dump(mode="json") for each in before])

    for restored, original in zip(books.invoices(), before, strict=True):
        assert restored.model_dump(exclude=NOT_RESTORED) == original.model_dump(
            exclude=NOT_RESTORED
        )
    assert get_subscription(books.engine, "acme-team").ends_at == ended.ends_at
    assert_sound(books)
