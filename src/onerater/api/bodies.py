"""Reading request bodies: within a limit, and with numbers exactly as written."""

import json
from collections.abc import AsyncIterator
from decimal import Decimal, InvalidOperation
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope

from onerater.api.problems import ProblemError
from onerater.errors import InvalidInputError, TooLargeError

BODY_BYTES_MAX = 4_000_000
_DIGITS_MAX = 100


async def chunks_within(limit: int, scope: Scope, receive: Receive) -> AsyncIterator[bytes]:
    """Refuses a declared length before reading a byte, and any other as soon as it is passed."""
    declared, received = int(header(scope, b"content-length") or 0), 0
    while max(declared, received) <= limit:
        message = await receive()
        if message["type"] != "http.request":
            raise ClientDisconnect
        chunk = message.get("body", b"")
        received += len(chunk)
        if received <= limit:
            yield chunk
            if not message.get("more_body"):
                return
    raise TooLargeError(f"The body is larger than this route's limit of {limit:,} bytes.")


def header(scope: Scope, name: bytes) -> bytes | None:
    for key, value in scope["headers"]:
        if key == name:
            return bytes(value)
    return None


def decode_json(body: bytes) -> Any:
    """Numbers are integers or Decimals. NaN and Infinity are left for the caller to refuse."""
    try:
        return _DECODER.decode(body.decode("utf-8-sig"))
    except RecursionError:
        raise ProblemError(400, "bad_request", "The body's JSON is nested too deeply.") from None
    except ValueError as error:
        raise ProblemError(400, "bad_request", f"The body is not UTF-8 JSON: {error}") from None


def check_storable(document: object) -> None:
    """Refuses what PostgreSQL cannot hold, and numbers that would take minutes to write out."""
    waiting = [document]
    while waiting:
        match value := waiting.pop():
            case dict():
                waiting += [*value, *value.values()]
            case list():
                waiting += value
            case str() if "\0" in value or value.encode(errors="ignore").decode() != value:
                raise InvalidInputError("Text cannot hold NUL, or anything that is not Unicode.")
            case Decimal() if not value.is_finite() or abs(value.adjusted()) >= _DIGITS_MAX:
                raise InvalidInputError(f"A number must be finite, within {_DIGITS_MAX} digits.")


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
