"""The Stripe invoice for prepaid credit: issued at most once, however a call fails.

It begins as an empty, stopped draft, which bills nobody. One draft is committed as the purchase's
own before anything is put on it, and no other is finalised unless that one has been deleted. Each
step reads the draft first.
"""

from datetime import timedelta
from uuid import uuid4

from onerater.catalog.pricebook import load_price_book
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.errors import RefusedError
from onerater.invoices.lines import purchase_wording
from onerater.invoices.store.prepaid_invoices import link_stripe_invoice
from onerater.rating.money import to_stripe
from onerater.stripe.client.gateway import Json, UnknownOutcomeError, require_key
from onerater.stripe.client.session import BusyError, Session, open_session
from onerater.stripe.handover.usage_invoice_settings import (
    settings_like_renewals,
    shares_like_renewals,
)
from onerater.stripe.handover.usage_lines import product_like, usable_tax_rates
from onerater.stripe.invoices.following import apply_invoice
from onerater.stripe.payloads.fields import to_seconds
from onerater.stripe.payloads.invoices import GRANT_KEY, StripeInvoice, read_invoice
from onerater.stripe.payloads.subscriptions import price_of, read_subscription
from onerater.stripe.store import stripe_invoices, stripe_purchases
from onerater.stripe.store.owed import Owed
from onerater.stripe.store.stripe_purchases import Purchase
from onerater.stripe.store.stripe_subscriptions import load_link
from onerater.subscriptions.customer_wording import wording_for
from onerater.usage.store.prepaid_grants import Grant, NewGrantRow, call_back, find_grant

# Whoever made the grant goes first, so that a refusal reaches them.
_HEAD_START = timedelta(minutes=1)
_CLOCK_SKEW_MAX = timedelta(days=1)

PURCHASES_OWED = Owed(
    "SELECT grant_id AS id, stripe_customer FROM {rows} p WHERE look_at <= %(now)s",
    "stripe_purchases",
    "grant_id",
)


def owe_purchase(
    connection: Connection, engine: Engine, grant: NewGrantRow, stripe_sub_id: str
) -> None:
    """Notes, in the grant's transaction, that Stripe is to invoice it."""
    require_key(engine.settings)
    link = load_link(connection, stripe_sub_id)
    assert link is not None and grant.price is not None
    to_stripe(grant.price, grant.currency)
    purchase = Purchase(grant.id, link.remote.customer, stripe_sub_id, None)
    stripe_purchases.insert(connection, purchase, engine.now() + _HEAD_START)


def invoice_purchase_now(engine: Engine, grant_id: str) -> None:
    """Does what the worker would, if the grant still awaits its invoice."""
    with engine.db.connection() as connection:
        purchase = stripe_purchases.find(connection, grant_id)
    if purchase:
        with open_session(engine) as session, session.customer_lock(purchase.stripe_customer):
            invoice_purchase(session, grant_id)


def finish_purchase(session: Session, grant_id: str) -> None:
    """Does the same for the worker, which has nobody to refuse: a finding tells of it."""
    try:
        invoice_purchase(session, grant_id)
    except RefusedError:
        if stripe_purchases.find(session.connection, grant_id):
            raise


def invoice_purchase(session: Session, grant_id: str) -> None:
    """Takes the purchase from wherever it stands to an issued invoice, under the customer's lock.

    If Stripe refuses, the draft is deleted and the grant never comes into force.
    """
    connection = session.connection
    purchase, grant = stripe_purchases.find(connection, grant_id), find_grant(connection, grant_id)
    if purchase is None or grant is None:
        return
    try:
        invoice = _issue(session, purchase, grant)
    except RefusedError as refusal:
        if (issued := _delete_unless_issued(session, grant_id)) is None:
            _give_up(session, grant, str(refusal))
            raise RefusedError(f"Nothing was invoiced or granted. {refusal}") from None
        invoice = issued
    apply_invoice(session, invoice, is_fresh=True)
    copy = stripe_invoices.load(connection, invoice.id).invoice
    assert copy is not None, "an issued invoice of a customer that we know is recorded"
    with connection.transaction():
        # After a restore, the copy can be older than the grant, and so not tied to it yet.
        link_stripe_invoice(connection, copy, grant_id, None)
        stripe_purchases.delete(connection, grant_id)


