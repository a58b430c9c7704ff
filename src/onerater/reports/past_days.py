"""Pricing a batch of subscriptions for past days, once for accruals and the unbilled report."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.days import load_days
from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.reports.accrued_fees import accrued_fees
from onerater.reports.cut_short import price_cut_short
from onerater.reports.store.priced import Priced, priced_rows
from onerater.subscriptions.loading import load_subscriptions
from onerater.usage.measurements import Measurement
from onerater.usage.prepaid.drawing import Drawing
from onerater.usage.so_far import unbilled_of_ended_periods
from onerater.usage.store.usage_periods import periods_cut_at

_INVOICED_SINCE = """
    SELECT subscription, sum(amount + already_credited + set_off) AS amount FROM measurements m
    WHERE subscription = ANY(%(ids)s::text[]) AND period_end <= %(end)s
      AND (SELECT issue_date FROM invoices WHERE id = m.invoiced_on) > %(day)s
      AND NOT EXISTS (SELECT FROM measurements r WHERE r.replaces = m.id)
    GROUP BY subscription
"""


class _Invoiced(NamedTuple):
    subscription: str
    amount: Decimal


class CutShort(NamedTuple):
    """The cost of some periods up to the end of a day, and their parts that were billed early."""

    day: date
    end: datetime
    priced: Sequence[Measurement] = ()
    early: Sequence[Measurement] = ()


class PastDays:
    """It only reads, and needs one snapshot. `drawing` carries on from the batches before."""

    def __init__(
        self, connection: Connection, ids: Sequence[str], now: datetime, drawing: Drawing
    ) -> None:
        self._connection, self._drawing = connection, drawing
        self._days = load_days(connection)
        self.subscriptions = load_subscriptions(connection, ids)
        self.ended = unbilled_of_ended_periods(connection, self.subscriptions, now, drawing)
        # Pricing the running periods moves these on.
        self._ended_through = {s.id: s.usage_closed_through for s in self.subscriptions}

    def still_running(self, day: date, *, is_last: bool = True) -> CutShort:
        """Prices the periods over the end of that day that have not ended yet."""
        end, drawing = self._days.end_of(day), self._drawing
        if not (running := [s for s in self.subscriptions if s.usage_closed_through < end]):
            return CutShort(day, end)
        if not is_last:
            # The next day prices the same periods from their start, with the same credit.
            running = [replace(s) for s in running]
            drawing = Drawing(foreseen={**(drawing.foreseen or {})})
        return CutShort(
            day, end, *price_cut_short(self._connection, running, [], day, end, drawing)
        )

    def unbilled(self, still_running: CutShort) -> list[Priced]:
        """Returns what was on no invoice at the end of the day that `still_running` is for."""
        day, end = still_running.day, still_running.end
        amounts = defaultdict(Decimal, accrued_fees(self._connection, self.subscriptions, day, end))
        parameters = {"ids": text_array(self._ended_through), "day": day, "end": end}
        for name, amount in fetch_all(self._connection, _Invoiced, _INVOICED_SINCE, parameters):
            amounts[name] += amount
        counted = [m for m in self.ended if m.period_end <= end]
        for cut in (still_running, self._ended_since(day, end)):
            counted += cut.priced
            counted += [
                replace(m, amount=-m.amount, set_off=-m.set_off)
                for m in cut.early
                if m.period_end <= end
            ]
        for m in counted:
            amounts[m.subscription] += m.line_amount
        return priced_rows(self.subscriptions, amounts)

    def _ended_since(self, day: date, end: datetime) -> CutShort:
        """Prices the periods over the end of that day that have ended since."""
        if not (ids := [name for name, through in self._ended_through.items() if through > end]):
            return CutShort(day, end)
        subscriptions = load_subscriptions(self._connection, ids)
        closed = periods_cut_at(self._connection, ids, end)
        return CutShort(
            day, end, *price_cut_short(self._connection, subscriptions, closed, day, end)
        )
