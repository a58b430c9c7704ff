"""The audit: every invariant, checked from the stored facts in one snapshot."""

import json
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import chain

from psycopg.sql import SQL

from onerater.audit.checks.bank import BANK_CHECKS
from onerater.audit.checks.corrections import CORRECTION_CHECKS
from onerater.audit.checks.documents import DOCUMENT_CHECKS
from onerater.audit.checks.events import EVENT_CHECKS, UNATTACHED_COUNTS
from onerater.audit.checks.history import BySubscription, History, read_histories, started, stream
from onerater.audit.checks.ledger import LEDGER_CHECKS
from onerater.audit.checks.ownership import check_ownership
from onerater.audit.checks.recount import HALVES, Recounts, recount_all
from onerater.audit.checks.remedies import RESTORE
from onerater.audit.checks.seats import FREE_PERIODS, SEAT_LINES, check_seats
from onerater.audit.checks.stripe_usage import STRIPE_CHECKS
from onerater.audit.checks.taxes import TAX_CHECKS, seller_zones
from onerater.audit.checks.usage import MEASUREMENTS, PERIODS, UsageAudit
from onerater.audit.derived_findings import refresh_findings
from onerater.audit.report import AuditReport, Checked, EventCounts, last_audit
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.transactions import require_own_commits
from onerater.errors import OneraterError
from onerater.findings.kinds import AUDIT_PREFIX
from onerater.findings.listing import read_findings
from onerater.findings.store.findings import THE_REST, Finding, FindingFilter, replace_findings
from onerater.findings.wording import command, counted
from onerater.rating.money import places

# Of one kind. Past this, one more finding stands for the rest.
VIOLATIONS_MAX = 1_000
_REPORTED_MAX = 100
_COMPARISON_PREFIX = f"{AUDIT_PREFIX}stripe_"

# Each query reads whole tables to the end, often before a bulk load has been analysed.
_SNAPSHOT = """
    SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;
    SET LOCAL cursor_tuple_fraction = 1; SET LOCAL enable_nestloop = off;
    SET LOCAL work_mem = '16MB'
"""
# A whole table read in the order of an index is read at random. Look-ups can still use bitmaps.
_IN_HEAP_ORDER = "SET LOCAL enable_indexscan = off"
_CHECKED = """
    SELECT (SELECT count(*) FROM subscriptions) AS subscriptions,
           (SELECT count(*) FROM invoices) AS invoices, count(*) AS measurements,
           (SELECT count(*) FROM subscriptions WHERE status IN ('trialing', 'active')
              AND stripe_sub_id IS NULL AND current_period_end <= %s) AS unswept,
           count(*) FILTER (WHERE watermark IS NULL) AS adopted
    FROM measurements
"""


def audit(engine: Engine) -> AuditReport:
    """Blocks nobody. What it finds stays in the findings until an audit no longer finds it."""
    require_own_commits(engine, "The audit")
    now = engine.now()
    refresh_findings(engine)
    events: Counter[str] = Counter()
    with _snapshot(engine) as connections:
        connection = connections[0]
        [checked] = connection.execute(_CHECKED, [now])
        [unattached] = connection.execute(UNATTACHED_COUNTS)
        events.update(unattached._asdict())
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
            checked=Checked(**checked._asdict()),
            events=EventCounts(**events),
            compared_with_stripe=is_compared,
            stripe_error=stripe_error,
            violation_count=violations.violations,
            violations=violations.items,
            dismissed_violations=read_findings(connection, dismissed, None, 1).violations,
            waiting_for_a_person=read_findings(connection, others, None, 1).counts,
        )
        connection.execute(
            "INSERT INTO audit_runs (ran_at, passed, report) VALUES (%s, %s, %s)",
            [now, report.passed, report.model_dump_json()],
        )
    return report


def audit_daily(engine: Engine) -> None:
    """For the worker, which may call it as often as it likes."""
    last = last_audit(engine)
    if last is None or abs(engine.now() - last.ran_at) >= timedelta(days=1):
        audit(engine)


@contextmanager
def _snapshot(engine: Engine) -> Iterator[list[Connection]]:
    """Connections that see the books at the same instant."""
    with ExitStack() as stack:
        count = 2 + len(HALVES)
        first, *others = [stack.enter_context(engine.db.transaction()) for _ in range(count)]
        first.execute(_SNAPSHOT)
        [(name,)] = first.execute("SELECT pg_export_snapshot()")
        for other in others:
            other.execute(_SNAPSHOT)
            other.execute(SQL("SET TRANSACTION SNAPSHOT {}").format(name))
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
    connection.execute(_IN_HEAP_ORDER)
    for check in EVENT_CHECKS:
        yield from check.run(connection, met)
    for check in STRIPE_CHECKS:
        yield from check.run(connection, {"now": now})
    yield from chain.from_iterable(checks.result())


def _start_checks(connection: Connection, after: Future[Recounts]) -> list[Iterable[Finding]]:
    """Each runs as far as its first finding, which on sound books is to its end."""
    wait([after])
    connection.execute(_IN_HEAP_ORDER)
    currencies = connection.execute(
        "SELECT DISTINCT currency FROM invoices WHERE issuer = 'onerater'"
    )
    parameters = {"places": json.dumps({code: places(code) for (code,) in currencies})}
    parameters["zones"] = seller_zones(load_price_book(connection))
    runs = [
        check.run(connection, parameters)
        for check in (
            *DOCUMENT_CHECKS,
            *CORRECTION_CHECKS,
            *LEDGER_CHECKS,
            *BANK_CHECKS,
            *TAX_CHECKS,
        )
    ]
    return [started(run) for run in runs]


def _check_terms(connection: Connection, book: PriceBook) -> Iterator[Finding]:
    lines, free = (BySubscription(stream(connection, q)) for q in (SEAT_LINES, FREE_PERIODS))
    for history in read_histories(connection):
        name = history.subscription.id
        yield from check_ownership(history)
        if _has_terms(history, book):
            yield from check_seats(connection, history, book, lines.take(name), free.take(name))
        else:
            cause = f"{name} has no plan, or one that was never in the catalog."
            yield history.finding("no_terms", "terms", cause, RESTORE)


def _check_usage(
    connection: Connection, book: PriceBook, recounting: Future[Recounts], events: Counter[str]
) -> Iterator[Finding]:
    periods, measurements = (BySubscription(stream(connection, q)) for q in (PERIODS, MEASUREMENTS))
    histories = read_histories(connection)
    # The queries over whole tables are planned by now, and what follows looks up a few rows.
    connection.execute("SET LOCAL enable_nestloop = on")
    recounts = recounting.result()
    for rank, history in enumerate(histories, 1):
        name, recount = history.subscription.id, recounts.take(rank)
        if _has_terms(history, book):
            usage = UsageAudit(connection, book, history, periods.take(name), recount, events)
            yield from usage.check(measurements.take(name))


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
    connection.execute("SELECT pg_advisory_xact_lock(1869505906, 51)")
    open_kinds = connection.execute(
        "SELECT DISTINCT kind FROM findings WHERE cleared_at IS NULL AND starts_with(kind, %s)",
        [AUDIT_PREFIX],
    )
    for kind in sorted(found.keys() | {row.kind for row in open_kinds}):
        # Only another comparison can say that a difference from Stripe has gone.
        if is_compared or not kind.startswith(_COMPARISON_PREFIX):
            replace_findings(connection, now, kind, found.get(kind, []))
