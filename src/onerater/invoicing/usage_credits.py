"""Giving back usage that an invoice of ours billed before the subscription moved to Stripe."""

from collections.abc import Sequence

from onerater.catalog.pricebook import load_price_book
from onerater.db.pool import Connection
from onerater.engine import Engine
from onerater.invoicing.correcting import Corrector
from onerater.invoicing.issuing import issue
from onerater.invoicing.left_to_give_back import Billed
from onerater.invoicing.lines import usage_line
from onerater.subscriptions.customers import load_customer
from onerater.subscriptions.model import Subscription
from onerater.usage.measurements import Measurement, mark_invoiced


def credit_usage_billed_here(
    connection: Connection,
    engine: Engine,
    subscription: Subscription,
    measurements: Sequence[Measurement],
) -> list[Measurement]:
    """Issues credit notes for the corrections that our own lines cover, and returns the others.

    The subscription is locked, and the measurements are stored and in no hand-over.
    """
    negative = [each for each in measurements if each.line_amount < 0]
    charged, ours = Billed(connection).usage_lines(negative), []
    for each in negative:
        lines = [x for x in charged[each.subscription, each.period_start, each.meter] if x.left]
        is_ours = lines and all(line.row.issuer == "onerater" for line in lines)
        if is_ours and sum(line.left for line in lines) >= -each.line_amount:
            ours.append(each)
    if ours:
        book, customer = (
            load_price_book(connection),
            load_customer(connection, subscription.customer),
        )
        credits = [usage_line(each, book) for each in ours]
        corrector = Corrector(Billed(connection), credits)
        drafts = corrector.documents(customer, subscription, engine.now(), credits)
        issue(connection, engine, book, drafts, lambda: mark_invoiced(connection, ours))
    return [each for each in measurements if each.invoiced_on is None]
