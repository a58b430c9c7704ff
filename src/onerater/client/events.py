"""One event as JSON, checked as far as it can be without the catalog."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal

import msgspec

from onerater.errors import InvalidInputError

Value = int | Decimal | float | str | None
Properties = Mapping[str, str | int | float | Decimal | bool | None]

_ID_LENGTH_MAX = 200
_LABEL_LENGTH_MAX = 500
_PROPERTIES_MAX = 32
_PROPERTY_NAME_LENGTH_MAX = 64
_PROPERTIES_LENGTH_MAX = 2_000
_VALUE_LIMIT = 10**15
_TIME_MIN = datetime(2000, 1, 1, tzinfo=UTC)


def encode_event(
    id: str,
    customer: str,
    meter: str,
    time: datetime | str,
    value: Value,
    subscription: str | None,
    properties: Properties | None,
) -> bytes:
    event: dict[str, object] = {
        "id": _text(id, "id", _ID_LENGTH_MAX),
        "customer": _text(customer, "customer", _ID_LENGTH_MAX),
        "meter": _text(meter, "meter", _ID_LENGTH_MAX),
        "time": _time(time),
    }
    if value is not None:
        event["value"] = _value(value)
    if subscription is not None:
        event["subscription"] = _text(subscription, "subscription", _ID_LENGTH_MAX)
    if properties is not None and (encoded := _properties(properties)):
        event["properties"] = encoded
    try:
        return msgspec.json.encode(event)
    except UnicodeEncodeError:
        raise InvalidInputError("An event's text must be valid Unicode.") from None


def _text(text: object, name: str, length_max: int) -> str:
    if not isinstance(text, str) or not 0 < len(text) <= length_max or "\0" in text:
        raise InvalidInputError(f"{name} must be a str of 1 to {length_max} characters.")
    return text


def _properties(properties: object) -> dict[str, object]:
    if not isinstance(properties, Mapping):
        raise InvalidInputError('properties must be a mapping, as in {"country": "DE"}.')
    encoded, length = dict[str, object](), 0
    for name, value in properties.items():
        if value in (None, ""):
            continue
        literal = _literal(value)
        text = _text(literal or value, f"Property {name!r:.70}", _LABEL_LENGTH_MAX)
        length += len(_text(name, "A property's name", _PROPERTY_NAME_LENGTH_MAX)) + len(text)
        # Numbers and booleans go as JSON's own, so that the server alone decides on their text.
        encoded[name] = msgspec.Raw(text) if literal else text
    if len(encoded) > _PROPERTIES_MAX or length > _PROPERTIES_LENGTH_MAX:
        raise InvalidInputError(
            f"An event has at most {_PROPERTIES_MAX} properties, of "
            f"{_PROPERTIES_LENGTH_MAX:,} characters in all."
        )
    return encoded


def _literal(value: object) -> str | None:
    """Returns a boolean or a finite number as JSON."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if not isinstance(value, int | float | Decimal):
        return None
    number = Decimal(repr(float(value)) if isinstance(value, float) else value)
    return str(number) if number.is_finite() else None


def _time(time: object) -> datetime:
    try:
        instant = datetime.fromisoformat(time) if isinstance(time, str) else time
    except ValueError:
        instant = None
    if not isinstance(instant, datetime) or instant.utcoffset() is None:
        raise InvalidInputError(
            f"time {time!r:.60} must be a datetime with a zone, or RFC 3339 text with an offset."
        )
    if instant < _TIME_MIN:
        raise InvalidInputError(f"time {time} is before {_TIME_MIN.year}.")
    # Unlike astimezone(), this gives a plain datetime for a subclass too.
    return _TIME_MIN + (instant - _TIME_MIN)


def _value(value: object) -> int | str:
    if isinstance(value, str):
        return _text(value, "value", _LABEL_LENGTH_MAX)
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise InvalidInputError("value must be a number, or a str for a unique meter.")
    number = Decimal(str(value) if isinstance(value, float) else value)
    if not number.is_finite() or not 0 <= number < _VALUE_LIMIT:
        raise InvalidInputError(f"value {number:.6} must be at least 0 and below 10^15.")
    return int(value) if isinstance(value, int) else str(number)
