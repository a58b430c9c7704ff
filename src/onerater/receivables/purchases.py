"""Crediting the invoice for prepaid credit. The schema withdraws the same share of the grant."""

from decimal import Decimal

from onerater.core.db.pool import Connection
from onerater.errors import RefusedError
from onerater.findings.wording import command
from onerater.invoices.store.invoices import Invoice
from onerater.rating.money import smallest_step
from onerater.receivables.settling import money_text
from onerater.usage.store.prepaid_grants import Grant, lock_grant_billed_on


def refuse_refunding_drawn_credit(connection: Connection, invoice: Invoice) -> None:
    """Refuses the credit note just issued if it pays back credit that has paid for usage."""
    grant = lock_grant_billed_on(connection, invoice.id)
    if grant and grant.refunded > grant.amount - grant.drawn:
        raise RefusedError(
            f"{invoice.number} bills the prepaid credit {grant.id}, of which "
            f"{money_text(grant.drawn, grant.currency)} has paid for usage. In all, at most "
            f"{money_text(price_of_undrawn(grant), grant.currency)} of its price can be credited, "
            f"before tax. To credit just that: {command('prepaid withdraw', grant.id)}"
        )


def price_of_undrawn(grant: Grant) -> Decimal:
    """Returns the share of its price that has paid for no usage, rounded down."""
    assert grant.price is not None, "only a bought grant has an invoice"
    step = smallest_step(grant.currency, in_stripe=False)
    return grant.price * (grant.amount - grant.drawn) // (grant.amount * step) * step
