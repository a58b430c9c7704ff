"""A correction that cannot reach the customer, as its invoice was credited and billed by hand."""

from onerater.db.pool import Connection
from onerater.findings.store import Finding
from onerater.findings.wording import command

# The one-off invoice is the first to the customer between the credit note and the correction.
_UNREACHED = """
    SELECT * FROM (
        SELECT credited.number AS credited, by_hand.number, by_hand.customer, by_hand.currency,
               credited.subscription,
               least(sum(m.already_credited), by_hand.subtotal) - by_hand.given AS amount
        FROM measurements m, LATERAL (
            SELECT i.number, i.customer, i.subscription, max(note.id) AS note
            FROM measurements first JOIN invoices i ON i.id = first.invoiced_on
            JOIN invoices note ON note.credits = i.id
            WHERE (first.subscription, first.period_start, first.meter)
                  = (m.subscription, m.period_start, m.meter)
              AND i.issuer = 'onerater' AND NOT EXISTS (SELECT FROM invoices WHERE replaces = i.id)
            GROUP BY i.id HAVING -sum(note.subtotal) >= i.subtotal ORDER BY i.id LIMIT 1
        ) credited, LATERAL (
            SELECT i.number, i.customer, i.currency, i.subtotal,
                   (SELECT coalesce(-sum(subtotal), 0) FROM invoices WHERE credits = i.id) AS given
            FROM invoices i
            WHERE i.customer = credited.customer AND i.subscription IS NULL AND i.kind = 'invoice'
              AND i.series IS NOT NULL AND i.currency = m.currency AND i.id > credited.note
              AND i.issued_at <= m.rated_at
              AND NOT EXISTS (SELECT FROM invoices WHERE replaces = i.id)
            ORDER BY i.id LIMIT 1) by_hand
        WHERE m.already_credited > 0
        GROUP BY 1, 2, 3, 4, 5, by_hand.subtotal, by_hand.given) unreached
    WHERE amount > 0
"""


def billed_again_findings(connection: Connection, kind: str) -> list[Finding]:
    return [
        Finding(
            kind,
            row.credited,
            f"Usage on {row.credited} was corrected by {row.amount} {row.currency}, which was not "
            f"given back as that invoice is credited in full. {row.number} was issued by hand "
            "after the credit, and may have billed the same usage again.",
            "An invoice that is reissued instead stays correctable. If it billed something else, "
            "dismiss this; otherwise: "
            + command("invoices credit", row.number, amount=f"{row.amount:f}"),
            row.customer,
            row.subscription,
            row.amount,
            row.currency,
        )
        for row in connection.execute(_UNREACHED)
    ]
