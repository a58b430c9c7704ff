"""The account, its webhook endpoints and its events."""

from fnmatch import fnmatchcase

import httpx

from ..common_shapes import plain_shape
from ..errors import Refusal
from ..records import Event, Json, Plain
from ..routing import PAGING, Call, Page, deletable, listable, page, retrievable, route, set_fields
from ..timeline import DAY
from ..webhooks import secret_of
from ..world import ACCOUNT_COUNTRY, ACCOUNT_CURRENCY

EVENT_LIFETIME_SECONDS = 30 * DAY
EVENT_TYPES_MAX = 20


@route("GET /v1/account")
def retrieve_account(call: Call) -> Json:
    return {
        "id": call.world.account_id,
        "object": "account",
        "business_profile": {"name": "Simulated account"},
        "charges_enabled": True,
        "country": ACCOUNT_COUNTRY,
        "default_currency": ACCOUNT_CURRENCY,
        "details_submitted": True,
        "email": None,
        "settings": {"dashboard": {"display_name": "Simulated account", "timezone": "Etc/UTC"}},
        "type": "standard",
    }


retrievable("/v1/webhook_endpoints", "webhook_endpoint")
listable("/v1/webhook_endpoints", "webhook_endpoint")
deletable("/v1/webhook_endpoints", "webhook_endpoint")


@route("POST /v1/webhook_endpoints", "url! enabled_events![] api_version description metadata")
def create_endpoint(call: Call) -> Json:
    _check_url(call.params["url"])
    defaults: Json = {"api_version": None, "application": None, "description": None, "metadata": {}}
    endpoint = call.world.add_plain("webhook_endpoint", "we", defaults | {"status": "enabled"})
    set_fields(endpoint, call.params, call.params)
    return plain_shape(endpoint) | {"secret": secret_of(endpoint)}


@route("POST /v1/webhook_endpoints/{id}", "url enabled_events[] description disabled metadata")
def update_endpoint(call: Call) -> Plain:
    endpoint, params = call.world.plain("webhook_endpoint", call.id), call.params
    _check_url(params.get("url", endpoint["url"]) or "")
    if not params.get("enabled_events", True):
        raise Refusal("An endpoint needs at least one event.", param="enabled_events")
    set_fields(endpoint, params, ("url", "enabled_events", "description", "metadata"))
    if "disabled" in params:
        endpoint.update(status="disabled" if params["disabled"] else "enabled")
    return endpoint


def _check_url(text: str) -> None:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise Refusal(f"Invalid URL: {text}", code="url_invalid", param="url")


@route("GET /v1/events/{id}")
def retrieve_event(call: Call) -> Event:
    event = call.world.get(Event, call.id)
    if event.created < call.world.timeline.now - EVENT_LIFETIME_SECONDS:
        raise Refusal(f"No such event: '{call.id}'", status=404, code="resource_missing")
    return event


@route("GET /v1/events", f"{PAGING} created delivery_success type types[]")
def list_events(call: Call) -> Page:
    params = call.params
    pattern, types, success = (params.get(name) for name in ("type", "types", "delivery_success"))
    if types and (pattern or len(types) > EVENT_TYPES_MAX):
        raise Refusal(f"Pass either type, or up to {EVENT_TYPES_MAX} types.", param="types")
    created = params.get("created") or {}
    oldest = call.world.timeline.now - EVENT_LIFETIME_SECONDS
    params["created"] = created | {"gte": max(oldest, created.get("gte") or 0)}

    def keep(event: Event) -> bool:
        return (
            (not types or event.type in types)
            and (not pattern or fnmatchcase(event.type, pattern))
            and success in (None, not event.unaccepted)
        )

    return page(call, call.world.filed("event"), keep)
