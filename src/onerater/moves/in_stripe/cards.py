"""Collecting a card with Stripe Checkout, which subscribes to nothing."""

from datetime import datetime, timedelta

from onerater.core.activity import record_activity
from onerater.stripe.client.gateway import Json
from onerater.stripe.client.session import Session
from onerater.stripe.payloads.fields import dig, id_of, to_time
from onerater.stripe.payloads.subscriptions import SUBSCRIPTION_KEY
from onerater.stripe.store.card_collections import (
    CollectionState,
    StoredCollection,
    find_collection,
    insert_collection,
    update_open_collection,
)
from onerater.subscriptions.model import Subscription

_LOOK_INTERVAL = timedelta(minutes=30)


def open_checkout(
    session: Session,
    subscription: Subscription,
    stripe_customer: str,
    request: Json,
    accepted: dict[str, str],
    return_url: str,
) -> tuple[str, datetime]:
    """Creates a Checkout link that asks for a card, and returns it with its expiry."""
    connection = session.connection
    checkout = session.post(
        "/v1/checkout/sessions",
        mode="setup",
        customer=stripe_customer,
        currency=subscription.currency.lower(),
        success_url=return_url,
        metadata={SUBSCRIPTION_KEY: subscription.id},
    )
    with connection.transaction():
        collection = StoredCollection(
            checkout["id"], subscription.id, stripe_customer, request, accepted
        )
        insert_collection(connection, collection, session.now() + _LOOK_INTERVAL)
        subject = f"subscription:{subscription.id}"
        record_activity(connection, session.engine, "card asked for", subject)
    return checkout["url"], to_time(checkout["expires_at"])


def refresh_checkout(session: Session, checkout_id: str) -> bool:
    """Reads a Checkout afresh, and returns whether a card now waits for its move to begin."""
    connection, now = session.connection, session.now()
    row = find_collection(connection, checkout_id)
    if row is None or row.state != "open":
        return row is not None and row.state == "collected"
    checkout: Json = session.get(
        "/v1/checkout/sessions/{id}", checkout_id, expand=["setup_intent.latest_attempt"]
    )
    setup = checkout.get("setup_intent")
    state: CollectionState = "open"
    if checkout["status"] == "complete" and dig(setup, "status") == "succeeded":
        state = "collected"
    elif checkout["status"] == "expired" or dig(setup, "status") == "canceled":
        state = "closed"
    look_at = now + _LOOK_INTERVAL if state == "open" else now
    update_open_collection(connection, checkout_id, state, reusable_method(setup), look_at)
    return state == "collected"


def reusable_method(setup: Json | None) -> str | None:
    """Returns what later invoices can be charged to: iDEAL and the like leave a SEPA mandate."""
    details = dig(setup, "latest_attempt", "payment_method_details")
    mandate = dig(details, dig(details, "type"), "generated_sepa_debit")
    method: str | None = id_of(mandate or dig(setup, "payment_method"))
    return method
