"""The kinds of entry in the journal."""

from typing import Literal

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
    # Their source is a row of stripe_payout_matches.
    "payout_match",
    "payout_conversion",
    # Their source is an accrual.
    "accrual",
    "accrual_reversed",
    "accrual_cancelled",
    # It has no source.
    "prepaid_withdrawal",
]
