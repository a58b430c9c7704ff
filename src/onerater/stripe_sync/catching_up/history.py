"""Learning what subscriptions were on while we were not told."""

from collections.abc import Iterable, Iterator

from onerater.catalog.pricebook import load_price_book
from onerater.stripe.client.gateway import Json
from onerater.stripe.payloads.fields import dig, to_seconds
from onerater.stripe.payloads.invoices import read_invoice
from onerater.stripe.subscriptions.following import note_sightings
from onerater.stripe.subscriptions.sightings import invoice_sightings
from onerater.stripe_sync.catching_up.lists import Lists
from onerater.stripe_sync.events import SUBSCRIPTION_EVENTS, read_event, sight_subscription


def read_history(lists: Lists) -> None:
    """Stores sightings from Stripe's events and, where those have expired, from its invoices."""
    session, book = lists.session, load_price_book(lists.connection)
    for payload in _oldest_first(lists.recent_events(SUBSCRIPTION_EVENTS)):
        with lists.attempt(payload["id"], dig(payload, "data", "object", "customer")):
            sight_subscription(session, read_event(payload))
    if not lists.have_events_expired:
        return
    created = {"gte": to_seconds(lists.since)}
    for payload in _oldest_first(session.pages("/v1/invoices", created=created)):
        with lists.attempt(payload["id"], payload.get("customer")):
            invoice = read_invoice(payload)
            if invoice.subscription:
                with session.customer_lock(invoice.customer):
                    sightings = invoice_sightings(book, invoice)
                    note_sightings(session, book, invoice.subscription, sightings)


def _oldest_first(pages: Iterable[list[Json]]) -> Iterator[Json]:
    """Reverses each page, which settles the order of most changes made in the same second."""
    for page in pages:
        yield from reversed(page)
