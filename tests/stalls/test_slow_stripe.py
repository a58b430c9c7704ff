"""A Stripe that never answers takes no connection or thread from anybody else."""

import hmac
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from onerater.api.routes.webhooks import AT_ONCE_MAX
from onerater.errors import UnavailableError

pytestmark = pytest.mark.slow

SECRET = "whsec_dummy"


def webhook(number):
    """An organisation's, so its object is looked up in Stripe first."""
    subscription = {"id": f"sub_{number}"}
    now = int(time.time())
    event = {"id": f"evt_{number}", "type": "customer.subscription.updated", "created": now}
    body = json.dumps(event | {"context": "acct_1", "data": {"object": subscription}})
    digest = hmac.new(SECRET.encode(), f"{now}.{body}".encode(), "sha256").hexdigest()
    return {"content": body, "headers": {"stripe-signature": f"t={now},v1={digest}"}}


def test_sixty_webhooks_that_wait_for_stripe_delay_no_other_request(books, serve, api_key):
    books.catalog()
    event = {"id": "e1", "customer": "acme", "meter": "calls", "time": "2026-01-01"}
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        server = serve(
            "--no-worker",
            ONERATER_STRIPE_API_BASE=f"http://127.0.0.1:{silent.getsockname()[1]}",
            ONERATER_STRIPE_API_KEY="sk_test_dummy",
            ONERATER_STRIPE_WEBHOOK_SECRET=SECRET,
            ONERATER_STRIPE_RATE_LIMIT="0",
        )
        with server.client(api_key) as client, ThreadPoolExecutor(60) as threads:
            replies = [
                threads.submit(client.post, "/webhooks/stripe", **webhook(n)) for n in range(60)
            ]
            with ExitStack() as calls:
                for _ in range(AT_ONCE_MAX):
                    calls.enter_context(silent.accept()[0])
                time.sleep(1)
                assert client.post("/v1/events", json=event).status_code == 200
                assert client.get("/readyz").status_code == 200
                assert client.get("/v1/customers").status_code == 200
                # So they were answered while every webhook was still waiting.
                assert not any(reply.done() for reply in replies)
                silent.close()
            assert {reply.result().status_code for reply in replies} == {503}


def test_outside_services_may_take_only_half_of_the_pool(engine, books):
    with ExitStack() as waiting:
        for _ in range(10):
            waiting.enter_context(engine.db.connection_for_calls_to("Stripe"))
        with pytest.raises(UnavailableError, match="waiting for Stripe"):
            waiting.enter_context(engine.db.connection_for_calls_to("Stripe"))
        assert books.use(1, "2026-04-01").parked == 1
    with engine.db.connection_for_calls_to("Stripe"):
        pass
