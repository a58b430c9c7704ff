"""Giving Stripe a customer's VAT id when it is new or has changed here. Safe to repeat."""

import re
from datetime import timedelta
from typing import NamedTuple
from urllib.parse import quote

from onerater.catalog.days import load_days
from onerater.catalog.pricebook import load_price_book
from onerater.core.db.rows import fetch_one
from onerater.invoices.tax import tax_for
from onerater.rating.countries import EU, country_of_vat_id
from onerater.stripe.client.gateway import Json, NotPermittedError, StripeRefusedError
from onerater.stripe.client.session import Session
from onerater.stripe.findings.refresh import review
from onerater.stripe.payloads.fields import dig
from onerater.stripe.store import stripe_subscriptions
from onerater.stripe.store.owed import Owed
from onerater.subscriptions.customer_details import Customer
from onerater.subscriptions.store.customers import load_customer
from onerater.taxes.rules import TaxUnknownError

_RETRY_INTERVAL = timedelta(hours=6)

# A few at a time, so that an import of many keeps no draft waiting.
VAT_IDS_OWED = Owed(
    """
    SELECT l.id, l.stripe_customer
    FROM {rows} l JOIN subscriptions s ON s.id = l.subscription
    JOIN customers c ON c.id = s.customer
    WHERE l.role = 'holder' AND CASE WHEN s.status IN ('canceled', 'incomplete_expired')
        THEN l.vat_obstacle IS NOT NULL
        ELSE c.vat_id IS DISTINCT FROM l.vat_id_seen OR l.vat_retry_at <= %(now)s END
    ORDER BY l.id LIMIT 100
    """,
    "stripe_subscriptions",
)

_LINK = """
    SELECT l.id, l.stripe_customer, l.subscription, l.vat_id_sent, s.customer,
           s.status IN ('canceled', 'incomplete_expired') AS has_ended,
           EXISTS (SELECT FROM stripe_subscriptions o JOIN subscriptions t ON t.id = o.subscription
                   WHERE o.stripe_customer = l.stripe_customer AND o.role = 'holder'
                     AND t.customer <> s.customer) AS is_shared
    FROM stripe_subscriptions l JOIN subscriptions s ON s.id = l.subscription WHERE l.id = %s
"""


class _Link(NamedTuple):
    id: str
    stripe_customer: str
    subscription: str
    vat_id_sent: str | None
    customer: str
    has_ended: bool
    is_shared: bool


def missing_tax_ids(vat_id: str | None, stripe_customer: Json | None) -> list[Json]:
    kind = _type_in_stripe(vat_id)
    is_missing = kind and not _tax_ids_like(vat_id, stripe_customer)
    return [{"type": kind, "value": vat_id}] if is_missing else []


def send_vat_id(session: Session, stripe_sub_id: str) -> None:
    connection = session.connection
    link = fetch_one(connection, _Link, _LINK, [stripe_sub_id])
    customer, sent, obstacle = load_customer(connection, link.customer), link.vat_id_sent, None
    try:
        if (sent or _type_in_stripe(customer.vat_id)) and not link.has_ended:
            theirs = session.get("/v1/customers/{id}", link.stripe_customer, expand=["tax_ids"])
            if not (obstacle := _replace_tax_id(session, link, customer.vat_id, theirs)):
                obstacle = _difference_in_tax(session, link, customer, theirs)
                # One that was removed is remembered for as long as its reverse charge stays.
                sent = customer.vat_id or (obstacle and sent)
    except NotPermittedError as error:
        obstacle = str(error)
    except StripeRefusedError as refusal:
        obstacle = None if refusal.status == 404 else str(refusal)
    with connection.transaction():
        retry_at = session.now() + _RETRY_INTERVAL if obstacle else None
        stripe_subscriptions.note_vat_id(
            connection,
            link.id,
            seen=customer.vat_id,
            sent=sent,
            obstacle=obstacle,
            retry_at=retry_at,
        )
        review(connection, session.now(), [link.subscription])


def _replace_tax_id(session: Session, link: _Link, vat_id: str | None, theirs: Json) -> str | None:
    """Gives Stripe the VAT id in place of the one that we gave before, or returns why not."""
    missing = missing_tax_ids(vat_id, theirs)
    outdated = _tax_ids_like(link.vat_id_sent, theirs) if link.vat_id_sent != vat_id else []
    if (missing or outdated) and link.is_shared:
        return f"Stripe's {link.stripe_customer} also pays for another customer of ours."
    known = dig(theirs, "tax_ids", "data") or ()
    for other in known if missing else ():
        # The customer may have given Stripe a newer one than ours.
        if other["type"] == missing[0]["type"] and other["id"] not in outdated:
            return f"Stripe has another for them, {other['value']}."
    for tax_id in missing:
        session.post("/v1/customers/{id}/tax_ids", link.stripe_customer, **tax_id)
    for id in outdated:
        path = f"/v1/customers/{quote(link.stripe_customer, safe='')}/tax_ids/{{id}}"
        session.request("delete", path, id, {})
    session.changes += len(missing) + len(outdated)
    return None


def _difference_in_tax(
    session: Session, link: _Link, customer: Customer, theirs: Json
) -> str | None:
    """Returns how Stripe's tax still differs from what the VAT id calls for.

    Only Stripe Tax follows a tax id. Tax rates and exemptions are a person's to change.
    """
    if theirs.get("tax_exempt") == "reverse" and customer.vat_id is None:
        return "They have none any more, and Stripe still reverse charges them."
    if theirs.get("tax_exempt") not in (None, "none") or not _is_reverse_charged(session, customer):
        return None
    subscription = session.get("/v1/subscriptions/{id}", link.id)
    items = subscription["items"]["data"]
    if subscription.get("default_tax_rates") or any(item.get("tax_rates") for item in items):
        return "It calls for a reverse charge, and Stripe still adds the subscription's tax rates."
    return None


def _is_reverse_charged(session: Session, customer: Customer) -> bool:
    seller, days = load_price_book(session.connection).seller, load_days(session.connection)
    try:
        return tax_for(seller, customer, days.day_of(session.now())).category == "reverse_charge"
    except TaxUnknownError:
        return False


def _type_in_stripe(vat_id: str | None) -> str | None:
    """Returns Stripe's type for an EU or UK VAT id. It spells the others its own way."""
    country = country_of_vat_id(vat_id)
    return "eu_vat" if country in EU else "gb_vat" if country == "GB" else None


def _tax_ids_like(vat_id: str | None, stripe_customer: Json | None) -> list[str]:
    """Returns the customer's tax ids with this value, however it was typed."""
    known = dig(stripe_customer, "tax_ids", "data") or ()
    return [each["id"] for each in known if re.sub(r"\W", "", each["value"]).upper() == vat_id]
