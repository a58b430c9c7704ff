"""The language to speak to a customer in."""

from onerater.catalog.pricebook import load_price_book
from onerater.core.db.pool import Connection
from onerater.languages.phrases import Wording, wording_in
from onerater.subscriptions.customer_details import language_of
from onerater.subscriptions.store.customers import load_customer
from onerater.subscriptions.store.subscriptions.reads import subscription_rows


def wording_for(connection: Connection, customer_id: str) -> Wording:
    seller = load_price_book(connection).seller
    return wording_in(language_of(load_customer(connection, customer_id), seller))


def wording_for_subscription(connection: Connection, subscription_id: str) -> Wording:
    [row] = subscription_rows(connection, [subscription_id])
    return wording_for(connection, row.customer)
