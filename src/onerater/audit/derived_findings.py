"""Findings that follow from the state of the books, and clear when it changes."""

import json
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Literal, NamedTuple

from onerater.audit.billed_again import billed_again_findings
from onerater.audit.contract_findings import (
    early_end_findings,
    fee_change_findings,
    notice_findings,
)
from onerater.audit.given_back_unpaid import given_back_unpaid
from onerater.audit.lost_closings import refresh_lost_closings
from onerater.audit.prepaid_findings import (
    purchases_not_invoiced,
    purchases_without_grant,
    unpaid_credit,
)
from onerater.catalog.days import zone_findings
from onerater.catalog.pricebook import BEFORE_FIRST_PRICE
from onerater.core.db.locks import Lock, lock_until_commit
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_column
from onerater.core.engine import Engine
from onerater.currencies.missing import missing_rate_findings
from onerater.findings.store.findings import THE_REST, Finding, replace_findings
from onerater.findings.wording import command, counted
from onerater.invoices.einvoice_findings import einvoice_findings
from onerater.invoices.withholding import withheld_findings
from onerater.pauses.current import PAUSES
from onerater.rating.periods import format_time, period_at
from onerater.stripe_balance.findings import missing_payouts
from onerater.taxes.waiting import waiting_for_tax
from onerater.usage.blocked import blocked_usage_of
from onerater.usage.store.event_inbox import count_rejected
from onerater.usage.store.parked_events import parked_groups
from onerater.usage.store.routing_changes import routing_failures

# Of one kind. Past this, one more finding stands for the rest.
FINDINGS_MAX = 200
_WITH_UNRATED_PERIODS = """
    SELECT DISTINCT s.id FROM usage_periods p JOIN subscriptions s ON s.id = p.subscription
    WHERE NOT p.is_rated AND s.stripe_sub_id IS NULL AND s.blocked_reason IS NULL
    ORDER BY 1 LIMIT %s
"""


class _SetAside(NamedTuple):
    id: str
    customer: str
    set_aside: Literal["held", "behind", "failed", "approval"]
    set_aside_reason: str | None
    total: int
    current_period_end: datetime


class _BilledByBoth(NamedTuple):
    customer: str
    ours: str
    stripes: str
    ids: list[str]


def refresh_findings(engine: Engine) -> None:
    with engine.db.transaction() as connection:
        # Taking turns keeps an older reading from undoing a newer one.
        lock_until_commit(connection, Lock.DERIVED_FINDINGS)
        now = engine.now()
        replace_findings(connection, now, "set_aside", _set_aside(connection, "set_aside", now))
        due = notice_findings(connection, "notice_due", now, FINDINGS_MAX)
        replace_findings(connection, now, "notice_due", due)
        due = fee_change_findings(connection, "fee_change_due", now)
        replace_findings(connection, now, "fee_change_due", due)
        refresh_lost_closings(connection, engine)
        for kind, derive in _DERIVED.items():
            replace_findings(connection, now, kind, derive(connection, kind))


def _set_aside(connection: Connection, kind: str, now: datetime) -> list[Finding]:
    rows = fetch_all(
        connection,
        _SetAside,
        "SELECT id, customer, set_aside, set_aside_reason, count(*) OVER () AS total,"
        " current_period_end"
        " FROM subscriptions WHERE set_aside IS NOT NULL"
        " ORDER BY set_aside = 'held', id LIMIT %s",
        [FINDINGS_MAX],
    )
    findings, waiting = [], waiting_for_tax(connection)
    for row in rows:
        release = command("subscriptions release", row.id)
        state, remedy = {
            "held": ("is on hold", f"When it may be billed: {release}"),
            "behind": ("is set aside", f"If every past period is owed: {release}"),
            "failed": ("could not be billed", f"Mend the cause, then: {release}"),
            "approval": ("waits", f"Look at it: {command('subscriptions approval', row.id)}"),
        }[row.set_aside]
        cause = f"Subscription {row.id} {state}: {row.set_aside_reason}"
        if unknown := waiting.get(row.id):
            cause, remedy = f"Subscription {row.id} waits. {unknown.cause}", unknown.remedy
        subject = f"{row.set_aside}:{row.id}"
        if row.set_aside == "approval":
            # So that dismissing one invoice's finding does not hide the next one's.
            subject += f":{row.current_period_end.timestamp():.0f}"
        size = {"months unbilled": _months_begun(row.current_period_end, now)}
        findings.append(Finding(kind, subject, cause, remedy, row.customer, row.id, size=size))
    if rows and (more := rows[0].total - len(rows)):
        cause = f"Also set aside: {counted(more, 'more subscription')}."
        remedy = command("sweep --dry-run")
        findings.append(Finding(kind, THE_REST, cause, remedy, size={"subscriptions": more}))
    return findings


