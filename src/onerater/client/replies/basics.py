"""What several replies share."""

from typing import Generic, Literal, TypeVar

from msgspec import Struct

Item = TypeVar("Item")
Rater = Literal["onerater", "stripe"]


class Page(Struct, Generic[Item], frozen=True):
    items: list[Item]
    next: str | None
