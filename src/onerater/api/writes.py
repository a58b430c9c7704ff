"""Runs a write route as one operation: in its transaction, and once for its Idempotency-Key."""

import hashlib
from dataclasses import dataclass
from functools import partial
from typing import IO

from fastapi import Request, Response

from onerater.core.engine import Engine, RequestKey
from onerater.core.transactions import Kind
from onerater.errors import InvalidInputError
from onerater.idempotency.once import Attempt, Work, run_once, run_without_key
from onerater.idempotency.store.idempotency_keys import Reply
from onerater.web.problems import retry_advice

KEY_LENGTH_MAX = 255

_CHUNK_BYTES = 1 << 20


@dataclass
class Write:
    request: Request
    body: IO[bytes]
    has_begun: bool = False

    def run(self, engine: Engine, kind: Kind, work: Work) -> Response:
        """Does it all on one thread, so that no transaction waits for a thread to end it."""
        self.has_begun = True
        key = self.request.headers.get("idempotency-key")
        if key is None:
            return _as_response(run_without_key(engine, kind, work))
        if not 0 < len(key) <= KEY_LENGTH_MAX or not key.isprintable():
            raise InvalidInputError(f"Idempotency-Key must be 1 to {KEY_LENGTH_MAX} characters.")
        attempt = Attempt(RequestKey(self.request.scope["caller"].scope, key), self._digest(), kind)
        return _as_response(run_once(engine, self.request.app.state.key_locks, attempt, work))

    def _digest(self) -> bytes:
        """Hashes the request.

        If this changed, keys that an earlier release stored would not match.
        """
        scope = self.request.scope
        address = repr((self.request.method, scope["path"], scope["query_string"]))
        digest = hashlib.sha256(address.encode())
        self.body.seek(0)
        for chunk in iter(partial(self.body.read, _CHUNK_BYTES), b""):
            digest.update(chunk)
        self.body.seek(0)
        return digest.digest()


def as_reply(response: Response) -> Reply:
    return Reply(response.status_code, response.media_type, bytes(response.body))


def _as_response(reply: Reply) -> Response:
    headers = {"Idempotent-Replayed": "true"} if reply.is_replay else {}
    headers |= retry_advice(reply.status)
    return Response(reply.body, reply.status, headers, reply.media_type)
