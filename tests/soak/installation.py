"""A whole installation as real processes, and the world around it: time, and a simulated Stripe."""

import itertools
import socket
import threading
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta

import httpx

from onerater.core.db import embedded
from onerater.sandbox.simulator import Simulator
from tests.frames import Process

# Stripe and the database's clock never part by more than this while days pass.
_STRIDE = timedelta(hours=6)
_ATTEMPT_SECONDS_MAX = 180


class Installation(ExitStack):
    """The true time runs ahead of the machine's by however many days have been let pass."""

    def __init__(self, folder, stepped_clock, seed):
        super().__init__()
        self.folder, self.home = folder, folder / "home"
        self.database_clock, self.host_clock = stepped_clock(), stepped_clock()
        self._ahead, self._numbers, self.processes = timedelta(0), itertools.count(), []
        self._logging = threading.Lock()
        self.callback(embedded.stop, self.home)
        self.database_url = self.start_database()
        self.stripe = self.enter_context(
            Simulator(self.now(), seed, signature_clock=lambda: self.now().timestamp())
        )
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.stripe.add_endpoint(f"{self.url}/webhooks/stripe")
        self.callback(self._kill_processes)

    def now(self):
        return datetime.now(UTC) + self._ahead

    def note(self, text):
        """Pytest shows these when the soak fails."""
        with self._logging:
            print(f"{time.strftime('%X')}  {self.now():%F %R}  {text}", flush=True)

    def is_ready(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/readyz", timeout=1, trust_env=False).is_success
        return False

    def start_database(self):
        return self.database_clock.start_database(self.home)

    def start(self, *arguments, **environment):
        settings = {
            "ONERATER_DATABASE_URL": self.database_url,
            "ONERATER_HOME": str(self.folder / "host"),
            "ONERATER_STRIPE_API_BASE": self.stripe.url,
            "ONERATER_STRIPE_API_KEY": self.stripe.api_key,
            "ONERATER_STRIPE_WEBHOOK_SECRET": self.stripe.webhook_secret,
        }
        log_path = self.folder / f"{next(self._numbers):03}-{arguments[0]}.log"
        process = Process(arguments, settings | environment, log_path)
        self.processes.append(process)
        return process

    def run(self, *arguments):
        """The exit code and what it printed."""
        process = self.start(*arguments)
        return process.wait(_ATTEMPT_SECONDS_MAX), process.log_path.read_text()

    def set_database_clock(self, wrong_by=timedelta(0)):
        self.database_clock.set(round((self._ahead + wrong_by).total_seconds()))

    def let_pass(self, duration=timedelta(0)):
        """Stripe renews and sends its webhooks on the way. For one thread at a time."""
        self.stripe.advance_to(self.now())
        while duration:
            stride = min(duration, _STRIDE)
            self._ahead, duration = self._ahead + stride, duration - stride
            self.set_database_clock()
            self.stripe.advance_to(self.now())

    def _kill_processes(self):
        for process in self.processes:
            process.kill()
            process.wait()
