"""The background work. Each job runs soon after a worker starts, and then on its schedule."""

import logging

from onerater.audit.derived_findings import refresh_findings
from onerater.audit.run import audit_daily
from onerater.billing.next_run import keep_next_run_fresh
from onerater.billing.sweep import sweep
from onerater.core.db.stalls import end_stalled_transactions
from onerater.core.engine import Engine
from onerater.currencies.valuing import value_where_rates_are_in
from onerater.early.thresholds import invoice_at_thresholds
from onerater.idempotency.once import forget_old_replies
from onerater.jobs.runner import Job
from onerater.mail.sending import send_due_mail
from onerater.moves.cards import use_collected_cards
from onerater.outbox.reading import forget_old_messages
from onerater.pauses.current import current_pauses
from onerater.reports.freezing import freeze_closed_unbilled
from onerater.reports.unbilled import refresh_unbilled_totals
from onerater.stripe_sync.reconcile import reconcile
from onerater.stripe_sync.upkeep import run_upkeep
from onerater.usage.tallying import update_tallies
from onerater.usage.waiting import take_in_waiting_events

_log = logging.getLogger("onerater.worker")


def _sweep_unattended(engine: Engine) -> None:
    sweep(engine, unattended=True)


def _end_stalled_transactions(engine: Engine) -> None:
    with engine.db.connection() as connection:
        end_stalled_transactions(connection)


def _log_pauses(engine: Engine) -> None:
    with engine.db.connection() as connection:
        for pause in current_pauses(connection):
            _log.error("%s %s", pause.cause, pause.remedy, extra={"fields": {"paused": pause.kind}})


JOBS = [
    Job("sweep", _sweep_unattended, every_seconds=60, is_exclusive=False, needs_whole_books=True),
    Job(
        "spend thresholds",
        invoice_at_thresholds,
        every_seconds=60,
        needs_whole_books=True,
        minutes_max=30,
    ),
    Job("tally usage", update_tallies, every_seconds=5, minutes_max=10),
    Job("take in events", take_in_waiting_events, every_seconds=3, minutes_max=5),
    Job("stripe upkeep", run_upkeep, every_seconds=30, needs_whole_books=True, minutes_max=30),
    Job("use collected cards", use_collected_cards, every_seconds=30, needs_whole_books=True),
    Job("reconcile", reconcile, every_seconds=3600, needs_whole_books=True),
    Job("mail", send_due_mail, every_seconds=15, needs_whole_books=True, minutes_max=60),
    Job("value the journal", value_where_rates_are_in, every_seconds=600, minutes_max=30),
    Job("refresh findings", refresh_findings, every_seconds=60),
    Job("audit", audit_daily, every_seconds=3600),
    Job("keep closed reports", freeze_closed_unbilled, every_seconds=60, minutes_max=30),
    Job("price unbilled usage", refresh_unbilled_totals, every_seconds=60, minutes_max=30),
    Job("preview the next run", keep_next_run_fresh, every_seconds=3600),
    Job("forget old replies", forget_old_replies, every_seconds=3600),
    Job("forget old messages", forget_old_messages, every_seconds=3600),
    Job(
        "end stalled transactions", _end_stalled_transactions, every_seconds=10, is_exclusive=False
    ),
    Job("log pauses", _log_pauses, every_seconds=60, is_exclusive=False),
]
