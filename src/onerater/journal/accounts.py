"""The default names of accounts, and the kinds of entry."""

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

EntryKind = Literal[
    # Their source is a document.
    "invoice",
    "credit_note",
    "opening_balance",
    "revenue",
    # Their source is a ledger entry.
    "payment",
    "refund",
    "write_off",
    "bank_fee",
    "void",
    "revenue_voided",
    # Their source is an entry of a grant.
    "prepaid_draw",
    "prepaid_expiry",
    # Their source is a transaction of Stripe's balance.
    "stripe_transaction",
    "stripe_conversion",
    "stripe_claim",
    # Its source is a row of stripe_payout_matches.
    "payout_match",
    # Their source is an accrual.
    "accrual",
    "accrual_reversed",
    "accrual_cancelled",
    # It has no source.
    "prepaid_withdrawal",
]
