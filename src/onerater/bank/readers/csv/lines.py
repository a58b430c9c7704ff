"""A CSV file's lines, kept in about as many bytes as the file has."""

from array import array
from collections.abc import Iterable, Sequence
from typing import Any

from onerater.bank.readers.statement import check_count

_LINES_MAX = 2_000_000


class Lines(Sequence[str]):
    """As strings they would take up to four bytes for a character, and fifty for a line."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._content, self._starts = bytearray(), array("L", [0])
        for number, line in enumerate(lines, 1):
            check_count(number, "lines", _LINES_MAX)
            self._content += line.encode()
            self._starts.append(len(self._content))

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: int | slice) -> Any:
        at = range(len(self))[index]
        return list(map(self._line, at)) if isinstance(at, range) else self._line(at)

    def _line(self, at: int) -> str:
        return self._content[self._starts[at] : self._starts[at + 1]].decode()
