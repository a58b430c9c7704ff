"""The work that each of Stripe's events calls for. Any of it may be done twice, or out of order."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from onerater.catalog.pricebook import load_price_book
from onerater.moves.in_stripe.cards import refresh_checkout
from onerater.stripe.client.gateway import Json
from onerater.stripe.client.session import Session
from onerater.stripe.handover.renewals import offer_usage
from onerater.stripe.invoices.credits import apply_credit_note, apply_refund
from onerater.stripe.invoices.disputes import DISPUTE_EVENTS, apply_dispute
from onerater.stripe.invoices.following import apply_invoice, note_deleted, refresh_invoice
from onerater.stripe.payloads.fields import dig, reader, to_time
from onerater.stripe.payloads.invoices import read_invoice
from onerater.stripe.payloads.subscriptions import read_subscription
from onerater.stripe.store import stripe_invoices, stripe_progress, stripe_subscriptions
from onerater.stripe.store.rater_moves import make_move_due
from onerater.stripe.store.stripe_progress import note_connection
from onerater.stripe.store.stripe_sightings import store_sightings
from onerater.stripe.store.stripe_subscriptions import load_link
from onerater.stripe.subscriptions.following import (
    is_of_interest,
    note_sightings,
    refresh_subscription,
)
from onerater.stripe.subscriptions.reaching_back import own_ended_period, reach_back
from onerater.stripe.subscriptions.sightings import SECOND, event_sightings


class Event(NamedTuple):
    id: str
    type: str
    is_live: bool
    object_id: str | None
    payload: Json

    @property
    def is_thin(self) -> bool:
        return self.payload.get("object") == "v2.core.event"


@reader
def read_event(payload: Json) -> Event:
    if not (isinstance(payload["id"], str) and isinstance(payload["type"], str)):
        raise TypeError("its id and type must be text")
    return Event(
        payload["id"],
        payload["type"].removeprefix("v1."),
        bool(payload.get("livemode")),
        dig(payload, "data", "object", "id") or dig(payload, "related_object", "id"),
        payload,
    )


def is_of_our_account(session: Session, event: Event) -> bool:
    """Says whether an organisation's event is of the account whose objects our key finds."""
    connection, context = session.connection, event.payload.get("context")
    if not context or stripe_progress.load(connection).own_context == str(context):
        return True
    if event.type == "invoice.deleted":
        return stripe_invoices.find(connection, str(event.object_id)) is not None
    if session.find(_HANDLERS[event.type][0], str(event.object_id)) is None:
        return False
    stripe_progress.note_own_context(connection, str(context))
    return True


def handle_event(session: Session, event: Event) -> None:
    path, handle = _HANDLERS[event.type]
    if not event.is_thin:
        handle(session, event, _snapshot_in(event.payload))
    elif event.type == "invoice.deleted":
        _on_invoice_deleted(session, event, {})
    elif payload := session.find(path, str(event.object_id)):
        handle(session, event, payload)


def sight_subscription(session: Session, event: Event) -> None:
    """Stores what an event from Stripe's list says of the past, and does nothing else."""
    book, remote = (
        load_price_book(session.connection),
        read_subscription(_snapshot_in(event.payload)),
    )
    previous = dig(event.payload, "data", "previous_attributes")
    sightings = event_sightings(book, remote, to_time(event.payload["created"]), previous)
    with session.customer_lock(remote.customer):
        note_sightings(session, book, remote.id, sightings)


@reader
def _snapshot_in(event: Json) -> Json:
    to_time(event["created"])
    return dict(event["data"]["object"])


def _on_subscription(session: Session, event: Event, payload: Json) -> None:
    connection, remote = session.connection, read_subscription(payload)
    book, is_creation = load_price_book(connection), event.type == "customer.subscription.created"
    shown_at = remote.created if is_creation else remote.ended_at or _time_of(session, event)
    with session.customer_lock(remote.customer):
        if load_link(connection, remote.id) is None:
            if not is_of_interest(connection, book, remote):
                return
            note_connection(connection, session.now() if remote.test_clock else shown_at)
        previous = dig(event.payload, "data", "previous_attributes")
        sightings = event_sightings(book, remote, _time_of(session, event), previous)
        # If it shows what we have, any later change has an event of its own still to come.
        if stripe_subscriptions.confirm_snapshot(connection, remote):
            note_sightings(session, book, remote.id, sightings)
            if remote.move:
                # What we keep of it does not show its coupons, which the move carries.
                make_move_due(connection, remote.name, session.now())
        else:
            store_sightings(connection, remote.id, sightings)
            refresh_subscription(session, remote.id)
        period = remote.main_item(book).period
        reach_back(session, remote.id, max(period.start, min(shown_at, period.end - SECOND)))


def _on_invoice(session: Session, event: Event, payload: Json) -> None:
    invoice, connection = read_invoice(payload), session.connection
    if invoice.status == "draft" and event.type == "invoice.updated":
        return
    if event.type == "invoice.created":
        note_connection(connection, _time_of(session, event))
    with session.customer_lock(invoice.customer):
        if event.type == "invoice.finalization_failed":
            refresh_invoice(session, invoice.id)
        else:
            apply_invoice(session, invoice, is_fresh=False)
        if invoice.status == "draft" and invoice.purpose == "renewal":
            own_ended_period(session, invoice)
            offer_usage(session, invoice.id)


def _on_invoice_deleted(session: Session, event: Event, payload: Json) -> None:
    if stored := stripe_invoices.find(session.connection, str(event.object_id)):
        with session.customer_lock(stored.stripe_customer):
            note_deleted(session, stored.id)


def _on_credit_note(session: Session, event: Event, payload: Json) -> None:
    apply_credit_note(session, payload)


def _on_refund(session: Session, event: Event, payload: Json) -> None:
    apply_refund(session, payload)


def _on_dispute(session: Session, event: Event, payload: Json) -> None:
    apply_dispute(session, payload)


def _on_checkout(session: Session, event: Event, payload: Json) -> None:
    refresh_checkout(session, str(event.object_id))


def _time_of(session: Session, event: Event) -> datetime:
    return session.now() if event.is_thin else to_time(event.payload["created"])


SUBSCRIPTION_EVENTS = [
    f"customer.subscription.{verb}"
    for verb in ("created", "updated", "deleted", "paused", "resumed")
]
_INVOICE_EVENTS = [
    f"invoice.{verb}"
    for verb in (
        *("created", "updated", "finalized", "finalization_failed", "paid", "payment_succeeded"),
        *("payment_failed", "voided", "marked_uncollectible"),
    )
]
CARD_EVENT = "checkout.session.completed"

_HANDLERS: dict[str, tuple[str, Callable[[Session, Event, Json], None]]] = {
    **dict.fromkeys(SUBSCRIPTION_EVENTS, ("/v1/subscriptions/{id}", _on_subscription)),
    **dict.fromkeys(_INVOICE_EVENTS, ("/v1/invoices/{id}", _on_invoice)),
    "invoice.deleted": ("/v1/invoices/{id}", _on_invoice_deleted),
    **dict.fromkeys(
        ("credit_note.created", "credit_note.voided"), ("/v1/credit_notes/{id}", _on_credit_note)
    ),
    **dict.fromkeys(
        ("refund.created", "refund.updated", "refund.failed"), ("/v1/refunds/{id}", _on_refund)
    ),
    **dict.fromkeys(DISPUTE_EVENTS, ("/v1/disputes/{id}", _on_dispute)),
    CARD_EVENT: ("/v1/checkout/sessions/{id}", _on_checkout),
}

# What a webhook endpoint should be sent.
EVENT_TYPES = tuple(_HANDLERS)
