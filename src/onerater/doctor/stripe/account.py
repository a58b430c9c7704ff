"""Stripe's key, our webhook endpoint there, and the prices that the catalog names."""

from collections.abc import Iterator
from datetime import timedelta

from onerater.catalog.model import Catalog
from onerater.catalog.pricebook import load_price_book
from onerater.core.engine import Engine
from onerater.core.settings import Settings
from onerater.doctor.checks import Check, ok, problem
from onerater.doctor.stripe.tax import check_tax
from onerater.errors import OneraterError
from onerater.findings.wording import counted
from onerater.stripe.client.gateway import API_VERSION, Json, call, is_configured, is_live
from onerater.stripe.client.session import Session, open_session
from onerater.stripe.payloads.subscriptions import interval_months
from onerater.stripe.store.stripe_webhooks import has_received_since
from onerater.stripe_sync.endpoint import PATH, missing_events, our_endpoints

_SETUP = "onerater stripe setup URL"
_RECENTLY = timedelta(days=1)


def check_stripe_key(settings: Settings) -> Iterator[Check]:
    if not is_configured(settings):
        remedy, secret = "For cards, set ONERATER_STRIPE_API_KEY.", settings.stripe_webhook_secrets
        detail = "There is a webhook secret but no key" if secret else "Not set up"
        detail += ", so billing is by bank transfer only."
        yield problem("stripe key", detail, remedy, fails=bool(secret))
        return
    try:
        call(settings, "get", "/v1/subscriptions", {"limit": 1})
    except OneraterError as error:
        remedy = "Check ONERATER_STRIPE_API_KEY, ONERATER_STRIPE_API_BASE and the network."
        yield problem("stripe key", str(error), remedy)
    else:
        yield ok("stripe key", "Accepted.")
    mode = "Live: cards are charged" if is_live(settings) else "Test: no card is charged"
    elsewhere = "; ONERATER_STRIPE_API_BASE is set" if settings.stripe_api_base else ""
    yield ok("stripe mode", f"{mode}{elsewhere}.")
    secrets = settings.stripe_webhook_secrets
    if secrets and all(secret.startswith("whsec_") for secret in secrets):
        yield ok("webhook secret", "Set. Only a delivery can show that it is the endpoint's.")
    else:
        detail = "It does not start with whsec_." if secrets else "Unset, so webhooks are refused."
        remedy = f"Set ONERATER_STRIPE_WEBHOOK_SECRET to the one printed by: {_SETUP}"
        yield problem("webhook secret", detail, remedy)


def check_stripe_account(engine: Engine) -> Iterator[Check]:
    with open_session(engine) as session:
        book = load_price_book(session.connection)
        if book.versions:
            yield from _check_prices(session, book.catalog)
        yield from _check_endpoint(session)
        yield from check_tax(session)


def _check_endpoint(session: Session) -> Iterator[Check]:
    endpoints, public_url = our_endpoints(session), session.engine.settings.public_url
    if not endpoints:
        # Stripe's own command line forwards webhooks without any endpoint.
        is_heard = has_received_since(session.connection, session.now() - _RECENTLY)
        fails = is_live(session.engine.settings) or not is_heard
        yield problem("endpoint", f"Stripe has none that ends in {PATH}.", _SETUP, fails=fails)
        return

    def fitness(one: Json) -> tuple[bool, ...]:
        is_pinned = one["api_version"] == API_VERSION
        return one["url"].startswith(public_url), one["status"] == "enabled", is_pinned

    endpoint = max(endpoints, key=fitness)
    if endpoint["status"] == "enabled":
        yield ok("endpoint", f"{endpoint['id']} is enabled.")
    else:
        yield problem("endpoint", f"{endpoint['id']} is disabled.", _SETUP)
    for other in endpoints:
        if other is not endpoint and other["status"] == "enabled":
            detail = f"{other['id']} is enabled too. While it fails, Stripe delays every draft."
            yield problem("endpoint", detail, "Delete it in Stripe if it is unused.", fails=False)
    if missing := missing_events(endpoint):
        yield problem("events", f"The endpoint is not sent {', '.join(missing)}.", _SETUP)
    else:
        yield ok("events", "The endpoint is sent every event that we handle.")
    if (version := endpoint["api_version"]) == API_VERSION:
        yield ok("api version", f"{API_VERSION}.")
    else:
        detail = f"The endpoint uses {version or 'the account default'}, and we {API_VERSION}."
        yield problem("api version", detail, _SETUP, fails=False)


def _check_prices(session: Session, catalog: Catalog) -> Iterator[Check]:
    named = [(f"plans.{n}", p, id) for n, p in catalog.plans.items() for id in p.stripe_prices]
    meters = [
        (f"meters.{n}", None, id) for n, m in catalog.meters.items() for id in m.stripe_prices
    ]
    is_sound = True
    for key, plan, price_id in (*named, *meters):
        price, fails = session.find("/v1/prices/{id}", price_id), True
        if price is None:
            detail = f"Stripe has no {price_id}; each mode has prices of its own."
        elif plan and price["currency"].upper() != plan.currency:
            detail = f"{price_id} is in {price['currency'].upper()}, its plan in {plan.currency}."
        elif plan and interval_months(price) != plan.months:
            detail, fails = (
                f"{price_id} does not renew each {plan.interval}, as its plan does.",
                False,
            )
        else:
            continue
        is_sound = False
        remedy = f"Correct {key}.stripe_prices, then: onerater catalog apply FILE"
        yield problem("stripe prices", detail, remedy, fails=fails)
    if is_sound:
        yield ok("stripe prices", f"Found {counted(len(named) + len(meters), 'price')}, as named.")
