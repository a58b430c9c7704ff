"""What a failed call may have done, and the pace of calls."""

from base64 import b64encode
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
import stripe

from onerater.core.clock import ManualClock
from onerater.sandbox.simulator import Fault, Simulator
from onerater.stripe.client import gateway
from onerater.stripe.client.gateway import NotExecutedError, StripeRefusedError, UnknownOutcomeError
from onerater.stripe.client.session import open_session


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (Fault("rate_limit"), NotExecutedError),
        (Fault("lock_timeout"), NotExecutedError),
        (Fault("server_error"), UnknownOutcomeError),
        (Fault("drop"), UnknownOutcomeError),
    ],
)
def test_a_call_is_made_once_and_its_failure_classified(books, fault, error):
    books.sim.fail_next(fault)
    with pytest.raises(error):
        gateway.call(books.engine.settings, "post", "/v1/customers", {})
    assert books.sim.request("GET", "/v1/customers")["data"] == []


def test_no_error_shows_a_key(books):
    settings = books.engine.settings
    with pytest.raises(StripeRefusedError, match=r"\[secret\]") as refusal:
        gateway.call(settings, "post", "/v1/invoices", {"customer": settings.stripe_api_key})
    assert settings.stripe_api_key not in str(refusal.value)
    with pytest.raises(NotExecutedError, match="ONERATER_STRIPE_API_KEY"):
        gateway.call(replace(settings, stripe_api_key="sk_test_wrong"), "get", "/v1/invoices", {})


def test_the_pinned_version_is_the_sdks():
    assert stripe.api_version == gateway.API_VERSION


def test_sessions_share_each_endpoints_allowance_on_the_engines_clock(engine):
    with Simulator(rate_limit=3) as sim:
        keys = {"stripe_api_key": sim.api_key, "stripe_api_base": sim.url}
        settings = replace(engine.settings, stripe_rate_limit=3, **keys)
        paced, began_at = replace(engine, settings=settings, clock=sim), sim.now()
        with open_session(paced) as one, open_session(paced) as other:
            for session in (one, other) * 4:
                session.get("/v1/invoices")
                session.get("/v1/customers")
        assert (sim.now() - began_at).total_seconds() == 2

        # A clock that stands still is never waited on.
        unpaced = replace(paced, clock=ManualClock(began_at))
        with open_session(unpaced) as session, pytest.raises(NotExecutedError, match="too busy"):
            for _ in range(4):
                session.get("/v1/invoices")


def test_calls_go_through_the_environments_proxy(engine, monkeypatch):
    heard = []

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append((self.path, self.headers["Proxy-Authorization"]))
            self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"id": "acct_1"}')

    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        monkeypatch.setenv("http_proxy", f"http://me:p%40ss@127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("no_proxy", "")
        Thread(target=proxy.handle_request, daemon=True).start()
        keys = {"stripe_api_key": "sk_test_proxied", "stripe_api_base": "http://127.0.0.1:9"}
        reply = gateway.call(replace(engine.settings, **keys), "get", "/v1/account", {})
    assert reply == {"id": "acct_1"}
    assert heard == [("http://127.0.0.1:9/v1/account", f"Basic {b64encode(b'me:p@ss').decode()}")]


def test_a_connection_that_was_never_made_executed_nothing(engine):
    keys = {"stripe_api_key": "sk_test_unheard", "stripe_api_base": "http://127.0.0.1:9"}
    with pytest.raises(NotExecutedError, match="Could not connect"):
        gateway.call(replace(engine.settings, **keys), "post", "/v1/customers", {})
