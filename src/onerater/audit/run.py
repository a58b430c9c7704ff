"""The audit: every invariant, checked from the stored facts in one snapshot."""

import json
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import chain

from onerater.audit.checks.accruals import ACCRUAL_CHECKS
from onerater.audit.checks.bank import BANK_CHECKS
from onerater.audit.checks.contracts import check_phases_are_billed
from onerater.audit.checks.corrections import CORRECTION_CHECKS
from onerater.audit.checks.currencies import CURRENCY_CHECKS
from onerater.audit.checks.documents import DOCUMENT_CHECKS
from onerater.audit.checks.early import check_early_usage
from onerater.audit.checks.events import EVENT_CHECKS, count_unattached
from onerater.audit.checks.history import BySubscription, History, read_histories, started
from onerater.audit.checks.journal import JOURNAL_CHECKS
from onerater.audit.checks.ledger import LEDGER_CHECKS
from onerater.audit.checks.ownership import check_ownership
from onerater.audit.checks.prepaid import PREPAID_CHECKS
from onerater.audit.checks.recount import HALVES, Recounts, recount_all
from onerater.audit.checks.remedies import RESTORE
from onerater.audit.checks.rows import ClosedPeriod, FeeLine, FreePeriod, Part, SeatLine
from onerater.audit.checks.seats import FREE_PERIODS, SEAT_LINES, check_seats
from onerater.audit.checks.stages import FEE_LINES, StageAudit
from onerater.audit.checks.stripe_balance import STRIPE_BALANCE_CHECKS
from onerater.audit.checks.stripe_usage import STRIPE_CHECKS
from onerater.audit.checks.taxes import TAX_CHECKS, seller_zones
from onerater.audit.checks.usage import MEASUREMENTS, PERIODS, UsageAudit
from onerater.audit.derived_findings import refresh_findings
from onerater.audit.report import AuditReport, Checked, EventCounts
from onerater.audit.store.audit_runs import last_report, store_report
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.db.locks import Lock, lock_until_commit
from onerater.core.db.planner import allow_look_ups, plan_for_whole_tables, read_in_heap_order
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_column, fetch_one, stream
from onerater.core.db.snapshots import export_snapshot, read_one_snapshot, share_snapshot
from onerater.core.engine import Engine
from onerater.core.transactions import require_own_commits
from onerater.errors import OneraterError
from onerater.findings.kinds import AUDIT_PREFIX
from onerater.findings.listing import read_findings
from onerater.findings.store.findings import (
    THE_REST,
    Finding,
    FindingFilter,
    open_kinds,
    replace_findings,
)
from onerater.findings.wording import command, counted
from onerater.rating.money import places
from onerater.subscriptions.grace import FALLS_DUE_AT, grace_length

# Of one kind. Past this, one more finding stands for the rest.
VIOLATIONS_MAX = 1_000
_REPORTED_MAX = 100
_COMPARISON_PREFIX = f"{AUDIT_PREFIX}stripe_"

_CHECKED = f"""
    SELECT (SELECT count(*) FROM subscriptions) AS subscriptions,
           (SELECT count(*) FROM invoices) AS invoices, count(*) AS measurements,
           (SELECT count(*) FROM subscriptions WHERE status IN ('trialing', 'active')
              AND stripe_sub_id IS NULL AND {FALLS_DUE_AT} <= %(now)s) AS unswept,
           count(*) FILTER (WHERE watermark IS NULL) AS adopted
    FROM measurements
"""


def audit(engine: Engine) -> AuditReport:
    """Checks the books, blocking nobody. What it finds stays open until an audit no longer does."""
    require_own_commits(engine, "The audit")
    now = engine.now()
    refresh_findings(engine)
    events: Counter[str] = Counter()
    with _snapshot(engine) as connections:
        connection = connections[0]
        grace = grace_length(load_price_book(connection))
        checked = fetch_one(connection, Checked, _CHECKED, {"now": now, "grace": grace})
        events.update(count_unattached(connection)._asdict())
        # A connection cannot roll back until the rows that it streams are given up.
        with closing(_violations(connections, events, now)) as findings:
            found = _by_kind(findings, AUDIT_PREFIX)
    is_compared, stripe_error = False, None
    if engine.settings.stripe_api_key:
        try:
            found |= _by_kind(_compare_with_stripe(engine), _COMPARISON_PREFIX)
            is_compared = True
        except OneraterError as error:
            stripe_error = str(error)
    with engine.db.transaction() as connection:
        _store_findings(connection, engine.now(), found, is_compared=is_compared)
        violations = read_findings(
            connection, FindingFilter(is_violation=True), None, _REPORTED_MAX
        )
        dismissed = FindingFilter(is_violation=True, dismissed=True)
        others = FindingFilter(is_violation=False)
        report = AuditReport(
            ran_at=now,
            passed=not violations.items and stripe_error is None,
            checked=checked,
            events=EventCounts(**events),
            compared_with_stripe=is_compared,
            stripe_error=stripe_error,
            violation_count=violations.violations,
            violations=violations.items,
            dismissed_violations=read_findings(connection, dismissed, None, 1).violations,
            waiting_for_a_person=read_findings(connection, others, None, 1).counts,
        )
        store_report(connection, report)
    return report


def last_audit(engine: Engine) -> AuditReport | None:
    with engine.db.connection() as connection:
        return last_report(connection)


def audit_daily(engine: Engine) -> None:
    """Runs the audit unless the last one is less than a day old."""
    last = last_audit(engine)
    if last is None or abs(engine.now() - last.ran_at) >= timedelta(days=1):
        audit(engine)


