"""Where the total of each of Stripe's credit notes went."""

from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.stripe.payloads.invoices import StripeCreditNote


class StoredNote(NamedTuple):
    credit_note: int
    to_balance: Decimal
    refunded: Decimal
    out_of_band: Decimal
    total: Decimal
    is_void: bool


def insert(connection: Connection, note_id: int, note: StripeCreditNote) -> None:
    connection.execute(
        "INSERT INTO stripe_credit_notes VALUES (%s, %s, %s, %s)",
        [note_id, note.to_balance, note.refunded, note.out_of_band],
    )


def on_invoice(connection: Connection, invoice_id: int) -> list[StoredNote]:
    query = """
        SELECT n.credit_note, n.to_balance, n.refunded, n.out_of_band, i.total,
               i.status = 'void' AS is_void
        FROM invoices i JOIN stripe_credit_notes n ON n.credit_note = i.id WHERE i.credits = %s
    """
    return fetch_all(connection, StoredNote, query, [invoice_id])
