"""What price and catalog models share: strict keys, exact numbers and readable errors."""

from collections.abc import Mapping
from decimal import Decimal
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from onerater.errors import InvalidInputError

_DIGITS_MAX = 18
_PLACES_MAX = 12
_PROBLEMS_SHOWN_MAX = 20
_NUMBER_REMEDY = 'write a plain number with a point for decimals, as in "1234.50"'
_REMEDIES = {
    "missing": "is missing; add it",
    "decimal_parsing": _NUMBER_REMEDY,
    "decimal_type": _NUMBER_REMEDY,
    "string_type": "put the text in quotes",
    "string_too_short": "is empty; fill it in or remove the key",
    "tuple_type": "write a list in square brackets",
    "dict_type": "write a table of keys and values",
    "model_type": "write a table of keys and values",
    "model_attributes_type": "write a table of keys and values",
    "union_tag_not_found": "add model, one of unit, graduated, volume, package",
    "union_tag_invalid": "model must be one of unit, graduated, volume, package",
}


def _bounded(number: Decimal) -> Decimal:
    if number.adjusted() >= _DIGITS_MAX or int(number.as_tuple().exponent) < -_PLACES_MAX:
        raise ValueError(f"use at most {_DIGITS_MAX} digits and {_PLACES_MAX} decimal places")
    return number.copy_abs()  # -0 passes for zero.


Number = Annotated[
    Decimal,
    Field(ge=0),
    AfterValidator(_bounded),
    PlainSerializer(lambda number: f"{number:f}", return_type=str, when_used="json"),
]


class FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _keys_are_known(cls, data: Any) -> Any:
        """Refuses unknown keys.

        A misspelt key would silently change a price, so name the one that was meant.
        """
        for key in data if isinstance(data, Mapping) else ():
            if key not in cls.model_fields:
                near = get_close_matches(str(key).lower(), cls.model_fields, n=1)
                fix = f"did you mean {near[0]}?" if near else f"use {', '.join(cls.model_fields)}"
                raise ValueError(f"unknown key {key!r:.60}; {fix}")
        return data


def lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def invalid_input(subject: str, error: ValidationError) -> InvalidInputError:
    """Makes an error with one line for each problem, led by its key."""
    problems = [_describe(problem) for problem in error.errors()[:_PROBLEMS_SHOWN_MAX]]
    if error.error_count() > len(problems):
        problems.append(f"and {error.error_count() - len(problems)} more")
    return InvalidInputError("\n  ".join([f"{subject} is not valid:", *problems]))


def _describe(problem: ErrorDetails) -> str:
    # Lists are counted from 1, as their authors count them.
    parts = [f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]]
    key = "".join(parts).lstrip(".")
    if isinstance(value := problem["input"], str | int | Decimal):
        key += f" = {value!r:.60}" if isinstance(value, str) else f" = {value!s:.60}"
    remedy = _REMEDIES.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    return f"{key}: {remedy}" if key else remedy
