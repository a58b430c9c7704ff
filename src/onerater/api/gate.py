"""The first thing every request meets. It checks keys by path, so no route can forget to."""

import asyncio
import logging
import time
from urllib.parse import unquote

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onerater.access.keys import Caller, digest_of, live_keys
from onerater.api.intake import EVENTS_PATH, Intake
from onerater.api.metrics import Metrics
from onerater.core.engine import Engine
from onerater.web.bodies import header
from onerater.web.problems import ProblemError, problem_response

_GUARDED = ("/v1", "/metrics")
# Too frequent to log when they succeed; the metrics count them.
_QUIET = (EVENTS_PATH, "/healthz", "/readyz", "/metrics")
_KEYS_FRESH_SECONDS = 1.0

_log = logging.getLogger("onerater.http")


class KeyRing:
    """The live keys, reread each second, so that a known key costs no query."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._callers: dict[bytes, Caller] = {}
        self._read_at = float("-inf")
        self._reading: asyncio.Task[None] | None = None

    async def find(self, key: bytes) -> Caller | None:
        digest, asked_at = digest_of(key), time.monotonic()
        # An unknown key may have been created a moment ago.
        while self._read_at < asked_at - (_KEYS_FRESH_SECONDS if digest in self._callers else 0):
            if self._reading is None or self._reading.done():
                self._reading = asyncio.create_task(self._read())
            await asyncio.shield(self._reading)
        return self._callers.get(digest)

    async def _read(self) -> None:
        started_at = time.monotonic()
        self._callers = await asyncio.to_thread(live_keys, self._engine)
        self._read_at = started_at


class Gate:
    def __init__(self, app: ASGIApp, engine: Engine, intake: Intake, metrics: Metrics) -> None:
        self._app, self._intake, self._metrics = app, intake, metrics
        self._keys = KeyRing(engine)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started_at, status = time.monotonic(), 0

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._admit(scope, receive, send_and_note)
        except Exception as error:
            if status:
                raise
            await problem_response(error)(scope, receive, send_and_note)
        self._record(scope, status, time.monotonic() - started_at)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].startswith(_GUARDED):
            scope["path"] = _routing_path(scope["raw_path"])
            caller = scope["caller"] = await self._identify(scope)
            if scope["path"] == EVENTS_PATH and scope["method"] == "POST":
                if header(scope, b"idempotency-key") is None:
                    await self._intake(scope, receive, send)
                    return
            elif caller.scope != "full":
                raise ProblemError(403, "forbidden", f"This key may only POST {EVENTS_PATH}.")
        await self._app(scope, receive, send)

    async def _identify(self, scope: Scope) -> Caller:
        scheme, _, key = (header(scope, b"authorization") or b"").partition(b" ")
        if scheme.lower() != b"bearer":
            detail = "Send Authorization: Bearer KEY, with a key from onerater keys create."
        elif caller := await self._keys.find(key.strip()):
            return caller
        else:
            detail = "This API key is unknown or revoked."
        raise ProblemError(401, "unauthorized", detail, {"WWW-Authenticate": "Bearer"})

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        # The route's pattern, never the address: a signed link is a secret.
        path = scope["path"]
        route = path if path in _QUIET else getattr(scope.get("route"), "path", "other")
        self._metrics.count_request(route, status, seconds)
        if status >= 400 or route not in _QUIET:
            caller = scope.get("caller")
            fields = {"status": status, "ms": round(seconds * 1000), "key": caller and caller.name}
            _log.info("%s %s", scope["method"], route, extra={"fields": fields})


def _routing_path(raw_path: bytes) -> str:
    """Decodes the path, but for slashes and percent signs in an id, which its route decodes."""
    return "/".join(
        unquote(segment, errors="surrogateescape").replace("%", "%25").replace("/", "%2F")
        for segment in raw_path.decode(errors="surrogateescape").split("/")
    )
