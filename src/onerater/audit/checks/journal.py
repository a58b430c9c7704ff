"""The journal says what the documents, the ledger and the grants say."""

from onerater.audit.checks.queries import Check

_DOCUMENT = """
    i.issuer || ' ' || i.number AS subject, i.customer, i.subscription, i.currency, i.number
"""
_IS_IMPORTED = "(i.issuer = 'onerater' AND i.series IS NULL)"
_IS_VOIDED = "(i.issuer = 'stripe' AND i.status = 'void')"


def _debit_to(account: str) -> str:
    """Returns what a row of the journal debits to the account. A credit is negative."""
    return f"CASE '{account}' WHEN debit THEN amount WHEN credit THEN -amount ELSE 0 END"


def _rows_of(account: str) -> str:
    return f"journal WHERE '{account}' IN (debit, credit)"


_DOCUMENTS = Check(
    "journal_document",
    f"""
    SELECT {_DOCUMENT}, i.total, i.issue_date, coalesce(j.posted, 0) AS posted,
           abs(i.total - coalesce(j.posted, 0)) AS amount
    FROM invoices i LEFT JOIN (
        SELECT source, kind, belongs_to, customer, currency,
               sum({_debit_to("receivables")}) AS posted
        FROM journal WHERE kind IN ('invoice', 'credit_note', 'opening_balance')
        GROUP BY 1, 2, 3, 4, 5) j
      ON (j.source, j.belongs_to, j.customer, j.currency, j.kind) = (
          i.id, i.issue_date, i.customer, i.currency,
          CASE WHEN {_IS_IMPORTED} THEN 'opening_balance' ELSE i.kind END)
    WHERE i.total <> coalesce(j.posted, 0)
    """,
    "{number} is for {total} {currency}, but the journal has {posted} for it on {issue_date}.",
)

_LEDGER = Check(
    "journal_ledger",
    f"""
    SELECT source::text AS subject, min(customer) AS customer, NULL::text AS subscription,
           min(currency) AS currency, max(abs(difference)) AS amount, min(kind) AS kind
    FROM (SELECT source, kind, customer, currency, sum(amount) AS difference FROM (
              SELECT id AS source, kind, customer, currency, effective_date AS day, amount, CASE
                  WHEN kind = 'bank_fee' THEN 'bank_fees'
                  WHEN kind = 'write_off' AND invoice IS NOT NULL THEN 'bad_debts'
                  WHEN kind = 'write_off' THEN 'balance_adjustments'
                  WHEN holder = 'stripe' THEN 'stripe_clearing'
                  WHEN payment IS NOT NULL THEN 'bank'
                  ELSE 'opening_balance' END AS account
              FROM ledger_entries WHERE kind IN ('payment', 'refund', 'write_off', 'bank_fee')
              UNION ALL
              SELECT source, kind, customer, currency, belongs_to, -{_debit_to("receivables")},
                     CASE debit WHEN 'receivables' THEN credit ELSE debit END
              FROM journal WHERE kind IN ('payment', 'refund', 'write_off', 'bank_fee')) sides
          GROUP BY source, kind, customer, currency, day, account HAVING sum(amount) <> 0) differing
    GROUP BY source
    """,
    "The ledger's entry {subject} ({kind}) and the journal differ by {amount} {currency} "
    "on its day and account.",
)

_RECEIVABLES = Check(
    "journal_receivables",
    f"""
    SELECT concat_ws(' ', customer, currency) AS subject, customer, NULL::text AS subscription,
           currency, abs(sum(posted) - sum(owed)) AS amount, sum(posted) AS posted,
           sum(owed) AS owed
    FROM (SELECT customer, currency::text, {_debit_to("receivables")} AS posted, 0 AS owed
          FROM {_rows_of("receivables")}
          UNION ALL
          SELECT customer, currency, 0, amount_due FROM invoices WHERE amount_due <> 0
          UNION ALL
          SELECT customer, currency, 0, -balance FROM customer_credits) sides
    GROUP BY customer, currency HAVING sum(posted) <> sum(owed)
    """,
    "The journal has {posted} {currency} as receivable from {customer}, but what is due less "
    "their credit is {owed}.",
)

