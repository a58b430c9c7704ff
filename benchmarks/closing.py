"""`onerater close` with its audit, then the month's export, on 100,000 subscriptions.

It closes the month of the last renewal, as far as that has passed, so every subscription has
running usage to accrue. The invoices were raised today, so the exports run on to today.
"""

import json
from collections.abc import Iterator
from datetime import timedelta
from typing import get_args

from benchmarks.harness.large_books import large_books
from benchmarks.harness.results import Figure, check
from benchmarks.harness.stage import Stage
from onerater.catalog.days import last_of_month, today
from onerater.closing.views import Acceptable
from onerater.exports.journal import ExportFormat


def run(stage: Stage) -> Iterator[Figure]:
    group = large_books(stage).group
    last = min(last_of_month(group.period.end.date()), today(stage.engine) - timedelta(days=1))
    accepted = [f"--accept={name}" for name in get_args(Acceptable)]
    seconds_max = None if stage.has_history else 60 * max(stage.scale, 1)
    database_before = stage.server.cpu_seconds()
    close = stage.start("close", f"--through={last}", *accepted, "--json")
    check(json.loads(close.finish())["result"], "closed", "The closing")
    accrued = stage.count("(SELECT DISTINCT subscription FROM accrual_parts) s")
    check(accrued >= group.count, True, "Every subscription has an accrual")
    kept = stage.count(f"frozen_unbilled WHERE day = '{last}'")
    check(kept >= group.count, True, "The day's unbilled report is kept")
    yield Figure("subscriptions with an accrual", accrued, "")
    yield Figure("time to close", close.seconds, "s")
    yield Figure("CPU of close", close.cpu_seconds, "s")
    yield Figure("CPU of PostgreSQL", stage.server.cpu_seconds() - database_before, "s")
    days = [f"--from={last.replace(day=1)}", f"--to={today(stage.engine)}"]
    file = stage.server.home / "journal.export"
    for format in get_args(ExportFormat):
        export = stage.start("journal", "export", *days, f"--format={format}", f"--output={file}")
        export.finish()
        seconds = close.seconds + export.seconds
        yield Figure(f"time to close and export {format}", seconds, "s", at_most=seconds_max)
        yield Figure(f"CPU of the {format} export", export.cpu_seconds, "s")
