"""Checks that are one query each. Every row that comes back is a violation."""

from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from string import Formatter
from typing import NamedTuple

from onerater.audit.checks.remedies import RESTORE
from onerater.core.db.pool import Connection
from onerater.core.db.rows import stream
from onerater.findings.store.findings import Finding


class Violation(NamedTuple):
    subject: str
    customer: str | None
    subscription: str | None
    amount: Decimal | None
    currency: str | None
    # The columns that the cause names, as text.
    named: dict[str, str | None]


class Check(NamedTuple):
    """A query for violations, and what to say of each.

    The query gives subject, customer, subscription, amount and currency, and what `cause` names.
    It may use %(places)s, a JSON object of each currency's decimal places.
    """

    kind: str
    query: str
    cause: str
    remedy: Callable[[Violation], str] = lambda row: RESTORE

    def run(self, connection: Connection, parameters: Mapping[str, object]) -> Iterator[Finding]:
        names = sorted({name for _, name, _, _ in Formatter().parse(self.cause) if name})
        named = ", ".join(f"'{name}', v.{name}::text" for name in names)
        query = f"""
            SELECT subject, customer, subscription, amount, currency,
                   json_build_object({named}) AS named
            FROM ({self.query}) v
        """
        for row in stream(connection, Violation, query, parameters):
            yield Finding(
                self.kind,
                row.subject,
                self.cause.format_map(row.named),
                self.remedy(row),
                row.customer,
                row.subscription,
                row.amount,
                row.currency,
            )
