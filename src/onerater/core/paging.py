"""One page of a long list."""

from typing import Generic, TypeVar

from pydantic import BaseModel

from onerater.errors import InvalidInputError

PAGE_SIZE_MAX = 1_000

Item = TypeVar("Item")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    # Pass it as `after` for the following page; null on the last.
    next: str | None = None


def id_after(after: str | None) -> int | None:
    """Reads the `after` of a list whose pages end at a row's id."""
    if after is None:
        return None
    if not (after.isascii() and after.isdigit() and len(after) < 19):
        raise InvalidInputError("`after` must be the `next` of the page before.")
    return int(after)


def contains_pattern(text: str) -> str:
    """Returns a LIKE pattern in which the user's own % and _ mean themselves."""
    return "%" + text.replace("\\", "\\\\").replace("%", r"\%").replace("_", r"\_") + "%"
