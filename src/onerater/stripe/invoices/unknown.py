"""An invoice whose status or billing reason we do not handle blocks its subscription's usage."""

from onerater.core.db.rows import fetch_value
from onerater.stripe.client.session import Session
from onerater.stripe.findings.invoices import UNKNOWN_INVOICE
from onerater.stripe.findings.refresh import review
from onerater.stripe.payloads.invoices import StripeInvoice
from onerater.stripe.store import stripe_invoices, stripe_unknown_invoices
from onerater.stripe.store.stripe_subscriptions import load_link
from onerater.stripe.store.stripe_unknown_invoices import UnknownField

# Of a subscription `s`. Dismissing the finding says that the invoice may be left as it is.
IS_BLOCKED_BY_AN_INVOICE = f"""
    EXISTS (SELECT FROM findings f WHERE f.subscription = s.id AND f.cleared_at IS NULL
               AND f.kind = '{UNKNOWN_INVOICE.name}' AND f.dismissed_at IS NULL OFFSET 0)
"""


def is_blocked_by_an_invoice(session: Session, subscription: str) -> bool:
    query = f"SELECT {IS_BLOCKED_BY_AN_INVOICE} FROM (SELECT %s::text AS id) s"
    return fetch_value(session.connection, bool, query, [subscription])


def note_unknown(session: Session, invoice: StripeInvoice, field: UnknownField) -> bool:
    """Reports a value that we do not handle. False if we do not follow its subscription."""
    connection, now = session.connection, session.now()
    link = load_link(connection, invoice.subscription)
    if link is None:
        return False
    with connection.transaction():
        stripe_unknown_invoices.save(connection, invoice, field, link.subscription, now)
        if field == "status":
            # It is looked at as an unknown one from now on.
            stripe_invoices.stop_looking(connection, invoice.id)
        review(connection, now, [link.subscription])
    return True


def forget_unknown_status(session: Session, stripe_invoice: str) -> None:
    names = stripe_unknown_invoices.forget_status(session.connection, stripe_invoice)
    review(session.connection, session.now(), names)
