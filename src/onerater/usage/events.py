"""What makes a usage event well formed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal, InvalidOperation

from onerater.catalog.aggregations import AGGREGATIONS
from onerater.catalog.model import Meter
from onerater.core.inputs import ID_LENGTH_MAX
from onerater.errors import InvalidInputError
from onerater.rating.periods import parse_time

FUTURE_MAX = timedelta(days=90)
TIME_MIN = datetime(2000, 1, 1, tzinfo=UTC)
VALUE_LIMIT = 10**15
VALUE_PLACES_MAX = 40
LABEL_LENGTH_MAX = 500

FIELDS = frozenset(("id", "customer", "meter", "time", "value", "subscription"))

# A customer's time zone, or None if there is no such customer yet.
ZoneOf = Callable[[str], str | None]


@dataclass(slots=True)
class Event:
    customer: str
    id: str
    meter: str
    time: datetime
    value: Decimal | int | None
    label: str | None
    addressed_to: str | None
    # The time had no offset and the customer no zone, so for now it is read as UTC.
    awaits_zone: bool = False
    revision: int = 0
    subscription: str | None = None
    parked_because: str | None = None

    def in_its_zone(self, zone_of: ZoneOf) -> "Event":
        """Returns the event as it would have been read had its customer existed."""
        if not self.awaits_zone or (zone := zone_of(self.customer)) is None:
            return self
        wall_time = self.time.astimezone(UTC).replace(tzinfo=None).isoformat()
        return replace(self, time=parse_time(wall_time, zone), awaits_zone=False)

    def has_content_of(self, other: "Event") -> bool:
        if (self.meter, self.time, self.addressed_to) != (
            other.meter,
            other.time,
            other.addressed_to,
        ):
            return False
        # One of the two may have arrived before the catalog knew the meter, and be kept as text.
        if (self.label is None) != (other.label is None):
            return self._number() == other._number()
        return (self.value, self.label) == (other.value, other.label)

    def _number(self) -> Decimal | int | str | None:
        try:
            return self.value if self.label is None else read_number(self.label)
        except InvalidInputError:
            return self.label


def read_event(
    fields: object, meters: Mapping[str, Meter], latest: datetime, zone_of: ZoneOf
) -> Event:
    """Checks an event as it was sent, and returns it. `latest` is the furthest time allowed."""
    if not isinstance(fields, dict):
        raise InvalidInputError("an event must be a JSON object")
    if not FIELDS.issuperset(fields):
        unknown = ", ".join(sorted(repr(name)[:50] for name in fields.keys() - FIELDS)[:5])
        raise InvalidInputError(f"unknown field {unknown}; use {', '.join(sorted(FIELDS))}")
    event_id = _read_id(fields.get("id"), "id")
    customer = _read_id(fields.get("customer"), "customer")
    meter = _read_id(fields.get("meter"), "meter")
    addressed_to = fields.get("subscription")
    if addressed_to is not None:
        addressed_to = _read_id(addressed_to, "subscription")
    time, awaits_zone = _read_time(fields.get("time"), customer, zone_of)
    if not TIME_MIN <= time <= latest:
        raise _time_out_of_range(time < TIME_MIN)
    value, label = read_value(fields.get("value"), meters.get(meter))
    return Event(customer, event_id, meter, time, value, label, addressed_to, awaits_zone)


def read_value(value: object, meter: Meter | None) -> tuple[Decimal | int | None, str | None]:
    """Returns the number and the label to store; at most one of them is set."""
    if value is None:
        if meter is None or AGGREGATIONS[meter.aggregation].value == "optional number":
            return None, None
        raise InvalidInputError(f"value is missing, and a {meter.aggregation} meter needs one")
    if meter is not None and AGGREGATIONS[meter.aggregation].value != "label":
        return read_number(value), None
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        raise InvalidInputError("value must be a string or a number")
    if isinstance(value, float | Decimal) and not Decimal(value).is_finite():
        raise InvalidInputError(f"value {value} is not a finite number")
    label = str(value)
    if not 0 < len(label) <= LABEL_LENGTH_MAX or not _is_storable(label):
        raise InvalidInputError(f"value must be 1 to {LABEL_LENGTH_MAX} characters of text")
    return None, label


def read_number(value: object) -> Decimal | int:
    if type(value) is int and 0 <= value < VALUE_LIMIT:
        return value
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        raise InvalidInputError("value must be a number or a decimal string")
    try:
        number = Decimal(repr(value) if isinstance(value, float) else value)
    except InvalidOperation:
        raise InvalidInputError(f"value {str(value)[:50]!r} is not a number") from None
    if not number.is_finite():
        raise InvalidInputError(f"value {number} is not a finite number")
    if number < 0:
        raise InvalidInputError("value is negative; to take usage back, void or replace its event")
    if number >= VALUE_LIMIT:
        raise InvalidInputError("value is absurdly large: it must be below 10^15")
    if number and int(number.as_tuple().exponent) < -VALUE_PLACES_MAX:
        raise InvalidInputError(f"value has more than {VALUE_PLACES_MAX} decimal places")
    return number or 0


def _read_id(value: object, name: str) -> str:
    if type(value) is str and 0 < len(value) <= ID_LENGTH_MAX and value.isprintable():
        return value
    if value is None or value == "":
        raise InvalidInputError(f"{name} is missing")
    text = str(value) if type(value) is int else value
    if isinstance(text, str) and len(text) <= ID_LENGTH_MAX and _is_storable(text):
        return text
    raise InvalidInputError(f"{name} must be text of at most {ID_LENGTH_MAX} characters")


def _is_storable(text: str) -> bool:
    """Whether it is free of NUL and halves of surrogate pairs, which PostgreSQL refuses."""
    return text.isprintable() or not any(c == "\0" or "\ud800" <= c <= "\udfff" for c in text)


def _read_time(value: object, customer: str, zone_of: ZoneOf) -> tuple[datetime, bool]:
    """Returns the time, and whether it awaits its zone."""
    if type(value) is str:
        try:
            if value[-1] == "Z":
                return datetime.fromisoformat(value), False
        except (ValueError, IndexError):
            pass
        has_offset = len(value) > 19 and value[-6] in "+-"
        if zone := "UTC" if has_offset else zone_of(customer):
            return parse_time(value, zone), False
        # An offset in a rarer spelling gives the same instant in any zone.
        return parse_time(value), parse_time(value) != parse_time(value, "Etc/GMT+1")
    if isinstance(value, datetime):
        return _read_time(value.isoformat(), customer, zone_of)
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        try:
            return datetime.fromtimestamp(float(value), UTC), False
        except (ValueError, OverflowError, OSError):
            raise _time_out_of_range(is_early=False) from None
    if value is None:
        raise InvalidInputError("time is missing")
    raise InvalidInputError("time must be RFC 3339 text or seconds since 1970")


def _time_out_of_range(is_early: bool) -> InvalidInputError:
    if is_early:
        return InvalidInputError(f"time is before {TIME_MIN.year}")
    return InvalidInputError(
        f"time is more than {FUTURE_MAX.days} days in the future (milliseconds for seconds?)"
    )
