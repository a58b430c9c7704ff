"""`serve` under the largest bodies that its routes take."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from tests.memory.peaks import assert_server_within_limit, measured

pytestmark = measured


@pytest.fixture
def server(books, serve):
    books.catalog()
    books.subscribe()
    return serve("--no-worker", ONERATER_STRIPE_WEBHOOK_SECRET="whsec_test")


def post_at_once(server, key, path, bodies):
    """Sends each again for as long as the server says that it is busy."""

    def post(body):
        with server.client(key) as http:
            while (reply := http.post(path, content=body)).status_code == 503:
                assert "busy" in reply.text
            return reply

    with ThreadPoolExecutor(len(bodies)) as senders:
        return list(senders.map(post, bodies))


def test_two_dozen_full_batches_at_once(server, api_key):
    def batch(number):
        event = {"customer": "acme", "meter": "senders", "time": "2026-04-02T00:00:00Z"}
        # One emoji makes Python store a whole text in four bytes a character.
        label = "\N{ENVELOPE WITH DOWNWARDS ARROW ABOVE}".ljust(500, "x")
        events = [
            event | {"id": f"{number}-{n}".ljust(200, "x"), "value": label} for n in range(10_000)
        ]
        return json.dumps(events, ensure_ascii=False).encode().ljust(10_000_000)

    replies = post_at_once(server, api_key, "/v1/events", [batch(n) for n in range(24)])
    assert [reply.json()["parked"] for reply in replies] == [10_000] * 24
    assert_server_within_limit(server, "24 batches of 10 MB")


@pytest.mark.parametrize(
    ("path", "status"), [("/v1/events", 422), ("/v1/customers", 422), ("/webhooks/stripe", 400)]
)
def test_two_dozen_bodies_of_nothing_but_values(server, api_key, path, status):
    body = b'{"id": [%b0]}' % (b"0.1234," * 499_000)
    replies = post_at_once(server, api_key, path, [body] * 24)
    assert {reply.status_code for reply in replies} == {status}
    assert_server_within_limit(server, f"24 bodies of 500,000 numbers to {path}")


def test_fifty_stalled_uploads_take_little_and_are_ended(server, api_key):
    address = urlsplit(server.url)
    head = f"POST /v1/events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {api_key}\r\n"
    upload = f"{head}Content-Length: 10000000\r\n\r\n".encode() + b" " * 9_999_000
    with ExitStack() as stack:
        stalled = [
            stack.enter_context(socket.create_connection((address.hostname, address.port), 90))
            for _ in range(50)
        ]
        for connection in stalled:
            connection.sendall(upload)
        assert {connection.recv(12) for connection in stalled} == {b"HTTP/1.1 408"}
    assert_server_within_limit(server, "50 stalled uploads of 10 MB")
