"""Every instant of a subscription has one rater, and that rater is the one who bills it."""

from collections.abc import Iterator
from datetime import UTC, datetime

from onerater.audit.checks.history import History
from onerater.audit.checks.remedies import RESTORE
from onerater.findings.store.findings import Finding
from onerater.findings.wording import command, span

FOR_EVER = datetime.max.replace(tzinfo=UTC)


def check_ownership(history: History) -> Iterator[Finding]:
    s, ownerships = history.subscription, history.ownerships
    reached, rater = s.started_at, None
    if ownerships and ownerships[0].rater == "stripe":
        # What Stripe billed before we took the subscription on is none of our business.
        reached = max(reached, s.usage_from)
    for ownership in ownerships:
        start, end = ownership.starts_at, ownership.ends_at or FOR_EVER
        if start > reached:
            cause = f"Nobody rates {s.id} {span(reached, start)}."
            yield history.finding("no_rater", str(reached), cause, RESTORE)
        elif rater and start < min(reached, end):
            until = None if min(reached, end) == FOR_EVER else min(reached, end)
            cause = f"Both {rater} and {ownership.rater} rate {s.id} {span(start, until)}."
            yield history.finding("two_raters", str(start), cause, RESTORE)
        reached, rater = max(reached, end), ownership.rater
    # While moving, our ownership has ended and Stripe's is about to be created.
    if s.status == "moving":
        return
    if s.status == "incomplete_expired" and any(o.rater == "onerater" for o in ownerships):
        since = span(ownerships[-1].starts_at, None)
        cause = f"Nobody rates {s.id} {since}: the Stripe subscription that took it was never paid."
        remedy = command("subscriptions move-from-stripe", s.id)
        yield history.finding("no_rater", "unpaid", cause, remedy)
    elif reached < (s.ends_at or FOR_EVER) and not (s.status == "canceled" and s.ends_at is None):
        cause = f"Nobody rates {s.id} {span(reached, s.ends_at)}."
        yield history.finding("no_rater", str(reached), cause, RESTORE)
    elif s.status != "canceled" and rater != (
        biller := "stripe" if s.stripe_sub_id else "onerater"
    ):
        cause = f"{s.id} is marked as billed by {biller}, but {rater} owns its time."
        yield history.finding("two_raters", "today", cause, RESTORE)
