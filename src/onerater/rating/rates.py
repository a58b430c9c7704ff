"""Which events a rate is for: its `where`, the key that names it, and ties between rates."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import combinations
from typing import Annotated
from urllib.parse import unquote

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

Where = Mapping[str, str]

# The key of a price itself, which takes the events that match none of its rates.
NO_RATE = ""
PROPERTY_NAME_LENGTH_MAX = 64
DIMENSIONS_MAX = 8
# It has to fit in the tag on a line of Stripe's.
RATE_KEY_LENGTH_MAX = 200

_DIGITS_MAX = 100
_ESCAPES = str.maketrans({"%": "%25", ",": "%2C", "=": "%3D"})


def property_text(value: object) -> object:
    """Returns a number or a boolean as the text that it is compared by; anything else as it is."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if not isinstance(value, int | float | Decimal):
        return value
    number = Decimal(repr(value) if isinstance(value, float) else value)
    if not number.is_finite() or abs(number.adjusted()) > _DIGITS_MAX:
        return value
    # 2.0 is the same number as 2, and must take the same rate.
    whole, _, fraction = f"{number:f}".partition(".")
    return f"{whole}.{fraction}".rstrip("0").rstrip(".") if number else "0"


def rate_key(where: Where) -> str:
    """Returns a rate's name in measurements and lines, as in `country=DE,route=premium`."""
    return ",".join(
        f"{name.translate(_ESCAPES)}={value.translate(_ESCAPES)}"
        for name, value in sorted(where.items())
    )


def where_of(key: str) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in key.split(",") if pair)
    return {unquote(name): unquote(value) for name, _, value in pairs}


def in_words(where: Where) -> str:
    """Words properties for a person, as in `country: DE, route: premium`."""
    return ", ".join(f"{name}: {value}" for name, value in sorted(where.items()))


def usage_name(meter: str, key: str) -> str:
    """Names a meter's usage at one rate, as in `SMS (country: DE)`."""
    return f"{meter} ({in_words(where_of(key))})" if key else meter


def refuse_ties(wheres: Sequence[Where]) -> None:
    """Raises ValueError if some event would match two rates, and none with more keys."""
    numbers: dict[frozenset[tuple[str, str]], int] = {}
    by_names: dict[frozenset[str], list[Where]] = defaultdict(list)
    for number, where in enumerate(wheres, 1):
        if (first := numbers.setdefault(frozenset(where.items()), number)) != number:
            raise ValueError(f"rates {first} and {number} are both for {in_words(where)}; keep one")
        by_names[frozenset(where)].append(where)
    if len(frozenset[str]().union(*by_names)) > DIMENSIONS_MAX:
        raise ValueError(f"use at most {DIMENSIONS_MAX} different keys in where")
    for names, others in combinations(by_names, 2):
        if len(names) != len(others):
            continue
        longer = [each for each in by_names if len(each) > len(names) and each <= names | others]
        for one, other in _overlapping(by_names[names], by_names[others], sorted(names & others)):
            # Every event that matches both has these properties, and some have no others.
            event = {**one, **other}
            if not any(frozenset((n, event[n]) for n in each) in numbers for each in longer):
                first, second = sorted(numbers[frozenset(w.items())] for w in (one, other))
                raise ValueError(
                    f"rates {first} and {second} tie for an event with {in_words(event)}; "
                    "add a rate for just that, or take one of them out"
                )


def _overlapping(
    wheres: Sequence[Where], others: Sequence[Where], shared: Sequence[str]
) -> Iterator[tuple[Where, Where]]:
    """Yields the pairs that agree on the shared names, so that one event can match both."""
    agreeing: dict[tuple[str, ...], list[Where]] = defaultdict(list)
    for other in others:
        agreeing[tuple(other[name] for name in shared)].append(other)
    for where in wheres:
        for other in agreeing[tuple(where[name] for name in shared)]:
            yield where, other


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("remove the characters that cannot be printed")
    return text


def _fits_a_key(where: dict[str, str]) -> dict[str, str]:
    if not where:
        raise ValueError('name a dimension, as in { country = "DE" }')
    if len(rate_key(where)) > RATE_KEY_LENGTH_MAX:
        raise ValueError(f"use at most {RATE_KEY_LENGTH_MAX} characters for its keys and values")
    # PostgreSQL reorders a stored catalog's keys.
    return dict(sorted(where.items()))


Dimension = Annotated[
    str,
    StringConstraints(min_length=1, max_length=PROPERTY_NAME_LENGTH_MAX),
    AfterValidator(_printable),
]
_Value = Annotated[
    str, Field(min_length=1), AfterValidator(_printable), BeforeValidator(property_text)
]
WhereField = Annotated[dict[Dimension, _Value], AfterValidator(_fits_a_key)]
