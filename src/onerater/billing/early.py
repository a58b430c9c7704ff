"""Our invoice for the usage so far. Fees, prorations and charges keep their own dates."""

from collections.abc import Sequence
from datetime import datetime

from onerater.billing.drafting import Bill, Run, draft_bills
from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.invoices.left_to_give_back import Billed
from onerater.invoices.lines import usage_line
from onerater.subscriptions.model import Subscription
from onerater.usage.measuring import measure
from onerater.usage.periods import UsagePeriod
from onerater.usage.prepaid.drawing import FOR_GOOD
from onerater.usage.store.measurements import uninvoiced_measurements


def draft_early_run(
    connection: Connection,
    book: PriceBook,
    subscription: Subscription,
    running: Sequence[UsagePeriod],
    watermark: int,
    now: datetime,
) -> Run:
    """Drafts a locked subscription's usage so far, with any late usage of earlier periods."""
    assert not subscription.is_stripes, "Stripe's usage goes through a hand-over"
    carried_over = uninvoiced_measurements(connection, [subscription.id])
    rating = measure(
        connection, book, [subscription], [], watermark, now, running=running, drawing=FOR_GOOD
    )
    run = Run([subscription], [], rating, carried_over, [])
    if lines := [usage_line(m, book) for m in (*carried_over, *rating.measurements)]:
        bill = Bill(subscription, now, lines, list(running))
        run.drafts = draft_bills(connection, book, Billed(connection), [bill], now)
    return run
