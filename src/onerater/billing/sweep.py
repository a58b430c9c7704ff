"""The sweep: raises every invoice of ours. Any number of sweeps may run at once."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from functools import partial

import psycopg
from pydantic import BaseModel, Field

from onerater.billing.approval import set_aside_unapproved
from onerater.billing.batches import batches_that_fit
from onerater.billing.drafting import Run, draft_run
from onerater.billing.far_behind import without_those_far_behind
from onerater.billing.rounds import next_ended_in_turn
from onerater.billing.runs import store_run
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.db.failures import first_line, is_outage
from onerater.core.db.planner import use_indexes
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.transactions import require_own_commits
from onerater.errors import InvalidInputError, OneraterError
from onerater.invoices.drafts import Draft
from onerater.pauses.current import current_pauses, refuse_while_paused
from onerater.pauses.leaps import watch_clock_for_sweep
from onerater.rating.money import format_money
from onerater.rating.periods import format_time
from onerater.receivables.idle_credit import apply_idle_credit
from onerater.subscriptions.grace import Grace, grace_at
from onerater.subscriptions.loading import load_subscriptions
from onerater.subscriptions.store.subscriptions import due
from onerater.subscriptions.store.subscriptions.set_aside import (
    SetAside,
    allow_back_billing,
    list_set_aside,
    set_aside,
    take_up_again,
)
from onerater.taxes.rules import TaxUnknownError
from onerater.taxes.waiting import waiting_for_tax
from onerater.usage.inbox import drain_inbox
from onerater.usage.parking import reroute_events
from onerater.usage.prepaid.drawing import FOR_GOOD
from onerater.usage.prepaid.expiry import expire_grants
from onerater.usage.store.events.arrivals import UNRATED_EVENTS
from onerater.usage.store.events.busy import busy_subscriptions
from onerater.usage.watermark import read_watermark

_BATCH_SIZE = 500
# Bounds a transaction; a subscription that is further behind is simply selected again.
_BOUNDARIES_PER_BATCH = 12

_Select = Callable[[Connection, due.Scope, int, bool], list[due.Due]]

_log = logging.getLogger(__name__)


class SweepResult(BaseModel):
    until: datetime
    invoices: int
    credit_notes: int
    totals: dict[str, str] = Field(description="By currency, with tax, net of credit notes.")
    set_aside: list[SetAside] = Field(description="Due, but not billed.")
    in_grace: int = Field(default=0, description="Subscriptions that wait for late usage.")


@dataclass
class Tally:
    invoices: int = 0
    credit_notes: int = 0
    totals: dict[str, Decimal] = field(default_factory=lambda: defaultdict(Decimal))

    def add(self, drafts: Sequence[Draft]) -> None:
        for draft in drafts:
            self.invoices += draft.kind == "invoice"
            self.credit_notes += draft.kind == "credit_note"
            self.totals[draft.currency] += draft.total

    def result(self, until: datetime, aside: list[SetAside], in_grace: int = 0) -> SweepResult:
        return SweepResult(
            until=until,
            invoices=self.invoices,
            credit_notes=self.credit_notes,
            totals={code: format_money(sum_, code) for code, sum_ in sorted(self.totals.items())},
            set_aside=aside,
            in_grace=in_grace,
        )


def sweep(
    engine: Engine,
    until: datetime | None = None,
    *,
    only: Sequence[str] | None = None,
    unattended: bool = False,
    watermark_max: int | None = None,
    with_grace: bool = True,
    is_approved: bool = False,
    on_issued: Callable[[Sequence[Draft]], None] = lambda drafts: None,
) -> SweepResult:
    """Bills every boundary up to and including `until`, which defaults to now.

    An unattended sweep sets aside a never-billed subscription that is more than a period behind,
    and looks for late usage on only as many ended subscriptions as have their turn. Events past
    `watermark_max` are left to a later sweep. With `is_approved`, no invoice waits for approval.
    """
    if only is None:
        require_own_commits(engine, "The sweep")
    until = until or engine.now()
    if until > engine.now():
        raise InvalidInputError(
            f"{format_time(until)} is in the future; only a dry run may look ahead."
        )
    if not unattended:
        watch_clock_for_sweep(engine)
    drain_inbox(engine)
    reroute_events(engine, only, retry_failed=only is None)
    tally = Tally()

    def issued(drafts: Sequence[Draft]) -> None:
        tally.add(drafts)
        on_issued(drafts)

    with engine.db.connection() as connection:
        if unattended and current_pauses(connection):
            return tally.result(until, [])
        refuse_while_paused(connection)
        if only is None:
            apply_idle_credit(connection, engine)
        grace = grace_at(load_price_book(connection), engine.now()) if with_grace else None
        scope = due.Scope(until, only, grace=grace)
        # A failure's cause may have gone. Many may wait for their tax, though, and the worker
        # would fail on each of them on every pass.
        unmended = waiting_for_tax(connection) if unattended else ()
        take_up_again(
            connection, scope, include_behind=not unattended, but_not=unmended, now=engine.now()
        )
        run = _Sweep(
            connection, engine, until, unattended, watermark_max, grace, is_approved, issued
        )
        # The worker leaves the second core to the events that keep arriving.
        is_hurried = only is None and not unattended
        bill = run.bill_due_overlapping if is_hurried else partial(run.bill_due, skip_locked=True)
        # Those that take long to count go last, so that nobody waits for them.
        if only is None and (busy := _busy_if_known(connection, until)):
            bill(scope._replace(postponed=busy))
        bill(scope)
        if not unattended or only is not None:
            # A person who asked expects everything billed, so wait for rows that others lock.
            run.bill_due(scope, skip_locked=False)
        if unattended and only is None:
            with next_ended_in_turn(connection) as ids:
                run.bill_ended(scope._replace(only=ids))
        else:
            run.bill_ended(scope)
        if only is None:
            expire_grants(connection, until, engine.now())
        in_grace = 0 if unattended else due.count_in_grace(connection, scope)
        return tally.result(until, list_set_aside(connection, scope), in_grace)


def _busy_if_known(connection: Connection, until: datetime) -> list[str]:
    """Returns those with much to count. It only orders the work, so a time-out gives none."""
    try:
        return list(busy_subscriptions(connection, until))
    except psycopg.errors.QueryCanceled:
        return []


@dataclass
class _Sweep:
    connection: Connection
    engine: Engine
    until: datetime
    unattended: bool
    watermark_max: int | None
    grace: Grace | None
    is_approved: bool
    on_issued: Callable[[Sequence[Draft]], None]
    # Overlapping batches take these in turn, so that they draw prepaid credit and are numbered in
    # the order that a dry run shows.
    drafting: threading.Lock = field(default_factory=threading.Lock)
    storing: threading.Lock = field(default_factory=threading.Lock)
    stopping: threading.Event = field(default_factory=threading.Event)

    def bill_due_overlapping(self, scope: due.Scope) -> None:
        """Bills what nobody has locked, drafting each batch while the one before is stored."""
        if len(self._bill_batch(due.lock_due, scope, skip_locked=True)) < _BATCH_SIZE:
            self.bill_due(scope, skip_locked=True)
            return
        with self.engine.db.connect_apart() as second, ThreadPoolExecutor(1, "sweep") as threads:
            other = threads.submit(replace(self, connection=second)._bill_due_or_stop_both, scope)
            self._bill_due_or_stop_both(scope)
            other.result()

    def _bill_due_or_stop_both(self, scope: due.Scope) -> None:
        try:
            self.bill_due(scope, skip_locked=True)
        except BaseException:
            self.stopping.set()
            raise

    def bill_due(self, scope: due.Scope, *, skip_locked: bool) -> None:
        """Bills batch after batch, until a selection from the very start finds nothing due.

        Each batch goes on from the last. Otherwise, while a backup or an audit keeps the billed
        rows' old versions alive, every batch would have to step over all of them.
        """
        rest = scope
        while (rows := self._bill_batch(due.lock_due, rest, skip_locked)) or rest is not scope:
            if self.stopping.is_set():
                return
            rest = scope
            if len(rows) == _BATCH_SIZE:
                rest = scope._replace(after=rows[-1].id, after_time=rows[-1].current_period_end)

    def bill_ended(self, scope: due.Scope) -> None:
        lock_ended = partial(due.lock_ended_with_usage, unrated_events=UNRATED_EVENTS)
        while rows := self._bill_batch(lock_ended, scope, self.unattended):
            scope = scope._replace(after=rows[-1].id)

    def _bill_batch(self, select: _Select, scope: due.Scope, skip_locked: bool) -> list[due.Due]:
        """Bills one batch in a transaction, and returns the rows that it selected."""
        connection, rows, ids = self.connection, [], []
        watermark = read_watermark(connection)
        if self.watermark_max is not None:
            watermark = min(watermark, self.watermark_max)
        with ExitStack() as turn:
            try:
                with ExitStack() as drafting, connection.transaction():
                    drafting.enter_context(self.drafting)
                    use_indexes(connection)
                    locked = select(connection, scope, _BATCH_SIZE, skip_locked)
                    ids = [row.id for row in locked]
                    # The rest are selected again.
                    fitting = batches_that_fit(connection, ids, self.until, _BOUNDARIES_PER_BATCH)
                    if not (ids := next(fitting, [])):
                        return []
                    rows, book = locked[: len(ids)], load_price_book(connection)
                    run = self._draft_approved(book, ids, watermark)
                    turn.enter_context(self.storing)
                    if rows == locked:
                        # Otherwise the next batch would skip the rest, which are still locked.
                        drafting.close()
                    store_run(connection, self.engine, book, run)
            except Exception as error:
                turn.close()
                if isinstance(error, psycopg.errors.DeadlockDetected):
                    return self._bill_batch(select, scope, skip_locked)
                # A lost connection or a full disk is no subscription's fault.
                if not ids or is_outage(error):
                    raise
                self._find_culprit(select, ids, skip_locked, error)
            else:
                self.on_issued(run.drafts)
        return rows

    def _find_culprit(
        self, select: _Select, ids: Sequence[str], skip_locked: bool, error: Exception
    ) -> None:
        """Halves a batch that failed, until the subscription at fault is alone and set aside."""
        if len(ids) == 1:
            self._set_aside_failed(ids[0], error)
            return
        for half in (ids[: len(ids) // 2], ids[len(ids) // 2 :]):
            self._bill_batch(select, due.Scope(self.until, half, grace=self.grace), skip_locked)

    def _draft_approved(self, book: PriceBook, ids: Sequence[str], watermark: int) -> Run:
        """Drafts the batch, and sets aside those whose invoices must wait for a person."""
        rules = None if self.is_approved else book.seller.approval
        # One at a time, so that an invoice which must wait keeps no earlier one waiting.
        boundaries_max = 1 if rules else _BOUNDARIES_PER_BATCH
        run = self._draft(book, ids, watermark, boundaries_max)
        while waiting := set_aside_unapproved(self.connection, rules, run):
            # Afresh, since the prepaid credit that those would have drawn is the others' now.
            rest = [s.id for s in run.subscriptions if s.id not in waiting]
            run = self._draft(book, rest, watermark, boundaries_max)
        return run

    def _draft(
        self, book: PriceBook, ids: Sequence[str], watermark: int, boundaries_max: int
    ) -> Run:
        connection, now = self.connection, self.engine.now()
        subscriptions = load_subscriptions(connection, ids)
        if self.unattended:
            subscriptions = without_those_far_behind(connection, book, subscriptions, now)
        return draft_run(
            connection,
            book,
            subscriptions,
            until=self.until,
            watermark=watermark,
            now=now,
            boundaries_max=boundaries_max,
            drawing=FOR_GOOD,
            grace=self.grace,
        )

    def _set_aside_failed(self, subscription_id: str, error: Exception) -> None:
        is_expected = isinstance(error, OneraterError)
        _log.error("Could not bill %r", subscription_id, exc_info=None if is_expected else error)
        set_aside(self.connection, [subscription_id], "failed", first_line(error))
        if isinstance(error, TaxUnknownError):
            # It was due to be billed, so however long it waits, it does not count as far behind.
            allow_back_billing(self.connection, subscription_id)
