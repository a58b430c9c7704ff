"""Stripe's balance, its transactions and its payouts as users see them."""

import datetime as dt
from decimal import Decimal
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.core.engine import Engine
from onerater.core.inputs import Input, Text
from onerater.core.paging import Page
from onerater.rating.money import format_money
from onerater.stripe_balance.store.stripe_balance_progress import load_progress
from onerater.stripe_balance.store.stripe_transactions import IN_SUSPENSE, TransactionKind

_TOTALS = f"""
    SELECT currency, sum(balance) AS balance, sum(fees) AS fees, sum(in_transit) AS in_transit,
           sum(clearing) AS clearing, sum(other) AS other_receipts, sum(suspense) AS suspense
    FROM (
        SELECT currency, sum(amount - fee) FILTER (WHERE balance_type = 'payments'),
               sum(fee - fee_unknown - CASE kind WHEN 'fee' THEN amount ELSE 0 END),
               -sum(amount) FILTER (WHERE kind = 'payout'), 0, 0, sum({IN_SUSPENSE})
        FROM stripe_transactions GROUP BY 1
        UNION ALL
        SELECT source_currency, 0, 0, 0, -sum(source_amount) FILTER (WHERE invoice IS NOT NULL),
               sum(source_amount) FILTER (WHERE invoice IS NULL), 0
        FROM stripe_transactions WHERE kind = 'collection' GROUP BY 1
        UNION ALL
        SELECT currency, 0, 0, 0, -sum(amount), 0, 0 FROM ledger_entries
        WHERE holder = 'stripe' AND kind IN ('payment', 'refund') GROUP BY 1
        UNION ALL
        SELECT p.currency, 0, 0, -sum(sign(e.amount) * abs(p.amount)), 0, 0, 0
        FROM bank_entries e JOIN stripe_payouts p ON p.id = e.payout GROUP BY 1
    ) AS parts (currency, balance, fees, in_transit, clearing, other, suspense)
    GROUP BY 1 ORDER BY 1
"""
_PAYOUTS = """
    SELECT id, created_at, arrival_date, amount, currency, status, failure, reverses, trace_id,
           (SELECT id FROM bank_entries WHERE payout = p.id AND amount * p.amount > 0) AS entry,
           (SELECT id FROM bank_entries WHERE payout = p.id AND amount * p.amount < 0)
               AS return_entry
    FROM stripe_payouts p
    WHERE %(after)s::text IS NULL
       OR (created_at, id) < (SELECT created_at, id FROM stripe_payouts WHERE id = %(after)s)
    ORDER BY created_at DESC, id DESC LIMIT %(limit)s
"""
_TRANSACTIONS = """
    SELECT id, day AS date, kind, type, category, amount, fee, fee_tax, amount - fee AS net,
           currency, source, source_amount, source_currency, description,
           (SELECT number FROM invoices WHERE id = t.invoice) AS invoice
    FROM stripe_transactions t
    WHERE (%(after)s::text IS NULL OR (created_at, seq) < (
               SELECT created_at, seq FROM stripe_transactions WHERE id = %(after)s))
      AND (%(kind)s::text IS NULL OR kind = %(kind)s
           OR %(kind)s = 'unknown' AND (fee_unknown <> 0 OR balance_type <> 'payments'))
      AND (%(invoice)s::text IS NULL
           OR invoice IN (SELECT id FROM invoices WHERE number = %(invoice)s))
      AND (NOT %(without_invoice)s OR kind = 'collection' AND invoice IS NULL)
    ORDER BY created_at DESC, seq DESC LIMIT %(limit)s
"""


class CurrencyBalance(BaseModel):
    currency: str
    balance: str = Field(description="In Stripe, available and pending.")
    in_transit: str = Field(description="Paid out, and not matched to a bank entry.")
    clearing: str = Field(description="Paid on Stripe's invoices, less what reached the balance.")
    fees: str = Field(description="All that Stripe has taken.")
    other_receipts: str = Field(description="Collected for no invoice that we have.")
    suspense: str = Field(description="Of unknown kinds; money out is positive.")


