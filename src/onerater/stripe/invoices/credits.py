"""Stripe's credit notes, refunds and customer balances."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.rows import fetch_one
from onerater.invoices.store.invoice_lines import subscriptions_on
from onerater.invoices.store.invoices import (
    load_invoices,
    status_of_stripe_document,
    void_stripe_credit_note,
)
from onerater.ledger.entries import post_entries
from onerater.ledger.store.ledger_entries import LedgerEntry
from onerater.rating.money import from_stripe
from onerater.stripe.client.gateway import Json, NotPermittedError, StripeRefusedError
from onerater.stripe.client.session import Session
from onerater.stripe.findings.refresh import review
from onerater.stripe.invoices.following import refresh_invoice
from onerater.stripe.invoices.ledger import mirror_invoice
from onerater.stripe.invoices.note_recording import record_credit_note
from onerater.stripe.invoices.payments import invoice_paid_by, payer_of
from onerater.stripe.invoices.taxes import EXEMPTIONS, fetch_taxes
from onerater.stripe.payloads.fields import id_of, optional_time, reader, to_time
from onerater.stripe.payloads.invoices import read_credit_line, read_credit_note
from onerater.stripe.store import stripe_invoices, stripe_refunds
from onerater.stripe.store.stripe_invoices import StoredInvoice
from onerater.stripe.store.stripe_refunds import StoredRefund
from onerater.stripe.subscriptions.customers import customer_known_as


class _Refund(NamedTuple):
    id: str
    payment_intent: str | None
    minor_units: int
    currency: str
    created: datetime
    has_failed: bool


class _Balance(NamedTuple):
    balance: Decimal
    is_shared: bool


def apply_credit_note(session: Session, payload: Json) -> None:
    connection, note = session.connection, read_credit_note(payload)
    with session.customer_lock(note.customer):
        status = status_of_stripe_document(connection, note.id)
        if status and (status == "void" or not note.is_void):
            return
        invoice = _stored(session, note.invoice)
        if invoice is None or invoice.invoice is None:
            return
        if not note.is_complete:
            note = read_credit_note(session.get("/v1/credit_notes/{id}", note.id))
        if note.payload["lines"]["has_more"]:
            all_lines = session.each("/v1/credit_notes/{id}/lines", note.id)
            note = replace(note, lines=[read_credit_line(x, note.currency) for x in all_lines])
        [credited] = load_invoices(connection, [invoice.invoice])
        is_exempt = credited.tax_category in EXEMPTIONS.values()
        taxed = fetch_taxes(session, note.lines, credited.tax_category if is_exempt else None)
        with connection.transaction():
            if status is None:
                record_credit_note(
                    connection, note, taxed, credited, invoice.subscription, session.now()
                )
                when = dict.fromkeys(("credit_note", "refund", "write_off"), note.created)
                mirror_invoice(connection, session.engine, note.invoice, when)
            if note.is_void:
                void_stripe_credit_note(connection, note.id)
                voided_at = optional_time(note.payload.get("voided_at"))
                mirror_invoice(connection, session.engine, note.invoice, {"credit_note": voided_at})
            review(connection, session.now(), subscriptions_on(connection, invoice.invoice))
        session.changes += 1


def catch_up_credit_notes(session: Session, **which: str) -> None:
    """Applies every credit note of one `invoice` or `customer`."""
    for payload in reversed(list(session.each("/v1/credit_notes", **which))):
        apply_credit_note(session, payload)


def find_forgotten_corrections(session: Session, stripe_customer: str) -> None:
    """Applies credit notes that a restore made us forget. Usage does not wait for this list."""
    with suppress(NotPermittedError, StripeRefusedError):
        catch_up_credit_notes(session, customer=stripe_customer)


def apply_refund(session: Session, payload: Json) -> None:
    connection, refund = session.connection, _read_refund(payload)
    stored = stripe_refunds.find(connection, refund.id)
    if stored and (stored.has_failed or not refund.has_failed):
        return
    stripe_invoice = (
        stored.stripe_invoice if stored else invoice_paid_by(session, refund.payment_intent)
    )
    with session.customer_lock(payer_of(session, stripe_invoice) or refund.id):
        invoice = _stored(session, stripe_invoice) if stripe_invoice else None
        with connection.transaction():
            amount = from_stripe(refund.minor_units, refund.currency)
            stripe_refunds.save(
                connection, StoredRefund(refund.id, stripe_invoice, amount, refund.has_failed)
            )
            if invoice and invoice.invoice:
                at = None if refund.has_failed else refund.created
                mirror_invoice(
                    connection, session.engine, invoice.id, {"refund": at, "write_off": at}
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
    ours, is_shared = fetch_one(
        session.connection,
        _Balance,
        """
        SELECT (SELECT coalesce(sum(balance), 0) FROM customer_credits
                WHERE (customer, currency, holder) = (%(name)s, %(currency)s, 'stripe'))
               AS balance,
               EXISTS (SELECT FROM subscriptions s JOIN stripe_subscriptions l
                       ON l.subscription = s.id AND l.stripe_customer <> %(id)s
                       WHERE s.customer = %(name)s)
               OR EXISTS (SELECT FROM stripe_subscriptions l JOIN subscriptions s
                          ON l.subscription = s.id AND s.customer <> %(name)s
                          WHERE l.stripe_customer = %(id)s) AS is_shared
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


def _stored(session: Session, stripe_invoice: str) -> StoredInvoice | None:
    """Returns the stored invoice, after reading it from Stripe if we have no copy of it yet."""
    stored = stripe_invoices.find(session.connection, stripe_invoice)
    if stored is None or stored.invoice is None:
        refresh_invoice(session, stripe_invoice)
        stored = stripe_invoices.find(session.connection, stripe_invoice)
    return stored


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
