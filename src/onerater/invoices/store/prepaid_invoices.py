"""The `prepaid_invoices` table: which invoices bill a grant. The first puts it in force."""

from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_value
from onerater.rating.raters import Rater


class PurchaseInvoice(NamedTuple):
    grant_id: str
    id: int
    number: str
    issuer: Rater
    status: str
    tax: Decimal
    total: Decimal
    # Before tax, and less its credit notes.
    billed: Decimal


def link_invoice(connection: Connection, invoice_id: int, grant_id: str) -> None:
    connection.execute("INSERT INTO prepaid_invoices VALUES (%s, %s)", [invoice_id, grant_id])


def link_stripe_invoice(
    connection: Connection, invoice_id: int, grant_id: str | None, revises: str | None
) -> None:
    """Links it to the grant that it names, or that the invoice it revises bills, if we have one."""
    connection.execute(
        """
        INSERT INTO prepaid_invoices
        SELECT %s, id FROM prepaid_grants WHERE kind = 'bought' AND id = coalesce((
            SELECT grant_id FROM prepaid_invoices
            WHERE invoice = (SELECT id FROM invoices WHERE stripe_id = %s)), %s)
        ON CONFLICT DO NOTHING
        """,
        [invoice_id, revises, grant_id],
    )


def latest_invoices(connection: Connection, grants: Iterable[str]) -> dict[str, PurchaseInvoice]:
    """Returns the last invoice of each of the grants that has any."""
    query = """
        SELECT p.grant_id, i.id, i.number, i.issuer, i.status, i.tax, i.total, i.subtotal + (
            SELECT coalesce(sum(subtotal), 0) FROM invoices
            WHERE credits = i.id AND status <> 'void') AS billed
        FROM prepaid_invoices p JOIN invoices i ON i.id = p.invoice
        WHERE p.grant_id = ANY(%s::text[]) ORDER BY i.id
    """
    rows = fetch_all(connection, PurchaseInvoice, query, [text_array(grants)])
    return {row.grant_id: row for row in rows}


def is_purchase_without_grant(connection: Connection, invoice_id: int) -> bool:
    query = """
        SELECT EXISTS (SELECT FROM invoice_lines
                       WHERE invoice = %(id)s AND type = 'prepaid_purchase')
           AND NOT EXISTS (SELECT FROM prepaid_invoices WHERE invoice = %(id)s)
    """
    return fetch_value(connection, bool, query, {"id": invoice_id})
