"""Closing and reopening, and the promise that closed days read the same ever after."""

import io
from datetime import timedelta
from random import Random
from typing import get_args

from onerater.catalog.days import today
from onerater.closing.closing import accrue_and_lock
from onerater.closing.history import list_closings
from onerater.closing.reopening import reopen_books
from onerater.closing.views import Acceptable, CloseRequest, ReopenRequest
from onerater.exports.journal import ExportFormat, ExportQuery, export_journal
from tests.reports.rendering import render_all
from tests.simulation.world import BrokenPromiseError

_DAY = timedelta(days=1)


def read_days(engine, first, last):
    """Every export and report of those days, by name."""
    read = render_all(engine, first, last)
    for format in get_args(ExportFormat):
        query = ExportQuery(first_day=first, last_day=last, format=format)
        export_journal(engine, query, file := io.BytesIO())
        read[f"{format} export"] = file.getvalue()
    return read


class Accountant:
    """It draws its own random numbers, so it takes no other step's turn."""

    def __init__(self, world, seed):
        self.world, self.random = world, Random(f"closing {seed}")
        self.first_day = today(world.engine).replace(day=1)
        # By their first and last day, the spans that are closed, as they read then.
        self.kept = {}

    def take_a_step(self):
        closed, yesterday = self._closed_through(), today(self.world.engine) - _DAY
        month_end = (yesterday + _DAY).replace(day=1) - _DAY
        draw = self.random.random()
        if closed < month_end and draw < 0.35:
            self.close(month_end)
        elif closed < yesterday and draw < 0.03:
            self.close(yesterday)
        elif self.kept and draw > 0.93:
            first, last = self.random.choice(list(self.kept))
            self.reopen(self.random.choice([first, last.replace(day=1), last]))

    def close(self, through):
        """Beside whatever else is going on. The audit is left to the end of the history."""
        first = self._closed_through() + _DAY
        request = CloseRequest(through=through, accept=get_args(Acceptable))
        if self.world.insist(accrue_and_lock, request, None):
            accruals = self.world.result.accruals
            self.world.did("books closed", f"through {through}, {len(accruals)} accruals")
            self.world.record.features["revenue accrued"] += bool(accruals)
            self.kept[first, through] = read_days(self.world.engine, first, through)

    def reopen(self, first_day):
        self.compare()
        request = ReopenRequest(first_day=first_day, reason="A correction")
        assert self.world.insist(reopen_books, request, logged_as="books reopened")
        self.kept = {days: read for days, read in self.kept.items() if days[1] < first_day}
        self.world.did("books reopened", f"from {first_day}")

    def compare(self):
        for (first, last), then in self.kept.items():
            now = read_days(self.world.engine, first, last)
            if changed := sorted(n for n in then.keys() | now.keys() if then.get(n) != now.get(n)):
                raise BrokenPromiseError(f"closed days changed: {first} to {last}: {changed}")
            self.world.record.features["closed days compared"] += 1
        late = self.world.books.sql("SELECT 1 FROM journal WHERE date > belongs_to LIMIT 1")
        self.world.record.features["posted on the first open day"] += len(late)

    def _closed_through(self):
        closed = list_closings(self.world.engine).closed_through
        return max(filter(None, [closed, self.first_day - _DAY]))
