"""Settle how a column is written from the values that can be read only one way."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Generic, TypeVar

from onerater.errors import InvalidInputError

Style = TypeVar("Style")

Column = Callable[[], Iterable[tuple[int, str]]]
"""Gives a column's lines and values afresh. It is called only if a value needs it."""


class AmbiguousError(InvalidInputError):
    """The column can be read two ways, so the fault is the file's and not one row's."""


class Evidence(Generic[Style]):
    """Scans the column at most once, however many values ask and whatever the outcome."""

    def __init__(self, column: Column, style_of: Callable[[str], Style | None], fix: str) -> None:
        self._column = column
        self._style_of = style_of
        self._fix = fix

    def style(self) -> Style | None:
        """Returns the column's style, or None if no value shows it. Two styles are an error."""
        style, problem = self._outcome
        if problem:
            raise AmbiguousError(problem)
        return style

    @cached_property
    def _outcome(self) -> tuple[Style | None, str | None]:
        found, example = None, ""
        try:
            for line, text in self._column():
                style = self._style_of(text)
                if style is None or style == found:
                    continue
                if found is not None:
                    return None, f"Line {line}: {text!r} is written unlike {example}. {self._fix}"
                found, example = style, f"{text!r} on line {line}"
        except InvalidInputError as error:
            return None, str(error)
        return found, None
