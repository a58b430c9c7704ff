"""Runs the stages for all the periods of one rating. Fees and phases take one query each."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal

from onerater.core.db.pool import Connection
from onerater.rating.minimums import Commitment
from onerater.subscriptions.model import Subscription
from onerater.usage.measurements import Measured, Measurement, Strand
from onerater.usage.periods import UsagePeriod
from onerater.usage.stages.discount import measure_discount
from onerater.usage.stages.fees import Fee, awaited_fees, fees_since, reads_fees
from onerater.usage.stages.minimum import (
    ClosedPeriod,
    PhaseMinimum,
    period_commitment,
    phase_commitment,
    phase_minimums,
)
from onerater.usage.stages.period import StagedPeriod
from onerater.usage.store.lapses import breaks_of
from onerater.usage.store.usage_periods import periods_with_spending

_ZERO = Decimal(0)


class Stages:
    """The stages of one rating. With `for_progress`, it also adds up phases that are running."""

    def __init__(
        self,
        connection: Connection,
        subscriptions: Sequence[Subscription],
        drafted_fees: Sequence[Fee],
        *,
        for_progress: bool,
        is_replay: bool,
    ) -> None:
        self._is_replay = is_replay
        self._connection, self._drafted_fees = connection, drafted_fees
        self._with_terms = {
            s.id: s for s in subscriptions if any(p.discounts or p.minimum for p in s.phases)
        }
        # Only a minimum per phase, or fees, reach from one side of a lapse to the other.
        reaching = [
            s.id for s in self._with_terms.values() if reads_fees(s) or _has_phase_minimum(s)
        ]
        self._breaks = breaks_of(connection, reaching) if reaching else {}
        # Those that are added up: they end in a period that is closed by now, or is looked at.
        self._minimums = {
            s.id: [m for m in found if for_progress or m.end <= s.usage_closed_through]
            for s in self._with_terms.values()
            if (found := phase_minimums(s, self._breaks.get(s.id, ())))
        }
        self._periods: dict[str, list[UsagePeriod]] = defaultdict(list)
        self._closed: dict[str, list[ClosedPeriod]] = defaultdict(list)
        self._staged: dict[str, dict[datetime, StagedPeriod]] = defaultdict(dict)
        self._awaited: Mapping[str, datetime] = {}
        self.commitments: list[Commitment] = []

    def with_dependents(
        self, reopened: list[UsagePeriod], closing: Sequence[UsagePeriod]
    ) -> list[UsagePeriod]:
        """Adds the closed periods whose stages depend on these periods, or on the drafted fees."""
        if not (self._minimums or self._drafted_fees):
            return reopened
        for period in (*reopened, *closing):
            self._periods[period.subscription].append(period)
        late_fees = self._fees_for_closed_periods(closing)
        names = {name for name in self._minimums if self._minimums_over(name)} | late_fees.keys()
        for period, (spent,) in periods_with_spending(self._connection, names) if names else ():
            self._closed[period.subscription].append(ClosedPeriod(period, spent))
        added = [p for name in names for p in self._dependents(name, late_fees.get(name))]
        return sorted([*reopened, *added], key=lambda p: (p.subscription, p.start))

    def apply_to(self, subscription: Subscription, before: Mapping[Strand, Measured]) -> bool:
        """Tells whether a period needs stages: an amendment may have to undo those it had."""
        return subscription.id in self._with_terms or any(
            strand.stage in ("discount", "shortfall") for strand in before
        )

    def begin(
        self, subscription: Subscription, period: UsagePeriod, before: Mapping[Strand, Measured]
    ) -> StagedPeriod:
        staged = StagedPeriod(subscription, period, before, self._breaks.get(subscription.id, ()))
        self._staged[subscription.id][period.start] = staged
        return staged

    def run(self, now: datetime, shortfalls_through: datetime | None) -> list[Measurement]:
        """Measures the stages of the periods begun, and returns them after each period's usage."""
        since = {
            name: min([*periods, *(minimum.start for minimum in self._minimums_over(name))])
            for name, periods in self._staged.items()
            if name in self._with_terms and reads_fees(self._with_terms[name])
        }
        if self._is_replay:
            # It drafts our own fees afresh.
            since = {name: at for name, at in since.items() if self._with_terms[name].stripe_sub_id}
        fees = fees_since(self._connection, since, self._drafted_fees)
        self._awaited = awaited_fees(self._connection, (self._with_terms[name] for name in since))
        measurements = []
        for name, periods in self._staged.items():
            own_fees = fees.get(name, [])
            for staged in periods.values():
                measure_discount(staged, own_fees, now)
            for staged in periods.values():
                is_due = shortfalls_through is None or staged.period.end <= shortfalls_through
                if is_due and staged.period.runs_until is None:
                    self._measure_shortfall(staged, own_fees, now)
                measurements += staged.measurements
        return measurements

    def _measure_shortfall(self, staged: StagedPeriod, fees: Sequence[Fee], now: datetime) -> None:
        name, period = staged.subscription.id, staged.period
        commitments = list(period_commitment(staged, fees))
        for minimum in self._minimums.get(name, ()):
            is_last_so_far = period.end == staged.subscription.usage_closed_through
            if minimum.ends_in(period) or (is_last_so_far and minimum.overlaps(period)):
                # What is blocked may yet meet the minimum. Rating it reopens this period.
                if any(minimum.overlaps(p) and not p.is_rated for p in self._periods[name]):
                    return
                closed = self._closed[name]
                commitments.append(
                    phase_commitment(minimum, staged, self._staged[name], closed, fees)
                )
        self.commitments += commitments
        due = [each for each in commitments if each.end <= period.end]
        shortfall = sum((each.shortfall for each in due), _ZERO)
        counts_fees = any(each.fees is not None for each in due)
        is_awaiting_fees = counts_fees and self._awaited.get(name, period.end) < period.end
        if is_awaiting_fees and shortfall > staged.total("shortfall"):
            # Those fees may yet meet the minimum, so only the usage is billed for now.
            period.is_rated = False
            return
        staged.measure("shortfall", shortfall, due, now)

    def _minimums_over(self, name: str) -> list[PhaseMinimum]:
        """Returns those that this rating touches. An end can cut one short in a closed period."""
        return [
            each
            for each in self._minimums.get(name, ())
            if each.end == self._with_terms[name].ends_at
            or any(map(each.overlaps, self._periods[name]))
        ]

    def _fees_for_closed_periods(self, closing: Sequence[UsagePeriod]) -> dict[str, datetime]:
        """Returns, where drafted fees reach back into a closed period, how far they reach."""
        stored_through = {period.subscription: period.start for period in reversed(closing)}
        since: dict[str, datetime] = {}
        for fee in self._drafted_fees:
            name = fee.subscription
            through = stored_through.get(name) or self._with_terms[name].usage_closed_through
            if fee.start < since.get(name, through):
                since[name] = fee.start
        return since

    def _dependents(self, name: str, late_fees_from: datetime | None) -> list[UsagePeriod]:
        """Finds a phase's last period, and those that it shares with another phase, in turn."""
        periods, added = self._periods[name], list[UsagePeriod]()
        while True:
            known, minimums = {period.start for period in periods}, self._minimums_over(name)
            more = [
                period
                for period, _ in self._closed[name]
                if period.start not in known
                and (
                    (late_fees_from is not None and period.end > late_fees_from)
                    or any(
                        m.ends_in(period) or period.start < m.start < period.end for m in minimums
                    )
                )
            ]
            if not more:
                return added
            periods += more
            added += more


def _has_phase_minimum(subscription: Subscription) -> bool:
    return any(phase.minimum and phase.minimum.per == "phase" for phase in subscription.phases)
