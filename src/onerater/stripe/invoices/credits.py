"""Stripe's credit notes, refunds and customer balances."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from onerater.ledger.entries import post_entries
from onerater.ledger.store.ledger_entries import LedgerEntry
from onerater.rating.money import from_stripe
from onerater.stripe.client.gateway import Json, NotPermittedError, StripeRefusedError
from onerater.stripe.client.session import Session
from onerater.stripe.findings.refresh import review
from onerater.stripe.invoices.following import load_stored, refresh_invoice, subscriptions_on
from onerater.stripe.invoices.ledger import mirror_invoice
from onerater.stripe.invoices.note_recording import record_credit_note
from onerater.stripe.invoices.payments import invoice_paid_by, payer_of
from onerater.stripe.invoices.taxes import fetch_taxes
from onerater.stripe.payloads.fields import id_of, optional_time, reader, to_time
from onerater.stripe.payloads.invoices import (
    read_credit_line,
    read_credit_note,
)
from onerater.stripe.subscriptions.customers import customer_known_as


class _Refund(NamedTuple):
    id: str
    payment_intent: str | None
    minor_units: int
    currency: str
    created: datetime
    has_failed: bool


def apply_credit_note(session: Session, payload: Json) -> None:
    connection, note = session.connection, read_credit_note(payload)
    with session.customer_lock(note.customer):
        stored = connection.execute(
            "SELECT status FROM invoices WHERE stripe_id = %s", [note.id]
        ).fetchone()
        if stored and (stored.status == "void" or not note.is_void):
            return
        if (invoice := _recorded(session, note.invoice)) is None:
            return
        if not note.is_complete:
            note = read_credit_note(session.get("/v1/credit_notes/{id}", note.id))
        if note.payload["lines"]["has_more"]:
            all_lines = session.each("/v1/credit_notes/{id}/lines", note.id)
            note = replace(note, lines=[read_credit_line(x, note.currency) for x in all_lines])
        taxed = fetch_taxes(session, note.lines)
        with connection.transaction():
            if stored is None:
                record_credit_note(connection, note, taxed, invoice, session.now())
                when = dict.fromkeys(("credit_note", "refund", "write_off"), note.created)
                mirror_invoice(connection, session.engine, note.invoice, when)
            if note.is_void:
                connection.execute(
                    "UPDATE invoices SET status = 'void' WHERE stripe_id = %s", [note.id]
                )
                voided_at = optional_time(note.payload.get("voided_at"))
                mirror_invoice(connection, session.engine, note.invoice, {"credit_note": voided_at})
            review(connection, session.now(), subscriptions_on(connection, invoice.invoice))
        session.changes += 1


def catch_up_credit_notes(session: Session, **which: str) -> None:
    """Of one `invoice` or `customer`."""
    for payload in reversed(list(session.each("/v1/credit_notes", **which))):
        apply_credit_note(session, payload)


def find_forgotten_corrections(session: Session, stripe_customer: str) -> None:
    """Before rating, where a restore may lie between. Usage does not wait for this list."""
    with suppress(NotPermittedError, StripeRefusedError):
        catch_up_credit_notes(session, customer=stripe_customer)


def apply_refund(session: Session, payload: Json) -> None:
    connection, refund = session.connection, _read_refund(payload)
    stored = connection.execute(
        "SELECT * FROM stripe_refunds WHERE id = %s", [refund.id]
    ).fetchone()
    if stored and (stored.has_failed or not refund.has_failed):
        return
    stripe_invoice = (
        stored.stripe_invoice if stored else invoice_paid_by(session, refund.payment_intent)
    )
    with session.customer_lock(payer_of(session, stripe_invoice) or refund.id):
        is_ours = stripe_invoice and _recorded(session, stripe_invoice)
        with connection.transaction():
            connection.execute(
                "INSERT INTO stripe_refunds AS r VALUES (%s, %s, %s, %s)"
                " ON CONFLICT (id) DO UPDATE SET has_failed = r.has_failed OR excluded.has_failed",
                [
                    refund.id,
                    stripe_invoice,
                    from_stripe(refund.minor_units, refund.currency),
                    refund.has_failed,
                ],
            )
            if stripe_invoice and is_ours:
                at = None if refund.has_failed else refund.created
                mirror_invoice(
                    connection, session.engine, stripe_invoice, {"refund": at, "write_off": at}
                )
                session.changes += 1


def mirror_balance(session: Session, customer: Json) -> None:
    """Accounts for what no invoice or credit note explains, such as credit granted by hand."""
    connection = session.connection
    if not _unexplained_balance(session, customer):
        return
    with session.customer_lock(customer["id"]):
        if entry := _unexplained_balance(
            session, session.get("/v1/customers/{id}", customer["id"])
        ):
            post_entries(connection, session.engine, [entry])
            session.changes += 1


def _unexplained_balance(session: Session, customer: Json) -> LedgerEntry | None:
    name, currency = customer_known_as(session.connection, customer["id"]), customer.get("currency")
    if name is None or not currency:
        return None
    # One balance can be compared with another only where the two customers are one and the same.
    [(ours, is_shared)] = session.connection.execute(
        """
        SELECT (SELECT coalesce(sum(balance), 0) FROM customer_credits
                WHERE (customer, currency, holder) = (%(name)s, %(currency)s, 'stripe')),
               EXISTS (SELECT FROM subscriptions s JOIN stripe_subscriptions l
                       ON l.subscription = s.id AND l.stripe_customer <> %(id)s
                       WHERE s.customer = %(name)s)
               OR EXISTS (SELECT FROM stripe_subscriptions l JOIN subscriptions s
                          ON l.subscription = s.id AND s.customer <> %(name)s
                          WHERE l.stripe_customer = %(id)s)
        """,
        {"name": name, "currency": currency.upper(), "id": customer["id"]},
    )
    # Stripe's balance is what the customer owes; ours is in their favour.
    amount = ours + from_stripe(customer.get("balance") or 0, currency)
    if is_shared or not amount:
        return None
    note = "Balance adjusted in Stripe"
    return LedgerEntry(
        name, currency.upper(), "write_off", amount, session.now(), note=note, holder="stripe"
    )


def _recorded(session: Session, stripe_invoice: str) -> Any:
    stored = load_stored(session.connection, stripe_invoice)
    if stored is None or stored.invoice is None:
        refresh_invoice(session, stripe_invoice)
        stored = load_stored(session.connection, stripe_invoice)
    return stored if stored and stored.invoice else None


@reader
def _read_refund(payload: Json) -> _Refund:
    return _Refund(
        payload["id"],
        id_of(payload.get("payment_intent")),
        payload["amount"],
        payload["currency"],
        to_time(payload["created"]),
        payload["status"] in ("failed", "canceled"),
    )
