"""The journal has each of Stripe's balance transactions and payouts once, as the ledger has."""

from onerater.audit.checks.queries import Check
from onerater.findings.wording import command

_ACCOUNTS = Check(
    "journal_stripe_accounts",
    """
    WITH facts AS (
        SELECT side.* FROM stripe_transactions t, LATERAL (VALUES
            (CASE balance_type WHEN 'payments' THEN 'stripe_balance' ELSE 'suspense' END,
             currency, amount - fee),
            ('stripe_fees', currency, fee - fee_unknown), ('suspense', currency, fee_unknown),
            (CASE kind WHEN 'fee' THEN 'stripe_fees' WHEN 'payout' THEN 'money_in_transit'
                       WHEN 'unknown' THEN 'suspense'
                       ELSE CASE WHEN invoice IS NULL THEN 'stripe_other_receipts'
                                 ELSE 'stripe_clearing' END END, source_currency, -source_amount)
        ) AS side (account, currency, amount)
        UNION ALL
        SELECT 'money_in_transit', p.currency, -sign(e.amount) * abs(p.amount)
        FROM bank_entries e JOIN stripe_payouts p ON p.id = e.payout
        UNION ALL
        SELECT 'stripe_clearing', currency, -amount FROM ledger_entries
        WHERE holder = 'stripe' AND kind IN ('payment', 'refund')),
    posted AS (
        SELECT debit, credit, currency, sum(amount) AS amount FROM journal GROUP BY 1, 2, 3)
    SELECT account || ' ' || currency AS subject, NULL::text AS customer,
           NULL::text AS subscription, sum(posted - due) AS amount, currency, account,
           sum(posted) AS posted, sum(due) AS due
    FROM (SELECT account, currency, 0 AS posted, amount AS due FROM facts
          UNION ALL SELECT debit, currency, amount, 0 FROM posted
          UNION ALL SELECT credit, currency, -amount, 0 FROM posted) sides
    WHERE starts_with(account, 'stripe_') OR account IN ('money_in_transit', 'suspense')
    GROUP BY account, currency HAVING sum(posted) <> sum(due)
    """,
    "The journal has {posted} {currency} in {account}, where Stripe's transactions, the ledger and "
    "the bank entries make {due}.",
)

# Less is no fault: an invoice can be marked as paid outside Stripe.
_COLLECTED = Check(
    "collected_more_than_paid",
    """
    SELECT i.number AS subject, i.customer, i.subscription, t.taken - s.paid AS amount, i.currency,
           t.taken, s.paid
    FROM (SELECT invoice, sum(source_amount) AS taken FROM stripe_transactions
          WHERE invoice IS NOT NULL AND category IN ('charge', 'charge_failure') GROUP BY 1) t
    JOIN stripe_invoices s USING (invoice) JOIN invoices i ON i.id = t.invoice
    WHERE s.status = 'paid' AND t.taken > s.paid
      AND (SELECT resume_after IS NULL FROM stripe_balance_progress)
    """,
    "Stripe's balance has taken {taken} {currency} for {subject}, which was paid {paid}.",
    lambda row: "Refund the difference in Stripe if it was charged twice, then dismiss this.",
)

_REFUNDS = Check(
    "refund_not_in_ledger",
    """
    SELECT t.source AS subject, i.customer, i.subscription, -t.source_amount AS amount,
           t.source_currency AS currency, i.number
    FROM stripe_transactions t JOIN invoices i ON i.id = t.invoice
    WHERE t.category = 'refund'
      AND t.created_at < (SELECT reconciled_at - interval '1 hour' FROM stripe_progress)
      AND NOT EXISTS (SELECT FROM stripe_refunds r
                      WHERE r.id = t.source AND r.amount = -t.source_amount)
    """,
    "Stripe's balance has refunded {amount} {currency} of {number}, and the ledger lacks that.",
    lambda row: command("reconcile --full"),
)

STRIPE_BALANCE_CHECKS = (_ACCOUNTS, _COLLECTED, _REFUNDS)
