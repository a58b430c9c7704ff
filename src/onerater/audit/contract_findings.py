"""Contracts that need a person: one is about to renew, or Stripe does not keep to it."""

from datetime import datetime, timedelta

from onerater.core.db.pool import Connection
from onerater.findings.store.findings import Finding
from onerater.findings.wording import command
from onerater.subscriptions.contract_wording import local_time
from onerater.subscriptions.phases import fee_changes
from onerater.subscriptions.store.contracts import (
    ended_early_in_stripe,
    notices_due,
    phases_of,
    with_later_phases_in_stripe,
)

_WARNING = timedelta(days=30)
_FEES_WARNING = timedelta(days=7)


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


def fee_change_findings(connection: Connection, kind: str, now: datetime) -> list[Finding]:
    """Returns, for each that Stripe bills, the last change of fees that is due or nearly so."""
    findings, until = [], now + _FEES_WARNING
    rows = with_later_phases_in_stripe(connection, until)
    phases = phases_of(connection, (row.contract for row in rows))
    for name, customer, zone, stripe_id, contract, since in rows:
        if due := [at for at in fee_changes(phases[contract]) if since < at <= until]:
            day = local_time(due[-1], zone)
            cause = f"The contract of {name} changes its fees on {day}, but Stripe bills them."
            remedy = (
                f"Make the change at https://dashboard.stripe.com/subscriptions/{stripe_id}, and "
                f"dismiss this. See its terms: {command('contracts timeline', name)}"
            )
            findings.append(Finding(kind, f"{name}:{day}", cause, remedy, customer, name))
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
