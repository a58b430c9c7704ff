"""How far back one reconciliation reads Stripe's lists, and what has failed on the way."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta

from onerater.stripe.client.gateway import Json, NotPermittedError, StripeRefusedError
from onerater.stripe.client.session import Session
from onerater.stripe.findings.refresh import report_unusable
from onerater.stripe.payloads.fields import dig, to_seconds
from onerater.stripe.store import stripe_progress
from onerater.stripe_sync.attempts import Attempts

# Covers the difference between Stripe's clock and ours, and its lists lagging.
OVERLAP = timedelta(hours=1)
_EVENTS_KEPT = timedelta(days=29)

_log = logging.getLogger(__name__)


class Lists:
    def __init__(self, session: Session, full: bool) -> None:
        self.session, self.connection = session, session.connection
        self.attempts, self.began_at = Attempts(session), session.now()
        stripe_progress.note_connection(self.connection, self.began_at)
        progress = stripe_progress.load(self.connection)
        assert progress.connected_at, "bug: the connection has just been noted"
        last = None if full else progress.reconciled_at
        self.since = (last or progress.connected_at) - OVERLAP
        self.have_events_expired = self.since < self.began_at - _EVENTS_KEPT
        self.is_full = last is None or self.have_events_expired
        # The customer of each object that has failed, where that is known.
        self.customers_in_doubt: dict[str, str] = {}

    @contextmanager
    def attempt(self, stripe_id: str, customer: object) -> Iterator[None]:
        """Works on one object of a list. If that fails, its customer is in doubt."""
        with self.attempts.on(stripe_id):
            yield
        customer = dig(customer, "id") or customer
        if stripe_id in self.attempts.failures and isinstance(customer, str):
            self.customers_in_doubt[stripe_id] = customer

    def created_since(
        self, since: datetime, path: str, **parameters: object
    ) -> Iterator[list[Json]]:
        return self.if_offered(path, created={"gte": to_seconds(since)}, **parameters)

    def recent_events(self, types: Sequence[str]) -> Iterator[list[Json]]:
        return self.created_since(self.since, "/v1/events", types=types)

    def if_offered(self, path: str, **parameters: object) -> Iterator[list[Json]]:
        """Yields the pages of a list that billing can do without, or none if it is refused."""
        try:
            yield from self.session.pages(path, **parameters)
            return
        except NotPermittedError as error:
            self.attempts.failures[path] = str(error)
            report_unusable(self.connection, self.session.now(), path, str(error))
        except StripeRefusedError as error:
            if error.status != 404:
                raise
            _log.warning("Going on without %s: %s", path, error)
        if path == "/v1/events":
            self.have_events_expired = self.is_full = True
