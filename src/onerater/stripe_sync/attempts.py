"""Working through many objects, so that trouble with one does not stop the rest."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from onerater.errors import InvalidInputError, UnavailableError
from onerater.stripe.client.gateway import StripeRefusedError
from onerater.stripe.client.session import Session
from onerater.stripe.findings.refresh import report_unusable

_FAILURES_IN_A_ROW_MAX = 20

_log = logging.getLogger(__name__)


@dataclass
class Attempts:
    session: Session
    # By the id of the object.
    failures: dict[str, str] = field(default_factory=dict)
    _in_a_row: int = 0

    @contextmanager
    def on(self, stripe_id: str) -> Iterator[None]:
        """Works on one object, and notes a failure instead of raising it. The next run retries."""
        try:
            yield
        except UnavailableError as error:
            self.failures[stripe_id], self._in_a_row = str(error), self._in_a_row + 1
            _log.warning("Will try %s again: %s", stripe_id, error)
            if self._in_a_row >= _FAILURES_IN_A_ROW_MAX:
                raise
        except (InvalidInputError, StripeRefusedError) as error:
            self.failures[stripe_id] = str(error)
            report_unusable(self.session.connection, self.session.now(), stripe_id, str(error))
        except Exception as error:
            if self.session.connection.closed:
                raise
            _log.exception("Could not work on %s", stripe_id)
            self.failures[stripe_id] = f"{type(error).__name__}; see the log."
        else:
            self._in_a_row = 0
