"""Checks the rows that tests read against their annotations, which mypy has to take on trust."""

import types
import typing
from functools import cache

from pydantic import BaseModel

from onerater.core.db import rows


def fits(value, annotation):
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is typing.Any:
        return True
    if origin is typing.Annotated:
        return fits(value, arguments[0])
    if origin in (types.UnionType, typing.Union):
        return any(fits(value, each) for each in arguments)
    if origin is typing.Literal:
        return value in arguments
    if typing.is_typeddict(annotation):
        return isinstance(value, dict)
    if not isinstance(value, origin or annotation):
        return False
    return not (isinstance(value, list) and value and arguments) or fits(value[0], arguments[0])


def checking_rows(make_maker):
    @cache
    def maker(row, columns):
        make = make_maker(row, columns)
        if issubclass(row, BaseModel):
            return make
        hints, shapes_seen = typing.get_type_hints(row), set()

        def checked(values):
            # Each combination of types once, which keeps large tests quick.
            if (shape := tuple(map(type, values))) not in shapes_seen:
                for column, value in zip(map(bytes.decode, columns), values, strict=True):
                    assert fits(value, hints[column]), f"{row.__name__}.{column} is {value!r}"
                shapes_seen.add(shape)
            return make(values)

        return checked

    return maker


def checking_values(kind):
    def checked(values):
        value = rows._only_value(values)
        assert value is None or fits(value, kind), f"{value!r} is no {kind}"
        return value

    return lambda cursor: checked


def pytest_configure():
    rows._maker, rows._values_of = checking_rows(rows._maker), checking_values
