"""An owner of a customer's lock that goes silent, as a suspended process does."""

import time

import psycopg
import pytest

from onerater.stripe.client import session as sessions
from onerater.stripe.client.session import BusyError, open_session

pytestmark = pytest.mark.slow


@pytest.fixture
def engine_with_stripe(stripe_books, monkeypatch):
    monkeypatch.setattr(sessions, "_SILENCE_MAX", "2s")
    return stripe_books.engine


def test_a_silent_owner_loses_the_lock_and_then_writes_nothing(engine_with_stripe):
    with open_session(engine_with_stripe) as other, open_session(engine_with_stripe) as silent:
        with silent.customer_lock("cus_1"):
            silent.post("/v1/customers", name="in time")
            with other.customer_lock("cus_1"), pytest.raises(psycopg.OperationalError):
                silent.post("/v1/customers", name="too late")
        assert [customer["name"] for customer in other.each("/v1/customers")] == ["in time"]


def test_a_write_that_may_still_go_out_keeps_the_lock(engine_with_stripe, monkeypatch):
    monkeypatch.setattr(sessions, "_LOCK_WAIT", "3s")

    def stall():
        with pytest.raises(BusyError), other.customer_lock("cus_1"):
            pass

    with (
        open_session(engine_with_stripe) as other,
        open_session(engine_with_stripe) as writer,
        writer.customer_lock("cus_1"),
    ):
        assert writer.request("post", "/v1/customers", "", {"name": "x"}, stall)["name"] == "x"


def test_a_connection_may_idle_once_its_last_lock_is_given_back(engine_with_stripe):
    with open_session(engine_with_stripe) as session:
        with session.customer_lock("cus_1"), session.customer_lock("cus_2"):
            session.post("/v1/customers", name="x")
        time.sleep(2.5)
        assert session.connection.execute("SELECT 1").fetchall() == [(1,)]
