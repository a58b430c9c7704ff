"""Catching up with Stripe from its lists, as if no webhook had ever been lost."""

from datetime import timedelta

from pydantic import BaseModel, Field

from onerater.core.db.locks import LockFamily
from onerater.core.engine import Engine
from onerater.findings.store.findings import clear_older_findings
from onerater.stripe.client.gateway import is_configured
from onerater.stripe.client.session import Session, open_session
from onerater.stripe.findings.invoices import UNUSABLE
from onerater.stripe.findings.refresh import review
from onerater.stripe.store import (
    stripe_invoices,
    stripe_progress,
    stripe_subscriptions,
    stripe_webhooks,
)
from onerater.stripe.store.card_collections import make_collections_due
from onerater.stripe.store.rater_moves import make_failed_moves_due
from onerater.stripe.store.stripe_subscriptions import Unlisted
from onerater.stripe_sync.catching_up.balance import catch_up_balance
from onerater.stripe_sync.catching_up.history import read_history
from onerater.stripe_sync.catching_up.lists import Lists
from onerater.stripe_sync.catching_up.money import (
    catch_up_credits,
    catch_up_invoices,
    mirror_balances,
)
from onerater.stripe_sync.catching_up.subscriptions import catch_up_subscriptions
from onerater.stripe_sync.upkeep import do_what_is_owed

_WEBHOOKS_KEPT = timedelta(days=90)


class ReconcileResult(BaseModel):
    is_configured: bool = Field(default=True, description="False without a Stripe key.")
    subscriptions: int = Field(default=0, description="Taken on or brought up to date.")
    invoices: int = Field(default=0, description="Recorded, or changed in state.")
    credits: int = Field(default=0, description="Credit notes, refunds, disputes and balances.")
    work_done: int = Field(default=0, description="Hand-overs, closings and moves that were owed.")
    balance_transactions: int = Field(default=0, description="New ones; no webhook brings these.")
    stripe_calls: int = 0
    failures: dict[str, str] = Field(default={}, description="Tried again by the next run.")

    @property
    def changes(self) -> int:
        return self.subscriptions + self.invoices + self.credits + self.work_done


def reconcile(engine: Engine, *, full: bool = False) -> ReconcileResult:
    """Reads what has changed since the last complete run or, if `full`, everything."""
    if not is_configured(engine.settings):
        return ReconcileResult(is_configured=False)
    with (
        open_session(engine) as session,
        session.lock(LockFamily.STRIPE_EVENT, "reconciliation", wait=True, by_key=False),
    ):
        return _run(Lists(session, full), full)


def _run(lists: Lists, full: bool) -> ReconcileResult:
    """Reads the past first, because a closed period is final, and sends new usage last."""
    session, connection, failures = lists.session, lists.connection, lists.attempts.failures
    read_history(lists)
    listed = catch_up_subscriptions(lists)
    result = ReconcileResult(subscriptions=listed.applied)
    _take_changes(session)

    unlisted = stripe_subscriptions.unlisted(connection)
    # A subscription that we have just taken on may have older invoices that concern us.
    earliest = min([lists.since, *(row.invoices_seen_through for row in unlisted)])
    catch_up_invoices(lists, earliest)
    result.invoices = _take_changes(session)

    catch_up_credits(lists, earliest)
    # Otherwise a failure may concern any customer, or a whole list.
    if failures.keys() <= lists.customers_in_doubt.keys():
        mirror_balances(lists, listed.balances)
        clear_older_findings(connection, session.now(), UNUSABLE, lists.began_at, but=failures)
    result.credits = _take_changes(session)
    if failures.keys() <= listed.unreadable:
        _note_complete(lists, [row for row in unlisted if row.id not in failures])

    _bring_retries_forward(session)
    do_what_is_owed(lists.attempts, timedelta(0))
    result.work_done = _take_changes(session)
    review(connection, session.now(), stripe_subscriptions.linked_subscriptions(connection))
    # Last, as a long history must not keep usage waiting.
    result.balance_transactions = catch_up_balance(lists, full=full)
    result.stripe_calls, result.failures = session.calls, failures
    return result


def _take_changes(session: Session) -> int:
    changes, session.changes = session.changes, 0
    return changes


def _note_complete(lists: Lists, now_listed: list[Unlisted]) -> None:
    connection, began_at = lists.connection, lists.began_at
    with connection.transaction():
        stripe_progress.note_reconciled(connection, began_at)
        stripe_webhooks.forget_before(connection, began_at - _WEBHOOKS_KEPT)
    stripe_subscriptions.note_all_listed(connection, now_listed, began_at)


def _bring_retries_forward(session: Session) -> None:
    """Makes retries due: whoever reconciles may just have mended something, or moved a clock."""
    connection, now = session.connection, session.now()
    stripe_subscriptions.bring_retries_forward(connection, now)
    make_collections_due(connection, now)
    make_failed_moves_due(connection, now)
    stripe_invoices.bring_retries_forward(connection, now)
