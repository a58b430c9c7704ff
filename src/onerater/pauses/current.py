"""Whether billing waits for a person, after a restore or a leap of the clock."""

from onerater.core.db.pool import Connection
from onerater.errors import RefusedError
from onerater.findings.kinds import RESTORED
from onerater.findings.store.findings import Finding
from onerater.pauses import leaps, restores

# By the kind of its finding.
PAUSES = {RESTORED: restores.restore_findings, leaps.FINDING: leaps.leap_findings}


def current_pauses(connection: Connection) -> list[Finding]:
    """Returns why billing is paused. It reads the causes, so dismissing a finding hides nothing."""
    return [pause for kind, find in PAUSES.items() for pause in find(connection, kind)]


def refuse_while_paused(connection: Connection) -> None:
    if pauses := current_pauses(connection):
        raise RefusedError(" ".join(f"{pause.cause} {pause.remedy}" for pause in pauses))
