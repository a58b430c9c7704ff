"""Contracts that need a person: one is about to renew, or Stripe ends it inside its term."""

from datetime import datetime, timedelta

from onerater.core.db.pool import Connection
from onerater.findings.store.findings import Finding
from onerater.findings.wording import command
from onerater.subscriptions.contract_wording import local_time
from onerater.subscriptions.store.contracts import ended_early_in_stripe, notices_due

_WARNING = timedelta(days=30)


def notice_findings(connection: Connection, kind: str, now: datetime, limit: int) -> list[Finding]:
    findings = []
    for name, customer, zone, *instants in notices_due(connection, now, now + _WARNING, limit):
        notice_by, renews_at, until = (local_time(each, zone) for each in instants)
        cause = (
            f"The contract of {name} renews on {renews_at} until {until}, unless notice is given "
            f"before {notice_by}."
        )
        remedy = (
            f"If it is to renew, dismiss this. See its terms: {command('contracts timeline', name)}"
            f". To end it, cancel the subscription with {renews_at} as its end."
        )
        findings.append(Finding(kind, f"{name}:{renews_at}", cause, remedy, customer, name))
    return findings


def early_end_findings(connection: Connection, kind: str, limit: int) -> list[Finding]:
    return [
        Finding(
            kind,
            name,
            f"Stripe ends {name} on {local_time(ends_at, zone)}, but it is committed until "
            f"{local_time(until, zone)}.",
            "Take the cancellation back in Stripe, or invoice the rest. To waive it, dismiss this.",
            customer,
            name,
        )
        for name, customer, zone, ends_at, until in ended_early_in_stripe(connection, limit)
    ]
