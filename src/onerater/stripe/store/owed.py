"""A query for work that is owed, which can also be asked about one object alone."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from onerater.core.db.pool import Connection


class Owed(NamedTuple):
    # It reads `{rows}` of the table, and gives each one's key and Stripe customer.
    query: str
    table: str
    key: str = "id"

    def find(self, connection: Connection, parameters: Mapping[str, object]) -> list[Any]:
        query = self.query.format(rows=self.table)
        # Planned afresh, since what is owed swings between nothing and a month's renewals.
        return connection.execute(query, parameters, prepare=False).fetchall()

    def includes(self, connection: Connection, key: str, parameters: Mapping[str, object]) -> bool:
        """Its row is fetched first, so that the cost does not depend on how much else is owed."""
        row = f"(SELECT * FROM {self.table} WHERE {self.key} = %(only)s OFFSET 0)"
        cursor = connection.execute(self.query.format(rows=row), {**parameters, "only": key})
        return cursor.fetchone() is not None
