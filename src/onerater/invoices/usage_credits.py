"""Giving back usage that an invoice of ours billed before the subscription moved to Stripe."""

from collections.abc import Sequence

from onerater.catalog.pricebook import load_price_book
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.invoices.correcting import Corrector
from onerater.invoices.issuing import issue
from onerater.invoices.left_to_give_back import Billed
from onerater.invoices.lines import usage_line
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.customers import load_customer
from onerater.usage.measurements import Measurement
from onerater.usage.store.measurements import mark_invoiced


def credit_usage_billed_here(
    connection: Connection,
    engine: Engine,
    subscription: Subscription,
    measurements: Sequence[Measurement],
) -> None:
    """Issues their credit notes, which also give back any part that Stripe's lines billed.

    The subscription is locked, and the measurements are stored and in no hand-over.
    """
    book, customer = load_price_book(connection), load_customer(connection, subscription.customer)
    credits = [usage_line(each, book) for each in measurements]
    corrector = Corrector(Billed(connection), credits)
    drafts = corrector.documents(customer, subscription, engine.now(), credits)
    issue(connection, engine, book, drafts, lambda: mark_invoiced(connection, measurements))
