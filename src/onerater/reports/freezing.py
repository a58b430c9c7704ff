"""Keeping the reports that are worked out from things that can still change: MRR and unbilled."""

from datetime import date, datetime, timedelta

from onerater.catalog.days import load_days
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_value, find_value
from onerater.core.db.snapshots import write_on_one_snapshot
from onerater.core.engine import Engine
from onerater.journal.store.closings import closed_through
from onerater.reports.mrr.movement import freeze_mrr
from onerater.reports.report import month_ends
from onerater.reports.store.frozen_mrr import discard_open_mrr
from onerater.reports.store.frozen_reports import discard_open_reports, frozen_reports
from onerater.reports.store.frozen_unbilled import discard_open_unbilled
from onerater.reports.unbilled import freeze_unbilled

# Pricing more for each earlier month would keep a closing waiting, so the worker does it later.
_SUBSCRIPTIONS_PRICED_MAX = 25_000


def freeze_reports(engine: Engine, through: date) -> None:
    """Keeps them for the days that are about to be closed. It commits in steps.

    What it stores counts only once the closing does, so a closing that then fails does no harm.
    The last day's unbilled report is left to the accruals, which price the same usage.
    """
    with engine.db.transaction() as connection:
        write_on_one_snapshot(connection)
        discard_open_reports(connection)
        discard_open_mrr(connection)
        discard_open_unbilled(connection)
        freeze_mrr(connection, engine.now(), through)
        query = "SELECT EXISTS (SELECT FROM subscriptions OFFSET %s)"
        is_large = fetch_value(connection, bool, query, [_SUBSCRIPTIONS_PRICED_MAX])
        days = [] if is_large else _days_to_keep(connection, through - timedelta(days=1))
    for day in days:
        freeze_unbilled(engine, day)


def freeze_closed_unbilled(engine: Engine) -> None:
    """Keeps the unbilled report of the latest day that a closing has left to the worker."""
    with engine.db.connection() as connection:
        closed = closed_through(connection)
        days = _days_to_keep(connection, closed) if closed else []
    if days:
        freeze_unbilled(engine, days[-1])


def _days_to_keep(connection: Connection, through: date) -> list[date]:
    """Returns the ends of months through that day, unless they are kept already."""
    usage_from = find_value(connection, datetime, "SELECT min(usage_from) FROM subscriptions")
    first = load_days(connection).day_of(usage_from) if usage_from else through
    kept = {report.day for report in frozen_reports(connection, "unbilled")}
    return sorted({*month_ends(first, through)} - kept)
