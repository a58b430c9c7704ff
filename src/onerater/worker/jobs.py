"""The background work. Each job runs soon after a worker starts, and then on its schedule.

A job finds what is owed by query, so it may be skipped, repeated or killed at any point.
"""

from collections.abc import Callable
from typing import NamedTuple

from onerater.api.idempotency import forget_old_replies
from onerater.audit.run import audit_daily
from onerater.changes.rater import use_collected_cards
from onerater.console.next_run import keep_next_run_fresh
from onerater.engine import Engine
from onerater.findings.refresh import refresh_findings
from onerater.invoicing.sweep import sweep, take_in_waiting_events
from onerater.mail.sending import send_due_mail
from onerater.reports.unbilled import refresh_unbilled_totals
from onerater.stripe.reconcile import reconcile
from onerater.stripe.upkeep import run_upkeep
from onerater.usage.tallying import update_tallies


class Job(NamedTuple):
    name: str
    run: Callable[[Engine], object]
    # It must divide a minute, an hour or a day.
    every_seconds: int
    # False lets several workers run it at once. One worker never runs a job twice at once.
    is_exclusive: bool = True
    # It acts on customers or follows Stripe, which must wait until a restore is confirmed.
    needs_whole_books: bool = False


def _sweep_unattended(engine: Engine) -> None:
    sweep(engine, unattended=True)


JOBS = [
    Job("sweep", _sweep_unattended, every_seconds=60, is_exclusive=False),
    Job("tally usage", update_tallies, every_seconds=5),
    Job("take in events", take_in_waiting_events, every_seconds=3),
    Job("stripe upkeep", run_upkeep, every_seconds=30, needs_whole_books=True),
    Job("use collected cards", use_collected_cards, every_seconds=30, needs_whole_books=True),
    Job("reconcile", reconcile, every_seconds=3600, needs_whole_books=True),
    Job("mail", send_due_mail, every_seconds=15, needs_whole_books=True),
    Job("refresh findings", refresh_findings, every_seconds=60),
    Job("audit", audit_daily, every_seconds=3600),
    Job("price unbilled usage", refresh_unbilled_totals, every_seconds=60),
    Job("preview the next run", keep_next_run_fresh, every_seconds=3600),
    Job("forget old replies", forget_old_replies, every_seconds=3600),
]
