"""The `next_run_invoices` table: the last dry run's invoices, the most changed first."""

from collections.abc import Iterable

from onerater.core.db.bulk import copy_rows, create_temporary_table
from onerater.core.db.pool import Connection
from onerater.invoices.drafts import Draft
from onerater.rating.money import round_money

_COLUMNS = "subscription, customer, currency, due_at, total"
_DRAFTED = """
    drafted (
        subscription text COLLATE "C", customer text COLLATE "C", currency text,
        due_at timestamptz, total numeric)
"""
# Doubling and halving rank alike. A first invoice ranks as a change of a quarter.
_STORE = """
    INSERT INTO next_run_invoices
    SELECT row_number() OVER (ORDER BY
               CASE WHEN p.total IS NULL THEN 0.2
                    ELSE abs(d.total - p.total) / greatest(abs(d.total), p.total, 0.001) END DESC,
               abs(d.total) DESC, d.subscription, d.due_at),
           d.subscription, d.currency, d.due_at, d.total, p.number, p.total
    FROM drafted d LEFT JOIN LATERAL (
        SELECT coalesce(i.stripe_id, i.number) AS number, i.total FROM invoices i
        WHERE (i.customer, i.subscription, i.kind) = (d.customer, d.subscription, 'invoice')
        ORDER BY i.issued_at + interval '0' DESC, i.id DESC LIMIT 1) p ON true
"""


def begin_collecting(connection: Connection) -> None:
    """Makes room for drafts, which lasts as long as the connection."""
    create_temporary_table(connection, _DRAFTED)


def collect_drafts(connection: Connection, drafts: Iterable[Draft]) -> None:
    rows = [
        (d.subscription, d.customer.id, d.currency, d.due_at, round_money(d.total, d.currency))
        for d in drafts
    ]
    copy_rows(connection, "drafted", _COLUMNS, rows)


def replace_with_collected(connection: Connection) -> None:
    """Replaces the table's rows with the collected drafts, each beside the invoice before it."""
    connection.execute("DELETE FROM next_run_invoices")
    connection.execute(_STORE)
