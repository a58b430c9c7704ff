"""Billing again an invoice that a person has credited in full: by reissue, and not by hand."""

from datetime import datetime, timedelta

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, find_one, find_value
from onerater.errors import RefusedError
from onerater.findings.wording import command
from onerater.invoices.drafts import Draft
from onerater.invoices.store.invoices import INVOICE, Invoice
from onerater.receivables.creditable import Creditable

# After this long, a one-off invoice for the same amount is taken for a coincidence.
_RECENT = timedelta(days=90)

# The last credit note, if a person issued it and it took the last of the invoice's own charges.
_NOTE = f"""
    SELECT {INVOICE} FROM (SELECT * FROM invoices WHERE credits = %(id)s ORDER BY id DESC LIMIT 1) i
    WHERE NOT EXISTS (SELECT FROM invoice_lines
                      WHERE invoice = i.id AND (type <> 'credit' OR amount >= 0))
      AND NOT EXISTS (SELECT FROM line_corrections
                      WHERE corrected_invoice = %(id)s AND invoice > i.id AND amount <> 0)
      AND NOT EXISTS (SELECT FROM line_corrections
                      WHERE invoice = i.id AND corrected_invoice <> %(id)s)
"""
# Corrections that were set against the credit, so that its amounts are no longer what is owed.
_IS_OVERTAKEN = """
    SELECT true FROM invoice_lines l
    JOIN invoice_lines first
      ON (first.invoice, first.position) = (l.adjusts_invoice, l.adjusts_position)
    WHERE l.invoice = %(id)s AND CASE WHEN first.kind = 'usage' THEN EXISTS (
        SELECT FROM measurements m
        WHERE (m.subscription, m.period_start) = (l.subscription, l.period_start)
          AND ((m.meter, m.rate) = (l.meter, coalesce(l.rate, ''))
               OR is_pooled(m.subscription, m.period_start))
          AND m.already_credited > 0 AND m.rated_at >= %(issued_at)s)
    ELSE EXISTS (
        SELECT FROM terms t WHERE t.subscription = l.subscription AND t.is_settled
          AND (t.starts_at, t.id) > (l.period_start, first.term) AND t.starts_at < l.period_end
        UNION ALL
        SELECT FROM subscriptions WHERE id = l.subscription AND ends_at < l.period_end
        UNION ALL
        SELECT FROM ownerships o WHERE o.subscription = l.subscription
          AND o.ends_at > l.period_start AND o.ends_at < l.period_end) END
"""
_ONE_OFF_SINCE = """
    SELECT number FROM invoices i
    WHERE (customer, currency, kind) = (%(customer)s, %(currency)s, 'invoice') AND id > %(id)s
      AND subscription IS NULL AND series IS NOT NULL
      AND subtotal > (SELECT coalesce(-sum(subtotal), 0) FROM invoices WHERE credits = i.id)
    ORDER BY id LIMIT 1
"""
_CREDITED_ALIKE = f"""
    SELECT {INVOICE} FROM invoices note JOIN invoices i ON i.id = note.credits
    WHERE (note.customer, note.currency) = (%s, %s) AND note.subtotal = %s AND note.issued_at > %s
      AND note.id = (SELECT max(id) FROM invoices WHERE credits = i.id)
      AND i.subscription IS NOT NULL AND i.series IS NOT NULL
      AND NOT EXISTS (SELECT FROM invoices WHERE replaces = i.id)
    ORDER BY note.id DESC
"""


def cancelling_note(connection: Connection, invoice: Invoice) -> Invoice:
    """Returns the credit note that cancelled it. Refuses if that cannot be billed again."""
    gone = f"All of {invoice.number} has been given back"
    if not (note := find_one(connection, Invoice, _NOTE, {"id": invoice.id})):
        raise RefusedError(f"{gone}, so nothing is left to reissue.")
    if find_value(connection, bool, _IS_OVERTAKEN, note._asdict()):
        raise RefusedError(
            f"{gone} by {note.number}, and its usage or seats have changed, so it no longer says "
            "what is owed. Issue a one-off invoice for that."
        )
    if by_hand := find_value(connection, str, _ONE_OFF_SINCE, note._asdict()):
        raise RefusedError(
            f"{gone} by {note.number}, and {by_hand} may have billed it again since. If so, "
            f"credit {by_hand} first; if not, issue a one-off invoice."
        )
    return note


def refuse_billing_again_by_hand(connection: Connection, draft: Draft, now: datetime) -> None:
    """Refuses a one-off invoice for the amount of one that was recently credited in full.

    A one-off line knows nothing of seats or usage, so later corrections would miss it.
    """
    alike = [draft.customer.id, draft.currency, -draft.subtotal, now - _RECENT]
    for invoice in fetch_all(connection, Invoice, _CREDITED_ALIKE, alike):
        try:
            note = cancelling_note(connection, invoice)
        except RefusedError:
            continue
        if not Creditable(connection, invoice).left:
            raise RefusedError(
                f"This is the amount that {note.number} cancelled of {invoice.number}. To bill "
                "that again so that later corrections reach it: "
                f"{command('invoices reissue', invoice.number)}. "
                "If this is something else, mark it as `separate`."
            )
