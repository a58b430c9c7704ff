"""The Stripe customer that a moving subscription is billed to."""

from onerater.catalog.pricebook import load_price_book
from onerater.stripe.client.gateway import Json
from onerater.stripe.client.session import Session
from onerater.stripe.payloads.fields import dig
from onerater.stripe.payloads.subscriptions import CUSTOMER_KEY
from onerater.stripe.subscriptions.vat_ids import missing_tax_ids
from onerater.subscriptions.customer_details import Customer
from onerater.subscriptions.store.customers import link_customer, load_customer


def find_stripe_customer(session: Session, customer: Customer) -> Json | None:
    if customer.stripe_customer_id is None:
        return None
    return session.get("/v1/customers/{id}", customer.stripe_customer_id, expand=["tax_ids"])


def has_card(stripe_customer: Json | None) -> bool:
    return bool(
        dig(stripe_customer, "invoice_settings", "default_payment_method")
        or dig(stripe_customer, "default_source")
    )


def as_it_will_be(customer: Customer, stripe_customer: Json | None) -> Json:
    """Returns the parameters to preview its invoice, before it is created or given its VAT id."""
    tax_ids = missing_tax_ids(customer.vat_id, stripe_customer)
    if stripe_customer is None:
        return {"customer_details": {"address": _address(customer), "tax_ids": tax_ids or None}}
    return {"customer": stripe_customer["id"], "customer_details": {"tax_ids": tax_ids or None}}


def prepare_stripe_customer(session: Session, customer_id: str, *, is_reverse_charged: bool) -> str:
    """Creates it, or gives it what its invoices must show. A lost answer does no harm."""
    customer = load_customer(session.connection, customer_id)
    known = find_stripe_customer(session, customer)
    tax_ids = missing_tax_ids(customer.vat_id, known)
    if known is None:
        language = customer.language or load_price_book(session.connection).seller.language
        created = session.post(
            "/v1/customers",
            name=customer.name,
            email=customer.email,
            preferred_locales=[language] if language else None,
            address=_address(customer),
            tax_id_data=tax_ids or None,
            tax_exempt="reverse" if is_reverse_charged else None,
            metadata={CUSTOMER_KEY: customer.id},
        )
        link_customer(session.connection, customer.id, created["id"])
        return str(load_customer(session.connection, customer_id).stripe_customer_id)
    for tax_id in tax_ids:
        session.post("/v1/customers/{id}/tax_ids", known["id"], **tax_id)
    # The setting is the customer's, and must not change the tax of their other subscriptions.
    if (
        is_reverse_charged
        and known.get("tax_exempt") != "reverse"
        and not session.get("/v1/subscriptions", customer=known["id"], limit=1)["data"]
    ):
        session.post("/v1/customers/{id}", known["id"], tax_exempt="reverse")
    return str(known["id"])


def _address(customer: Customer) -> Json:
    return {
        "line1": customer.street,
        "city": customer.city,
        "postal_code": customer.postcode,
        "country": customer.country,
    }
