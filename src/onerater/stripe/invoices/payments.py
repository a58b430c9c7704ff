"""Finding the invoice that a refunded or disputed payment paid."""

from onerater.stripe.client.gateway import Caller
from onerater.stripe.client.session import Session
from onerater.stripe.payloads.fields import id_of
from onerater.stripe.store import stripe_invoices


def invoice_paid_by(session: Caller, payment_intent: str | None) -> str | None:
    if payment_intent is None:
        return None
    payment = {"type": "payment_intent", "payment_intent": payment_intent}
    found = next(session.each("/v1/invoice_payments", payment=payment), None)
    return str(id_of(found["invoice"])) if found else None


def payer_of(session: Session, stripe_invoice: str | None) -> str | None:
    """Returns the Stripe customer, whose lock covers the invoice."""
    if stripe_invoice is None:
        return None
    if stored := stripe_invoices.find(session.connection, stripe_invoice):
        return stored.stripe_customer
    found = session.find("/v1/invoices/{id}", stripe_invoice)
    return str(id_of(found["customer"])) if found else None
