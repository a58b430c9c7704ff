"""The HTTP client."""

from collections.abc import Callable
from datetime import datetime
from typing import Self

from onerater.client.batching import Batcher, Batching, Failure
from onerater.client.calls import Calls
from onerater.client.events import Properties, Value, encode_event
from onerater.client.transport import Transport
from onerater.errors import InvalidInputError

_BATCH_SIZE_MAX = 10_000
_CALL_RETRY_SECONDS = 60.0
# Longer than a managed database takes to fail over.
_EVENT_RETRY_SECONDS = 900.0


class Client(Calls):
    """Talks to a onerater server. Make one and share it between threads. It survives a fork.

    on_failure: called, on the sending thread, with each event that was rejected or could not be
        delivered. Without it they are logged at once, and raised by `flush` and `close`.
    flush_seconds: how long an event waits for its batch to fill.
    buffer_size: events kept in memory. Beyond it `record` blocks, or raises `BufferFullError`
        if `block_when_full` is false.
    retry_seconds: how long a request is retried while the server is away or busy. By default
        15 minutes for events, and one minute for the other calls.
    exit_seconds: how long in all the program's exit waits for a server that is away.
    """

    def __init__(
        self,
        url: str,
        api_key: str,
        *,
        on_failure: Callable[[Failure], None] | None = None,
        batch_size: int = 1_000,
        flush_seconds: float = 1.0,
        buffer_size: int = 100_000,
        block_when_full: bool = True,
        retry_seconds: float | None = None,
        timeout_seconds: float = 30.0,
        exit_seconds: float = 60.0,
    ) -> None:
        if not 1 <= batch_size <= _BATCH_SIZE_MAX or buffer_size < 1:
            raise InvalidInputError(
                f"batch_size must be 1 to {_BATCH_SIZE_MAX}, and buffer_size at least 1."
            )
        for_calls = _CALL_RETRY_SECONDS if retry_seconds is None else retry_seconds
        self._transport = Transport(url, api_key.strip(), timeout_seconds, for_calls)
        options = Batching(
            batch_size=min(batch_size, buffer_size),
            flush_seconds=flush_seconds,
            buffer_size=buffer_size,
            block_when_full=block_when_full,
            on_failure=on_failure,
            retry_seconds=_EVENT_RETRY_SECONDS if retry_seconds is None else retry_seconds,
            exit_seconds=exit_seconds,
        )
        self._batcher = Batcher(self._transport, options)

    @property
    def parked(self) -> int:
        """How many of this process's events were stored with no subscription to bill them."""
        return self._batcher.parked

    def record(
        self,
        *,
        id: str,
        customer: str,
        meter: str,
        time: datetime | str,
        value: Value = None,
        subscription: str | None = None,
        properties: Properties | None = None,
    ) -> None:
        """Queues a usage event, which is only in memory until its batch has been sent.

        Take `id` and `time` from the thing being billed, so that a repeat is a duplicate.
        In a pool's worker, outside a `with` block of its own, it waits for the event to be sent.
        """
        self._batcher.add(encode_event(id, customer, meter, time, value, subscription, properties))

    def flush(self) -> None:
        """Returns once every event so far is stored, or has gone to `on_failure`.

        Raises `EventsNotRecordedError` with all other failures since the last flush.
        """
        self._batcher.flush()

    def close(self) -> None:
        """Flushes, and takes no more events."""
        try:
            self._batcher.flush(close=True)
        finally:
            self._transport.close()

    def __enter__(self) -> Self:
        self._batcher.will_be_closed = True
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
