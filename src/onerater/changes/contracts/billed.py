"""Whether an amendment reaches into what is billed."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.errors import RefusedError
from onerater.pauses.restores import AWAITING_REPLAY
from onerater.subscriptions.calendar import INSTANT, seat_period_at
from onerater.subscriptions.contract_wording import local_time
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.phases import Minimum, Phase
from onerater.subscriptions.store.ownerships import ownerships_of
from onerater.usage.store.measurements import adopted_measurements, measured_through
from onerater.usage.store.usage_periods import rated_through


class Difference(NamedTuple):
    """The first instant at which an amendment changes fees, or usage, and a key that it changes."""

    since: datetime
    key: str


class BilledSoFar(NamedTuple):
    subscription: Subscription
    # The end of the last usage period that is rated in full, and of the last that is at all.
    rated_through: datetime
    measured_through: datetime
    # The end of the last period whose usage was entered after a restore, without its price.
    restored_through: datetime
    elsewhere_until: datetime | None

    @classmethod
    def of(cls, connection: Connection, s: Subscription) -> "BilledSoFar":
        rated = rated_through(connection, s.id) or s.started_at
        measured = measured_through(connection, s.id) or s.started_at
        restored = [each.period_end for each in adopted_measurements(connection, s.id)]
        if s.blocked_reason == AWAITING_REPLAY:
            # Until its release, this is taken for the lost contract by which that was billed.
            measured, restored = rated, []
        elsewhere = (o.ends_at for o in ownerships_of(connection, [s.id]) if o.rater == "elsewhere")
        return cls(
            s,
            rated,
            measured,
            max(restored, default=s.started_at),
            max(filter(None, elsewhere), default=None),
        )

    def usage_difference(self, after: Subscription) -> Difference | None:
        """Returns where its usage terms first differ. Refuses what rating again cannot mend."""
        before = self.subscription
        begins = max(before.usage_from, before.trial_end or before.usage_from)
        # A minimum for a phase is billed when that ends, and can be amended until then.
        running = {
            p.minimum.start
            for p in before.phases
            if p.minimum and p.minimum.end and p.minimum.end > self.rated_through
        }

        def terms(phase: Phase | None) -> dict[str, object]:
            phase = phase or Phase(begins)
            minimum: Minimum | None = phase.minimum
            if minimum and minimum.end and minimum.end > self.rated_through:
                minimum = None if minimum.start in running else minimum
            discounts = [each for each in phase.discounts if each.on != "fees"]
            named = {"usage": phase.usage, "discounts": discounts, "prepaid": phase.prepaid}
            return named | {"minimum": minimum}

        differences = []
        for start in _starts(before.phases, after.phases, begins):
            old, new = terms(before.phase_at(start)), terms(after.phase_at(start))
            for name in (name for name in old if old[name] != new[name]):
                differences.append(Difference(start, key_at(after, start, name)))
                # Credit that has been granted is not granted again.
                earliest = self.rated_through if name == "prepaid" else begins
                self._refuse_before(max(earliest, self.restored_through), differences[-1])
        return min(differences, default=None)

    def corrects_usage(self, difference: Difference, now: datetime) -> bool:
        """Whether it reprices a period whose usage is billed, in full or so far."""
        billed_through = max(self.rated_through, self.measured_through)
        return difference.since < billed_through and difference.since <= now

    def refuse_settled_fees(self, difference: Difference, book: PriceBook) -> None:
        """Refuses a change that the sweep could not prorate: it adjusts only the last period."""
        s = self.subscription
        earliest = max(self.rated_through, *(t.starts_at for t in s.terms if t.is_settled))
        last = seat_period_at(s, book, s.billed_through - INSTANT).start
        last = s.billed_through if s.fees_in_arrears else last
        self._refuse_before(max(earliest, last) if last > s.fees_from else earliest, difference)

    def corrects_fees(self, difference: Difference, now: datetime) -> bool:
        """Whether it reprices billed time that has passed."""
        since = max(difference.since, self.subscription.fees_from)
        return since < self.subscription.billed_through and since <= now

    def _refuse_before(self, earliest: datetime, difference: Difference) -> None:
        if difference.since < earliest:
            zone = self.subscription.timezone
            raise RefusedError(
                f"{difference.key}: this changes the terms from "
                f"{local_time(difference.since, zone)}, but they are billed up to "
                f"{local_time(earliest, zone)}. Leave the past as it was, start a phase then or "
                "later, and raise a credit note or a charge for any difference."
            )


def key_at(after: Subscription, instant: datetime, name: str) -> str:
    """Returns the key of the file that sets `name` at that instant."""
    if name == "is_paused":
        return "pauses"
    phase = after.phase_at(instant)
    return f"phases[{phase.number}].{name}" if phase else "phases[1].start"


def _starts(old: Sequence[Phase], new: Sequence[Phase], begins: datetime) -> list[datetime]:
    return sorted({max(phase.start, begins) for phase in (*old, *new)})
