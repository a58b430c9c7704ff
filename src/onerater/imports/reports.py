"""What an import tells its user, and the batch loop that the importers share."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Protocol, TypeVar

import psycopg
from pydantic import BaseModel, Field

from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import ID_LENGTH_MAX
from onerater.core.transactions import require_own_commits
from onerater.errors import UnavailableError
from onerater.rating.periods import format_time
from onerater.spreadsheets import Row

REJECTIONS_LISTED_MAX = 1000
_REASON_LENGTH_MAX = 2000
_ROWS_PER_BATCH = 2000
# Parsed, JSON can take thirty times its size.
_CHARACTERS_PER_BATCH = 3_000_000

Item = TypeVar("Item")

Progress = Callable[[int, int], None]
"""Called with the rows done and the rows in all."""


class RejectedRow(BaseModel):
    line: int
    id: str | None
    reason: str


class Report(BaseModel):
    rejected_count: int = 0
    rejected: list[RejectedRow] = Field(
        default=[], description=f"The first {REJECTIONS_LISTED_MAX}."
    )
    unknown_columns: list[str] = Field(default=[], description="Their cells were not read.")

    def reject(self, line: int, row_id: str | None, reason: object) -> None:
        self.rejected_count += 1
        if len(self.rejected) < REJECTIONS_LISTED_MAX:
            text = str(reason).removeprefix(f"Line {line}: ")[:_REASON_LENGTH_MAX]
            shown_id = row_id and row_id[:ID_LENGTH_MAX]
            self.rejected.append(RejectedRow(line=line, id=shown_id or None, reason=text))


class RowsReport(Report):
    """Each row is created, unchanged or rejected."""

    dry_run: bool
    created: int = 0
    unchanged: int = 0


class BatchImporter(Protocol):
    def __call__(self, connection: Connection, rows: list[Row]) -> None: ...


def import_in_batches(
    engine: Engine,
    rows: Iterable[Row],
    import_batch: BatchImporter,
    *,
    progress: Callable[[int], None],
) -> None:
    """Imports the rows in batches, each of which commits by itself."""
    require_own_commits(engine, "An import")
    done = 0
    try:
        with engine.db.connection() as connection:
            for batch in batched(rows, _ROWS_PER_BATCH, length_of_row):
                with connection.transaction():
                    import_batch(connection, batch)
                done += len(batch)
                progress(done)
    except (psycopg.errors.UniqueViolation, psycopg.errors.DeadlockDetected):
        raise UnavailableError(
            "Someone else wrote the same rows at the same time. Nothing is doubled;"
            " run the import again to finish it."
        ) from None


def batched(
    items: Iterable[Item], size: int, length_of: Callable[[Item], int]
) -> Iterator[list[Item]]:
    """Yields batches of `size`, or of fewer where the items are long."""
    batch: list[Item] = []
    length = 0
    for item in items:
        batch.append(item)
        length += length_of(item)
        if len(batch) == size or length >= _CHARACTERS_PER_BATCH:
            yield batch
            batch, length = [], 0
    if batch:
        yield batch


def length_of_row(row: Row) -> int:
    return sum(map(len, row.cells.values()))


def differences(given: Mapping[str, object], stored: Mapping[str, object]) -> str:
    """Words how the given values differ from the stored ones. Empty if they do not."""
    return "; ".join(
        f"{name} is {_shown(stored[name])}, not {_shown(value)}"
        for name, value in given.items()
        if value != stored[name]
    )


def _shown(value: object) -> str:
    if value is None:
        return "empty"
    if isinstance(value, datetime):
        return format_time(value)
    if isinstance(value, Decimal):
        return f"{value:f}"
    return repr(value) if isinstance(value, str) else str(value)