class StripeBalance(BaseModel):
    read_at: dt.datetime | None = Field(description="Null until the whole history has been read.")
    currencies: list[CurrencyBalance]


class PayoutView(BaseModel):
    id: str
    created_at: dt.datetime
    arrival_date: dt.date
    amount: str = Field(description="Negative if Stripe takes money from the bank account.")
    currency: str
    status: str = Field(description="Stripe's: pending, in_transit, paid, failed or canceled.")
    failure: str | None
    reverses: str | None
    trace_id: str | None
    entry: int | None = Field(description="The bank entry that shows it.")
    return_entry: int | None = Field(description="The one that shows it going back.")


class TransactionView(BaseModel):
    id: str
    date: dt.date
    kind: TransactionKind
    type: str
    category: str = Field(description="Stripe's reporting category.")
    amount: str
    fee: str
    fee_tax: str = Field(description="The part of the fee that is tax.")
    net: str
    currency: str
    source: str | None = Field(description="Stripe's charge, refund, dispute or payout.")
    source_amount: str = Field(description="Before any conversion.")
    source_currency: str
    description: str | None
    invoice: str | None


class TransactionFilter(Input):
    kind: TransactionKind | None = None
    invoice: Text | None = Field(default=None, description="Its number.")
    without_invoice: bool = Field(default=False, description="Only the other receipts.")


class _Totals(NamedTuple):
    currency: str
    balance: Decimal | None
    fees: Decimal
    in_transit: Decimal | None
    clearing: Decimal | None
    other_receipts: Decimal | None
    suspense: Decimal


class _Payout(NamedTuple):
    id: str
    created_at: dt.datetime
    arrival_date: dt.date
    amount: Decimal
    currency: str
    status: str
    failure: str | None
    reverses: str | None
    trace_id: str | None
    entry: int | None
    return_entry: int | None


class _Transaction(NamedTuple):
    id: str
    date: dt.date
    kind: TransactionKind
    type: str
    category: str
    amount: Decimal
    fee: Decimal
    fee_tax: Decimal
    net: Decimal
    currency: str
    source: str | None
    source_amount: Decimal
    source_currency: str
    description: str | None
    invoice: str | None


def get_stripe_balance(engine: Engine) -> StripeBalance:
    """Returns where the money that Stripe has collected is, as of the last reconciliation."""
    with engine.db.connection() as connection:
        return StripeBalance(
            read_at=load_progress(connection).read_at, currencies=_currencies(connection)
        )


def list_payouts(engine: Engine, *, after: str | None = None, limit: int = 100) -> Page[PayoutView]:
    """Lists payouts, the latest first."""
    with engine.db.connection() as connection:
        wanted = {"after": after, "limit": limit + 1}
        rows = fetch_all(connection, _Payout, _PAYOUTS, wanted, prepare=False)
    items = [PayoutView(**_formatted(row._asdict())) for row in rows[:limit]]
    return Page[PayoutView](items=items, next=items[-1].id if len(rows) > limit else None)


def list_transactions(
    engine: Engine,
    which: TransactionFilter | None = None,
    *,
    after: str | None = None,
    limit: int = 100,
) -> Page[TransactionView]:
    """Lists balance transactions, the latest first."""
    wanted = dict(which or TransactionFilter()) | {"after": after, "limit": limit + 1}
    with engine.db.connection() as connection:
        rows = fetch_all(connection, _Transaction, _TRANSACTIONS, wanted, prepare=False)
    items = [TransactionView(**_formatted(row._asdict())) for row in rows[:limit]]
    return Page[TransactionView](items=items, next=items[-1].id if len(rows) > limit else None)


def _currencies(connection: Connection) -> list[CurrencyBalance]:
    totals = fetch_all(connection, _Totals, _TOTALS, prepare=False)
    filled = ({n: value or Decimal(0) for n, value in row._asdict().items()} for row in totals)
    return [CurrencyBalance(**_formatted(fields)) for fields in filled]


def _formatted(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {
        name: format_money(
            value, fields["source_currency" if name == "source_amount" else "currency"]
        )
        for name, value in fields.items()
        if isinstance(value, Decimal)
    }
