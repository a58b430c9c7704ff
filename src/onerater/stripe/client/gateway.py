"""The one place that calls Stripe, and that decides what a failed call may have done."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Protocol

import stripe
from urllib3.exceptions import ConnectTimeoutError, NewConnectionError

from onerater.core.settings import Settings
from onerater.errors import RefusedError, UnavailableError
from onerater.stripe.client.transport import Transport

API_VERSION = "2026-12-16.endive"

_SECRET = re.compile(r"\b(sk|rk|whsec)_[\w*]+")

Json = dict[str, Any]


class Caller(Protocol):
    """What code needs that only talks to Stripe, so that the contract check can run it too."""

    def get(self, path: str, id: str = "", /, **parameters: object) -> Json: ...

    def post(self, path: str, id: str = "", /, **parameters: object) -> Json: ...

    def each(self, path: str, id: str = "", /, **parameters: object) -> Iterator[Json]: ...


class NotExecutedError(UnavailableError):
    """Stripe certainly did nothing, so the call may be made again."""


class KeyRefusedError(NotExecutedError):
    """Nothing will get through until a person mends the key."""


class NotPermittedError(KeyRefusedError):
    """The key is restricted, and lacks the permission."""


class UnknownOutcomeError(UnavailableError):
    """The call may have taken effect, or may yet."""


class StripeRefusedError(RefusedError):
    """Stripe found fault with the request, perhaps after executing part of it."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def is_not_offered(refusal: NotPermittedError | StripeRefusedError) -> bool:
    """Says whether the key may not make the call, or Stripe has no such thing."""
    return isinstance(refusal, NotPermittedError) or refusal.status == 404


@contextmanager
def if_offered() -> Iterator[None]:
    """Leaves a block that billing can do without, at a call that is not offered."""
    try:
        yield
    except (NotPermittedError, StripeRefusedError) as refusal:
        if not is_not_offered(refusal):
            raise


def is_configured(settings: Settings) -> bool:
    return settings.stripe_api_key is not None


def require_key(settings: Settings) -> str:
    if settings.stripe_api_key is None:
        raise RefusedError("Stripe is not set up: set ONERATER_STRIPE_API_KEY.")
    return settings.stripe_api_key


def is_live(settings: Settings) -> bool:
    return "_live_" in require_key(settings)


def stripe_client(settings: Settings) -> stripe.StripeClient:
    """Returns the SDK's client, which never retries and keeps its connections alive."""
    return _client(require_key(settings), settings.stripe_api_base)


def call(settings: Settings, method: str, path: str, parameters: Mapping[str, object]) -> Json:
    """Calls Stripe and returns plain JSON: the SDK's objects cost more to build than the call."""
    try:
        reply = stripe_client(settings).raw_request(method, path, **parameters)
    except stripe.StripeError as error:
        # The SDK's own exception can quote the key.
        raise _explain(error, f"{method.upper()} {path}") from None
    data: Json = reply.data
    return data


@lru_cache(maxsize=8)
def _client(api_key: str, api_base: str | None) -> stripe.StripeClient:
    return stripe.StripeClient(
        api_key,
        stripe_version=API_VERSION,
        max_network_retries=0,
        base_addresses={"api": api_base.rstrip("/")} if api_base else {},
        http_client=Transport(api_base or stripe.DEFAULT_API_BASE),
    )


def _explain(error: stripe.StripeError, request: str) -> Exception:
    status, message = error.http_status, _SECRET.sub("[secret]", error.user_message or "")
    if status is None:
        if isinstance(error.__cause__, NewConnectionError | ConnectTimeoutError):
            return NotExecutedError(f"Could not connect to Stripe for {request}.")
        return UnknownOutcomeError(f"Stripe did not answer {request}.")
    if status in (401, 403):
        return (NotPermittedError if status == 403 else KeyRefusedError)(
            f"Stripe does not let this key {request}: check ONERATER_STRIPE_API_KEY."
        )
    if status == 429:
        return NotExecutedError(f"Stripe is too busy for {request}; try again shortly.")
    if status in (400, 402, 404):
        return StripeRefusedError(f"Stripe refused {request}: {message}", status)
    return UnknownOutcomeError(f"Stripe answered {request} with status {status}.")
