"""Accruing what is earned and unbilled, without making billing wait while it is priced."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from itertools import islice

from onerater.catalog.days import last_of_month
from onerater.closing.store.accrual_drafts import create_drafts, delete_drafts, store_drafts
from onerater.closing.store.accruals import accrue_drafts
from onerater.closing.unbilled import Unbilled
from onerater.core.db.locks import Lock, lock_until_commit
from onerater.core.db.planner import plan_for_a_large_sort, use_indexes
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_column, fetch_value, find_value
from onerater.core.db.snapshots import read_one_snapshot
from onerater.core.engine import Engine
from onerater.reports.past_days import PastDays
from onerater.reports.store.frozen_unbilled import store_unbilled
from onerater.subscriptions.store.subscriptions.reads import search_ids
from onerater.usage.prepaid.drawing import Drawing

_BATCH_SIZE = 2_000
_BILLED_SINCE = """
    SELECT DISTINCT subscription FROM invoices
    WHERE id IN (SELECT invoice FROM journal WHERE entry > %s) AND subscription IS NOT NULL
    ORDER BY 1
"""
# The first open day on which anything can have been earned, in any time zone.
_FIRST_DAY = """
    SELECT greatest(closed_through() + 1, least(
        (SELECT min(started_at) FROM subscriptions)::date - 1, (SELECT min(date) FROM journal)))
"""


class Accruing:
    """Drafts in the transaction of `connection`, and prices on another, a snapshot to a batch.

    With `keeps_report`, it stores the last day's unbilled report too, from the same pricing.
    """

    def __init__(
        self, engine: Engine, connection: Connection, through: date, *, keeps_report: bool = False
    ) -> None:
        self._engine, self._connection, self._keeps_report = engine, connection, keeps_report
        self._days = _days_to_accrue(connection, through)
        self._drawing = Drawing(foreseen={})
        create_drafts(connection)

    def draft_all(self) -> None:
        for ids in self._batches():
            self._draft(ids, keeps_report=self._keeps_report)

    def draft_again_since(self, entry: int) -> None:
        """Replaces the drafts of those with later entries, which may have billed the same."""
        billed = fetch_column(self._connection, str, _BILLED_SINCE, [entry], prepare=False)
        delete_drafts(self._connection, billed)
        self._drawing, rest = Drawing(foreseen={}), iter(billed)
        while ids := list(islice(rest, _BATCH_SIZE)):
            self._draft(ids)

    def post(self) -> None:
        plan_for_a_large_sort(self._connection)
        for day in self._days:
            accrue_drafts(self._connection, day)

    def _batches(self) -> Iterator[list[str]]:
        after = ""
        while ids := search_ids(self._connection, limit=_BATCH_SIZE, after=after):
            yield ids
            after = ids[-1]

    def _draft(self, ids: Sequence[str], *, keeps_report: bool = False) -> None:
        now, last = self._engine.now(), self._days[-1]
        with self._engine.db.transaction() as connection:
            read_one_snapshot(connection)
            use_indexes(connection)
            past = PastDays(connection, ids, now, self._drawing)
            running = [past.still_running(day, is_last=day == last) for day in self._days]
            drafts = Unbilled(connection, past, now).drafts(running)
            kept = [each for each in drafts if each.amount and each.first_day <= last]
            if keeps_report:
                store_unbilled(self._connection, last, past.unbilled(running[-1]))
        store_drafts(self._connection, kept)


def last_settled_entry(engine: Engine) -> int:
    """Waits for the postings in flight, and returns an entry that all later ones come after."""
    with engine.db.transaction() as connection:
        lock_until_commit(connection, Lock.JOURNAL)
        return fetch_value(connection, int, "SELECT coalesce(max(entry), 0) FROM journal")


def _days_to_accrue(connection: Connection, through: date) -> list[date]:
    """Returns the last day of each open month before `through`, and then that day."""
    day, days = find_value(connection, date, _FIRST_DAY) or through, []
    while (day := last_of_month(day)) < through:
        days.append(day)
        day += timedelta(days=1)
    return [*days, through]
