"""Giving each foreign document the exchange rate that it keeps.

That is the rate of its day of issue. A credit note or a replacement takes its original's instead,
so that it gives back the very VAT that was declared.
"""

from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.bulk import text_array
from onerater.core.db.locks import Lock, lock_until_commit
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_column
from onerater.currencies.rates import Rates
from onerater.currencies.store.invoice_rates import (
    Converted,
    load_invoice_rates,
    store_invoice_rates,
)
from onerater.rating.exchange import ExchangeRate

_DOCUMENTS_PER_BATCH = 10_000
# True of `invoices i` that wait for a rate.
WITHOUT_RATE = """
    i.currency <> %(accounting)s AND NOT EXISTS (
        SELECT FROM invoice_rates WHERE invoice = i.id AND accounting_currency = %(accounting)s)
"""
_WAITING = f"""
    SELECT id, currency, issue_date, coalesce(credits, replaces) AS original,
           coalesce(nullif(ARRAY(SELECT tax FROM invoice_taxes WHERE invoice = i.id), '{{}}'),
                    ARRAY[tax]) AS taxes
    FROM invoices i WHERE id = ANY(%(ids)s::bigint[]) AND {WITHOUT_RATE} ORDER BY id
"""


class _Waiting(NamedTuple):
    id: int
    currency: str
    issue_date: date
    original: int | None
    taxes: list[Decimal]


def fix_waiting_rates(connection: Connection, accounting: str, through: date = date.max) -> int:
    """Fixes the rate of every document that lacks one, if it is known. Returns how many."""
    lock_until_commit(connection, Lock.EXCHANGE_RATES)
    query = f"SELECT id FROM invoices i WHERE {WITHOUT_RATE} ORDER BY id"
    ids = fetch_column(connection, int, query, {"accounting": accounting})
    batches = (ids[n : n + _DOCUMENTS_PER_BATCH] for n in range(0, len(ids), _DOCUMENTS_PER_BATCH))
    return sum(
        fix_rates(connection, accounting, dict.fromkeys(batch), through) for batch in batches
    )


def fix_rates(
    connection: Connection,
    accounting: str,
    invoices: Mapping[int, ExchangeRate | None],
    through: date = date.max,
) -> int:
    """Does the same for documents that no other transaction can fix. Their taxes must be stored.

    One that is entered again after a restore comes with the rate that it has stated.
    """
    if not invoices:
        return 0
    parameters = {"ids": text_array(map(str, invoices)), "accounting": accounting}
    waiting = fetch_all(connection, _Waiting, _WAITING, parameters, prepare=False)
    originals = load_invoice_rates(
        connection, {w.original for w in waiting if w.original}, accounting
    )
    kept = {invoice: rate for invoice, (rate, _) in originals.items()}
    rates, rows = Rates(connection, through), []
    for each in waiting:
        if (stated := invoices[each.id]) and accounting in (stated.base, stated.quote):
            rate: ExchangeRate | None = stated
        elif each.original:
            rate = kept.get(each.original)
        else:
            rate = rates.find(each.currency, accounting, each.issue_date)
        if rate:
            kept[each.id] = rate
            tax = sum((rate.convert(tax, accounting) for tax in each.taxes), Decimal(0))
            rows.append((rate, Converted(each.id, accounting, tax)))
    store_invoice_rates(connection, rows)
    return len(rows)
