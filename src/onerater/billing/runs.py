"""Storing a drafted run: invoices, lines, numbers and the periods' advance, in one transaction."""

from onerater.billing.drafting import Run
from onerater.catalog.pricebook import PriceBook
from onerater.core.db.bulk import as_json, text_array
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.invoices.issuing import issue
from onerater.usage.measuring import store_rated_periods
from onerater.usage.store.measurements import mark_invoiced, store_measurements

_ADVANCE = """
    UPDATE subscriptions s
    SET status = n.status, current_period_end = n.current_period_end,
        billed_through = n.billed_through, invoice_at = n.invoice_at,
        usage_closed_through = n.usage_closed_through, usage_watermark = n.usage_watermark,
        may_back_bill = true
    FROM json_to_recordset(%s) AS n (
        id text, status text, current_period_end timestamptz, billed_through timestamptz,
        invoice_at timestamptz, usage_closed_through timestamptz, usage_watermark bigint)
    WHERE s.id = n.id AND s.id = ANY(%s::text[])
"""


def store_run(connection: Connection, engine: Engine, book: PriceBook, run: Run) -> None:
    # Numbering makes sweeps take turns until commit, so all that can come before it does.
    _advance(connection, run)
    store_rated_periods(connection, run.rating)

    def store_usage() -> None:
        store_measurements(connection, run.rating.measurements)
        mark_invoiced(connection, run.carried_over)

    if run.drafts:
        issue(connection, engine, book, run.drafts, store_usage)
    else:
        store_usage()
    connection.cursor().executemany(
        "UPDATE charges SET invoiced_on = %s WHERE id = %s",
        [(draft.id, line.charge) for draft in run.drafts for line in draft.lines if line.charge],
    )


def _advance(connection: Connection, run: Run) -> None:
    progress = (
        {
            "id": s.id,
            "status": s.status,
            "current_period_end": s.current_period_end,
            "billed_through": s.billed_through,
            "invoice_at": s.invoice_at,
            "usage_closed_through": s.usage_closed_through,
            "usage_watermark": s.usage_watermark,
        }
        for s in run.subscriptions
    )
    connection.execute(_ADVANCE, [as_json(progress), text_array(s.id for s in run.subscriptions)])
    connection.cursor().executemany(
        "UPDATE terms SET is_settled = true WHERE subscription = %s AND id = %s", run.settled_terms
    )
