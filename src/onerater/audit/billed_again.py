"""A correction that cannot reach the customer, as its invoice was credited and billed by hand."""

from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.findings.store.findings import Finding
from onerater.findings.wording import command

# The one-off invoice comes between the credit note and the correction. It is one for the same net
# amount or, where the whole invoice was credited, the first.
_UNREACHED = """
    SELECT credited, number, customer, currency, subscription, amount FROM (
        SELECT by_hand.credited, by_hand.number, by_hand.customer, m.currency, m.subscription,
               least(sum(m.already_credited), by_hand.subtotal) - by_hand.given AS amount
        FROM measurements m, LATERAL (
            SELECT credited.number AS credited, i.number, i.customer, i.subtotal,
                   (SELECT coalesce(-sum(subtotal), 0) FROM invoices WHERE credits = i.id) AS given
            FROM measurements first JOIN invoice_lines l ON l.measurement = first.id
            JOIN invoice_lines c
              ON (c.adjusts_invoice, c.adjusts_position, c.type) = (l.invoice, l.position, 'credit')
            JOIN invoices note ON note.id = c.invoice AND note.issuer = 'onerater'
            JOIN invoices credited ON credited.id = note.credits
            JOIN invoices i ON (i.customer, i.currency) = (note.customer, note.currency)
            WHERE (first.subscription, first.period_start) = (m.subscription, m.period_start)
              AND ((first.meter, first.rate) = (m.meter, m.rate)
                   OR is_pooled(m.subscription, m.period_start))
              AND i.subscription IS NULL AND i.kind = 'invoice' AND i.series IS NOT NULL
              AND i.id > note.id AND i.issued_at <= m.rated_at
              AND NOT EXISTS (SELECT FROM invoices WHERE replaces IN (i.id, credited.id))
              AND (i.subtotal = -note.subtotal OR credited.subtotal <= (
                  SELECT -sum(subtotal) FROM invoices WHERE credits = credited.id))
            ORDER BY i.subtotal <> -note.subtotal, i.id, credited.id LIMIT 1) by_hand
        WHERE m.already_credited > 0
        GROUP BY 1, 2, 3, 4, 5, by_hand.subtotal, by_hand.given) unreached
    WHERE amount > 0
"""


class _Unreached(NamedTuple):
    credited: str
    number: str
    customer: str
    currency: str
    subscription: str
    amount: Decimal


def billed_again_findings(connection: Connection, kind: str) -> list[Finding]:
    return [
        Finding(
            kind,
            row.credited,
            f"Usage on {row.credited} was corrected by {row.amount} {row.currency}, which was not "
            f"given back as it had been credited already. {row.number} was issued by hand "
            "after the credit, and may have billed the same usage again.",
            "An invoice that is reissued instead stays correctable. If it billed something else, "
            "dismiss this; otherwise: "
            + command("invoices credit", row.number, amount=f"{row.amount:f}"),
            row.customer,
            row.subscription,
            row.amount,
            row.currency,
        )
        for row in fetch_all(connection, _Unreached, _UNREACHED)
    ]
