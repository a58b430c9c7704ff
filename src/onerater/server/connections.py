"""Limits on a request's head, which Uvicorn would wait for and keep without end."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_HEAD_BYTES_MAX = 100_000
# As long as an idle connection is kept, which a new one is until its first byte.
_HEAD_SECONDS_MAX = 75


class HeadLimits(HttpToolsProtocol):
    """Closes a connection whose request has not got past its headers in time, or within a size."""

    _deadline: asyncio.TimerHandle | None = None
    _head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        deadline = self._deadline
        super().data_received(data)
        # The piece in which a head begins is not counted, as it may contain the request before.
        if deadline and deadline is self._deadline:
            self._head_bytes += len(data)
            if self._head_bytes > _HEAD_BYTES_MAX:
                self.send_400_response(f"The headers are over {_HEAD_BYTES_MAX:,} bytes.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._await_head()

    def on_headers_complete(self) -> None:
        self._stop_waiting()
        super().on_headers_complete()

    def _await_head(self) -> None:
        self._stop_waiting()
        self._deadline = self.loop.call_later(_HEAD_SECONDS_MAX, self.transport.close)

    def _stop_waiting(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline, self._head_bytes = None, 0
