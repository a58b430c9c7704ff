"""Fixtures that reach the product as users do: over HTTP, by command, and as real processes."""

import io
import json
import os
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest.mock import patch

import httpx
import pytest

from onerater.access.keys import NewKey, create_key
from onerater.cli import main

_PATIENCE_SECONDS = 90


def eventually(check):
    """Returns what `check` returns, once that is true."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (result := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def client_for(engine, key):
    """Use it in a `with` block."""
    from fastapi.testclient import TestClient

    from onerater.server.app import create_app

    return TestClient(create_app(engine), headers=bearer(key))


@pytest.fixture
def api_key(engine):
    return create_key(engine, NewKey(name="test"))


@pytest.fixture
def api(engine, api_key):
    """An authorised HTTP client, on the test's engine and clock."""
    with client_for(engine, api_key) as client:
        yield client


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run_command(settings, clock, *arguments, code=0, input=""):
    """Asserts the exit code, unless `code` is None."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", newline=""), io.StringIO()
    with (
        redirect_stdout(out),
        redirect_stderr(err),
        patch("sys.stdin", io.StringIO(input)),
        pytest.raises(SystemExit) as ended,
    ):
        main([str(argument) for argument in arguments], settings, clock)
    printed = out.detach().getvalue().decode(errors="replace")
    ran = Ran(ended.value.code, printed, err.getvalue())
    assert code in (None, ran.code), ran
    return ran


@pytest.fixture
def cli(engine):
    """`cli("keys", "list", "--json").json`, on the test's database, settings and clock."""
    return lambda *arguments, **options: run_command(
        engine.settings, engine.clock, *arguments, **options
    )


class Process(subprocess.Popen):
    """A real `onerater`, on the real clock."""

    def __init__(self, arguments, environment, log_path):
        self.log_path = log_path
        with log_path.open("wb") as log:
            command = [sys.executable, "-m", "onerater", *arguments]
            super().__init__(command, env=os.environ | environment, stdout=log, stderr=log)

    def log(self):
        lines = self.log_path.read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if line.startswith("{")]

    def wait_for(self, message):
        """The first log line that starts so."""

        def find():
            assert self.poll() is None, self.log_path.read_text()
            return next((line for line in self.log() if line["message"].startswith(message)), None)

        return eventually(find)

    @property
    def url(self):
        return self.wait_for("Listening")["url"]

    def client(self, key):
        return httpx.Client(
            base_url=self.url, headers=bearer(key), timeout=_PATIENCE_SECONDS, trust_env=False
        )


@pytest.fixture
def spawn(database_url, tmp_path):
    """`spawn("worker", ONERATER_X="...")` on the test's database; killed when the test ends."""
    processes = []

    def start(*arguments, **environment):
        defaults = {
            "ONERATER_DATABASE_URL": database_url,
            "ONERATER_HOME": str(tmp_path / "home"),
            # A closed port, so that nothing can reach the real Stripe.
            "ONERATER_STRIPE_API_BASE": "http://127.0.0.1:9",
        }
        log_path = tmp_path / f"process-{len(processes)}.log"
        processes.append(Process(arguments, defaults | environment, log_path))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def serve(spawn):
    """`serve("--no-worker").client(api_key)`: a real server on a free port."""
    return lambda *options, **environment: spawn("serve", "--port", "0", *options, **environment)
