"""Reading request bodies: within a size and a time, and with numbers exactly as written."""

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator
from decimal import Decimal, InvalidOperation
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope

from onerater.errors import InvalidInputError, TooLargeError
from onerater.web.problems import ProblemError

BODY_BYTES_MAX = 4_000_000
EVENTS_BYTES_MAX = 10_000_000
_DIGITS_MAX = 100
# Each takes up to 200 bytes once parsed, from as few as two. A full batch of events has 70,000.
_VALUES_MAX = 500_000
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_SILENCE_SECONDS_MAX = 30
_BYTES_PER_SECOND_MIN = 5_000


async def chunks_within(limit: int, scope: Scope, receive: Receive) -> AsyncIterator[bytes]:
    """Refuses a declared length before reading a byte, and any other as soon as it is passed."""
    declared, received = int(header(scope, b"content-length") or 0), 0
    started_at = time.monotonic()
    while max(declared, received) <= limit:
        late_by = time.monotonic() - started_at - received / _BYTES_PER_SECOND_MIN
        message = await _receive_within(_SILENCE_SECONDS_MAX - max(late_by, 0), receive)
        if message["type"] != "http.request":
            raise ClientDisconnect
        received += len(message.setdefault("body", b""))
        if received <= limit:
            yield message.pop("body")
            if not message.get("more_body"):
                return
    raise TooLargeError(f"The body is larger than this route's limit of {limit:,} bytes.")


async def _receive_within(seconds: float, receive: Receive) -> Message:
    try:
        async with asyncio.timeout(seconds):
            return await receive()
    except TimeoutError:
        detail = "The body stalled or came too slowly, and nothing was done; send it again."
        raise ProblemError(408, "request_timeout", detail, {"Connection": "close"}) from None


def count_values(text: bytes) -> int:
    """Counts the values in JSON or CSV, roughly: punctuation inside strings counts too."""
    return len(text) - len(text.translate(None, b",[{"))


def header(scope: Scope, name: bytes) -> bytes | None:
    for key, value in scope["headers"]:
        if key == name:
            return bytes(value)
    return None


def decode_json(body: bytes) -> Any:
    """Decodes a JSON body.

    Numbers are integers or Decimals. NaN and Infinity are left for the caller to refuse.
    """
    if count_values(body) > _VALUES_MAX and _count_values_exactly(body) > _VALUES_MAX:
        raise TooLargeError(f"A body has at most {_VALUES_MAX:,} JSON values.")
    try:
        return _DECODER.decode(body.decode("utf-8-sig"))
    except RecursionError:
        raise ProblemError(400, "bad_request", "The body's JSON is nested too deeply.") from None
    except ValueError as error:
        raise ProblemError(400, "bad_request", f"The body is not UTF-8 JSON: {error}") from None


def check_storable(document: object) -> None:
    """Refuses what PostgreSQL cannot store, and numbers that would take minutes to write out."""
    waiting = [document]
    while waiting:
        match value := waiting.pop():
            case dict():
                waiting += [*value, *value.values()]
            case list():
                waiting += value
            case str() if "\0" in value or value.encode(errors="ignore").decode() != value:
                raise InvalidInputError("Text cannot contain NUL, or anything that is not Unicode.")
            case Decimal() if not value.is_finite() or abs(value.adjusted()) >= _DIGITS_MAX:
                raise InvalidInputError(f"A number must be finite, within {_DIGITS_MAX} digits.")


def _count_values_exactly(body: bytes) -> int:
    """Stops early where the strings alone, which are names and values, are too many."""
    rest, strings = _STRING.subn(b"", body, count=2 * _VALUES_MAX + 2)
    return max(count_values(rest), strings // 2)


def _read_decimal(text: str) -> Decimal:
    try:
        return Decimal(text)
    except InvalidOperation:
        return Decimal("NaN")


def _read_integer(text: str) -> int | Decimal:
    return int(text) if len(text) <= _DIGITS_MAX else Decimal(text)


_DECODER = json.JSONDecoder(
    parse_float=_read_decimal, parse_int=_read_integer, parse_constant=Decimal
)
