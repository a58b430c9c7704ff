"""Proves that a backup restores, on a server of its own that is then thrown away."""

import tempfile
from contextlib import closing
from pathlib import Path

from pydantic import BaseModel

from onerater.audit.report import AuditReport
from onerater.audit.run import audit
from onerater.backups.restoring import Loaded, load_backup
from onerater.clock import Clock
from onerater.db import embedded
from onerater.engine import Engine
from onerater.settings import Settings


class Verified(BaseModel):
    passed: bool
    backup: Loaded
    audit: AuditReport


def verify_backup(file: Path, clock: Clock | None) -> Verified:
    """It takes no settings, so that it cannot reach the live books, Stripe or a mail server."""
    with tempfile.TemporaryDirectory(prefix="onerater-") as folder:
        settings = Settings(home=Path(folder))
        try:
            loaded = load_backup(settings, file)
            with closing(Engine.open(settings, clock)) as engine:
                report = audit(engine)
        finally:
            embedded.stop(settings.home)
    return Verified(passed=report.passed, backup=loaded, audit=report)