def _issue(session: Session, purchase: Purchase, grant: Grant) -> StripeInvoice:
    subscription = session.get("/v1/subscriptions/{id}", purchase.stripe_sub_id)
    invoice = _chosen(session, purchase) or _found_or_new(session, purchase, grant, subscription)
    if invoice.status != "draft":
        return invoice
    if not invoice.lines:
        invoice = _add_line(session, invoice, _line(session, grant, subscription, invoice))
    if [line.net for line in invoice.lines] != [grant.price]:
        raise RefusedError(
            "Stripe's draft does not come to the price before tax: its tax is inclusive, or it "
            "was changed."
        )
    if shares := shares_like_renewals(subscription, invoice.payload["amount_due"]):
        session.post("/v1/invoices/{id}", invoice.id, **shares)
    # Without auto_advance, Stripe would never collect it.
    return read_invoice(session.post("/v1/invoices/{id}/finalize", invoice.id, auto_advance=True))


def _chosen(session: Session, purchase: Purchase) -> StripeInvoice | None:
    """Returns the purchase's invoice. A deleted draft can never be issued, so another may be."""
    if purchase.stripe_invoice is None:
        return None
    if payload := session.find("/v1/invoices/{id}", purchase.stripe_invoice):
        return read_invoice(payload)
    stripe_purchases.forget_draft(session.connection, purchase.grant_id, purchase.stripe_invoice)
    return None


def _add_line(session: Session, draft: StripeInvoice, line: Json) -> StripeInvoice:
    # With the same key, a lost call that arrives after its retry adds no second line.
    path, key = "/v1/invoices/{id}/add_lines", f"onerater-purchase-line-{draft.id}"
    try:
        return read_invoice(session.post(path, draft.id, lines=[line], idempotency_key=key))
    except UnknownOutcomeError:
        # Stripe repeats a 500 for as long as it keeps the key, so the next try takes a new draft.
        session.request("delete", "/v1/invoices/{id}", draft.id, {})
        raise


def _found_or_new(
    session: Session, purchase: Purchase, grant: Grant, subscription: Json
) -> StripeInvoice:
    """Chooses the purchase's invoice. A lost answer, or a restore, may have left one already."""
    since = {"gte": to_seconds(grant.created_at - _CLOCK_SKEW_MAX)}
    listed = session.each("/v1/invoices", customer=purchase.stripe_customer, created=since)
    found = [invoice for invoice in map(read_invoice, listed) if invoice.grant == grant.id]
    invoice = min(found, key=lambda each: each.status == "draft", default=None) or read_invoice(
        session.post(
            "/v1/invoices",
            customer=purchase.stripe_customer,
            currency=grant.currency.lower(),
            auto_advance=False,
            pending_invoice_items_behavior="exclude",
            metadata={GRANT_KEY: grant.id},
            idempotency_key=f"onerater-purchase-{uuid4()}",
            **settings_like_renewals(session, subscription),
        )
    )
    if not stripe_purchases.choose_draft(session.connection, grant.id, invoice.id):
        raise BusyError(f"Another process is invoicing {grant.id}.")
    return invoice


def _line(session: Session, grant: Grant, subscription: Json, draft: StripeInvoice) -> Json:
    """Returns the price as a line that is net, and taxed like the subscription's seats."""
    assert grant.price is not None
    seats = read_subscription(subscription).main_item(load_price_book(session.connection))
    amount = to_stripe(grant.price, grant.currency)
    words = wording_for(session.connection, grant.customer)
    line: Json = {
        "description": words.text_of(purchase_wording(grant.amount, grant.currency)),
        "discountable": False,
    }
    if draft.is_tax_automatic:
        prices = map(price_of, subscription["items"]["data"])
        price = next(each for each in prices if each["id"] == seats.price)
        net = {"currency": grant.currency.lower(), "unit_amount": amount}
        return line | {
            "price_data": product_like(session, price) | net | {"tax_behavior": "exclusive"}
        }
    if seats.tax_rates:
        line["tax_rates"] = usable_tax_rates(session, seats.tax_rates)
    return line | {"amount": amount}


def _delete_unless_issued(session: Session, grant_id: str) -> StripeInvoice | None:
    """Returns the invoice if an earlier call issued it after all. A deleted draft never can be."""
    purchase = stripe_purchases.find(session.connection, grant_id)
    if purchase is None or purchase.stripe_invoice is None:
        return None
    payload = session.find("/v1/invoices/{id}", purchase.stripe_invoice)
    if payload and payload["status"] != "draft":
        return read_invoice(payload)
    if payload:
        session.request("delete", "/v1/invoices/{id}", purchase.stripe_invoice, {})
    return None


def _give_up(session: Session, grant: Grant, reason: str) -> None:
    connection, subject = session.connection, f"customer:{grant.customer}"
    with connection.transaction():
        call_back(connection, grant.id, grant.amount, session.now())
        stripe_purchases.delete(connection, grant.id)
        action = "prepaid credit not invoiced"
        record_activity(connection, session.engine, action, subject, grant=grant.id, reason=reason)