@contextmanager
def _snapshot(engine: Engine) -> Iterator[list[Connection]]:
    """Opens connections that see the books at the same instant."""
    with ExitStack() as stack:
        count = 2 + len(HALVES)
        first, *others = [stack.enter_context(engine.db.transaction()) for _ in range(count)]
        read_one_snapshot(first)
        name = export_snapshot(first)
        for other in others:
            read_one_snapshot(other)
            share_snapshot(other, name)
        for connection in (first, *others):
            plan_for_whole_tables(connection)
        yield [first, *others]


def _violations(
    connections: list[Connection], events: Counter[str], now: datetime
) -> Generator[Finding]:
    connection, for_checks, *for_recounts = connections
    book = load_price_book(connection)
    with recount_all(for_recounts, book) as recounting, ThreadPoolExecutor(1) as pool:
        # Python checks the seats while PostgreSQL sorts the events, and then their usage while
        # PostgreSQL runs the checks that are queries.
        yield from _check_terms(connection, book)
        checks = pool.submit(_start_checks, for_checks, recounting)
        yield from _check_usage(connection, book, recounting, events)
    recounts = recounting.result()
    # Each revision after the first stands for one void that did not end its event.
    events["voided"] -= recounts.revisions
    met = {"has_strays": recounts.has_strays, "has_revisions": recounts.revisions > 0}
    read_in_heap_order(connection)
    for check in EVENT_CHECKS:
        yield from check.run(connection, met)
    for check in STRIPE_CHECKS:
        yield from check.run(connection, {"now": now})
    yield from chain.from_iterable(checks.result())


def _start_checks(connection: Connection, after: Future[Recounts]) -> list[Iterable[Finding]]:
    """Runs each check as far as its first finding, which on sound books is to its end."""
    wait([after])
    read_in_heap_order(connection)
    currencies = fetch_column(
        connection, str, "SELECT DISTINCT currency FROM invoices WHERE issuer = 'onerater'"
    )
    parameters = {"places": json.dumps({code: places(code) for code in currencies})}
    parameters["zones"] = seller_zones(load_price_book(connection))
    runs = [
        check.run(connection, parameters)
        for check in (
            *DOCUMENT_CHECKS,
            *CORRECTION_CHECKS,
            *LEDGER_CHECKS,
            *PREPAID_CHECKS,
            *JOURNAL_CHECKS,
            *ACCRUAL_CHECKS,
            *BANK_CHECKS,
            *CURRENCY_CHECKS,
            *STRIPE_BALANCE_CHECKS,
            *TAX_CHECKS,
        )
    ]
    return [started(run) for run in runs]


def _check_terms(connection: Connection, book: PriceBook) -> Iterator[Finding]:
    lines = BySubscription(stream(connection, SeatLine, SEAT_LINES))
    free = BySubscription(stream(connection, FreePeriod, FREE_PERIODS))
    for history in read_histories(connection):
        name = history.subscription.id
        yield from check_ownership(history)
        if _has_terms(history, book):
            yield from check_seats(connection, history, book, lines.take(name), free.take(name))
            yield from check_phases_are_billed(history)
        else:
            cause = f"{name} has no plan, or one that was never in the catalog."
            yield history.finding("no_terms", "terms", cause, RESTORE)


def _check_usage(
    connection: Connection, book: PriceBook, recounting: Future[Recounts], events: Counter[str]
) -> Iterator[Finding]:
    periods = BySubscription(stream(connection, ClosedPeriod, PERIODS))
    measurements = BySubscription(stream(connection, Part, MEASUREMENTS))
    fees = BySubscription(stream(connection, FeeLine, FEE_LINES))
    histories = read_histories(connection)
    # The queries over whole tables are planned by now, and what follows looks up a few rows.
    allow_look_ups(connection)
    recounts = recounting.result()
    for rank, history in enumerate(histories, 1):
        name, recount = history.subscription.id, recounts.take(rank)
        if _has_terms(history, book):
            usage = UsageAudit(connection, book, history, periods.take(name), recount, events)
            parts = measurements.take(name)
            yield from usage.check(parts)
            yield from check_early_usage(usage, parts)
            yield from StageAudit(usage, fees.take(name)).check(parts)


def _has_terms(history: History, book: PriceBook) -> bool:
    return bool(history.terms) and all(
        term.plan is None or term.plan in book.plan_versions for term in history.terms
    )


def _compare_with_stripe(engine: Engine) -> list[Finding]:
    from onerater.stripe_sync.comparison import compare_with_stripe  # The SDK is slow to import.

    return compare_with_stripe(engine)


def _by_kind(findings: Iterable[Finding], prefix: str) -> dict[str, list[Finding]]:
    kept: dict[str, list[Finding]] = defaultdict(list)
    counts: Counter[str] = Counter()
    for finding in findings:
        kind = prefix + finding.kind.removeprefix("stripe_")
        counts[kind] += 1
        if counts[kind] <= VIOLATIONS_MAX:
            kept[kind].append(replace(finding, kind=kind))
    for kind, count in counts.items():
        if (more := count - VIOLATIONS_MAX) > 0:
            cause = f"The audit found {counted(more, 'more violation')} of this kind."
            remedy = f"Settle those that are listed, then: {command('audit')}"
            kept[kind].append(Finding(kind, THE_REST, cause, remedy, size={"violations": more}))
    return kept


def _store_findings(
    connection: Connection, now: datetime, found: dict[str, list[Finding]], *, is_compared: bool
) -> None:
    lock_until_commit(connection, Lock.AUDIT_FINDINGS)
    for kind in sorted(found.keys() | open_kinds(connection, AUDIT_PREFIX)):
        # Only another comparison can say that a difference from Stripe has gone.
        if is_compared or not kind.startswith(_COMPARISON_PREFIX):
            replace_findings(connection, now, kind, found.get(kind, []))
