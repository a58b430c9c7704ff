"""Keeping the findings about Stripe equal to what the stored facts show."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.findings.store.findings import (
    Finding,
    open_findings,
    replace_findings_of_subscriptions,
)
from onerater.stripe.findings import corrections, invoices, subscriptions
from onerater.stripe.findings.invoices import UNUSABLE, USAGE_BLOCKED
from onerater.stripe.findings.kind import Kind
from onerater.usage.blocked import blocked_usage_of
from onerater.usage.store.usage_periods import count_unrated_periods

KINDS = (*invoices.KINDS, *corrections.KINDS, *subscriptions.KINDS)
REVIEWED_KINDS = [USAGE_BLOCKED, *(kind.name for kind in KINDS)]

_BATCH_SIZE = 1_000
_BY_NAME = {kind.name: kind for kind in KINDS}


class _Cause(NamedTuple):
    kind: str
    subject: str
    subscription: str
    amount: Decimal | None
    currency: str | None
    detail: str
    customer: str | None


def review(connection: Connection, now: datetime, subscription_ids: Iterable[str]) -> None:
    """Opens what is now true of these subscriptions, and clears what no longer is."""
    names = sorted(set(subscription_ids))
    for first in range(0, len(names), _BATCH_SIZE):
        batch = names[first : first + _BATCH_SIZE]
        found = [*_by_query(connection, batch), *_blocked(connection, batch)]
        replace_findings_of_subscriptions(connection, now, batch, REVIEWED_KINDS, found)


def report_unusable(connection: Connection, now: datetime, subject: str, cause: str) -> None:
    remedy = "Mend it in Stripe or in the settings, then: onerater reconcile"
    open_findings(connection, now, [Finding(UNUSABLE, subject, cause, remedy)])


@cache
def _causes(kinds: tuple[Kind, ...]) -> str:
    """Returns one query for the causes of all these kinds."""
    each = " UNION ALL ".join(f"SELECT '{kind.name}', * FROM ({kind.query}) k" for kind in kinds)
    return f"""
        SELECT *, (SELECT customer FROM subscriptions WHERE id = f.subscription)
        FROM ({each}) f (kind, subject, subscription, amount, currency, detail)
    """


def _by_query(connection: Connection, names: Sequence[str]) -> Iterator[Finding]:
    # Planning this costs far more than running it, and it runs for every invoice.
    query = _causes(KINDS)
    for row in fetch_all(connection, _Cause, query, {"names": text_array(names)}, prepare=True):
        kind, words = _BY_NAME[row.kind], row._asdict() | {"quoted": shlex.quote(row.subscription)}
        yield Finding(
            kind.name,
            row.subject,
            kind.cause.format_map(words),
            kind.remedy.format_map(words),
            row.customer,
            row.subscription,
            row.amount,
            row.currency,
            {kind.counts: int(row.detail)} if kind.counts else {},
        )


def _blocked(connection: Connection, names: Sequence[str]) -> Iterator[Finding]:
    remedy = "Say in the catalog what the price stands for, then: onerater catalog apply FILE"
    for name, (customer, reason) in blocked_usage_of(connection, names).items():
        cause = f"The usage of {name} is blocked: {reason}."
        periods = count_unrated_periods(connection, name)
        yield Finding(USAGE_BLOCKED, name, cause, remedy, customer, name, size={"periods": periods})
