"""Stripe's webhooks: verify, claim, work, release. Success is answered only for durable work."""

import json
import logging
from datetime import datetime
from typing import NamedTuple

import psycopg
from pydantic import BaseModel

from onerater.core.db.locks import LockFamily
from onerater.core.engine import Engine
from onerater.core.paging import Page
from onerater.errors import InvalidInputError, UnavailableError
from onerater.stripe.client.gateway import (
    KeyRefusedError,
    StripeRefusedError,
    is_configured,
    is_live,
)
from onerater.stripe.client.session import BusyError, Session, open_session
from onerater.stripe.client.signatures import is_signed
from onerater.stripe.findings.refresh import report_unusable
from onerater.stripe.findings.webhooks import report_failure, review_webhooks
from onerater.stripe.store import stripe_webhooks
from onerater.stripe.store.stripe_webhooks import WebhookState
from onerater.stripe_sync.events import (
    CARD_EVENT,
    EVENT_TYPES,
    Event,
    handle_event,
    is_of_our_account,
    read_event,
)

TOLERANCE_SECONDS = 300
CARD_COLLECTED = "A card may be waiting for its move."


_log = logging.getLogger(__name__)


class WebhookReply(NamedTuple):
    status: int
    detail: str


class WebhookView(BaseModel):
    id: str
    type: str
    object_id: str | None
    state: WebhookState
    detail: str
    attempts: int
    received_at: datetime


def receive_webhook(engine: Engine, body: bytes, signature: str | None) -> WebhookReply:
    try:
        event = _verified_event(engine, body, signature)
    except InvalidInputError as error:
        return WebhookReply(400, str(error))
    try:
        with (
            open_session(engine) as session,
            session.lock(LockFamily.STRIPE_EVENT, event.id, wait=False),
        ):
            return _work(session, event)
    except BusyError:
        return WebhookReply(409, "This event is being worked on; send it again later.")
    except UnavailableError as error:
        return WebhookReply(503, str(error))
    except (psycopg.OperationalError, psycopg.InterfaceError) as error:
        _log.warning("The database failed during %s: %s", event.id, str(error).partition("\n")[0])
        return WebhookReply(503, "The database is unavailable; send it again later.")


def list_webhooks(
    engine: Engine,
    *,
    state: WebhookState | None = None,
    after: str | None = None,
    limit: int = 100,
) -> Page[WebhookView]:
    """Lists the events that Stripe has sent, newest first."""
    if after is not None and not (after.isdecimal() and len(after) <= 18):
        raise InvalidInputError("after must be the `next` of the page before.")
    with engine.db.connection() as connection:
        rows = stripe_webhooks.newest(connection, state, int(after) if after else None, limit + 1)
    items = [WebhookView(**row._asdict()) for row in rows[:limit]]
    return Page[WebhookView](items=items, next=str(rows[-2].seq) if len(rows) > limit else None)


def _verified_event(engine: Engine, body: bytes, signature: str | None) -> Event:
    secrets = engine.settings.stripe_webhook_secrets
    if not (secrets and is_configured(engine.settings)):
        raise InvalidInputError(
            "Stripe is not set up: set ONERATER_STRIPE_API_KEY and ONERATER_STRIPE_WEBHOOK_SECRET."
        )
    if not (signature and any(is_signed(body, signature, secret) for secret in secrets)):
        raise InvalidInputError(
            "The signature matches no secret in ONERATER_STRIPE_WEBHOOK_SECRET."
        )
    # The SDK's own check would read the wall clock, not ours.
    signed_at = next(part.split("=")[1] for part in signature.split(",") if part.startswith("t="))
    if int(signed_at) < engine.now().timestamp() - TOLERANCE_SECONDS:
        raise InvalidInputError(
            "The signature is over five minutes old; check the database's clock."
        )
    try:
        payload = json.loads(body)
    except ValueError:
        payload = None
    if not isinstance(payload, dict):
        raise InvalidInputError("The body is not a JSON object.")
    return read_event(payload)


def _work(session: Session, event: Event) -> WebhookReply:
    """Handles a claimed event, unless that was done before, and stores the outcome."""
    earlier = stripe_webhooks.find(session.connection, event.id)
    if earlier and earlier.state in ("done", "ignored"):
        return WebhookReply(200, earlier.detail)
    if event.payload.get("account"):
        return _conclude(session, event, "ignored", 200, "It is of a connected account.")
    if event.type not in EVENT_TYPES:
        return _conclude(session, event, "ignored", 200, "This type of event needs no work.")
    if event.is_live != is_live(session.engine.settings):
        mode = "live" if event.is_live else "test"
        cause = f"Events arrive from Stripe's {mode} mode, which is not the API key's."
        report_unusable(session.connection, session.now(), "livemode", cause)
        return _conclude(session, event, "ignored", 200, cause)
    try:
        if not is_of_our_account(session, event):
            return _conclude(session, event, "ignored", 200, "It is of another account.")
        handle_event(session, event)
    except KeyRefusedError as error:
        # It has its finding. Refusing would only delay the customer's invoice for three days.
        return _conclude(session, event, "unusable", 200, str(error))
    except UnavailableError as error:
        return _conclude(session, event, "failed", 503, str(error))
    except (InvalidInputError, StripeRefusedError) as error:
        # Retrying cannot cure it, and refusing would delay the customer's invoice for three days.
        _log.error("Could not use %s: %s", event.id, error)
        subject = f"webhook:{event.object_id or event.id}"
        report_unusable(session.connection, session.now(), subject, str(error))
        return _conclude(session, event, "unusable", 200, str(error))
    except Exception as error:
        if session.connection.closed:
            raise
        _log.exception("Could not handle %s", event.id)
        return _conclude(session, event, "failed", 500, f"{type(error).__name__}; see the log.")
    detail = CARD_COLLECTED if event.type == CARD_EVENT else "Done."
    return _conclude(session, event, "done", 200, detail)


def _conclude(
    session: Session, event: Event, state: WebhookState, status: int, detail: str
) -> WebhookReply:
    attempts = stripe_webhooks.record_attempt(
        session.connection, event.id, event.type, event.object_id, state, detail, session.now()
    )
    if state == "failed":
        report_failure(session.connection, session.now(), event.type, detail)
    elif attempts > 1:
        review_webhooks(session.connection, session.now())
    return WebhookReply(status, detail)
