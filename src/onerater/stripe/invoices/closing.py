"""Closing hand-overs: what landed on the invoice is known, and the rest may be freed."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from uuid import UUID

from onerater.core.db.pool import Connection
from onerater.stripe.client.session import Session
from onerater.stripe.payloads.fields import to_seconds
from onerater.stripe.payloads.invoices import StripeInvoice, read_lines
from onerater.stripe.payloads.tags import measurement_named_in, read_tag
from onerater.stripe.store import hand_over_reads, hand_overs, stripe_invoices
from onerater.usage.store.measurements import free_measurements

_ITEM_AGE_MARGIN = timedelta(days=1)
_STRAY_LOOK_INTERVAL = timedelta(hours=6)


def fetch_lines(session: Session, invoice: StripeInvoice) -> None:
    invoice.lines = read_lines(
        session.each("/v1/invoices/{id}/lines", invoice.id), invoice.currency
    )
    invoice.has_more_lines = False


def fetch_tags(session: Session, invoice: StripeInvoice) -> None:
    """Reads missing tags from the items: Stripe does not promise that a line shows them."""
    untagged = [line for line in invoice.lines if line.is_added and line.measurement is None]
    if not untagged:
        return
    items = {item["id"]: item for item in session.each("/v1/invoiceitems", invoice=invoice.id)}
    for line in untagged:
        # A revision may borrow the original's items.
        item = items.get(line.item) or session.find("/v1/invoiceitems/{id}", str(line.item)) or {}
        line.measurement = measurement_named_in(item.get("metadata"))
        line.tag = read_tag(item.get("metadata"))


def find_freeable(
    session: Session, stripe_invoice: str, stripe_customer: str, seen: set[UUID | None]
) -> list[UUID]:
    """Returns what was handed over but is neither `seen` nor on any of the customer's items."""
    lines = hand_over_reads.open_lines(session.connection, stripe_invoice)
    if not (missing := [line for line in lines if line.measurement not in seen]):
        return []
    existing = _search_items(session, stripe_customer, missing[0].invoice_created_at)
    return [id for id, item, _ in missing if existing.isdisjoint((id, item))]


def _search_items(session: Session, stripe_customer: str, drafted_at: datetime) -> set[object]:
    """Returns the ids of the customer's items since a draft, and the measurements they name."""
    # By Stripe's own clock: an item that the list misses would be billed again.
    since = to_seconds(drafted_at - _ITEM_AGE_MARGIN)
    existing: set[object] = set()
    for item in session.each("/v1/invoiceitems", customer=stripe_customer, created={"gte": since}):
        existing |= {item["id"], measurement_named_in(item.get("metadata"))}
    return existing - {None}


def close_hand_overs(session: Session, stripe_invoice: str, freeable: Sequence[UUID]) -> None:
    """Frees `freeable` and closes what is settled, in the transaction that ends the draft."""
    connection, now = session.connection, session.now()
    free_lines(connection, stripe_invoice, freeable)
    hand_overs.close_settled(connection, stripe_invoice, now)
    # A stray item may yet be deleted, or land on another invoice.
    stripe_invoices.mark_settled(connection, stripe_invoice, now, now + _STRAY_LOOK_INTERVAL)


def free_lines(connection: Connection, stripe_invoice: str, measurements: Sequence[UUID]) -> None:
    """Frees measurements for a later invoice. Nothing else may clear `stripe_item_id`."""
    if measurements:
        freed = hand_overs.free_lines(connection, stripe_invoice, measurements)
        free_measurements(connection, freed)
