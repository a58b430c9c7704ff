"""A query for work that is owed, which can also be asked about one object alone."""

from collections.abc import Mapping
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, find_one


class Work(NamedTuple):
    id: str
    stripe_customer: str


class Owed(NamedTuple):
    # It reads `{rows}` of the table, and gives each one's key, as `id`, and Stripe customer.
    query: str
    table: str
    key: str = "id"

    def find(self, connection: Connection, parameters: Mapping[str, object]) -> list[Work]:
        query = self.query.format(rows=self.table)
        # Planned afresh, since what is owed swings between nothing and a month's renewals.
        return fetch_all(connection, Work, query, parameters, prepare=False)

    def includes(self, connection: Connection, key: str, parameters: Mapping[str, object]) -> bool:
        """Returns whether this one is owed, at a cost that does not depend on how many are."""
        row = f"(SELECT * FROM {self.table} WHERE {self.key} = %(only)s OFFSET 0)"
        query = self.query.format(rows=row)
        return find_one(connection, Work, query, {**parameters, "only": key}) is not None
