"""One page of a long list."""

from typing import Generic, TypeVar

from pydantic import BaseModel

PAGE_SIZE_MAX = 1_000

Item = TypeVar("Item")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    # Pass it as `after` for the following page; null on the last.
    next: str | None = None


def contains_pattern(text: str) -> str:
    """A LIKE pattern in which the user's own % and _ mean themselves."""
    return "%" + text.replace("\\", "\\\\").replace("%", r"\%").replace("_", r"\_") + "%"
