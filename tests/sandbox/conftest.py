import json
from contextlib import ExitStack

import pytest

from onerater.sandbox.simulator import Quirks, Simulator


@pytest.fixture
def make_sim():
    """Simulators that start on 1 January 2027; keywords that name a quirk set it."""
    with ExitStack() as stack:

        def make(**options):
            names = [name for name in options if name in Quirks.__dataclass_fields__]
            quirks = Quirks(**{name: options.pop(name) for name in names})
            return stack.enter_context(Simulator(quirks=quirks, **options))

        yield make


@pytest.fixture
def sim(make_sim):
    return make_sim()


@pytest.fixture
def api(sim):
    return sim.client.v1


class Inbox(list):
    """A webhook endpoint that keeps what it is sent."""

    status = 200

    def __call__(self, body, signature):
        self.append(json.loads(body))
        return self.status

    def types(self):
        return [event["type"] for event in self]

    def objects(self, event_type):
        return [event["data"]["object"] for event in self if event["type"] == event_type]


@pytest.fixture
def inbox():
    return Inbox()
