"""The einvoices table: each e-invoice as it was first handed out."""

from datetime import datetime
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_value


class _File(NamedTuple):
    content: bytes


def find_einvoice(connection: Connection, invoice_id: int, format: str) -> bytes | None:
    query = """
        SELECT coalesce(content, (SELECT content FROM invoice_pdfs WHERE invoice = e.invoice))
               AS content
        FROM einvoices e WHERE invoice = %s AND format = %s
    """
    found = fetch_all(connection, _File, query, [invoice_id, format], binary=True)
    return found[0].content if found else None


def has_einvoice(connection: Connection, invoice_id: int, format: str) -> bool:
    query = "SELECT EXISTS (SELECT FROM einvoices WHERE invoice = %s AND format = %s)"
    return fetch_value(connection, bool, query, [invoice_id, format])


def store_einvoice(
    connection: Connection, invoice_id: int, format: str, content: bytes | None, now: datetime
) -> None:
    """Stores it, unless there is one already. No content stands for the document's stored PDF."""
    connection.execute(
        "INSERT INTO einvoices VALUES (%s, %s, %b, %s) ON CONFLICT DO NOTHING",
        [invoice_id, format, content, now],
    )
