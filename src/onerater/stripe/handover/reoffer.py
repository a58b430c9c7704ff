"""Sending usage again after a void or an unanswered call. Only an operator may ask for it."""

from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple
from uuid import uuid4

from pydantic import BaseModel

from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, find_one
from onerater.core.engine import Engine
from onerater.errors import NotFoundError, RefusedError
from onerater.invoices.store.invoice_lines import subscriptions_on
from onerater.rating.money import format_money
from onerater.stripe.client.session import Session, open_session
from onerater.stripe.findings.invoices import VOIDED_USAGE
from onerater.stripe.findings.refresh import review
from onerater.stripe.handover.corrections import credit_again
from onerater.stripe.invoices.credits import catch_up_credit_notes
from onerater.stripe.invoices.following import refresh_invoice
from onerater.stripe.payloads.fields import id_of
from onerater.stripe.payloads.invoices import StripeInvoice
from onerater.subscriptions.loading import lock_subscription
from onerater.usage.measurements import Measurement
from onerater.usage.store.measurements import MEASUREMENT_COLUMNS, last_part, store_measurements


class Reoffered(BaseModel):
    applied: bool
    invoice: str
    measurements: int
    amount: str
    currency: str


class _Document(NamedTuple):
    id: int
    number: str
    currency: str
    # Of a credit note, the invoice that it credits.
    stripe_invoice: str
    stripe_customer: str


def reoffer_usage(engine: Engine, invoice: str) -> Reoffered:
    """Sends the usage of a voided invoice or credit note again, given its number or Stripe's id.

    It also sends again a credit note on this invoice that Stripe never answered for.
    """
    with open_session(engine) as session:
        connection = session.connection
        row = _find_document(connection, invoice)
        if row is None:
            raise NotFoundError(f"There is no Stripe invoice {invoice!r}.")
        with session.customer_lock(row.stripe_customer):
            _catch_up_revisions(session, refresh_invoice(session, row.stripe_invoice))
            catch_up_credit_notes(session, invoice=row.stripe_invoice)
            with connection.transaction():
                amounts = [m.line_amount for m in _replace_measurements(session, row.id)]
                if not (amounts := amounts or credit_again(session, row.stripe_invoice)):
                    raise RefusedError(
                        f"{row.number} is not void, or its usage is on a revision or was offered "
                        "again already."
                    )
                record_activity(connection, engine, "usage offered again", f"invoice:{row.number}")
    return Reoffered(
        applied=not engine.is_preview,
        invoice=row.number,
        measurements=len(amounts),
        amount=format_money(sum(amounts, Decimal(0)), row.currency),
        currency=row.currency,
    )


def _find_document(connection: Connection, name: str) -> _Document | None:
    query = """
        SELECT i.id, i.number, i.currency, s.id AS stripe_invoice, s.stripe_customer
        FROM invoices i JOIN stripe_invoices s ON s.invoice = coalesce(i.credits, i.id)
        WHERE (i.number = %(name)s AND i.issuer = 'stripe') OR i.stripe_id = %(name)s
    """
    return find_one(connection, _Document, query, {"name": name})


def _catch_up_revisions(session: Session, invoice: StripeInvoice | None) -> None:
    """Reads the invoice's revisions: one that we have not heard of would carry the same usage."""
    while invoice and (revision := id_of(invoice.payload.get("latest_revision"))):
        invoice = refresh_invoice(session, revision)
        if invoice and invoice.status == "draft":
            raise RefusedError(
                f"Its revision {revision} is a draft: finalise or delete that first."
            )


def _replace_measurements(session: Session, invoice_id: int) -> list[Measurement]:
    connection, offered = session.connection, []
    names = sorted(set(subscriptions_on(connection, invoice_id)))
    for name in names:
        lock_subscription(connection, name)
    query = f"""
        SELECT {MEASUREMENT_COLUMNS} FROM (SELECT m.* FROM {VOIDED_USAGE} AND i.id = %(id)s) voided
        ORDER BY part
    """
    for voided in fetch_all(connection, Measurement, query, {"id": invoice_id, "names": names}):
        successor = replace(
            voided,
            id=uuid4(),
            part=last_part(connection, voided.subscription, voided.period_start, voided.strand) + 1,
            rated_at=session.now(),
            replaces=voided.id,
            stripe_item_id=None,
            invoiced_on=None,
        )
        store_measurements(connection, [successor])
        offered.append(successor)
    review(connection, session.now(), names)
    return offered