# Voiding an invoice takes back what its credit notes left of it, so those count with it.
_TAX = Check(
    "journal_tax",
    f"""
    WITH sides AS (
        SELECT invoice, tax_category::text AS category, tax_percent AS percent,
               -{_debit_to("tax")} AS posted, 0 AS charged
        FROM {_rows_of("tax")}
        UNION ALL
        SELECT invoice, category, percent, 0, tax FROM invoice_taxes),
    rates AS (
        SELECT coalesce(voided.id, i.id) AS invoice, category, percent, sum(posted) AS posted,
               coalesce(sum(charged) FILTER (
                   WHERE NOT {_IS_IMPORTED} AND NOT {_IS_VOIDED} AND voided.id IS NULL), 0) AS due
        FROM sides JOIN invoices i ON i.id = sides.invoice
        LEFT JOIN invoices voided
               ON voided.id = i.credits AND (voided.issuer, voided.status) = ('stripe', 'void')
        GROUP BY 1, 2, 3)
    SELECT {_DOCUMENT}, r.amount
    FROM (SELECT invoice, max(abs(posted - due)) AS amount FROM rates WHERE posted <> due
          GROUP BY 1) r JOIN invoices i ON i.id = r.invoice
    """,
    "The tax that the journal has for {number} is {amount} {currency} off at one of its rates.",
)

# Releases are posted ahead with their document, so all of them are there already.
_REVENUE = Check(
    "journal_revenue",
    f"""
    SELECT {_DOCUMENT}, abs(deferred) + abs(accrued) + misdated AS amount, -deferred AS deferred,
           accrued, misdated
    FROM (SELECT invoice, sum({_debit_to("deferred_revenue")}) AS deferred,
                 sum({_debit_to("accrued_revenue")}) AS accrued,
                 coalesce(sum(amount) FILTER (WHERE kind IN ('revenue', 'revenue_voided')
                     AND belongs_to NOT BETWEEN first_day AND last_day), 0) AS misdated
          FROM journal GROUP BY 1) j JOIN invoices i ON i.id = j.invoice
    WHERE (deferred, accrued, misdated) <> (0, 0, 0)
    """,
    "When all its days have passed, {number} leaves {deferred} {currency} deferred and {accrued} "
    "accrued, and has earned {misdated} outside them.",
)

_PREPAID = Check(
    "journal_prepaid",
    f"""
    SELECT g.id AS subject, g.customer, g.subscription, g.currency, abs(posted - owed) AS amount,
           posted, owed
    FROM prepaid_grants g LEFT JOIN (
        SELECT p.grant_id, -sum(j.amount) AS liability
        FROM (SELECT invoice, {_debit_to("prepaid_credit")} AS amount
              FROM {_rows_of("prepaid_credit")}) j
        JOIN invoices d ON d.id = j.invoice
        JOIN prepaid_invoices p ON p.invoice = coalesce(d.credits, d.id)
        GROUP BY 1) l ON l.grant_id = g.id,
    LATERAL (SELECT coalesce(l.liability, 0) AS posted,
                    round(g.price * g.remaining / g.amount, scale(g.price)) AS owed) sides
    WHERE posted <> owed
    """,
    "The journal owes {posted} {currency} for the grant {subject}, but what remains of it was "
    "bought for {owed}.",
)

_DATES = Check(
    "journal_date",
    """
    SELECT entry::text AS subject, min(customer) AS customer, NULL::text AS subscription,
           min(currency) AS currency, sum(amount) AS amount, min(date) AS date,
           min(belongs_to) AS belongs_to
    FROM journal WHERE date <> belongs_to
      AND date NOT IN (SELECT through + 1 FROM closings WHERE through IS NOT NULL)
    GROUP BY entry
    """,
    "Entry {subject} belongs to {belongs_to}, but is posted on {date}, which no closing explains.",
)

JOURNAL_CHECKS = (_DOCUMENTS, _LEDGER, _RECEIVABLES, _TAX, _REVENUE, _PREPAID, _DATES)
