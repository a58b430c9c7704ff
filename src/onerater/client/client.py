"""The HTTP client."""

from collections.abc import Callable
from datetime import datetime
from typing import Self

from onerater.client.batching import Batcher, Batching, Failure
from onerater.client.calls import Calls
from onerater.client.events import Value, encode_event
from onerater.client.transport import Transport
from onerater.errors import InvalidInputError

_BATCH_SIZE_MAX = 10_000


class Client(Calls):
    """Make one and share it between threads. It survives a fork.

    on_failure: called, on the sending thread, with each event that was rejected or could not be
        delivered. Without it they are logged at once, and raised by `flush` and `close`.
    flush_seconds: how long an event waits for its batch to fill.
    buffer_size: events held in memory. Beyond it `record` blocks, or raises `BufferFullError`
        if `block_when_full` is false.
    retry_seconds: how long a request is retried while the server is away or busy.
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
        retry_seconds: float = 60.0,
        timeout_seconds: float = 30.0,
    ) -> None:
        if not 1 <= batch_size <= _BATCH_SIZE_MAX or buffer_size < 1:
            raise InvalidInputError(
                f"batch_size must be 1 to {_BATCH_SIZE_MAX}, and buffer_size at least 1."
            )
        self._transport = Transport(url, api_key.strip(), timeout_seconds, retry_seconds)
        batch_size = min(batch_size, buffer_size)
        options = Batching(batch_size, flush_seconds, buffer_size, block_when_full, on_failure)
        self._batcher = Batcher(self._transport, options)

    def record(
        self,
        *,
        id: str,
        customer: str,
        meter: str,
        time: datetime | str,
        value: Value = None,
        subscription: str | None = None,
    ) -> None:
        """Queues a usage event, which is only in memory until its batch has been sent.

        Take `id` and `time` from the thing being billed, so that a repeat is a duplicate.
        """
        self._batcher.add(encode_event(id, customer, meter, time, value, subscription))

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
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
