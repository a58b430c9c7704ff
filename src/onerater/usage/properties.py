"""An event's properties: names with text values, by which its usage is priced and broken down."""

from collections.abc import Iterable

from onerater.errors import InvalidInputError
from onerater.rating.rates import PROPERTY_NAME_LENGTH_MAX, property_text

Properties = dict[str, str]

PROPERTIES_MAX = 32
PROPERTY_LENGTH_MAX = 500
# Of all names and values together.
PROPERTIES_LENGTH_MAX = 2_000


def read_properties(sent: object) -> Properties | None:
    """Checks properties as they were sent. Null and empty values are left out, as in a CSV file."""
    if not isinstance(sent, dict):
        raise InvalidInputError('properties must be an object, as in {"country": "DE"}')
    properties, length = {}, 0
    for name, value in sent.items():
        text = value if type(value) is str else _as_text(name, value)
        if not text:
            continue
        check_name(name)
        if len(text) > PROPERTY_LENGTH_MAX or not is_storable(text):
            raise InvalidInputError(
                f"property {name!r} must be text of at most {PROPERTY_LENGTH_MAX} characters"
            )
        properties[name] = text
        length += len(name) + len(text)
    if len(properties) > PROPERTIES_MAX or length > PROPERTIES_LENGTH_MAX:
        raise InvalidInputError(
            f"an event has at most {PROPERTIES_MAX} properties, of "
            f"{PROPERTIES_LENGTH_MAX:,} characters in all"
        )
    return properties or None


def check_name(name: object) -> str:
    if type(name) is str and 0 < len(name) <= PROPERTY_NAME_LENGTH_MAX and is_storable(name):
        return name
    raise InvalidInputError(
        f"a property's name must be 1 to {PROPERTY_NAME_LENGTH_MAX} characters of text"
    )


def read_pairs(pairs: Iterable[str]) -> Properties:
    """Reads properties that a person typed, each as `name=value`."""
    properties: Properties = {}
    for pair in pairs:
        name, _, value = map(str.strip, pair.partition("="))
        if not (name and value):
            raise InvalidInputError(f"Write the property {pair!r:.60} as in country=DE.")
        if properties.setdefault(name, value) != value:
            raise InvalidInputError(f"The property {name!r:.70} is given twice; keep one.")
    return read_properties(properties) or {}


def as_pairs(properties: Properties) -> list[str]:
    return [f"{name}={value}" for name, value in sorted(properties.items())]


def is_storable(text: str) -> bool:
    """Whether it is free of NUL and halves of surrogate pairs, which PostgreSQL refuses."""
    return text.isprintable() or not any(c == "\0" or "\ud800" <= c <= "\udfff" for c in text)


def _as_text(name: object, value: object) -> str | None:
    text = property_text(value)
    if text is None or isinstance(text, str):
        return text
    raise InvalidInputError(f"property {name!r:.70} must be text, a plain number, true or false")
