"""Findings about prepaid credit and its invoice, where one is without the other."""

from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.findings.store.findings import Finding
from onerater.findings.wording import command

_UNPAID = """
    SELECT id AS name, customer, currency, drawn + refunded - amount AS amount
    FROM prepaid_grants WHERE refunded > 0 AND drawn + refunded > amount ORDER BY id
"""
# Whoever asked for the grant was told of a refusal that came at once.
_NOT_INVOICED = """
    SELECT id AS name, customer, currency, price AS amount FROM prepaid_grants
    WHERE NOT is_in_force AND changed_at >= created_at + interval '1 minute' ORDER BY id
"""
_WITHOUT_GRANT = """
    SELECT i.number AS name, i.customer, i.currency, i.subtotal AS amount FROM invoices i
    WHERE i.id = ANY(ARRAY(SELECT invoice FROM invoice_lines WHERE type = 'prepaid_purchase'
                           EXCEPT SELECT invoice FROM prepaid_invoices))
      AND i.status <> 'void' AND i.total + (
          SELECT coalesce(sum(total), 0) FROM invoices
          WHERE credits = i.id AND status <> 'void') > 0
    ORDER BY i.id
"""


class _Row(NamedTuple):
    name: str
    customer: str
    currency: str
    amount: Decimal

    def finding(self, kind: str, cause: str, remedy: str) -> Finding:
        return Finding(
            kind, self.name, cause, remedy, self.customer, None, self.amount, self.currency
        )


def unpaid_credit(connection: Connection, kind: str) -> list[Finding]:
    return [
        row.finding(
            kind,
            f"The invoice for {row.customer}'s prepaid credit {row.name} was voided or credited "
            f"after {row.amount} {row.currency} of that credit had paid for usage.",
            "If that usage is not to be free, invoice it again in Stripe. Then dismiss this. "
            f"See what it paid for: {command('prepaid show', row.name)}",
        )
        for row in fetch_all(connection, _Row, _UNPAID)
    ]


def purchases_not_invoiced(connection: Connection, kind: str) -> list[Finding]:
    return [
        row.finding(
            kind,
            f"Stripe did not invoice {row.customer}'s prepaid credit {row.name}, so it was not "
            "granted.",
            "The customer's activity says why. Mend that, grant it again, and dismiss this.",
        )
        for row in fetch_all(connection, _Row, _NOT_INVOICED)
    ]


def purchases_without_grant(connection: Connection, kind: str) -> list[Finding]:
    return [
        row.finding(
            kind,
            f"{row.name} bills {row.customer} for prepaid credit that was lost in a restore.",
            "Grant it again, adding its --amount, --id, --from and --expires: "
            + command(
                "prepaid grant",
                row.customer,
                currency=row.currency,
                price=row.amount,
                invoice=row.name,
            ),
        )
        for row in fetch_all(connection, _Row, _WITHOUT_GRANT)
    ]
