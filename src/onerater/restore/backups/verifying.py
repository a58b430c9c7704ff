"""Proves that a backup restores, on a server of its own that is then thrown away."""

import tempfile
from contextlib import closing
from pathlib import Path

from pydantic import BaseModel

from onerater.audit.report import AuditReport
from onerater.audit.run import audit
from onerater.core.clock import Clock
from onerater.core.db import embedded
from onerater.core.engine import Engine
from onerater.core.settings import Settings
from onerater.restore.backups.restoring import Loaded, load_backup


class Verified(BaseModel):
    passed: bool
    backup: Loaded
    audit: AuditReport


def verify_backup(file: Path, clock: Clock | None) -> Verified:
    """Restores a backup into a scratch database and audits it.

    It takes no settings, so that it cannot reach the live books, Stripe or a mail server.
    """
    with tempfile.TemporaryDirectory(prefix="onerater-") as folder:
        settings = Settings(home=Path(folder))
        try:
            loaded = load_backup(settings, file)
            with closing(Engine.open(settings, clock)) as engine:
                report = audit(engine)
        finally:
            embedded.stop(settings.home)
    return Verified(passed=report.passed, backup=loaded, audit=report)
