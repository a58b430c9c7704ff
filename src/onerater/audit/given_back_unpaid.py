"""Corrections of ours, after a move, to usage on an invoice that Stripe voided."""

from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.findings.store.findings import Finding
from onerater.findings.wording import command

# That finding stands, dismissed or not, until the usage is on another invoice.
_GIVEN_BACK = """
    SELECT i.number, i.customer, f.subscription, i.currency, sum(c.amount) AS amount
    FROM findings f JOIN invoices i ON i.number = f.subject AND i.issuer = 'stripe'
    JOIN line_corrections c ON c.corrected_invoice = i.id
    JOIN invoices ours ON ours.id = c.invoice AND ours.issuer = 'onerater'
    WHERE f.kind = 'stripe_usage_voided' AND f.cleared_at IS NULL
    GROUP BY 1, 2, 3, 4 ORDER BY 1
"""


class _GivenBack(NamedTuple):
    number: str
    customer: str
    subscription: str
    currency: str
    amount: Decimal


def given_back_unpaid(connection: Connection, kind: str) -> list[Finding]:
    return [
        Finding(
            kind,
            number,
            f"We gave back {amount} {currency} of corrected usage, but Stripe's {number}, which "
            "billed it, is void.",
            "If that invoice is forgiven, charge this amount and dismiss this. Otherwise bill its "
            f"usage again: {command('stripe reoffer', number)}",
            *(customer, subscription, amount, currency),
        )
        for number, customer, subscription, currency, amount in fetch_all(
            connection, _GivenBack, _GIVEN_BACK
        )
    ]
