"""Until when a contract binds the customer, as its committed term renews."""

from datetime import datetime
from typing import NamedTuple

from onerater.rating.periods import add_days, parse_time, period_at
from onerater.subscriptions.contract import Contract

RENEWAL_YEARS = 10


class Commitment(NamedTuple):
    # The end of the committed term, then that of each renewal. Empty without a committed term.
    term_ends: list[datetime]
    # For each of those but the last: until when notice can still end the contract there.
    notice_by: list[datetime]

    def end_at(self, now: datetime) -> datetime | None:
        """Returns the earliest end that notice given now can have."""
        renewed = sum(deadline <= now for deadline in self.notice_by)
        return self.term_ends[renewed] if self.term_ends else None

    def next_notice(self, now: datetime) -> datetime | None:
        return next((deadline for deadline in self.notice_by if now < deadline), None)


def commitment_of(contract: Contract, zone: str) -> Commitment:
    if contract.committed_until is None:
        return Commitment([], [])
    ends = [parse_time(contract.committed_until, zone)]
    if (renewal := contract.renewal) is None:
        return Commitment(ends, [])
    for _ in range(RENEWAL_YEARS * 12 // renewal.months):
        ends.append(period_at(ends[0], renewal.months, zone, ends[-1]).end)
    return Commitment(ends, [add_days(end, -renewal.notice_days, zone) for end in ends[:-1]])
