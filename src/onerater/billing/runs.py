"""Storing a drafted run: invoices, lines, numbers and the periods' advance, in one transaction."""

from onerater.billing.drafting import Run
from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.invoices.issuing import issue
from onerater.subscriptions.store.charges import mark_charges_invoiced
from onerater.subscriptions.store.subscriptions.status import save_billed
from onerater.subscriptions.store.terms import mark_settled
from onerater.usage.ratings import store_rated_periods
from onerater.usage.store.measurements import mark_invoiced, store_measurements


def store_run(connection: Connection, engine: Engine, book: PriceBook, run: Run) -> None:
    # Numbering makes sweeps take turns until commit, so all that can come before it does.
    save_billed(connection, run.subscriptions)
    mark_settled(connection, run.settled_terms)
    store_rated_periods(connection, run.rating)

    def store_usage() -> None:
        store_measurements(connection, run.rating.measurements)
        mark_invoiced(connection, run.carried_over)

    if run.drafts:
        issue(connection, engine, book, run.drafts, store_usage)
    else:
        store_usage()
    charged = {line.charge: d.id for d in run.drafts for line in d.lines if line.charge}
    mark_charges_invoiced(connection, charged)
