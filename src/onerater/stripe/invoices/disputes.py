"""Disputes, and bank debits that fail late, which Stripe reports as disputes that are lost."""

from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

from onerater.core.db.pool import Connection
from onerater.findings.store.findings import Finding, clear_finding, open_findings
from onerater.rating.money import from_stripe
from onerater.stripe.client.gateway import Json
from onerater.stripe.client.session import Session
from onerater.stripe.invoices.following import load_stored, refresh_invoice
from onerater.stripe.invoices.ledger import mirror_invoice
from onerater.stripe.invoices.payments import invoice_paid_by, payer_of
from onerater.stripe.payloads.fields import id_of, reader, to_time

DISPUTE_EVENTS = [
    f"charge.dispute.{verb}"
    for verb in ("created", "updated", "closed", "funds_withdrawn", "funds_reinstated")
]

_INQUIRIES = ("warning_needs_response", "warning_under_review")
_CHARGEBACKS = ("needs_response", "under_review", "appeal_needs_response", "appeal_under_review")
_OUTCOMES = {
    **dict.fromkeys((*_INQUIRIES, *_CHARGEBACKS), "open"),
    **dict.fromkeys(("won", "warning_closed", "prevented"), "won"),
    "lost": "lost",
}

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


class Dispute(NamedTuple):
    id: str
    payment_intent: str | None
    amount: Decimal
    status: str
    reason: str
    outcome: str
    is_withdrawn: bool
    created_at: datetime
    # When the money left, and when it came back.
    withdrawn_at: datetime | None
    reinstated_at: datetime | None


@reader
def read_dispute(payload: Json) -> Dispute:
    status, movements = payload["status"], payload.get("balance_transactions") or ()
    if status not in _OUTCOMES:
        raise ValueError(f"its status {status!r} is unknown")
    left = min((to_time(m["created"]) for m in movements if m["amount"] < 0), default=None)
    back = max((to_time(m["created"]) for m in movements if m["amount"] > 0), default=None)
    # A chargeback can be prevented by giving the money up.
    outcome = "lost" if status == "prevented" and left and not back else _OUTCOMES[status]
    return Dispute(
        id=payload["id"],
        payment_intent=id_of(payload.get("payment_intent")),
        amount=from_stripe(payload["amount"], payload["currency"]),
        status=status,
        reason=payload["reason"].replace("_", " "),
        outcome=outcome,
        is_withdrawn=outcome == "lost" or status in _CHARGEBACKS,
        created_at=to_time(payload["created"]),
        withdrawn_at=left,
        reinstated_at=back,
    )


def apply_dispute(session: Session, payload: Json) -> None:
    """A lost dispute can yet be won, so its states have no order: any news of it is read afresh."""
    connection, told = session.connection, read_dispute(payload)
    stored = _load(connection, told.id)
    if _is_same(stored, told):
        return
    paid = stored.stripe_invoice if stored else invoice_paid_by(session, told.payment_intent)
    with session.customer_lock(payer_of(session, paid) or told.id):
        dispute = read_dispute(session.get("/v1/disputes/{id}", told.id))
        stored = _load(connection, told.id)
        if _is_same(stored, dispute):
            return
        if paid:
            # We may not have heard that it was paid.
            refresh_invoice(session, paid)
        invoice = load_stored(connection, paid) if paid else None
        with connection.transaction():
            if not (stored and stored.outcome != "open") and dispute.withdrawn_at:
                # However late we hear, the months in between show the money as gone.
                taken = dispute._replace(outcome="open", is_withdrawn=True)
                _store(session, taken, paid, dispute.withdrawn_at)
            moved_at = dispute.withdrawn_at if dispute.is_withdrawn else dispute.reinstated_at
            _store(session, dispute, paid, moved_at)
            if invoice and invoice.invoice:
                _report(session, dispute, invoice)
                session.changes += 1


def _load(connection: Connection, id: str) -> Any:
    return connection.execute("SELECT * FROM stripe_disputes WHERE id = %s", [id]).fetchone()


def _is_same(stored: Any, dispute: Dispute) -> bool:
    names = ("status", "amount", "is_withdrawn")
    return stored is not None and all(getattr(stored, n) == getattr(dispute, n) for n in names)


def _store(
    session: Session, dispute: Dispute, stripe_invoice: str | None, moved_at: datetime | None
) -> None:
    session.connection.execute(
        """
        INSERT INTO stripe_disputes VALUES (
            %(id)s, %(invoice)s, %(amount)s, %(status)s, %(reason)s, %(outcome)s, %(is_withdrawn)s,
            %(created_at)s)
        ON CONFLICT (id) DO UPDATE
        SET amount = excluded.amount, status = excluded.status, outcome = excluded.outcome,
            is_withdrawn = excluded.is_withdrawn
        """,
        dispute._asdict() | {"invoice": stripe_invoice},
    )
    if stripe_invoice:
        note = f"Dispute {dispute.id}: {dispute.reason}"
        mirror_invoice(
            session.connection, session.engine, stripe_invoice, {"payment": moved_at}, note
        )


def _report(session: Session, dispute: Dispute, stored: Any) -> None:
    connection, now = session.connection, session.now()
    [invoice] = connection.execute(
        "SELECT number, customer, subscription, currency FROM invoices WHERE id = %s",
        [stored.invoice],
    )
    words = dispute._asdict() | {"number": invoice.number}
    about = (invoice.customer, invoice.subscription, dispute.amount, invoice.currency)
    for outcome, (kind, cause, remedy) in _FINDINGS.items():
        if outcome == dispute.outcome:
            found = Finding(kind, dispute.id, cause.format(**words), remedy.format(**words), *about)
            open_findings(connection, now, [found])
        else:
            clear_finding(connection, now, kind, dispute.id)
