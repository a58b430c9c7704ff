"""Prepaid credit, the last stage before tax: which grants pay, and which are paid back."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

from onerater.rating.periods import FOR_EVER


@dataclass(slots=True)
class Credit:
    """What can be drawn of one grant. The schema explains the grant's columns."""

    id: str
    customer: str
    currency: str
    starts_at: datetime
    expires_at: datetime | None
    subscription: str | None
    # Expired credit counts, for late usage. Below zero where more is withdrawn than was left.
    available: Decimal

    def covers(self, subscription: str, start: datetime, end: datetime) -> bool:
        """Whether it pays for this usage period."""
        if self.expires_at is None:
            return self.starts_at < end
        if subscription == self.subscription:
            # Even if its own period was cut short, it does not roll over into the next.
            return start == self.starts_at
        return self.starts_at < end and start < self.expires_at


def grant_id_for(owner: str, instant: datetime, number: int | None = None) -> str:
    """Returns the same id whenever it is asked, so that a preview names the real grant."""
    digest = hashlib.sha256(f"{instant.astimezone(UTC).isoformat()} {number} {owner}".encode())
    return f"pc_{digest.hexdigest()[:16]}"


def is_named_by_a_person(grant_id: str) -> bool:
    return not re.fullmatch("pc_[0-9a-f]{16}", grant_id)


def drawing_order(credit: Credit) -> tuple[datetime, datetime, str]:
    """Sorts the grant that expires first to the front, and then the oldest."""
    return credit.expires_at or FOR_EVER, credit.starts_at, credit.id


def draws(
    wanted: Decimal, credits: Iterable[Credit], step: Decimal
) -> Iterator[tuple[Credit, Decimal]]:
    """Spreads up to `wanted` over the credits in their order, in whole steps."""
    for credit in credits:
        if (amount := min(wanted, credit.available) // step * step) > 0:
            wanted -= amount
            yield credit, amount


def returns(
    owed: Decimal, drawn: Iterable[tuple[Credit, Decimal]]
) -> Iterator[tuple[Credit, Decimal]]:
    """Gives back whatever a period has drawn beyond what it now owes.

    So money goes back before credit does, and credit goes back to the grant that expires last:
    the period ends up as if it had owed the lesser amount from the start.
    """
    for credit, amount in sorted(drawn, key=lambda each: drawing_order(each[0])):
        kept = max(min(amount, owed), Decimal(0))
        owed -= kept
        if kept < amount:
            yield credit, amount - kept
