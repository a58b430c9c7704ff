"""An export while it is written: its files, and what its user must be told."""

from dataclasses import dataclass, field
from pathlib import Path
from shutil import copyfileobj
from typing import IO, TextIO
from zipfile import ZipFile, ZipInfo

from onerater.core.db.pool import Connection
from onerater.exports.spans import Span

_WARNINGS_MAX = 20
_UNIX = 3


@dataclass
class Draft:
    connection: Connection
    accounting: str
    spans: list[Span]
    folder: Path
    files: list[Path] = field(default_factory=list)
    # By subject, so that each is said once.
    warnings: dict[str, str] = field(default_factory=dict)
    is_complete: bool = True

    @property
    def days(self) -> str:
        return f"{self.spans[0].first}_{self.spans[-1].last}"

    def new_file(self, name: str, encoding: str = "utf-8") -> TextIO:
        self.files.append(self.folder / name)
        return self.files[-1].open("w", encoding=encoding, newline="")

    def warn(self, subject: str, sentence: str) -> None:
        if len(self.warnings) < _WARNINGS_MAX:
            self.warnings.setdefault(subject, sentence)

    def copy_to(self, output: IO[bytes]) -> None:
        """Writes the only file, or a zip of several."""
        if len(self.files) == 1:
            _copy(self.files[0], output)
            return
        # Neither dated nor compressed, so that its bytes depend on no clock and no library.
        with ZipFile(packed := self.folder / "packed", "w") as archive:
            for path in self.files:
                member = ZipInfo(path.name)
                member.create_system, member.external_attr = _UNIX, 0o644 << 16
                with archive.open(member, "w") as target:
                    _copy(path, target)
        _copy(packed, output)


def _copy(path: Path, target: IO[bytes]) -> None:
    with path.open("rb") as source:
        copyfileobj(source, target)
