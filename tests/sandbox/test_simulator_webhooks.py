import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import stripe

from tests.sandbox.scenes import DAY, HOUR, amounts, at, latest, lines, subscribe, unix


def test_webhooks_reach_a_url_with_a_signature_that_the_sdk_accepts(make_sim):
    sim, received = make_sim(signature_clock=time.time), []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.append((body, self.headers["Stripe-Signature"]))
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        url = f"http://127.0.0.1:{server.server_port}/hook"
        params = {"url": url, "enabled_events": ["customer.created"]}
        endpoint = sim.client.v1.webhook_endpoints.create(params)
        customer = sim.create_customer()
        thread = threading.Thread(target=server.handle_request, daemon=True)
        thread.start()
        sim.deliver_all()
    [(body, signature)] = received
    event = stripe.Webhook.construct_event(body, signature, endpoint.secret)
    assert event.data.object.id == customer
    with pytest.raises(stripe.SignatureVerificationError):
        stripe.Webhook.construct_event(body, signature, sim.webhook_secret)
    assert "secret" not in sim.client.v1.webhook_endpoints.retrieve(endpoint.id).to_dict()


def test_a_handler_can_call_back_in(sim):
    subscription = subscribe(sim)

    def add_usage(body, signature):
        assert signature == sim.sign(body)
        sim.sleep(0.04)
        sim.client.v1.invoices.add_lines(json.loads(body)["data"]["object"]["id"], lines(250))
        return 200

    sim.add_endpoint(add_usage, events=["invoice.created"])
    sim.advance_to(at(2, 2))
    assert amounts(latest(sim, subscription)) == [3100, 250]
    assert sim.calls == {"POST /v1/invoices/{id}/add_lines": 1}


def test_the_hour_starts_when_every_endpoint_has_accepted(sim, inbox):
    subscription = subscribe(sim)
    sim.add_endpoint(lambda body, signature: 200)
    sim.add_endpoint(inbox, events=["invoice.created"])
    inbox.status = 302
    sim.advance_to(at(2) + HOUR)
    inbox.status = 200
    sim.advance(DAY)
    invoice = latest(sim, subscription)
    assert invoice["webhooks_delivered_at"] == unix(2) + 300 + 600 + 1200 + 2400
    assert invoice["status_transitions"]["finalized_at"] == invoice["webhooks_delivered_at"] + 3600


def test_retries_and_the_wait_for_them_end_after_72_hours(sim, api, inbox):
    subscription = subscribe(sim)
    sim.add_endpoint(inbox, events=["invoice.created"])
    inbox.status = 500
    sim.advance_to(at(2, 4))
    attempts = len(inbox)
    sim.advance_to(at(2, 20))
    assert len(inbox) == attempts > 5
    assert latest(sim, subscription)["status_transitions"]["finalized_at"] == unix(2, 4)
    assert [event.id for event in api.events.list({"delivery_success": False})] == [inbox[0]["id"]]


def test_a_crashing_handler_reaches_the_caller_and_is_retried(sim):
    class Crash(BaseException):
        pass

    attempts = []

    def crash_once(body, signature):
        attempts.append(sim.now())
        if len(attempts) == 1:
            raise Crash
        return 200

    sim.add_endpoint(crash_once, events=["customer.created"])
    sim.create_customer()
    with pytest.raises(Crash):
        sim.advance(DAY)
    sim.advance(DAY)
    assert attempts == [at(1), at(1) + HOUR / 12]


def test_manual_mode_reorders_duplicates_and_drops(make_sim, inbox):
    sim = make_sim(manual_webhooks=True)
    sim.add_endpoint(inbox, events=["customer.created"])
    customers = [sim.create_customer() for _ in range(3)]
    sim.advance(DAY)
    first, second, third = sim.pending_deliveries()
    sim.deliver(third)
    sim.drop(second)
    sim.duplicate(first)
    sim.duplicate(first, new_event_id=True)
    sim.deliver_all()
    assert [c["id"] for c in inbox.objects("customer.created")] == [
        customers[2],
        *customers[:1] * 3,
    ]
    assert inbox[1]["id"] == inbox[2]["id"] != inbox[3]["id"]
    assert sim.pending_deliveries() == []


@pytest.mark.parametrize(("acknowledged", "status"), [(True, "paid"), (False, "draft")])
def test_a_lost_webhook_delays_the_draft_only_if_stripe_knows(
    make_sim, inbox, acknowledged, status
):
    sim = make_sim(manual_webhooks=True)
    subscription = subscribe(sim)
    sim.add_endpoint(inbox, events=["invoice.created"])
    sim.advance_to(at(2))
    sim.drop(*sim.pending_deliveries(), acknowledged=acknowledged)
    sim.advance(DAY)
    assert (latest(sim, subscription)["status"], inbox) == (status, [])


def test_disabled_endpoint_gets_nothing_and_delays_nothing(sim, api, inbox):
    api.webhook_endpoints.update(sim.add_endpoint(inbox), {"disabled": True})
    subscription = subscribe(sim)
    sim.advance_to(at(2) + HOUR)
    assert (latest(sim, subscription)["status"], inbox) == ("paid", [])


def test_events_stay_frozen_and_last_30_days(sim, api):
    subscription = subscribe(sim)
    sim.advance_to(at(2))
    api.invoices.add_lines(latest(sim, subscription)["id"], lines(5))
    sim.advance(DAY)
    [event] = api.events.list({"types": ["invoice.created"]}).data
    assert (event.data.object.status, event.data.object.total) == ("draft", 3100)
    assert api.events.list({"type": "invoice.*", "created": {"gt": unix(2, 1, 1)}}).data == []
    sim.advance(30 * DAY)
    with pytest.raises(stripe.InvalidRequestError, match="No such event"):
        api.events.retrieve(event.id)


def test_updates_carry_previous_attributes(sim, api):
    api.subscriptions.update(subscribe(sim), {"metadata": {"a": "b"}})
    [event] = sim.events("customer.subscription.updated")
    assert event["data"]["previous_attributes"] == {"metadata": {}}


def test_the_same_seed_gives_the_same_history(make_sim):
    def history(seed):
        sim = make_sim(seed=seed)
        subscribe(sim)
        sim.advance_to(at(4))
        return sim.events()

    assert history(1) == history(1) != history(2)


def test_fetched_events_use_the_account_version_and_not_the_sdks(make_sim):
    sim = make_sim(account_api_version="2020-08-27")
    subscription = subscribe(sim)
    [event] = sim.client.v1.events.list({"type": "invoice.paid"}).data
    assert (event.api_version, event.data.object.subscription) == ("2020-08-27", subscription)
