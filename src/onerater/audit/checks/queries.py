"""Checks that are one query each. Every row that comes back is a violation."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from onerater.audit.checks.history import stream
from onerater.audit.checks.remedies import RESTORE
from onerater.core.db.pool import Connection
from onerater.findings.store.findings import Finding


class Check(NamedTuple):
    """The query gives subject, customer, subscription, amount and currency, and what `cause` names.

    It may use %(places)s, a JSON object of each currency's decimal places.
    """

    kind: str
    query: str
    cause: str
    remedy: Callable[[Any], str] = lambda row: RESTORE

    def run(self, connection: Connection, parameters: Mapping[str, object]) -> Iterator[Finding]:
        for row in stream(connection, self.query, parameters):
            yield Finding(
                self.kind,
                row.subject,
                self.cause.format_map(row._asdict()),
                self.remedy(row),
                row.customer,
                row.subscription,
                row.amount,
                row.currency,
            )
