"""Keeping the memory of request bodies bounded, however many arrive at once.

A body waits in a temporary file until all of it has come, so a stalled upload takes neither memory
nor a place in any queue. It then takes its turn at a budget, and is only parsed within that.
"""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from tempfile import SpooledTemporaryFile
from typing import IO

from starlette.requests import Request
from starlette.types import Receive, Scope

from onerater.core.memory import release_memory
from onerater.errors import UnavailableError
from onerater.web.bodies import BODY_BYTES_MAX, EVENTS_BYTES_MAX, chunks_within, count_values

# A body up to this size costs about what its connection does, and waits for nobody.
SMALL_BYTES_MAX = 10_000

_IN_MEMORY_BYTES_MAX = 65_536
# A body's weight is its bytes, and this for each value. Parsed, it takes about five times that.
_VALUE_WEIGHT = 20
# A budget each for ordinary routes, events and files, so that no kind delays another. A route
# uses the first whose key is at least its limit.
_WEIGHTS_MAX = {BODY_BYTES_MAX: 8_000_000, EVENTS_BYTES_MAX: 24_000_000, math.inf: 8_000_000}
_SPENT_WEIGHT_MAX = 16_000_000
_CHUNK_BYTES = 1 << 20
_ARCHIVE = b"PK\3\4"
# Less than clients commonly wait for a reply.
_WAIT_SECONDS_MAX = 25


class Admission:
    def __init__(self) -> None:
        self._budgets = {limit: _Budget(weight) for limit, weight in _WEIGHTS_MAX.items()}
        # Of the bodies that have been dealt with since memory was last given back.
        self._spent_weight = 0

    @asynccontextmanager
    async def body(self, limit: int, scope: Scope, receive: Receive) -> AsyncIterator[IO[bytes]]:
        """Yields the whole body as a file. What is made from it should not outlive the block."""
        budget = next(each for largest, each in self._budgets.items() if limit <= largest)
        with SpooledTemporaryFile(_IN_MEMORY_BYTES_MAX) as file:
            weight = 0
            async for chunk in chunks_within(limit, scope, receive):
                weight += file.write(chunk) + _VALUE_WEIGHT * count_values(chunk)
                del chunk  # The next may be long in coming.
            is_small = file.tell() <= SMALL_BYTES_MAX
            file.seek(0)
            # There is no telling what an archive unpacks to.
            weight = budget.size if file.read(len(_ARCHIVE)) == _ARCHIVE else weight
            file.seek(0)
            if is_small:
                yield file
            else:
                async with budget.share(weight):
                    if self._spent_weight >= _SPENT_WEIGHT_MAX:
                        self._spent_weight = 0
                        release_memory()
                    try:
                        yield file
                    finally:
                        self._spent_weight += weight


class ReceivedRequest(Request):
    """A request whose body has been admitted, and is read from its file."""

    def __init__(self, request: Request, file: IO[bytes]) -> None:
        super().__init__(request.scope, request.receive)
        self.file = file

    async def stream(self) -> AsyncIterator[bytes]:  # type: ignore[override]
        self.file.seek(0)
        while chunk := self.file.read(_CHUNK_BYTES):
            yield chunk
        yield b""


class _Budget:
    """Admits work by weight, first come, first served. What outweighs it all runs alone."""

    def __init__(self, size: int) -> None:
        self.size = self._left = size
        self._waiting: deque[tuple[int, asyncio.Event]] = deque()

    @asynccontextmanager
    async def share(self, weight: int) -> AsyncIterator[None]:
        weight, granted = min(weight, self.size), asyncio.Event()
        self._waiting.append((weight, granted))
        self._grant()
        try:
            await _wait_for(granted)
            yield
        finally:
            if granted.is_set():
                self._left += weight
            else:
                self._waiting.remove((weight, granted))
            self._grant()

    def _grant(self) -> None:
        while self._waiting and self._waiting[0][0] <= self._left:
            weight, granted = self._waiting.popleft()
            self._left -= weight
            granted.set()


async def _wait_for(granted: asyncio.Event) -> None:
    try:
        async with asyncio.timeout(_WAIT_SECONDS_MAX):
            await granted.wait()
    except TimeoutError:
        raise UnavailableError(
            "The server is busy with other large requests. This one did nothing; send it again."
        ) from None
