"""The journal_additions table: exchange differences, and values that came after a closing."""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.accounts import Account
from onerater.core.db.bulk import as_json
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all

_INSERT = """
    INSERT INTO journal_additions (
        entry, position, kind, source, belongs_to, date, customer, invoice, currency, debit, credit,
        amount, product, tax_category, tax_percent, country, first_day, last_day, accounting_amount,
        accounting_currency, valued_entry)
"""
_IS_DIFFERENCE = "(starts_with(debit, 'exchange_') OR starts_with(credit, 'exchange_'))"


class Addition(NamedTuple):
    valued_entry: int
    position: int
    debit: Account
    credit: Account
    accounting_amount: Decimal


def store_additions(
    connection: Connection, additions: Sequence[Addition], accounting: str, first_open: date | None
) -> None:
    """Stores each with the details of its entry, and of the row at its position if there is one."""
    if not additions:
        return
    connection.execute(
        f"""
        WITH a AS (
            SELECT * FROM json_to_recordset(%(additions)s) AS a (
                valued_entry bigint, position integer, debit text, credit text,
                accounting_amount numeric)),
        head AS MATERIALIZED (
            SELECT *, CASE WHEN date < %(open)s THEN nextval('journal_entries_seq') ELSE entry END
                      AS posted_in
            FROM (SELECT * FROM journal WHERE position = 1
                  AND entry = ANY (ARRAY(SELECT valued_entry FROM a)) ORDER BY entry) valued)
        {_INSERT}
        SELECT h.posted_in, a.position, h.kind, h.source, h.belongs_to, greatest(h.date, %(open)s),
               h.customer, h.invoice, h.currency, a.debit, a.credit, 0, j.product, j.tax_category,
               j.tax_percent, j.country, j.first_day, j.last_day, a.accounting_amount,
               %(accounting)s, h.entry
        FROM a JOIN head h ON h.entry = a.valued_entry LEFT JOIN LATERAL (
            SELECT * FROM journal WHERE (entry, position) = (h.entry, a.position) OFFSET 0
        ) j ON true
        """,
        {
            "additions": as_json(each._asdict() for each in additions),
            "accounting": accounting,
            "open": first_open or date.min,
        },
        prepare=False,
    )


def take_back_late_additions(connection: Connection, first_open: date) -> None:
    """Reverses those that stand in for entries of that day and later, where they were posted.

    Their exchange differences are posted again, in those entries.
    """
    connection.execute(
        f"""
        WITH late AS MATERIALIZED (
            SELECT *, nextval('journal_entries_seq') AS reversal FROM (
                SELECT valued_entry, accounting_currency, j.date AS own_day, max(a.position) AS rows
                FROM journal_additions a JOIN journal j ON (j.entry, j.position) = (valued_entry, 1)
                WHERE a.date > j.date AND j.date >= %s
                GROUP BY 1, 2, 3 HAVING count(DISTINCT a.entry) = 1 ORDER BY 1, 2) standing)
        {_INSERT}
        SELECT new.entry, new.position, kind, source, belongs_to, new.date, customer, invoice,
               currency, new.debit, new.credit, 0, product, tax_category, tax_percent, country,
               first_day, last_day, accounting_amount, accounting_currency, valued_entry
        FROM journal_additions JOIN late USING (valued_entry, accounting_currency), LATERAL (
            SELECT reversal, position + rows, date, credit, debit
            UNION ALL
            SELECT valued_entry, position + 2 * rows, own_day, debit, credit WHERE {_IS_DIFFERENCE}
        ) AS new (entry, position, date, debit, credit)
        """,
        [first_open],
        prepare=False,
    )


def load_differences(connection: Connection, entries: list[int], accounting: str) -> list[Addition]:
    query = (
        f"SELECT {', '.join(Addition._fields)} FROM journal_additions WHERE {_IS_DIFFERENCE}"
        " AND valued_entry = ANY(%s::bigint[]) AND accounting_currency = %s ORDER BY 1, 2"
    )
    return fetch_all(connection, Addition, query, [entries, accounting], prepare=False)
