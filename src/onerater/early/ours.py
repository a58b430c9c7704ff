"""Invoicing early on a subscription that we bill: one transaction, under the row's lock."""

from onerater.billing.approval import find_unapproved
from onerater.billing.drafting import Run
from onerater.billing.early import draft_early_run
from onerater.billing.runs import store_run
from onerater.billing.sweep import sweep
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.db.planner import use_indexes
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.transactions import atomic
from onerater.core.unchanged import refuse_if_changed
from onerater.errors import RefusedError
from onerater.invoices.drafts import Draft
from onerater.pauses.leaps import refuse_change_out_of_order
from onerater.subscriptions.loading import lock_subscription
from onerater.subscriptions.model import Subscription
from onerater.usage.early.running import (
    note_invoiced,
    reaches_threshold,
    refuse_other_amount,
    running_period,
    watermark_to_bill,
)
from onerater.usage.measurements import Measurement
from onerater.usage.waiting import take_in_waiting_events
from onerater.usage.watermark import read_watermark


def invoice_ours(
    engine: Engine, known: Subscription, *, at_threshold: bool
) -> tuple[list[Measurement], list[Draft]]:
    """Raises any regular invoice that is due, and then the early one, and returns all of them."""
    name, raised = known.id, list[Draft]()
    take_in_waiting_events(engine, [name])
    with engine.db.connection() as connection:
        watermark = watermark_to_bill(engine, read_watermark(connection))
    if known.current_period_end <= engine.effective_at():
        sweep(
            engine, only=[name], unattended=True, watermark_max=watermark, on_issued=raised.extend
        )
    with atomic(engine) as engine, engine.db.connection() as connection:
        use_indexes(connection)
        s, book = lock_subscription(connection, name), load_price_book(connection)
        if s.stripe_sub_id:
            raise RefusedError(f"{name!r} has just moved to Stripe; try again.")
        refuse_change_out_of_order(connection, engine.now(), s.customer, name)
        running = running_period(s, book, engine.effective_at())
        run = draft_early_run(connection, book, s, running, watermark, engine.now())
        billed = [*run.carried_over, *run.rating.measurements]
        refuse_other_amount(engine, s, billed)
        totals = " and ".join(f"{draft.total:f}" for draft in run.drafts)
        refuse_if_changed(engine, f"the invoice of:{name}", {"total": totals})
        if not billed or (at_threshold and not reaches_threshold(s, billed)):
            return [], raised
        _refuse_unapproved(connection, engine, book, run)
        store_run(connection, engine, book, run)
        note_invoiced(connection, engine, s, billed, at_threshold=at_threshold)
    return billed, [*raised, *run.drafts]


def _refuse_unapproved(connection: Connection, engine: Engine, book: PriceBook, run: Run) -> None:
    """Refuses an invoice above the seller's limit, unless a person has seen its amount."""
    is_seen = engine.seen is not None and engine.seen.watermark is not None
    if book.seller.approval and not is_seen:
        # Part of a period cannot be compared with the last invoice.
        limits = book.seller.approval.model_copy(update={"change_percent": None})
        for unapproved in find_unapproved(connection, limits, run.drafts).values():
            raise RefusedError(f"{unapproved.reason} To issue it early, confirm its preview.")
