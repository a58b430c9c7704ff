"""Sending usage again after a void or an unanswered call. Only an operator may ask for it."""

from dataclasses import replace
from decimal import Decimal
from uuid import uuid4

from psycopg.rows import args_row
from pydantic import BaseModel

from onerater.core.activity import record_activity
from onerater.core.engine import Engine
from onerater.errors import NotFoundError, RefusedError
from onerater.rating.money import format_money
from onerater.stripe.client.session import Session, open_session
from onerater.stripe.findings.invoices import VOIDED_USAGE
from onerater.stripe.findings.refresh import review
from onerater.stripe.handover.corrections import credit_again
from onerater.stripe.invoices.credits import catch_up_credit_notes
from onerater.stripe.invoices.following import refresh_invoice, subscriptions_on
from onerater.stripe.payloads.fields import id_of
from onerater.stripe.payloads.invoices import StripeInvoice
from onerater.subscriptions.loading import lock_subscription
from onerater.usage.measurements import Measurement
from onerater.usage.store.measurements import MEASUREMENT_COLUMNS, store_measurements


class Reoffered(BaseModel):
    applied: bool
    invoice: str
    measurements: int
    amount: str
    currency: str


def reoffer_usage(engine: Engine, invoice: str) -> Reoffered:
    """`invoice` is a number or Stripe's id.

    The usage of a voided invoice or credit note goes out again, and so does a credit note on this
    invoice that Stripe never answered for.
    """
    with open_session(engine) as session:
        connection = session.connection
        row = connection.execute(
            "SELECT i.id, i.number, i.currency, s.id AS stripe_invoice, s.stripe_customer"
            " FROM invoices i JOIN stripe_invoices s ON s.invoice = coalesce(i.credits, i.id)"
            " WHERE (i.number = %(name)s AND i.issuer = 'stripe') OR i.stripe_id = %(name)s",
            {"name": invoice},
        ).fetchone()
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


def _catch_up_revisions(session: Session, invoice: StripeInvoice | None) -> None:
    """A revision that we have not heard of would carry the same usage."""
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
    cursor = connection.cursor(row_factory=args_row(Measurement)).execute(
        f"SELECT {MEASUREMENT_COLUMNS} FROM (SELECT m.* FROM {VOIDED_USAGE} AND i.id = %(id)s)"
        " voided ORDER BY part",
        {"id": invoice_id, "names": names},
    )
    for voided in cursor.fetchall():
        [(last_part,)] = connection.execute(
            "SELECT max(part) FROM measurements"
            " WHERE (subscription, period_start, meter) = (%s, %s, %s)",
            [voided.subscription, voided.period_start, voided.meter],
        )
        successor = replace(
            voided,
            id=uuid4(),
            part=last_part + 1,
            rated_at=session.now(),
            replaces=voided.id,
            stripe_item_id=None,
            invoiced_on=None,
        )
        store_measurements(connection, [successor])
        offered.append(successor)
    review(connection, session.now(), names)
    return offered
