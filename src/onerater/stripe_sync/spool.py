"""Objects that wait in a temporary file, where all of them at once would not fit in memory."""

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import IO, Any, Generic, TypeVar

_IN_MEMORY_BYTES_MAX = 1_000_000

Item = TypeVar("Item")


class Spool(Generic[Item]):
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: list[tuple[int, int]] = []

    def add(self, item: Item, rank: int = 0) -> None:
        self._places.append((rank, -self._file.seek(0, os.SEEK_END)))
        pickle.dump(item, self._file)

    def __iter__(self) -> Iterator[Item]:
        """Yields the lowest rank first and, within a rank, the last added."""
        self._places.sort()
        for _, place in self._places:
            self._file.seek(-place)
            yield pickle.load(self._file)


@contextmanager
def open_spool() -> Iterator[Spool[Any]]:
    with SpooledTemporaryFile(_IN_MEMORY_BYTES_MAX) as file:
        yield Spool(file)