def _months_begun(due_at: datetime, now: datetime) -> int:
    if now < due_at:
        return 0
    start = period_at(due_at, 1, "UTC", now).start
    return (start.year - due_at.year) * 12 + start.month - due_at.month + 1


def _parked_usage(connection: Connection, kind: str) -> list[Finding]:
    rows = parked_groups(connection, FINDINGS_MAX)
    findings = [
        Finding(
            kind,
            json.dumps([row.customer, row.meter, row.reason]),
            f"{counted(row.events, 'event')} of {row.meter} for {row.customer}, dated "
            f"{_dates(row.first, row.last)}, cannot be billed: {row.reason}.",
            f"{_how_to_bill(row.reason)}; otherwise replace or void them. "
            f"List them: {command('usage parked', customer=row.customer)}",
            row.customer,
            size={"events": row.events},
        )
        for row in rows
    ]
    if rows and (more := rows[0].total - sum(row.events for row in rows)):
        cause = f"Also parked: {counted(more, 'more event')}."
        findings.append(
            Finding(kind, THE_REST, cause, command("usage parked"), size={"events": more})
        )
    return findings


def _how_to_bill(reason: str) -> str:
    if reason == BEFORE_FIRST_PRICE:
        return "To bill them, backdate the meter's first price"
    return "They are billed once a subscription can take them"


def _dates(first: datetime, last: datetime) -> str:
    return format_time(first) + ("" if first == last else f" to {format_time(last)}")


def _rejected_events(connection: Connection, kind: str) -> list[Finding]:
    count, example = count_rejected(connection)
    if not count:
        return []
    cause = (
        f"Rejected from the application's own transactions: {counted(count, 'event')}. {example}"
    )
    remedy = (
        f"See them with {command('usage rejected')} and send them again, corrected. "
        f"Then: {command('usage discard-rejected --all')}"
    )
    return [Finding(kind, "inbox", cause, remedy, size={"events": count})]


def _routing_failures(connection: Connection, kind: str) -> list[Finding]:
    return [
        Finding(
            kind,
            row.subscription,
            f"After a change to {row.subscription}, its events could not be parked or taken up: "
            f"{row.failure}",
            "Mend the cause. Every sweep tries again, and bills what it takes up as late usage.",
            row.customer,
            row.subscription,
        )
        for row in routing_failures(connection, FINDINGS_MAX)
    ]


def _both_raters(connection: Connection, kind: str) -> list[Finding]:
    rows = fetch_all(
        connection,
        _BilledByBoth,
        """
        SELECT customer, min(id) FILTER (WHERE stripe_sub_id IS NULL) AS ours,
               min(id) FILTER (WHERE stripe_sub_id IS NOT NULL) AS stripes,
               array_agg(id) AS ids
        FROM subscriptions
        WHERE status NOT IN ('canceled', 'moving', 'incomplete', 'incomplete_expired')
          AND customer IN (SELECT customer FROM subscriptions WHERE stripe_sub_id IS NOT NULL)
        GROUP BY customer HAVING count(stripe_sub_id) BETWEEN 1 AND count(*) - 1
        """,
    )
    return [
        Finding(
            kind,
            row.customer,
            f"{row.customer} is billed by us for {row.ours} and by Stripe for {row.stripes}.",
            "If that is intended, dismiss this. If they are the same contract, end one: "
            + command("subscriptions cancel", row.ours),
            row.customer,
            row.ours,
            # A further subscription is a new question, even if the first pair was intended.
            size=dict.fromkeys(row.ids, 1),
        )
        for row in rows
    ]


def _blocked_usage(connection: Connection, kind: str) -> list[Finding]:
    """Names those that we bill. Stripe's have a finding of their own."""
    names = fetch_column(connection, str, _WITH_UNRATED_PERIODS, [FINDINGS_MAX])
    remedy = "Mend the catalog or the contract. The usage is then billed with its next invoice."
    return [
        Finding(kind, name, f"The usage of {name} is not billed: {why}", remedy, customer, name)
        for name, (customer, why) in (blocked_usage_of(connection, names) if names else {}).items()
    ]


_DERIVED: dict[str, Callable[[Connection, str], list[Finding]]] = {
    **PAUSES,
    "parked_usage": _parked_usage,
    "usage_blocked": _blocked_usage,
    "rejected_events": _rejected_events,
    "routing_failed": _routing_failures,
    "both_raters": _both_raters,
    "ended_inside_term": partial(early_end_findings, limit=FINDINGS_MAX),
    "billed_again_by_hand": billed_again_findings,
    "given_back_unpaid": given_back_unpaid,
    "prepaid_unpaid": unpaid_credit,
    "prepaid_not_invoiced": purchases_not_invoiced,
    "prepaid_without_grant": purchases_without_grant,
    "seller_timezone": zone_findings,
    "exchange_rate_missing": missing_rate_findings,
    "stripe_payout_missing": missing_payouts,
    "mail_withheld": withheld_findings,
    "einvoice_incomplete": einvoice_findings,
}
