"""A Stripe that only answers reads, at almost no cost, so that the receiver is what is timed."""

import hmac
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from socketserver import StreamRequestHandler, ThreadingTCPServer
from typing import Any
from uuid import uuid4

import msgspec

from benchmarks.harness.books import MONTH
from benchmarks.harness.stripe_books import SEATS
from benchmarks.harness.traffic import http_request
from onerater.stripe.client.gateway import API_VERSION

API_KEY, SECRET = f"sk_test_{'0' * 24}", "whsec_benchmark"

Json = dict[str, Any]

# Far enough back that every renewal has happened.
START = datetime(datetime.now(UTC).year - 2, 1, 1, tzinfo=UTC)
_COMMON = {"livemode": False, "created": int(START.timestamp()), "metadata": {}}
_ACCOUNT = {"object": "account", "type": "standard", "country": "DE", "settings": {}}
_PRODUCT = {"object": "product", "name": "Seat", "active": True, "type": "service"}
_PRICE = _COMMON | {
    "id": "price_team",
    "object": "price",
    "active": True,
    "currency": "eur",
    "product": "prod_team",
    "type": "recurring",
    "billing_scheme": "per_unit",
    "unit_amount": 800,
    "nickname": None,
    "lookup_key": None,
    "recurring": {"interval": "month", "interval_count": 1, "usage_type": "licensed"},
}
_CUSTOMER = {
    "object": "customer",
    "name": "Example GmbH",
    "email": "accounts@example.com",
    "balance": 0,
    "currency": "eur",
    "default_source": None,
    "invoice_settings": {},
}


@dataclass
class StandIn:
    """Every subscription is in the same month, with the same seats."""

    # The id of each subscription, and of its customer.
    customers: dict[str, str]
    month: int
    url: str = ""
    seats: int = SEATS
    paths_read: list[str] = field(default_factory=list)

    def period_start(self, months_later: int = 0) -> int:
        return int((START + MONTH * (self.month + months_later)).timestamp())

    def webhook(self, path: str, verb: str, subscription: str) -> bytes:
        event = _COMMON | {
            "id": f"evt_{uuid4().hex}",
            "object": "event",
            "type": f"customer.subscription.{verb}",
            "created": self.period_start() + self.seats,
            "request": None,
            "api_version": API_VERSION,
            "data": {"object": self._subscription(subscription)},
        }
        body, now = msgspec.json.encode(event), int(time.time())
        digest = hmac.digest(SECRET.encode(), b"%d.%b" % (now, body), "sha256").hex()
        return http_request("POST", path, body, f"Stripe-Signature: t={now},v1={digest}")

    def answer(self, path: str) -> Json:
        self.paths_read.append(path)
        name = path.partition("?")[0].rpartition("/")[2]
        kind = name.partition("_")[0]
        if kind == "sub":
            return self._subscription(name)
        if kind in ("account", "acct"):
            return {**_COMMON, **_ACCOUNT, "id": "acct_benchmark"}
        fields = {"cus": _CUSTOMER, "prod": _PRODUCT, "price": _PRICE}.get(kind)
        return {**_COMMON, **fields, "id": name} if fields else _listing(path, [])

    def _subscription(self, name: str) -> Json:
        item = _COMMON | {
            "id": name.replace("sub_", "si_"),
            "object": "subscription_item",
            "subscription": name,
            "price": _PRICE,
            "quantity": self.seats,
            "tax_rates": [],
            "discounts": [],
            "current_period_start": self.period_start(),
            "current_period_end": self.period_start(1),
        }
        return _COMMON | {
            "id": name,
            "object": "subscription",
            "customer": self.customers[name],
            "status": "active",
            "currency": "eur",
            "collection_method": "charge_automatically",
            "cancel_at_period_end": False,
            "billing_cycle_anchor": _COMMON["created"],
            "start_date": _COMMON["created"],
            "default_tax_rates": [],
            "discounts": [],
            "items": _listing("/v1/subscription_items", [item]),
        }


@contextmanager
def standing_in(customers: dict[str, str], month: int) -> Iterator[StandIn]:
    stand_in = StandIn(customers, month)

    class Handler(StreamRequestHandler):
        def handle(self) -> None:
            self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for line in self.rfile:
                if line.startswith(b"GET "):
                    body = msgspec.json.encode(stand_in.answer(line.split()[1].decode()))
                    head = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body)
                    self.wfile.write(head + body)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        stand_in.url = f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield stand_in
        finally:
            server.shutdown()


def _listing(url: str, data: list[Json]) -> Json:
    return {"object": "list", "url": url, "has_more": False, "data": data}
