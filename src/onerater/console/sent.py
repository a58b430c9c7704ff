"""Acts on a form once, however often it is sent. Its token is the operation's key."""

import json
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from onerater.console.frame import Visit
from onerater.core.engine import Engine, RequestKey
from onerater.core.transactions import Kind
from onerater.errors import OneraterError
from onerater.idempotency.once import (
    Attempt,
    InProgressError,
    OutcomeUnknownError,
    earlier_reply,
    run_once,
)
from onerater.idempotency.store.idempotency_keys import Reply

_WAIT_FOR_FIRST_SECONDS = 10
_POLL_SECONDS = 0.1

_Result = TypeVar("_Result")


class Sent(NamedTuple):
    """What came of a form. It is stored, so it must contain no secret."""

    status: int
    message: str
    # None if it was refused.
    location: str | None = None


class Sending(NamedTuple):
    visit: Visit
    token: str
    kind: Kind

    def earlier(self) -> Sent | None:
        """Returns what came of sending this form before, if it was."""
        reply = _patiently(lambda: earlier_reply(self.visit.engine, self._attempt()))
        return reply and _as_sent(reply)

    def act_once(self, act: Callable[[Engine], Sent]) -> Sent:
        """Runs `act` unless the form was sent before, and returns what came of either."""

        def work(engine: Engine) -> Reply:
            sent = act(engine)
            body = json.dumps({"location": sent.location, "message": sent.message})
            return Reply(sent.status, "application/json", body.encode())

        engine, locks = self.visit.engine, self.visit.request.app.state.key_locks
        return _as_sent(_patiently(lambda: run_once(engine, locks, self._attempt(), work)))

    def _attempt(self) -> Attempt:
        # No fingerprint, as what was typed may be a password.
        return Attempt(RequestKey(f"session:{self.visit.user.id}", self.token), b"", self.kind)


def _as_sent(reply: Reply) -> Sent:
    return Sent(reply.status, **json.loads(reply.body))


def _patiently(ask: Callable[[], _Result]) -> _Result:
    """Waits for an earlier sending, as after a double click a browser shows only the last reply."""
    deadline = time.monotonic() + _WAIT_FOR_FIRST_SECONDS
    while True:
        try:
            return ask()
        except OutcomeUnknownError:
            raise OneraterError(
                "This form was sent before, and was cut short. "
                "Look under Activity to see whether it took effect."
            ) from None
        except InProgressError:
            if time.monotonic() > deadline:
                raise OneraterError(
                    "This form was sent before, and is still being worked on. "
                    "Reload this page to see what came of it."
                ) from None
        time.sleep(_POLL_SECONDS)
