"""Which customer of ours a Stripe customer is."""

from contextlib import suppress

from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_value
from onerater.core.inputs import parse_input
from onerater.errors import InvalidInputError
from onerater.stripe.client.gateway import Json
from onerater.stripe.client.session import Session
from onerater.stripe.payloads.fields import dig
from onerater.stripe.payloads.subscriptions import CUSTOMER_KEY, StripeSubscription, read_metadata
from onerater.subscriptions.customer_details import Customer
from onerater.subscriptions.store.customers import load_customers

_ADDRESS = {"street": "line1", "city": "city", "postcode": "postal_code", "country": "country"}


def customer_known_as(connection: Connection, stripe_customer: str) -> str | None:
    return find_value(
        connection,
        str,
        """
        SELECT id FROM customers WHERE stripe_customer_id = %(id)s
        UNION ALL
        SELECT (SELECT customer FROM subscriptions WHERE id = l.subscription)
        FROM stripe_subscriptions l WHERE l.stripe_customer = %(id)s
        LIMIT 1
        """,
        {"id": stripe_customer},
    )


def customer_for(session: Session, remote: StripeSubscription, details: Json | None) -> Customer:
    """Returns our customer, or makes one from Stripe's `details`, fetching them if need be."""
    name = remote.customer_tag or customer_known_as(session.connection, remote.customer)
    if name and (known := load_customers(session.connection, [name])):
        return known[name]
    details = details or session.find("/v1/customers/{id}", remote.customer) or {}
    name = name or read_metadata(details, CUSTOMER_KEY) or remote.customer
    fields: dict[str, object] = {"id": name, "stripe_customer_id": remote.customer}
    offered = {"name": details.get("name"), "email": details.get("email")}
    offered |= {ours: dig(details, "address", theirs) for ours, theirs in _ADDRESS.items()}
    offered["language"] = next(iter(details.get("preferred_locales") or ()), None)
    for field, value in offered.items():
        # Stripe checks less than we do, and a bad address must not keep usage from being billed.
        with suppress(InvalidInputError):
            parse_input(Customer, {**fields, field: value})
            fields[field] = value
    return parse_input(Customer, fields)
