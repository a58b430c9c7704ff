"""Usage by every way in. A sender repeats what was not acknowledged, and counts only what was."""

import itertools
import json
import time
from contextlib import suppress
from datetime import timedelta

import httpx
import psycopg

from onerater.client import Client, record_usage
from tests.frames import bearer
from tests.soak.faults import interrupt_command

_LATENESS_MAX = timedelta(days=45)
_RETRY_SECONDS = 0.3
# Longer than any pile-up of faults.
_PATIENCE_SECONDS = 240


class Sender:
    batch_size, pause_seconds = 1, 0.1

    def __init__(self, installation, key, subscribers, random):
        self.installation, self.key, self.random = installation, key, random
        self.acknowledged = []
        self._subscribers, self._numbers = list(subscribers.items()), itertools.count()

    def run(self, stopping):
        while True:
            events = [self._new_event() for _ in range(self.batch_size)]
            self._deliver(events)
            self.acknowledged += events
            if stopping.wait(self.pause_seconds):
                return

    def attempt(self, events):
        """Whether they were acknowledged."""
        raise NotImplementedError

    def _deliver(self, events):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not self.attempt(events):
            assert time.monotonic() < deadline, f"{type(self).__name__} was never answered"
            time.sleep(_RETRY_SECONDS)

    def _new_event(self):
        name, subscriber = self.random.choice(self._subscribers)
        lateness = self.random.random() ** 4 * _LATENESS_MAX
        event = {
            "id": f"{type(self).__name__}-{next(self._numbers)}",
            "customer": name,
            "time": max(self.installation.now() - lateness, subscriber.start).isoformat(),
        }
        if self.random.random() < 0.3:
            return event | {"meter": "calls"}
        return event | {"meter": "envelopes", "value": self.random.randint(1, 99)}


class SingleEvents(Sender):
    pause_seconds = 0.05

    def run(self, stopping):
        # It gives up sooner than a suspended server wakes, so both attempts get to be stored.
        with httpx.Client(headers=bearer(self.key), timeout=3, trust_env=False) as self._http:
            super().run(stopping)

    def attempt(self, events):
        with suppress(httpx.TransportError):
            reply = self._http.post(f"{self.installation.url}/v1/events", json=events)
            assert reply.status_code in (200, 408, 503), reply.text
            return reply.status_code == 200
        return False


class Batches(SingleEvents):
    """Each comes with a few events that were acknowledged before."""

    batch_size, pause_seconds = 100, 0.3

    def attempt(self, events):
        return super().attempt(events + self.acknowledged[-3:])


class PythonClient(Sender):
    """It does its own retrying."""

    batch_size, pause_seconds = 20, 0.2

    def run(self, stopping):
        url = self.installation.url
        with Client(url, self.key, retry_seconds=_PATIENCE_SECONDS) as self._client:
            super().run(stopping)

    def attempt(self, events):
        for event in events:
            self._client.record(**event)
        self._client.flush()
        return True


class InTransaction(Sender):
    batch_size, pause_seconds = 5, 0.4

    def attempt(self, events):
        with suppress(psycopg.OperationalError):
            with psycopg.connect(self.installation.database_url) as connection:
                for event in events:
                    record_usage(connection, **event)
            return True
        return False


class Imports(Sender):
    """The command is itself suspended or killed, now and then."""

    batch_size, pause_seconds = 2_000, 5

    def attempt(self, events):
        file = self.installation.folder / "usage.jsonl"
        file.write_text("".join(f"{json.dumps(event)}\n" for event in events))
        command = self.installation.start("import", "usage", str(file))
        interrupt_command(self.installation, command, self.random)
        return command.wait(_PATIENCE_SECONDS) == 0


SENDERS = SingleEvents, Batches, PythonClient, InTransaction, Imports
