"""The worker's job that invoices usage at its spend threshold.

It reads only the subscriptions that have one, and counts events only where the tallies reach it.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from onerater.catalog.pricebook import load_price_book
from onerater.core.db.failures import first_line
from onerater.core.db.planner import use_indexes
from onerater.core.db.snapshots import read_one_snapshot
from onerater.core.engine import Engine
from onerater.core.isolation import work_around_failures
from onerater.early.invoicing import bill_early
from onerater.errors import OneraterError, RefusedError
from onerater.findings.store.findings import Finding, replace_findings
from onerater.findings.wording import command
from onerater.pauses.current import current_pauses
from onerater.subscriptions.loading import load_subscriptions
from onerater.subscriptions.store.subscriptions.reads import ids_with_a_threshold
from onerater.usage.early.running import reaches_threshold, running_period
from onerater.usage.measurements import Measurement
from onerater.usage.measuring import measure
from onerater.usage.periods import UsagePeriod
from onerater.usage.store.events.quantities import FROM_EVENTS
from onerater.usage.store.usage_tallies import FROM_TALLIES
from onerater.usage.watermark import latest_seq

_BATCH_SIZE = 500
_NOT_INVOICED = "spend_threshold"

_log = logging.getLogger(__name__)


def invoice_at_thresholds(engine: Engine) -> list[str]:
    """Invoices each subscription whose usage has reached its threshold, and returns their ids."""
    invoiced: list[str] = []
    findings: list[Finding] = []

    def report(name: str, error: Exception) -> None:
        if not isinstance(error, OneraterError):
            _log.error("Could not invoice %r at its spend threshold", name, exc_info=error)
        cause = f"{name} is not being invoiced at its spend threshold. {first_line(error)}"
        remedy = f"See what it owes: {command('subscriptions invoice-usage', name)} --preview"
        findings.append(Finding(_NOT_INVOICED, name, cause, remedy, subscription=name))

    def invoice(names: Sequence[str]) -> None:
        near = _at_threshold(engine, names, is_exact=False)
        for name in near and _at_threshold(engine, near, is_exact=True):
            try:
                billed, _ = bill_early(engine, name, at_threshold=True)
                invoiced.extend([name] if billed else [])
            except OneraterError as error:
                report(name, error)

    after = ""
    while names := _next_batch(engine, after):
        work_around_failures(names, invoice, report)
        after = names[-1]
    with engine.db.transaction() as connection:
        replace_findings(connection, engine.now(), _NOT_INVOICED, findings)
    return invoiced


def _next_batch(engine: Engine, after: str) -> list[str]:
    with engine.db.connection() as connection:
        names = ids_with_a_threshold(connection, after, _BATCH_SIZE)
        return [] if names and current_pauses(connection) else names


def _at_threshold(engine: Engine, names: Sequence[str], *, is_exact: bool) -> list[str]:
    """Forecasts their early invoices. A tally spans its whole period, so it may count ahead."""
    now, running = engine.now(), list[UsagePeriod]()
    with engine.db.transaction() as connection:
        read_one_snapshot(connection)
        use_indexes(connection)
        book, subscriptions = load_price_book(connection), []
        for s in load_subscriptions(connection, names):
            with suppress(RefusedError):
                running += running_period(s, book, now)
                subscriptions.append(s)
        if not is_exact:
            running = [replace(period, end=period.runs_until or now) for period in running]
        counting, seq = FROM_EVENTS if is_exact else FROM_TALLIES, latest_seq(connection)
        rating = measure(connection, book, subscriptions, [], seq, now, counting, running=running)
    own: dict[str, list[Measurement]] = defaultdict(list)
    for m in rating.measurements:
        own[m.subscription].append(m)
    return [s.id for s in subscriptions if reaches_threshold(s, own[s.id])]
