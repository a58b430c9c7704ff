"""What the readers of Stripe's objects share."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import wraps
from typing import Any, TypeVar

from onerater.errors import InvalidInputError
from onerater.stripe.client.gateway import Json

Parsed = TypeVar("Parsed")


def reader(read: Callable[[Json], Parsed]) -> Callable[[Json], Parsed]:
    """Turns a missing or misshapen field into an error that names the object."""

    @wraps(read)
    def guarded(payload: Json) -> Parsed:
        try:
            return read(payload)
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            fault = f"it has no {error}" if isinstance(error, KeyError) else str(error)
            name = f"{payload.get('object')} {payload.get('id')}"
            raise InvalidInputError(f"Stripe's {name} cannot be read: {fault}.") from None

    return guarded


def dig(payload: Any, *names: str) -> Any:
    for name in names:
        payload = payload.get(name) if isinstance(payload, dict) else None
    return payload


def id_of(value: Any) -> Any:
    """Returns the id in a reference, which is the id itself or, when expanded, the object."""
    return value["id"] if isinstance(value, dict) else value


def is_tax_automatic(payload: Json) -> bool:
    """Says whether Stripe Tax taxes this invoice or subscription."""
    return bool(dig(payload, "automatic_tax", "enabled"))


def to_time(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def optional_time(seconds: int | None) -> datetime | None:
    return None if seconds is None else to_time(seconds)


def to_seconds(instant: datetime) -> int:
    return int(instant.replace(microsecond=0).timestamp())
