"""The sweep's dry run, stored beside each subscription's last invoice."""

from datetime import datetime, timedelta

from dateutil.relativedelta import relativedelta

from onerater.billing.preview import draft_dry_run
from onerater.billing.store.next_run_invoices import (
    begin_collecting,
    collect_drafts,
    replace_with_collected,
)
from onerater.billing.sweep import SweepResult
from onerater.core.engine import Engine
from onerater.jobs.figures import figures_job, read_stored
from onerater.jobs.runner import run_job

NEXT_RUN = "next run"
_SET_ASIDE_KEPT_MAX = 100


def store_next_run(engine: Engine, until: datetime | None = None) -> SweepResult:
    """Stores a dry run, by default a month ahead, which takes in each monthly subscription once."""
    with engine.db.connect_apart() as connection:
        begin_collecting(connection)
        until = until or engine.now() + relativedelta(months=1)
        result = draft_dry_run(engine, until, lambda _, drafts: collect_drafts(connection, drafts))
        with connection.transaction():
            replace_with_collected(connection)
    failed = [aside for aside in result.set_aside if aside.why == "failed"]
    return result.model_copy(update={"set_aside": failed[:_SET_ASIDE_KEPT_MAX]})


def keep_next_run_fresh(engine: Engine) -> None:
    """Stores the dry run again each day, once somebody has asked for one."""
    last = read_stored(engine, NEXT_RUN, SweepResult).started_at
    if last is not None and last <= engine.now() - timedelta(days=1):
        run_job(engine, figures_job(NEXT_RUN, store_next_run))
