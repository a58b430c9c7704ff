"""A run of due subscriptions, and the check that it was billed exactly once."""

import json
from contextlib import nullcontext

from benchmarks.harness.books import (
    EVENTS_A_MONTH,
    TEAM_METERS,
    Group,
    Terms,
    load_events,
    load_group,
    without_event_indexes,
)
from benchmarks.harness.processes import Command
from benchmarks.harness.results import check
from benchmarks.harness.stage import Stage

_BILLED = """
    SELECT count(*) AS invoices, count(DISTINCT subscription) AS subscriptions,
           max(sequence) - min(sequence) + 1 AS numbers, sum(line_count) AS lines
    FROM invoices WHERE id IN (
        SELECT invoice FROM invoice_lines
        WHERE kind = 'subscription' AND period_start = %s AND starts_with(subscription, %s))
"""


def load_due_group(
    stage: Stage, count: int, prefix: str = "due", contract: Terms | None = None
) -> Group:
    group = load_group(stage, count, is_due=True, prefix=prefix, contract=contract)
    # With a year behind them, rebuilding the indexes would take longer than keeping them up.
    with nullcontext() if stage.has_history else without_event_indexes(stage):
        load_events(stage, group, EVENTS_A_MONTH)
    return group


def invoices_raised(sweep: Command) -> int:
    """Waits for a `sweep --json`."""
    return json.loads(sweep.finish())["invoices"]


def check_billed_once(stage: Stage, group: Group, further_lines: int = 0) -> None:
    [found] = stage.sql(_BILLED, [group.period.end, f"{group.prefix}-"])
    lines = group.count * (1 + len(TEAM_METERS) + further_lines)
    expected = (group.count, group.count, group.count, lines)
    check(tuple(found), expected, "Invoices, subscriptions, numbers and lines")
