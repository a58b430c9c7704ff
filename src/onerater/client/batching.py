"""Sending events in the background. Each ends up stored, or as a `Failure` that someone sees."""

import logging
import multiprocessing
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from onerater.client.patience import Patience, is_exiting
from onerater.client.transport import ApiError, Transport, UnreachableError
from onerater.errors import OneraterError, RefusedError

# Below the limit that proxies commonly set on a body.
_BATCH_BYTES_MAX = 900_000

_log = logging.getLogger("onerater.client")


@dataclass(frozen=True)
class Failure:
    event: dict[str, Any]
    """As it was sent: `client.record(**failure.event)` tries again, and never counts twice."""
    reason: str
    is_rejected: bool
    """True if the server found fault with the event, so that sending it again will not help."""


class EventsNotRecordedError(OneraterError):
    def __init__(self, failures: Sequence[Failure]) -> None:
        self.failures, first = list(failures), failures[0]
        super().__init__(
            f"{len(failures)} usage event(s) were not recorded; the first is"
            f" {first.event['id']!r}: {first.reason}"
        )


class BufferFullError(OneraterError):
    """The event was not taken, and is still the caller's."""


class _Rejection(msgspec.Struct):
    index: int
    reason: str


class _Receipt(msgspec.Struct):
    accepted: int
    duplicate: int
    parked: int
    rejected: list[_Rejection]


@dataclass(frozen=True)
class Batching:
    batch_size: int
    flush_seconds: float
    buffer_size: int
    block_when_full: bool
    on_failure: Callable[[Failure], None] | None
    retry_seconds: float
    exit_seconds: float


class Batcher:
    """Buffers events, and sends them in batches from a thread.

    The thread lives only while there are events. It is no daemon, so exit waits for it.
    """

    def __init__(self, transport: Transport, options: Batching) -> None:
        self._transport, self._options = transport, options
        self._is_closed = False
        self.reset()
        _batchers.add(self)

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._queue: deque[bytes] = deque()
        self._failures: list[Failure] = []
        self._sender: threading.Thread | None = None
        # Events are counted as they come in, and again once stored or reported.
        self._added = self._settled = self._awaited = 0
        self._patience = Patience(self._options.retry_seconds, self._options.exit_seconds)
        self.parked = 0
        # In a `with` block that this process entered.
        self.will_be_closed = False

    def add(self, event: bytes) -> None:
        with self._changed:
            self._wait_for_room()
            if self._is_closed:
                raise RefusedError("This client is closed; the event was not taken.")
            # Once the interpreter is exiting, it would not wait for a new thread.
            must_send = self._sender is None and is_exiting()
            if must_send:
                self._sender = threading.current_thread()
            elif self._sender is None:
                sender = threading.Thread(target=self._drain, name="onerater", daemon=False)
                sender.start()
                self._sender = sender
            self._queue.append(event)
            self._added += 1
            if len(self._queue) == self._options.batch_size:
                self._changed.notify_all()
            if self._may_end_unwarned() and self._sender is not threading.current_thread():
                self._wait_until_settled()
        if must_send:
            self._drain()

    def flush(self, *, close: bool = False) -> None:
        with self._changed:
            if self._sender is threading.current_thread():
                raise RefusedError("on_failure cannot flush or close its own client.")
            self._is_closed |= close
            self._wait_until_settled()
            failures, self._failures = self._failures, []
        if failures:
            raise EventsNotRecordedError(failures)

    def _may_end_unwarned(self) -> bool:
        """Says whether this process may end without flushing.

        A pool kills its workers once it has their results, and they run no exit code.
        """
        return multiprocessing.current_process().daemon and not self.will_be_closed

    def _wait_until_settled(self) -> None:
        self._awaited = awaited = self._added
        self._changed.notify_all()
        self._changed.wait_for(lambda: self._settled >= awaited)

    def _wait_for_room(self) -> None:
        size = self._options.buffer_size
        while self._added - self._settled + len(self._failures) >= size:
            if len(self._failures) >= size:
                raise BufferFullError(f"{size} events have failed; call flush() to get them.")
            if not self._options.block_when_full or self._sender is threading.current_thread():
                raise BufferFullError(f"{size} events are waiting; this one was not taken.")
            self._changed.wait()

    def _drain(self) -> None:
        while batch := self._next_batch():
            try:
                failures = self._send(batch)
            except Exception as error:  # Whatever went wrong, these events must be accounted for.
                if isinstance(error, UnreachableError):
                    batch += self._give_up_awaited()
                failures = [_failure(event, str(error), is_rejected=False) for event in batch]
            unhandled = [failure for failure in failures if not self._hand_over(failure)]
            with self._changed:
                self._failures += unhandled
                self._settled += len(batch)
                self._changed.notify_all()

    def _next_batch(self) -> list[bytes]:
        size = self._options.batch_size
        with self._changed:
            self._changed.wait_for(
                lambda: not 0 < len(self._queue) < size or self._is_awaited(),
                self._options.flush_seconds,
            )
            batch: list[bytes] = []
            length = 0
            while self._queue and len(batch) < size and length < _BATCH_BYTES_MAX:
                batch.append(self._queue.popleft())
                length += len(batch[-1])
            if not batch:
                self._sender = None
            return batch

    def _is_awaited(self) -> bool:
        return self._awaited > self._settled or is_exiting()

    def _give_up_awaited(self) -> list[bytes]:
        """Empties the queue if someone waits for it, and returns its events.

        Whoever waits should sit out one outage, not one for each batch.
        """
        with self._changed:
            if not self._is_awaited():
                return []
            rest = list(self._queue)
            self._queue.clear()
            return rest

    def _send(self, batch: list[bytes]) -> list[Failure]:
        # Events carry their own ids, which makes every repeat harmless.
        body = b"[%b]" % b",".join(batch)
        with self._patience.request(is_one_of_many=self._may_end_unwarned()) as patience:
            response = self._transport.request("POST", "/events", body=body, patience=patience)
        if response.status_code == 413 and (half := len(batch) // 2):
            return self._send(batch[:half]) + self._send(batch[half:])
        try:
            receipt = msgspec.json.decode(response.content, type=_Receipt)
        except msgspec.DecodeError:
            raise ApiError(response) from None
        stored = receipt.accepted + receipt.duplicate + receipt.parked
        if stored + len(receipt.rejected) != len(batch):
            raise ApiError(response)
        if receipt.parked:
            self.parked += receipt.parked
            _log.warning(
                "%d of %d usage event(s) are stored but parked, and will not be billed until a"
                " subscription takes them. See which and why: onerater usage parked",
                receipt.parked,
                len(batch),
            )
        return [_failure(batch[r.index], r.reason, is_rejected=True) for r in receipt.rejected]

    def _hand_over(self, failure: Failure) -> bool:
        if self._options.on_failure:
            try:
                self._options.on_failure(failure)
                return True
            except BaseException:  # Even sys.exit() there must not end this thread.
                _log.exception("on_failure raised an error")
        # Logged whole and at once, as the program may never flush.
        event = msgspec.json.encode(failure.event).decode()
        _log.error("Usage event not recorded (%s): %s", failure.reason, event)
        return False


def _failure(event: bytes, reason: str, *, is_rejected: bool) -> Failure:
    return Failure(msgspec.json.decode(event), reason, is_rejected)


def _leave_events_to_parent() -> None:
    for batcher in _batchers:
        batcher.reset()


_batchers: weakref.WeakSet[Batcher] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_events_to_parent)
