"""Verify, claim, work, release."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest
import stripe

from onerater.sandbox.simulator import Fault
from onerater.stripe.findings.refresh import review
from onerater.stripe_sync.reconcile import reconcile
from onerater.stripe_sync.upkeep import run_upkeep
from onerater.stripe_sync.webhooks import list_webhooks, receive_webhook


@pytest.fixture
def created(books):
    """A subscription's first event, not yet delivered."""
    books.sim.manual_webhooks = True
    books.subscribe_in_stripe()
    return books.sim.events("customer.subscription.created")[0]


def send(books, event, secret=None, age=0):
    body, signed_at = json.dumps(event), int(books.sim.now().timestamp()) - age
    secret = secret or books.sim.webhook_secret
    signature = stripe.WebhookSignature.generate_signature_header(body, secret, signed_at)
    return receive_webhook(books.engine, body.encode(), signature).status


def statuses(books):
    return [row.status for row in books.sql("SELECT status FROM subscriptions")]


def test_any_of_several_secrets_may_sign_but_no_other(books, created):
    settings = replace(books.engine.settings, stripe_webhook_secrets=("whsec_old", "whsec_new"))
    books.engine = replace(books.engine, settings=settings)
    assert (send(books, created, "whsec_other"), statuses(books)) == (400, [])
    assert (send(books, created, "whsec_new"), statuses(books)) == (200, ["active"])


@pytest.mark.parametrize(("age", "status"), [(300, 200), (301, 400)])
def test_a_signature_lasts_five_minutes(books, created, age, status):
    assert send(books, created, age=age) == status


def test_what_is_not_a_signed_event_is_refused(books):
    for signature in (None, "", "t=1", "t=x,v1=0", "v1=é,t=1"):
        assert receive_webhook(books.engine, b"{}", signature).status == 400
    for body in (b"[]", b"{", b"{}", b"\xff"):
        assert receive_webhook(books.engine, body, books.sim.sign(body)).status == 400


def test_without_a_key_nothing_happens(engine):
    assert "not set up" in receive_webhook(engine, b"{}", "t=1,v1=0").detail
    assert (run_upkeep(engine).changes, reconcile(engine).is_configured) == (0, False)


@pytest.mark.parametrize("foreign", [{"livemode": True}, {"account": "acct_other"}])
def test_an_event_of_another_mode_or_account_changes_nothing(books, created, foreign):
    assert (send(books, created | foreign), statuses(books)) == (200, [])
    assert list_webhooks(books.engine).items[0].state == "ignored"
    assert ("stripe_unusable" in books.findings()) == ("livemode" in foreign)


def test_a_thin_event_is_looked_up(books, created):
    related = {"id": created["data"]["object"]["id"], "type": "subscription"}
    thin = {"id": "evt_thin", "object": "v2.core.event", "livemode": False}
    thin |= {"type": "v1.customer.subscription.created", "related_object": related}
    assert (send(books, thin), statuses(books)) == (200, ["active"])


def test_a_period_in_neither_place_fails_loudly_without_jamming(books, created):
    del created["data"]["object"]["items"]["data"][0]["current_period_end"]
    assert (send(books, created), statuses(books)) == (200, [])
    assert "current period" in books.findings()["stripe_unusable"].cause
    assert len(list_webhooks(books.engine, state="unusable").items) == 1
    books.reconcile()
    assert (statuses(books), books.findings()) == (["active"], {})


def test_the_claim_is_released_when_the_work_fails(books, created):
    books.sim.fail_next(Fault("server_error"))
    assert (send(books, created), statuses(books)) == (503, [])
    assert books.sql("SELECT objid FROM pg_locks WHERE classid = 1869505910") == []
    assert (send(books, created), statuses(books)) == (200, ["active"])
    books.sim.calls.clear()
    assert (send(books, created), books.sim.calls) == (200, {})
    assert [(w.state, w.attempts) for w in list_webhooks(books.engine).items] == [("done", 2)]


@pytest.mark.parametrize("is_killed", [False, True])
def test_work_in_progress_gets_409_and_its_claim_dies_with_its_owner(books, created, is_killed):
    is_working, may_go_on = threading.Event(), threading.Event()

    def stall_once(method, path):
        books.sim.fault_hook = None
        is_working.set()
        may_go_on.wait(20)

    books.sim.fault_hook = stall_once
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(send, books, created)
        assert is_working.wait(20)
        assert send(books, created) == 409
        if is_killed:
            books.sql(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE classid = 1869505910"
            )
            assert send(books, created) == 200
        may_go_on.set()
        assert first.result() == (503 if is_killed else 200)
    assert statuses(books) == ["active"]


@pytest.mark.parametrize("step", [1, -1])
def test_the_order_of_arrival_does_not_matter(books, step):
    books.sim.manual_webhooks = True
    books.subscribe_in_stripe(payment_behavior="default_incomplete")
    books.sim.request("POST", f"/v1/invoices/{books.sim.invoices()[0]['id']}/pay")
    books.sim.advance(timedelta(minutes=1))
    for delivery in books.sim.pending_deliveries()[::step]:
        assert books.sim.deliver(books.sim.duplicate(delivery, new_event_id=True)) == 200
        assert books.sim.deliver(delivery) == 200
    assert statuses(books) == ["active"]
    assert [(i.status, i.amount_due) for i in books.invoices()] == [("paid", "0.00")]


def test_webhooks_are_listed_newest_first_a_page_at_a_time(books):
    books.subscribe_in_stripe()
    first = list_webhooks(books.engine, limit=2)
    rest = list_webhooks(books.engine, after=first.next)
    assert [w.id for w in first.items + rest.items] == [e["id"] for e in books.sim.events()][::-1]


def test_the_query_for_findings_is_not_planned_for_each_call_and_leaves_the_planner_as_it_was(
    books,
):
    books.subscribe_in_stripe()
    with books.engine.db.connect_apart() as connection, connection.transaction():
        # PostgreSQL tries five plans of their own before it settles on one.
        for _ in range(8):
            review(connection, books.engine.now(), ["acme-team"])
        plans = connection.execute(
            "SELECT generic_plans, custom_plans, current_setting('plan_cache_mode')"
            " FROM pg_prepared_statements WHERE statement LIKE '%stripe_seats_overlap%'"
        )
        assert plans.fetchall() == [(3, 5, "auto")]
