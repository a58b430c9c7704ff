"""Bodies in flight, against a real server on loopback."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from onerater.api import intake
from onerater.server import connections
from onerater.web import admission, bodies
from tests.console.visitor import serving
from tests.frames import bearer, eventually


def batch(name, size=200):
    event = {"customer": "acme", "meter": "envelopes", "time": "2026-04-01T00:00:00Z", "value": 1}
    return json.dumps([{"id": f"{name}-{number}", **event} for number in range(size)]).encode()


@pytest.fixture
def http(books, api_key, monkeypatch):
    """With room for two batches at a time."""
    monkeypatch.setitem(admission._WEIGHTS_MAX, bodies.EVENTS_BYTES_MAX, 100_000)
    books.catalog()
    books.subscribe()
    with (
        serving(books.engine) as url,
        httpx.Client(base_url=url, headers=bearer(api_key), timeout=90, trust_env=False) as client,
    ):
        yield client


def connect(http):
    return socket.create_connection((http.base_url.host, http.base_url.port), timeout=60)


def stall(http, path, length=900_000):
    connection = connect(http)
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n"
    connection.sendall(f"{head}Authorization: {http.headers['authorization']}\r\n\r\n".encode())
    connection.sendall(b" " * (length // 4))
    return connection


@pytest.fixture
def parsed(monkeypatch):
    """The batches that have been parsed. None is stored until `may_store` is set."""
    decode, record = intake.decode_json, intake.record_batches

    class Parsed(list):
        may_store = threading.Event()

    seen = Parsed()
    monkeypatch.setattr(intake, "decode_json", lambda body: seen.append(body) or decode(body))
    monkeypatch.setattr(
        intake, "record_batches", lambda *given: seen.may_store.wait(90) and record(*given)
    )
    yield seen
    seen.may_store.set()


def test_stalled_uploads_keep_nobody_out(http):
    with ExitStack() as stack:
        for _ in range(50):
            stack.enter_context(stall(http, "/v1/events"))
        assert http.post("/v1/events", content=batch("good")).json()["accepted"] == 200


@pytest.mark.parametrize(
    "path", ["/v1/events", "/v1/customers", "/webhooks/stripe", "/console/login"]
)
def test_a_stalled_upload_is_ended(http, monkeypatch, path):
    monkeypatch.setattr(bodies, "_SILENCE_SECONDS_MAX", 0.1)
    with stall(http, path, 20_000) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize("sent", [b"", b"POST /v1/events HTTP/1.1\r\nHost: x"])
def test_a_request_that_stalls_before_its_body_is_ended(http, monkeypatch, sent):
    monkeypatch.setattr(connections, "_HEAD_SECONDS_MAX", 0.1)
    with connect(http) as connection:
        connection.sendall(sent)
        assert connection.recv(100) == b""


def test_endless_headers_are_cut_off(http):
    with connect(http) as connection, pytest.raises(ConnectionError):
        connection.sendall(b"GET /healthz HTTP/1.1\r\nCookie: ".ljust(30_000_000, b"x"))
    assert http.get("/healthz", headers={"Cookie": "x" * 90_000}).status_code == 200


def test_batches_are_parsed_only_as_memory_comes_free(http, parsed, monkeypatch):
    def send(name):
        return http.post("/v1/events", content=batch(name))

    with ThreadPoolExecutor(8) as pool:
        first = [pool.submit(send, name) for name in "ab"]
        eventually(lambda: len(parsed) == 2)
        with monkeypatch.context() as patch:
            patch.setattr(admission, "_WAIT_SECONDS_MAX", 0.1)
            assert (send("c").status_code, len(parsed)) == (503, 2)
        later = [pool.submit(send, name) for name in "cdefgh"]
        parsed.may_store.set()
        assert [each.result().json()["accepted"] for each in first + later] == [200] * 8
    assert http.post("/v1/events", content=batch("heavy", 2_000)).json()["accepted"] == 2_000


def test_a_body_of_countless_values_is_refused_but_commas_in_text_are_not_counted(api):
    nested = b'{"id": [%b[]]}' % (b"[]," * 300_000)
    assert "500,000 JSON values" in api.post("/v1/events", content=nested).json()["detail"]
    text = json.dumps({"id": '\\",' * 600_000})
    assert len(api.post("/v1/events", content=text).json()["rejected"]) == 1
