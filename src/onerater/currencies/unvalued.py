"""The journal's entries that have no value in the accounting currency yet, and what each needs."""

from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from typing import NamedTuple

import msgspec

from onerater.catalog.accounts import Account
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, stream
from onerater.currencies.documents import WITHOUT_RATE
from onerater.journal.accounts import EntryKind

# The first rows of foreign entries, and of those whose money arrived in a foreign currency.
_UNVALUED = """
    SELECT * FROM (
        SELECT * FROM journal
        WHERE position = 1 AND (currency < %(accounting)s OR currency > %(accounting)s)
        UNION ALL
        SELECT j.* FROM payments p JOIN ledger_entries e ON e.payment = p.id
        JOIN journal j ON (j.source, j.kind, j.position) = (e.id, 'payment', 1)
        WHERE p.received_currency IS NOT NULL AND p.currency = %(accounting)s) j
    WHERE NOT EXISTS (SELECT FROM journal_values v
                      WHERE v.entry = j.entry AND v.accounting_currency = %(accounting)s)
"""
_MONEY = """(
    'bank', 'stripe_clearing', 'stripe_balance', 'money_in_transit', 'stripe_fees',
    'stripe_other_receipts', 'currency_exchange', 'suspense')
"""
# Money is worth what it was on its day. Whatever else is about a document goes at that one's rate.
# What arrived of a payment is shared out by its running total, so that the shares add up.
_WITH_NEEDS = f"""
    SELECT j.entry, j.kind, j.source, j.date AS posted_on, j.customer, j.invoice, j.currency,
           CASE WHEN j.invoice IS NULL OR j.debit IN {_MONEY} OR j.credit IN {_MONEY}
                THEN coalesce(a.day, j.belongs_to) END AS rate_day,
           l.received, l.received_currency, coalesce(l.mirrors, a.mirrors, m.mirrors) AS mirrors,
           x.exchanged, x.exchanged_currency
    FROM ({_UNVALUED}) j LEFT JOIN LATERAL (
        SELECT p.received_currency,
               (SELECT abs(round(sum(o.amount) * whole / p.amount, scale(whole))
                           - round((sum(o.amount) - e.amount) * whole / p.amount, scale(whole)))
                FROM ledger_entries o WHERE whole IS NOT NULL
                  AND o.payment = p.id AND o.kind = 'payment' AND o.id <= e.id) AS received,
               (SELECT entry FROM journal WHERE position = 1 AND source = e.reverses
                  AND belongs_to = j.belongs_to AND kind = j.kind) AS mirrors
        FROM ledger_entries e LEFT JOIN payments p ON p.id = e.payment AND e.kind = 'payment',
             LATERAL (SELECT p.received_amount AS whole) arrived
        WHERE j.kind IN ('payment', 'refund', 'write_off', 'bank_fee') AND e.id = j.source
        OFFSET 0) l ON true
    LEFT JOIN LATERAL (
        SELECT day, (SELECT entry FROM journal WHERE position = 1 AND source = j.source
                       AND kind IN ('accrual', 'accrual_reversed') AND entry < j.entry
                       AND belongs_to = j.belongs_to - (j.kind = 'accrual_reversed')::int
                    ) AS mirrors
        FROM accruals WHERE starts_with(j.kind, 'accrual') AND id = j.source OFFSET 0) a ON true
    LEFT JOIN LATERAL (
        SELECT abs(CASE c.currency WHEN j.currency THEN source_amount ELSE c.amount END)
                   AS exchanged,
               CASE c.currency WHEN j.currency THEN source_currency ELSE c.currency END
                   AS exchanged_currency
        FROM (SELECT amount, currency, source_amount, source_currency FROM stripe_transactions
              WHERE starts_with(j.kind, 'stripe_') AND seq = j.source
              UNION ALL
              SELECT m.amount, m.currency, p.amount, p.currency
              FROM stripe_payout_matches m JOIN stripe_payouts p ON p.id = m.payout
              WHERE starts_with(j.kind, 'payout_') AND m.id = j.source) c
        WHERE 'currency_exchange' IN (j.debit, j.credit)
          AND source_currency IN (j.currency, %(accounting)s) OFFSET 0) x ON true
    LEFT JOIN LATERAL (
        SELECT (SELECT entry FROM journal
                WHERE position = 1 AND source = undoes AND kind = j.kind) AS mirrors
        FROM stripe_payout_matches
        WHERE starts_with(j.kind, 'payout_') AND id = j.source OFFSET 0) m ON true
"""
_ENTRIES = f"""
    SELECT *, (
        SELECT json_agg(json_build_array(debit, credit, amount::text) ORDER BY position)::text
        FROM journal WHERE entry = u.entry) AS rows_json
    FROM ({_WITH_NEEDS} ORDER BY j.entry) u ORDER BY entry
"""
_NEEDED = f"""
    SELECT currency, issue_date AS day FROM invoices i
    WHERE credits IS NULL AND replaces IS NULL AND issue_date <= %(through)s AND {WITHOUT_RATE}
    UNION
    SELECT coalesce(received_currency, currency), rate_day FROM ({_WITH_NEEDS}) u
    WHERE posted_on <= %(through)s AND rate_day IS NOT NULL
      AND received_currency IS DISTINCT FROM %(accounting)s
    ORDER BY 1, 2
"""


class Row(NamedTuple):
    debit: Account
    credit: Account
    amount: Decimal

    def sign(self, account: Account) -> int:
        """Returns 1 if it debits the account, -1 if it credits it, or else 0."""
        return (self.debit == account) - (self.credit == account)


_ROWS = msgspec.json.Decoder(list[Row])


class Unvalued(NamedTuple):
    entry: int
    kind: EntryKind
    source: int | None
    posted_on: date
    customer: str | None
    invoice: int | None
    currency: str
    # None if it goes at its document's rate.
    rate_day: date | None
    # Its share of a payment that arrived in another currency.
    received: Decimal | None
    received_currency: str | None
    # The entry that it undoes as of the same day.
    mirrors: int | None
    # The other side of a conversion, on the one foreign side that takes its difference.
    exchanged: Decimal | None
    exchanged_currency: str | None
    rows_json: str

    def rows(self) -> list[Row]:
        return _ROWS.decode(self.rows_json)


class NeededRate(NamedTuple):
    currency: str
    day: date


def stream_unvalued(connection: Connection, accounting: str) -> Iterator[Unvalued]:
    """Yields them in the order in which they were posted. It needs a transaction."""
    return stream(connection, Unvalued, _ENTRIES, {"accounting": accounting})


def needed_rates(connection: Connection, accounting: str, through: date) -> list[NeededRate]:
    """Returns the rates that documents and entries up to that day wait for, known or not."""
    parameters = {"accounting": accounting, "through": through}
    return fetch_all(connection, NeededRate, _NEEDED, parameters, prepare=False)
