"""Invoicing early on a subscription that Stripe bills, through a usage-only invoice.

The measurements are committed first. From then on the worker owes the invoice, whatever fails.
"""

from contextlib import suppress

from psycopg import Rollback

from onerater.catalog.pricebook import load_price_book
from onerater.core.engine import Engine
from onerater.errors import RefusedError, UnavailableError
from onerater.stripe.client.session import Session, open_session
from onerater.stripe.handover.renewals import obstacle_to, prepare_to_rate, rate_usage
from onerater.stripe.handover.usage_invoices import catch_up_before_rating, raise_usage_invoice
from onerater.stripe.invoices.unknown import is_blocked_by_an_invoice
from onerater.stripe.store.stripe_subscriptions import Link, load_link, set_overflow
from onerater.subscriptions.loading import lock_subscription
from onerater.subscriptions.model import Subscription
from onerater.usage.early.running import (
    note_invoiced,
    reaches_threshold,
    refuse_other_amount,
    running_period,
    watermark_to_bill,
)
from onerater.usage.measurements import Measurement
from onerater.usage.store.measurements import uninvoiced_measurements


def invoice_in_stripe(
    engine: Engine, known: Subscription, *, at_threshold: bool
) -> list[Measurement]:
    """Returns the measurements that are committed to a usage-only invoice."""
    with open_session(engine) as session:
        link = load_link(session.connection, known.stripe_sub_id)
        assert link, "a subscription that Stripe bills has its link"
        with session.customer_lock(link.remote.customer):
            if not engine.is_preview:
                link, _ = catch_up_before_rating(session, link)
            billed = _commit(session, link, at_threshold)
            if billed and not engine.is_preview:
                with suppress(UnavailableError):
                    raise_usage_invoice(session, link.remote.id)
    return billed


def _commit(session: Session, link: Link, at_threshold: bool) -> list[Measurement]:
    connection, engine = session.connection, session.engine
    watermark = watermark_to_bill(engine, prepare_to_rate(session, link))
    with connection.transaction():
        s = lock_subscription(connection, link.subscription)
        if s.stripe_sub_id != link.remote.id:
            raise RefusedError(f"{s.id!r} has just left {link.remote.id}; try again.")
        running = running_period(s, load_price_book(connection), engine.effective_at())
        if reason := _reason_to_wait(session, link):
            raise RefusedError(f"The usage of {s.id!r} cannot be invoiced early. {reason}")
        earlier = {m.id for m in uninvoiced_measurements(connection, [s.id])}
        billed = rate_usage(session, s, watermark, running)
        refuse_other_amount(engine, s, billed)
        if obstacle := obstacle_to(billed, link, link.remote.currency, is_inclusive=False):
            raise RefusedError(f"The usage of {s.id!r} cannot be invoiced early. {obstacle}")
        fresh = [m for m in billed if m.id not in earlier]
        if not billed or (at_threshold and not reaches_threshold(s, fresh)):
            raise Rollback
        set_overflow(connection, link.remote.id, True)
        note_invoiced(connection, engine, s, billed, at_threshold=at_threshold)
        return billed
    return []


def _reason_to_wait(session: Session, link: Link) -> str | None:
    if link.blocked_reason:
        return f"Its periods are not certain: {link.blocked_reason}."
    if is_blocked_by_an_invoice(session, link.subscription):
        return "One of its Stripe invoices needs a person first; see the findings."
    return "It is unpaid in Stripe." if link.remote.status == "unpaid" else None
