"""The webhook endpoint, as it is registered in Stripe."""

from typing import Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, Field

from onerater.core.activity import record_activity
from onerater.core.engine import Engine
from onerater.errors import InvalidInputError
from onerater.stripe.client.gateway import API_VERSION, Json
from onerater.stripe.client.session import Session, open_session
from onerater.stripe_sync.events import EVENT_TYPES

PATH = "/webhooks/stripe"

_ENDPOINTS = "/v1/webhook_endpoints"


class Registration(BaseModel):
    id: str
    url: str
    outcome: Literal["created", "updated", "unchanged"]
    api_version: str
    events: list[str]
    secret: str | None = Field(repr=False, description="Stripe tells it only on creation.")
    superseded: list[str] = Field(description="Endpoints at this URL on another API version.")


def register_endpoint(engine: Engine, address: str) -> Registration:
    """Creates or mends our endpoint. One on another API version gets a successor."""
    url, events = _endpoint_url(address), sorted(EVENT_TYPES)
    with open_session(engine) as session:
        at_url = [endpoint for endpoint in our_endpoints(session) if endpoint["url"] == url]
        endpoint = next((e for e in at_url if e["api_version"] == API_VERSION), None)
        outcome: Literal["created", "updated", "unchanged"] = "unchanged"
        if endpoint is None:
            outcome, settings = "created", {"api_version": API_VERSION, "description": "onerater"}
            endpoint = session.post(_ENDPOINTS, url=url, enabled_events=events, **settings)
        elif endpoint["status"] != "enabled" or sorted(endpoint["enabled_events"]) != events:
            outcome, path = "updated", f"{_ENDPOINTS}/{{id}}"
            session.post(path, endpoint["id"], enabled_events=events, disabled=False)
        if outcome != "unchanged":
            action = f"webhook endpoint {outcome}"
            record_activity(session.connection, engine, action, "stripe", id=endpoint["id"])
    return Registration(
        id=endpoint["id"],
        url=url,
        outcome=outcome,
        api_version=API_VERSION,
        events=events,
        secret=endpoint.get("secret"),
        superseded=[other["id"] for other in at_url if other["id"] != endpoint["id"]],
    )


def our_endpoints(session: Session) -> list[Json]:
    return [e for e in session.each(_ENDPOINTS) if urlsplit(e["url"]).path.endswith(PATH)]


def missing_events(endpoint: Json) -> list[str]:
    enabled = endpoint["enabled_events"]
    return [] if "*" in enabled else sorted(set(EVENT_TYPES).difference(enabled))


def _endpoint_url(address: str) -> str:
    try:
        parts = urlsplit(address.strip())
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise InvalidInputError(
            "Give the address at which Stripe reaches this server, such as "
            "https://billing.example.com"
        )
    return parts._replace(path=parts.path.rstrip("/").removesuffix(PATH) + PATH).geturl()
