"""This version, on books that it has just migrated."""

from contextlib import contextmanager

from onerater.core.engine import Engine
from onerater.core.settings import Settings
from onerater.stripe_sync.upkeep import run_upkeep
from tests.frames import client_for, run_command


class Current:
    """This version, asked in the same ways as the release."""

    def __init__(self, engine, client):
        self.engine, self._client = engine, client

    def command(self, *arguments, **options):
        return run_command(self.engine.settings, self.engine.clock, *arguments, **options).out

    def http(self, method, path, **options):
        reply = self._client.request(method, path, **options)
        return reply.status_code, reply.content

    def upkeep(self):
        run_upkeep(self.engine)


@contextmanager
def upgraded(settings, clock, key):
    refusal = run_command(Settings(**settings), clock, "invoices", "list", code=None)
    assert refusal.code and "onerater migrate" in refusal.err
    run_command(Settings(**settings), clock, "migrate")
    engine = Engine.open(Settings(**settings), clock)
    try:
        with client_for(engine, key) as client:
            yield Current(engine, client)
    finally:
        engine.close()
