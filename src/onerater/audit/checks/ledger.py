"""What is due, and customers' credit, follow from the documents and the ledger."""

from onerater.audit.checks.queries import Check

_AMOUNT_DUE = Check(
    "amount_due",
    """
    SELECT i.issuer || ' ' || i.number AS subject, i.customer, i.subscription, i.currency, i.number,
           i.amount_due, i.status, l.due, abs(i.amount_due - l.due) AS amount
    FROM invoices i LEFT JOIN (
        SELECT invoice, sum(amount) FROM ledger_entries GROUP BY 1) e ON e.invoice = i.id,
    LATERAL (SELECT CASE i.kind WHEN 'invoice' THEN i.total ELSE 0 END + coalesce(e.sum, 0)
             AS due) l
    WHERE i.amount_due <> l.due
       OR (i.issuer = 'onerater' AND (i.status = 'open') <> (i.amount_due > 0))
    """,
    "{number} is {status} with {amount_due} {currency} due, but the ledger leaves {due}.",
)

_CREDIT = Check(
    "customer_credit",
    """
    SELECT concat_ws(' ', customer, currency, holder) AS subject, customer, currency,
           NULL::text AS subscription, abs(sum(balance) - sum(entries)) AS amount,
           sum(balance) AS balance, sum(entries) AS entries
    FROM (SELECT customer, currency, holder, balance, 0 AS entries FROM customer_credits
          UNION ALL
          SELECT customer, currency, holder, 0, -amount FROM ledger_entries WHERE invoice IS NULL) c
    GROUP BY customer, currency, holder HAVING sum(balance) <> sum(entries)
    """,
    "{customer} has a credit of {balance} {currency}, but the ledger gives {entries}.",
)

# Movements come from the documents and the money, and the closing balance from what is due. So a
# credit note that never reached the ledger, or credit that was applied on one side only, shows.
# Stripe voids an invoice without any credit note, so there the entry itself is the movement.
_ROLL_FORWARD = Check(
    "roll_forward",
    """
    SELECT concat_ws(' ', customer, currency, holder) AS subject, customer, currency,
           NULL::text AS subscription, abs(sum(moved) - sum(closing)) AS amount,
           sum(moved) AS moved, sum(closing) AS closing
    FROM (SELECT customer, currency, issuer AS holder, total AS moved, amount_due AS closing
          FROM invoices WHERE kind = 'invoice' OR status <> 'void'
          UNION ALL
          SELECT customer, currency, holder, amount, 0 FROM ledger_entries
          WHERE kind IN ('payment', 'refund', 'write_off', 'bank_fee')
             OR (kind = 'credit_note' AND holder = 'stripe' AND credit_note IS NULL)
          UNION ALL
          SELECT customer, currency, holder, 0, -balance FROM customer_credits) movements
    GROUP BY customer, currency, holder HAVING sum(moved) <> sum(closing)
    """,
    "For {customer}, invoiced - credited - paid + refunded - written off is {moved} {currency}, "
    "but what is due less their credit is {closing}.",
)

_PAYMENTS = Check(
    "payment_overspent",
    """
    SELECT e.payment::text AS subject, e.customer, e.currency, NULL::text AS subscription,
           abs(e.allocated - coalesce(p.amount, 0)) AS amount, e.allocated,
           coalesce(p.amount, 0) AS paid
    FROM (SELECT payment, min(customer) AS customer, min(currency) AS currency,
                 -sum(amount) AS allocated
          FROM ledger_entries WHERE payment IS NOT NULL AND kind IN ('payment', 'refund')
          GROUP BY 1) e
    LEFT JOIN payments p ON p.id = e.payment
    WHERE e.allocated NOT BETWEEN least(p.amount, 0) AND greatest(p.amount, 0)
    """,
    "Payment {subject} was for {paid} {currency}, but the ledger uses {allocated} of it.",
)

_BANK_FEES = Check(
    "bank_fee_without_payment",
    """
    SELECT concat_ws(' ', payment, invoice) AS subject, payment, min(customer) AS customer,
           min(currency) AS currency, NULL::text AS subscription,
           abs(sum(amount) FILTER (WHERE kind = 'bank_fee')) AS amount
    FROM ledger_entries
    WHERE payment IN (SELECT payment FROM ledger_entries WHERE kind = 'bank_fee')
    GROUP BY payment, invoice
    HAVING sum(amount) FILTER (WHERE kind = 'bank_fee') <> 0
       AND coalesce(sum(amount) FILTER (WHERE kind = 'payment'), 0) = 0
    """,
    "{amount} {currency} of bank fees stand on an invoice that payment {payment} does not pay.",
)

LEDGER_CHECKS = (_AMOUNT_DUE, _CREDIT, _PAYMENTS, _ROLL_FORWARD, _BANK_FEES)
