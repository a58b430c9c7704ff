"""The short path for usage events: no router, no models, and one commit for many senders."""

import asyncio
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import psycopg
from starlette.types import Receive, Scope, Send

from onerater.api.metrics import Metrics
from onerater.core.engine import Engine
from onerater.errors import InvalidInputError, UnavailableError
from onerater.usage.ingest import BATCH_SIZE_MAX, Receipt, check_batch_size, record_batches
from onerater.web.admission import SMALL_BYTES_MAX, Admission
from onerater.web.bodies import EVENTS_BYTES_MAX, decode_json

EVENTS_PATH = "/v1/events"

# While one writer waits for PostgreSQL, the other prepares its rows. Small requests have only
# one, since a commit costs them more than their rows do.
_WRITERS = 2
# Bounds memory when senders outrun the database.
_EVENTS_WAITING_MAX = 200_000


class _Waiting(NamedTuple):
    events: Sequence[object]
    receipt: asyncio.Future[Receipt]


class Intake:
    def __init__(self, engine: Engine, metrics: Metrics, admission: Admission) -> None:
        self._admission = admission
        # Apart, so that one sender's backlog of large batches delays nobody's single events.
        self._small = _Lane(engine, metrics, writers_max=1)
        self._large = _Lane(engine, metrics, _WRITERS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["query_string"]:
            raise InvalidInputError(f"{EVENTS_PATH} takes no query parameters.")
        async with self._admission.body(EVENTS_BYTES_MAX, scope, receive) as file:
            status, body = await self.answer(file.read())
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def answer(self, body: bytes) -> tuple[int, bytes]:
        """Returns the reply's status and body, once the events have committed."""
        lane = self._small if len(body) <= SMALL_BYTES_MAX else self._large
        if lane.events_waiting > _EVENTS_WAITING_MAX:
            raise UnavailableError("Too many events are waiting to be stored; send these again.")
        document = decode_json(body)
        events = document if isinstance(document, list) else [document]
        check_batch_size(len(events))
        receipt = await lane.submit(events)
        return 422 if receipt.rejected else 200, receipt.model_dump_json().encode()

    def close(self) -> None:
        self._small.close()
        self._large.close()


class _Lane:
    """Commits batches in groups: whatever arrives during one commit goes into the next.

    Nobody waits on a timer.
    """

    def __init__(self, engine: Engine, metrics: Metrics, writers_max: int) -> None:
        self._engine, self._metrics, self._writers_max = engine, metrics, writers_max
        self._queue: deque[_Waiting] = deque()
        self.events_waiting = 0
        self._writers: set[asyncio.Task[None]] = set()
        self._threads = ThreadPoolExecutor(writers_max, "intake")

    def submit(self, events: Sequence[object]) -> asyncio.Future[Receipt]:
        waiting = _Waiting(events, asyncio.get_running_loop().create_future())
        self._queue.append(waiting)
        self.events_waiting += len(events)
        if len(self._writers) < self._writers_max:
            self._writers.add(asyncio.create_task(self._write_until_idle()))
        return waiting.receipt

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    async def _write_until_idle(self) -> None:
        try:
            while self._queue:
                group = self._take_group()
                outcomes = await asyncio.get_running_loop().run_in_executor(
                    self._threads, self._record, [waiting.events for waiting in group]
                )
                for (_, receipt), outcome in zip(group, outcomes, strict=True):
                    if receipt.cancelled():
                        continue
                    if isinstance(outcome, Exception):
                        receipt.set_exception(outcome)
                    else:
                        receipt.set_result(outcome)
        finally:
            # At once, not in a callback: a sender arriving in between would find no writer.
            self._writers.discard(asyncio.current_task())

    def _take_group(self) -> list[_Waiting]:
        group, size = [], 0
        while self._queue and size + len(self._queue[0].events) <= BATCH_SIZE_MAX:
            group.append(self._queue.popleft())
            size += len(group[-1].events)
        self.events_waiting -= size
        return group

    def _record(self, batches: Sequence[Sequence[object]]) -> Sequence[Receipt | Exception]:
        """Records the batches. A group that fails is halved until the sender at fault is alone."""
        try:
            receipts = record_batches(self._engine, batches)
        except Exception as error:
            if len(batches) == 1 or self._is_outage(error):
                return [error] * len(batches)
            half = len(batches) // 2
            return [*self._record(batches[:half]), *self._record(batches[half:])]
        self._metrics.count_events(receipts)
        return receipts

    @staticmethod
    def _is_outage(error: Exception) -> bool:
        if isinstance(error, psycopg.errors.ProgramLimitExceeded):
            return False
        return isinstance(error, psycopg.OperationalError | UnavailableError)
