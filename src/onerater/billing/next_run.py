"""The sweep's dry run, stored beside each subscription's last invoice."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from dateutil.relativedelta import relativedelta

from onerater.billing.preview import draft_dry_run
from onerater.billing.sweep import SweepResult
from onerater.core.db.bulk import copy_rows, create_temporary_table
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.invoices.drafts import Draft
from onerater.jobs.figures import figures_job, read_stored
from onerater.jobs.runner import run_job
from onerater.rating.money import round_money

NEXT_RUN = "next run"
_SET_ASIDE_KEPT_MAX = 100

_COLUMNS = "subscription, customer, currency, due_at, total"
_DRAFTED = """
    drafted (
        subscription text COLLATE "C", customer text COLLATE "C", currency text,
        due_at timestamptz, total numeric)
"""
# Doubling and halving rank alike. A first invoice ranks as a change of a quarter.
_STORE = """
    INSERT INTO next_run_invoices
    SELECT row_number() OVER (ORDER BY
               CASE WHEN p.total IS NULL THEN 0.2
                    ELSE abs(d.total - p.total) / greatest(abs(d.total), p.total, 0.001) END DESC,
               abs(d.total) DESC, d.subscription, d.due_at),
           d.subscription, d.currency, d.due_at, d.total, p.number, p.total
    FROM drafted d LEFT JOIN LATERAL (
        SELECT coalesce(i.stripe_id, i.number) AS number, i.total FROM invoices i
        WHERE (i.customer, i.subscription, i.kind) = (d.customer, d.subscription, 'invoice')
        ORDER BY i.issued_at + interval '0' DESC, i.id DESC LIMIT 1) p ON true
"""


def store_next_run(engine: Engine, until: datetime | None = None) -> SweepResult:
    """By default a month ahead, which takes in every monthly subscription once."""
    with engine.db.connect_apart() as connection:
        create_temporary_table(connection, _DRAFTED)

        def keep(_: Connection, drafts: Sequence[Draft]) -> None:
            rows = [
                (
                    d.subscription,
                    d.customer.id,
                    d.currency,
                    d.due_at,
                    round_money(d.total, d.currency),
                )
                for d in drafts
            ]
            copy_rows(connection, "drafted", _COLUMNS, rows)

        until = until or engine.now() + relativedelta(months=1)
        result = draft_dry_run(engine, until, keep)
        with connection.transaction():
            connection.execute("DELETE FROM next_run_invoices")
            connection.execute(_STORE)
    failed = [aside for aside in result.set_aside if aside.why == "failed"]
    return result.model_copy(update={"set_aside": failed[:_SET_ASIDE_KEPT_MAX]})


def keep_next_run_fresh(engine: Engine) -> None:
    """Daily, once somebody has asked for a preview."""
    last = read_stored(engine, NEXT_RUN, SweepResult).started_at
    if last is not None and last <= engine.now() - timedelta(days=1):
        run_job(engine, figures_job(NEXT_RUN, store_next_run))
