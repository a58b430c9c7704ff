"""Writes of what a contract sets on the row. The caller holds its lock."""

from collections.abc import Mapping
from decimal import Decimal

from onerater.core.db.bulk import as_json, text_array
from onerater.core.db.pool import Connection


def set_contracts(connection: Connection, version_of: Mapping[str, int]) -> None:
    """Puts a version of its contract in force on each subscription."""
    rows = ({"id": name, "contract": version} for name, version in version_of.items())
    connection.execute(
        """
        UPDATE subscriptions s SET contract = n.contract
        FROM json_to_recordset(%s) AS n (id text, contract bigint)
        WHERE s.id = n.id AND s.id = ANY(%s::text[])
        """,
        [as_json(rows), text_array(version_of)],
    )


def set_po_number(connection: Connection, subscription_id: str, po_number: str | None) -> None:
    query = "UPDATE subscriptions SET po_number = %s WHERE id = %s"
    connection.execute(query, [po_number, subscription_id])


def set_spend_threshold(
    connection: Connection, subscription_id: str, amount: Decimal | None
) -> None:
    query = "UPDATE subscriptions SET spend_threshold = %s WHERE id = %s"
    connection.execute(query, [amount, subscription_id])
