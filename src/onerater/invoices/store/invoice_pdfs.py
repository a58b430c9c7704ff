"""The invoice_pdfs table: each document as it was first rendered."""

from datetime import datetime
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all


class _Pdf(NamedTuple):
    content: bytes


def find_pdf(connection: Connection, invoice_id: int) -> bytes | None:
    # In binary, since text would double its size on the wire.
    query = "SELECT content FROM invoice_pdfs WHERE invoice = %s"
    found = fetch_all(connection, _Pdf, query, [invoice_id], binary=True)
    return found[0].content if found else None


def store_pdf(connection: Connection, invoice_id: int, content: bytes, now: datetime) -> None:
    """Stores it, unless the document has a PDF already."""
    connection.execute(
        "INSERT INTO invoice_pdfs VALUES (%s, %b, %s) ON CONFLICT DO NOTHING",
        [invoice_id, content, now],
    )
