"""Noticing a closing or reopening that a restore has lost.

The machine that makes one notes it in a file, where no restore reaches.
"""

import hashlib
import logging
from datetime import date, timedelta
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ValidationError

from onerater.access.store.link_secret import link_secret
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.findings.store.findings import Finding, open_subjects, replace_findings
from onerater.findings.wording import command
from onerater.journal.store.closings import Closing, load_closings

_KIND = "closing_lost"

_log = logging.getLogger(__name__)


class _Note(BaseModel):
    action: Literal["close", "reopen"]
    through: date
    actor: str
    at: AwareDatetime

    def is_lost(self, closings: list[Closing]) -> bool:
        """Tells whether the books lack both it and a later one that does as much."""
        since = [each.through or date.min for each in closings if each.at >= self.at]
        if self.action == "close":
            return not any(day >= self.through for day in since)
        before = [each.through or date.min for each in closings if each.at < self.at]
        return all(day > self.through for day in [*since, before[-1] if before else date.min])


def note_last_closing(engine: Engine) -> None:
    """Notes it on this machine, unless the one noted before is still lost."""
    with engine.db.connection() as connection:
        path, closings = _file(connection, engine), load_closings(connection)
    if (earlier := _read(path)) and earlier.is_lost(closings):
        return
    draft = path.with_suffix(".new")
    try:
        engine.settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        draft.write_text(_Note.model_validate(closings[-1]._asdict()).model_dump_json())
        draft.replace(path)
    except OSError as error:
        _log.warning("If a restore loses this closing, nothing will say so: %s", error)


def refresh_lost_closings(connection: Connection, engine: Engine) -> None:
    """Opens a finding if this machine's note is lost, and clears those that are made good.

    A finding's subject is its note, so a machine without the file clears nothing too early.
    """
    notes = [_Note.model_validate_json(each) for each in open_subjects(connection, _KIND)]
    notes += filter(None, [_read(_file(connection, engine))])
    closings = load_closings(connection)
    findings = [_finding(note) for note in notes if note.is_lost(closings)]
    replace_findings(connection, engine.now(), _KIND, findings)


def _finding(note: _Note) -> Finding:
    if note.action == "close":
        what, again = f"closed the books through {note.through}", {"through": note.through}
    else:
        first_day = note.through + timedelta(days=1)
        what, again = f"reopened the books from {first_day}", {"from": first_day}
    cause = f"{note.actor} {what} on {note.at.date()}, but this database has lost that."
    remedy = (
        f"Once the books are whole, do it again: `{command(note.action, **again)}`. "
        "Then give the accountant new exports of those days, as they may differ."
    )
    return Finding(_KIND, note.model_dump_json(), cause, remedy)


def _file(connection: Connection, engine: Engine) -> Path:
    """Names it after the one thing that tells these books from others, and that backups keep."""
    books = hashlib.sha256(link_secret(connection).encode()).hexdigest()[:16]
    return engine.settings.home / "closings" / books


def _read(path: Path) -> _Note | None:
    try:
        return _Note.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return None
