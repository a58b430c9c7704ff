"""Collecting a card with Stripe Checkout, which subscribes to nothing."""

import json
from datetime import datetime, timedelta

from onerater.core.activity import record_activity
from onerater.stripe.client.gateway import Json
from onerater.stripe.client.session import Session
from onerater.stripe.payloads.fields import dig, id_of, to_time
from onerater.stripe.payloads.subscriptions import SUBSCRIPTION_KEY
from onerater.subscriptions.model import Subscription

_LOOK_INTERVAL = timedelta(minutes=30)


def open_checkout(
    session: Session,
    subscription: Subscription,
    stripe_customer: str,
    request_json: str,
    accepted: dict[str, str],
    return_url: str,
) -> tuple[str, datetime]:
    """The link, and when it expires."""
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
        connection.execute(
            "INSERT INTO card_collections (id, subscription, stripe_customer, request, accepted,"
            " state, look_at) VALUES (%s, %s, %s, %s, %s, 'open', %s)",
            [
                checkout["id"],
                subscription.id,
                stripe_customer,
                request_json,
                json.dumps(accepted),
                session.now() + _LOOK_INTERVAL,
            ],
        )
        subject = f"subscription:{subscription.id}"
        record_activity(connection, session.engine, "card asked for", subject)
    return checkout["url"], to_time(checkout["expires_at"])


def refresh_checkout(session: Session, checkout_id: str) -> bool:
    """Returns whether a card is now waiting for its move to begin."""
    connection, now = session.connection, session.now()
    row = connection.execute(
        "SELECT state FROM card_collections WHERE id = %s", [checkout_id]
    ).fetchone()
    if row is None or row.state != "open":
        return row is not None and row.state == "collected"
    checkout: Json = session.get(
        "/v1/checkout/sessions/{id}", checkout_id, expand=["setup_intent.latest_attempt"]
    )
    setup, state = checkout.get("setup_intent"), "open"
    if checkout["status"] == "complete" and dig(setup, "status") == "succeeded":
        state = "collected"
    elif checkout["status"] == "expired" or dig(setup, "status") == "canceled":
        state = "closed"
    connection.execute(
        "UPDATE card_collections SET state = %s, payment_method = %s, look_at = %s"
        " WHERE id = %s AND state = 'open'",
        [
            state,
            reusable_method(setup),
            now + _LOOK_INTERVAL if state == "open" else now,
            checkout_id,
        ],
    )
    return state == "collected"


def reusable_method(setup: Json | None) -> str | None:
    """iDEAL and the like can pay only once, and leave a SEPA mandate for later payments."""
    details = dig(setup, "latest_attempt", "payment_method_details")
    mandate = dig(details, dig(details, "type"), "generated_sepa_debit")
    method: str | None = id_of(mandate or dig(setup, "payment_method"))
    return method
