"""Requests that are repeated until they are answered. Only repeatable ones may come this way."""

import os
import random
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import httpx

from onerater.errors import InvalidInputError, OneraterError, UnavailableError

_PAUSE_SECONDS_FIRST = 0.1
_PAUSE_SECONDS_MAX = 10.0
_ASKED_PAUSE_SECONDS_MAX = 60
_TRANSIENT = frozenset((408, 429, 500, 502, 503, 504))

Query = Mapping[str, str | Sequence[str]]


class ApiError(OneraterError):
    """The server said no. `code` is its stable name for the cause, such as not_found."""

    def __init__(self, response: httpx.Response) -> None:
        self.status, self.code = response.status_code, "unknown"
        self.detail = f"The server answered {self.status}, and not as onerater does."
        with suppress(ValueError, KeyError, TypeError):
            problem = response.json()
            self.code, self.detail = problem["code"], problem["detail"]
        super().__init__(self.detail)


class UnreachableError(UnavailableError):
    """No answer came in time. A write may have happened: repeat it with `idempotency_key`."""

    def __init__(self, message: str, idempotency_key: str | None) -> None:
        super().__init__(message)
        self.idempotency_key = idempotency_key


class Transport:
    def __init__(self, url: str, key: str, timeout_seconds: float, retry_seconds: float) -> None:
        if not url.startswith(("http://", "https://")):
            raise InvalidInputError("The URL must start with http:// or https://.")
        # The HTTP library would quote a key that it cannot send in its error.
        if not (key and key.isascii() and key.isprintable()):
            raise InvalidInputError("That is not an API key; make one with onerater keys create.")
        self._url, self._key = url, key
        self._timeout_seconds, self._retry_seconds = timeout_seconds, retry_seconds
        self._connect()

    def request(
        self,
        method: str,
        path: str,
        *,
        body: bytes | None = None,
        query: Query | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        patience: Callable[[float, str], float] | None = None,
    ) -> httpx.Response:
        """Returns the first answer that trying again would not change.

        `patience` takes the place of `retry_seconds`. It is given the seconds spent so far and the
        cause of the last failure, and returns the seconds that are left.
        """
        if self._process_id != os.getpid():
            self._connect()  # A forked child must not share its parent's sockets.
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        if if_match is not None:
            headers["If-Match"] = if_match
        patience = patience or (lambda spent, cause: self._retry_seconds - spent)
        started_at, pause = time.monotonic(), _PAUSE_SECONDS_FIRST
        while True:
            wait = random.uniform(pause / 2, pause)
            try:
                response = self._http.request(
                    method, path, content=body, params=query, headers=headers
                )
            except httpx.TransportError as error:
                cause = f"{type(error).__name__}: {error}"
            else:
                if not _is_transient(response):
                    return response
                cause = str(ApiError(response))
                if (asked := response.headers.get("retry-after", "")).isdecimal():
                    wait = max(wait, min(int(asked), _ASKED_PAUSE_SECONDS_MAX))
            spent = time.monotonic() - started_at
            if (left := patience(spent, cause)) <= 0:
                message = f"Gave up on {method} {path} after {spent:.0f} s. {cause}"
                raise UnreachableError(message, idempotency_key)
            time.sleep(min(wait, left))
            pause = min(pause * 2, _PAUSE_SECONDS_MAX)

    def close(self) -> None:
        self._http.close()

    def _connect(self) -> None:
        self._http = httpx.Client(
            base_url=f"{self._url.rstrip('/')}/v1",
            headers={"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"},
            timeout=self._timeout_seconds,
        )
        self._process_id = os.getpid()


def _is_transient(response: httpx.Response) -> bool:
    if response.status_code == 409:
        return ApiError(response).code == "in_progress"
    return response.status_code in _TRANSIENT
