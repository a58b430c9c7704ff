"""Disputes, and bank debits that fail late, which Stripe reports as disputes that are lost."""

from datetime import datetime

from onerater.findings.store.findings import Finding, clear_finding, open_findings
from onerater.invoices.store.invoices import load_invoices
from onerater.stripe.client.gateway import Json
from onerater.stripe.client.session import Session
from onerater.stripe.invoices.following import refresh_invoice
from onerater.stripe.invoices.ledger import mirror_invoice
from onerater.stripe.invoices.payments import invoice_paid_by, payer_of
from onerater.stripe.payloads.disputes import Dispute, read_dispute
from onerater.stripe.store import stripe_disputes, stripe_invoices
from onerater.stripe.store.stripe_disputes import StoredDispute

DISPUTE_EVENTS = [
    f"charge.dispute.{verb}"
    for verb in ("created", "updated", "closed", "funds_withdrawn", "funds_reinstated")
]

# By outcome: the kind of finding, its cause and its remedy.
_FINDINGS = {
    "open": (
        "stripe_payment_disputed",
        "The payment of {number} is disputed ({reason}).",
        "Answer or accept it: https://dashboard.stripe.com/disputes/{id}",
    ),
    "lost": (
        "stripe_payment_lost",
        "The payment of {number} was taken back ({reason}), and is written off.",
        "Stripe will not collect it again. If it is still owed, raise a new invoice in Stripe. "
        "Then dismiss this.",
    ),
}


def apply_dispute(session: Session, payload: Json) -> None:
    """Records news of a dispute, which it reads afresh: a lost one can yet be won."""
    connection, told = session.connection, read_dispute(payload)
    stored = stripe_disputes.find(connection, told.id)
    if _is_same(stored, told):
        return
    paid = stored.stripe_invoice if stored else invoice_paid_by(session, told.payment_intent)
    with session.customer_lock(payer_of(session, paid) or told.id):
        dispute = read_dispute(session.get("/v1/disputes/{id}", told.id))
        stored = stripe_disputes.find(connection, told.id)
        if _is_same(stored, dispute):
            return
        if paid:
            # We may not have heard that it was paid.
            refresh_invoice(session, paid)
        invoice = stripe_invoices.find(connection, paid) if paid else None
        with connection.transaction():
            if not (stored and stored.outcome != "open") and dispute.withdrawn_at:
                # However late we hear, the months in between show the money as gone.
                taken = dispute._replace(outcome="open", is_withdrawn=True)
                _store(session, taken, paid, dispute.withdrawn_at)
            moved_at = dispute.withdrawn_at if dispute.is_withdrawn else dispute.reinstated_at
            _store(session, dispute, paid, moved_at)
            if invoice and invoice.invoice:
                _report(session, dispute, invoice.invoice)
                session.changes += 1


def _is_same(stored: StoredDispute | None, dispute: Dispute) -> bool:
    names = ("status", "amount", "is_withdrawn")
    return stored is not None and all(getattr(stored, n) == getattr(dispute, n) for n in names)


def _store(
    session: Session, dispute: Dispute, stripe_invoice: str | None, moved_at: datetime | None
) -> None:
    stripe_disputes.save(session.connection, dispute, stripe_invoice)
    if stripe_invoice:
        note = f"Dispute {dispute.id}: {dispute.reason}"
        mirror_invoice(
            session.connection, session.engine, stripe_invoice, {"payment": moved_at}, note
        )


def _report(session: Session, dispute: Dispute, invoice_id: int) -> None:
    connection, now = session.connection, session.now()
    [invoice] = load_invoices(connection, [invoice_id])
    words = dispute._asdict() | {"number": invoice.number}
    about = (invoice.customer, invoice.subscription, dispute.amount, invoice.currency)
    for outcome, (kind, cause, remedy) in _FINDINGS.items():
        if outcome == dispute.outcome:
            found = Finding(kind, dispute.id, cause.format(**words), remedy.format(**words), *about)
            open_findings(connection, now, [found])
        else:
            clear_finding(connection, now, kind, dispute.id)
