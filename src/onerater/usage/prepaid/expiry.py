"""Writing off what is left of grants that have expired."""

from datetime import datetime

from onerater.core.db.pool import Connection
from onerater.usage.store.prepaid_grants import expire_some

_BATCH_SIZE = 2_000


def expire_grants(connection: Connection, until: datetime, now: datetime) -> None:
    """Writes off the expired grants whose periods are all rated, a batch to a transaction.

    It changes only the balance that is shown. What a grant pays for follows from its dates.
    """
    while expire_some(connection, until, now, _BATCH_SIZE) == _BATCH_SIZE:
        pass
