"""What needs a person in Stripe's balance: unknown transactions, and payouts gone astray."""

from datetime import date, datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.findings.store.findings import Finding, replace_findings
from onerater.findings.wording import command, counted
from onerater.receivables.settling import money_text
from onerater.stripe_balance.store.stripe_transactions import IN_SUSPENSE

TRANSACTION_UNKNOWN = "stripe_transaction_unknown"
PAYOUT_FAILED = "stripe_payout_failed"

_UNKNOWN = f"""
    SELECT CASE WHEN kind = 'unknown' THEN format('type %s (%s)', type, category)
                WHEN balance_type <> 'payments' THEN format('balance %s', balance_type)
                ELSE format('fee on a %s', type) END AS what,
           currency, count(*) AS transactions, sum({IN_SUSPENSE}) AS amount,
           max(day) AS last_day
    FROM stripe_transactions
    WHERE kind = 'unknown' OR fee_unknown <> 0 OR balance_type <> 'payments'
    GROUP BY 1, 2 HAVING sum({IN_SUSPENSE}) <> 0
"""
_FAILED = """
    SELECT id, amount, currency, arrival_date, failure FROM stripe_payouts p
    WHERE status = 'failed' AND NOT EXISTS (
        SELECT FROM stripe_payouts
        WHERE status = 'paid' AND currency = p.currency AND created_at > p.created_at)
"""
# Only where the account that payouts go to has statements from before it, and a week after.
_MISSING = """
    WITH covered AS (
        SELECT a.currency, a.first_day, (SELECT date FROM bank_entries WHERE account = a.account
                                         ORDER BY date DESC LIMIT 1) AS last_day
        FROM (SELECT e.account, p.currency, min(e.date) AS first_day
              FROM bank_entries e JOIN stripe_payouts p ON p.id = e.payout GROUP BY 1, 2) a)
    SELECT id, amount, currency, arrival_date, failure FROM stripe_payouts p
    WHERE status = 'paid' AND NOT EXISTS (SELECT FROM bank_entries WHERE payout = p.id)
      AND EXISTS (SELECT FROM covered c WHERE c.currency = p.currency
                     AND p.arrival_date BETWEEN c.first_day AND c.last_day - 7)
"""


class _Unknown(NamedTuple):
    what: str
    currency: str
    transactions: int
    amount: Decimal
    last_day: date


class _Payout(NamedTuple):
    id: str
    amount: Decimal
    currency: str
    arrival_date: date
    failure: str | None


def review_balance(connection: Connection, now: datetime) -> None:
    unknown = map(_unknown, fetch_all(connection, _Unknown, _UNKNOWN))
    replace_findings(connection, now, TRANSACTION_UNKNOWN, list(unknown))
    failed = map(_failed, fetch_all(connection, _Payout, _FAILED))
    replace_findings(connection, now, PAYOUT_FAILED, list(failed))


def missing_payouts(connection: Connection, kind: str) -> list[Finding]:
    return [_missing(kind, row) for row in fetch_all(connection, _Payout, _MISSING, prepare=False)]


def _unknown(row: _Unknown) -> Finding:
    return Finding(
        TRANSACTION_UNKNOWN,
        f"{row.what} {row.currency}",
        f"Stripe's balance has {counted(row.transactions, 'transaction')} with the unknown "
        f"{row.what}, the last on {row.last_day}. {money_text(abs(row.amount), row.currency)} is "
        "in the account suspense.",
        "Have your accountant move it to the right account, then dismiss this. To see them: "
        f"{command('stripe transactions', kind='unknown')}",
        amount=row.amount,
        currency=row.currency,
    )


def _failed(payout: _Payout) -> Finding:
    return Finding(
        PAYOUT_FAILED,
        payout.id,
        f"Stripe's payout of {money_text(payout.amount, payout.currency)} for "
        f"{payout.arrival_date} failed ({payout.failure or 'no reason given'}).",
        "This clears when a later one is paid. Check the bank account: "
        f"https://dashboard.stripe.com/payouts/{payout.id}",
        amount=payout.amount,
        currency=payout.currency,
    )


def _missing(kind: str, payout: _Payout) -> Finding:
    return Finding(
        kind,
        payout.id,
        f"Stripe's payout of {money_text(payout.amount, payout.currency)} was to arrive on "
        f"{payout.arrival_date}, and no bank entry is matched to it.",
        "Import the statement of that day, or match its entry. If the bank has none, ask it with "
        f"the trace id: https://dashboard.stripe.com/payouts/{payout.id}",
        amount=payout.amount,
        currency=payout.currency,
    )
