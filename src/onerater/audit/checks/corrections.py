"""Nothing is given back twice, at another tax, or to credit while its invoice is unpaid."""

from onerater.audit.checks.queries import Check

# Stripe's credit notes can be voided, and then give nothing.
_IN_FORCE = """
    (SELECT c.* FROM line_corrections c JOIN invoices own ON own.id = c.invoice
     WHERE own.issuer = 'onerater' OR own.status <> 'void')
"""

_BEYOND_A_LINE = Check(
    "given_back_twice",
    f"""
    SELECT i.number || ' ' || l.position AS subject, i.customer, i.subscription, i.currency,
           i.number, l.position, l.amount AS charged, c.given, c.given - l.amount AS amount
    FROM (SELECT corrected_invoice, corrected_position, sum(amount) AS given
          FROM {_IN_FORCE} c GROUP BY 1, 2) c
    JOIN invoice_lines l ON (l.invoice, l.position) = (c.corrected_invoice, c.corrected_position)
    JOIN invoices i ON i.id = l.invoice WHERE c.given > l.amount
    """,
    "Line {position} of {number} charged {charged} {currency}, but {given} of it was given back.",
)

# Corrections that did not say what they corrected may have rounded their tax otherwise.
_BEYOND_THE_TAX = Check(
    "tax_given_back_twice",
    f"""
    SELECT i.number AS subject, i.customer, i.subscription, i.currency, i.number, t.charged,
           c.given, c.given - t.charged AS amount
    FROM (SELECT corrected_invoice, sum(tax) AS given FROM {_IN_FORCE} c
          GROUP BY 1 HAVING bool_or(tax > 0 AND NOT is_inferred)) c
    JOIN invoices i ON i.id = c.corrected_invoice
    JOIN (SELECT invoice, sum(tax + tax_given_back) AS charged FROM invoice_taxes GROUP BY 1) t
      ON t.invoice = i.id
    WHERE i.issuer = 'onerater' AND c.given > t.charged
    """,
    "{number} charged {charged} {currency} of tax, but {given} of it was given back.",
)

_AT_ANOTHER_TAX = Check(
    "correction_tax",
    """
    SELECT concat_ws(' ', own.number, c.position, i.number, c.corrected_position) AS subject,
           own.customer, own.subscription, own.currency, own.number, c.position,
           i.number AS corrected, giving.tax_percent, giving.tax_category,
           charged.tax_percent AS charged_percent, charged.tax_category AS charged_category,
           round(abs(c.amount * (giving.tax_percent - charged.tax_percent)) / 100, scale(own.total))
               AS amount
    FROM line_corrections c JOIN invoices own ON own.id = c.invoice
    JOIN invoice_lines giving ON (giving.invoice, giving.position) = (c.invoice, c.position)
    JOIN invoice_lines charged
      ON (charged.invoice, charged.position) = (c.corrected_invoice, c.corrected_position)
    JOIN invoices i ON i.id = c.corrected_invoice
    WHERE own.issuer = 'onerater' AND NOT c.is_inferred AND charged.tax_percent IS NOT NULL
      AND (giving.tax_category, giving.tax_percent)
          IS DISTINCT FROM (charged.tax_category, charged.tax_percent)
    """,
    "Line {position} of {number} is taxed at {tax_percent}% ({tax_category}), but corrects a line "
    "of {corrected} that was taxed at {charged_percent}% ({charged_category}).",
)

# The entries up to the one that put it into credit say what was due at that moment.
_LEFT_IDLE = Check(
    "credit_not_applied",
    """
    SELECT note.number || ' ' || i.number AS subject, i.customer, i.subscription, i.currency,
           note.number, i.number AS corrected,
           least(c.given - e.applied, e.due, idle.amount) AS amount
    FROM (SELECT invoice, corrected_invoice, sum(amount + tax) AS given FROM line_corrections
          WHERE NOT is_inferred GROUP BY 1, 2) c
    JOIN (SELECT DISTINCT ON (credit_note) credit_note, id, -amount AS amount FROM ledger_entries
          WHERE credit_note IS NOT NULL AND invoice IS NULL AND holder = 'onerater'
          ORDER BY credit_note, id) idle ON idle.credit_note = c.invoice
    JOIN invoices note ON note.id = c.invoice JOIN invoices i ON i.id = c.corrected_invoice,
    LATERAL (SELECT i.total + coalesce(sum(amount), 0) AS due,
                    coalesce(-sum(amount) FILTER (WHERE credit_note = note.id), 0) AS applied
             FROM ledger_entries WHERE invoice = i.id AND id < idle.id) e
    WHERE i.issuer = 'onerater' AND e.due > 0 AND c.given > e.applied
    """,
    "{number} put {amount} {currency} into the customer's credit while {corrected}, which it "
    "corrects, was still due.",
)

_REISSUED = Check(
    "reissue_differs",
    """
    SELECT i.number AS subject, i.customer, i.subscription, i.currency, i.number, i.subtotal,
           old.number AS replaced, note.cancelled, abs(i.subtotal - note.cancelled) AS amount
    FROM invoices i JOIN invoices old ON old.id = i.replaces,
    LATERAL (SELECT coalesce((SELECT -subtotal FROM invoices WHERE credits = old.id AND id < i.id
                              ORDER BY id DESC LIMIT 1), 0) AS cancelled) note
    WHERE i.subtotal <> note.cancelled
    """,
    "{number} bills {subtotal} {currency} in place of {replaced}, of which {cancelled} was "
    "cancelled.",
)

CORRECTION_CHECKS = (_BEYOND_A_LINE, _BEYOND_THE_TAX, _AT_ANOTHER_TAX, _LEFT_IDLE, _REISSUED)
