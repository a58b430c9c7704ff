"""The default names of the journal's accounts."""

from typing import Literal

Account = Literal[
    "receivables",
    "bank",
    "stripe_clearing",
    "stripe_balance",
    "money_in_transit",
    "accrued_revenue",
    "deferred_revenue",
    "prepaid_credit",
    "tax",
    "opening_balance",
    "revenue",
    "bad_debts",
    "balance_adjustments",
    "bank_fees",
    "exchange_gains",
    "exchange_losses",
    "stripe_fees",
    "stripe_other_receipts",
    "currency_exchange",
    "suspense",
]
