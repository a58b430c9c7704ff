"""Prometheus metrics: this process's traffic, and the state of the books at each scrape."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from onerater.catalog.pricebook import load_price_book
from onerater.core.db.rows import fetch_all, fetch_value
from onerater.core.engine import Engine
from onerater.doctor.overdue import OLDEST_WAITING_DRAFT, UNBILLED
from onerater.pauses.current import PAUSES, current_pauses
from onerater.subscriptions.grace import FALLS_DUE_AT, grace_length
from onerater.usage.ingest import Receipt

# Name, meaning, and a query for the value.
_GAUGES = (
    (
        "open_findings",
        "Findings that need a person.",
        "SELECT count(*) FROM findings WHERE cleared_at IS NULL AND dismissed_at IS NULL",
    ),
    (
        "oldest_waiting_draft_seconds",
        "The age of the oldest Stripe draft that still waits for its usage.",
        f"SELECT greatest(0, extract(epoch FROM %(now)s - ({OLDEST_WAITING_DRAFT})))",
    ),
    ("parked_events", "Events that no subscription takes.", "SELECT count(*) FROM parked_events"),
    (
        "inbox_events",
        "Events from applications' transactions that wait to be taken in.",
        "SELECT count(*) FROM event_inbox WHERE rejection IS NULL",
    ),
    (
        "sweep_lag_seconds",
        "How long the oldest boundary that we have not billed has been due.",
        f"SELECT greatest(0, extract(epoch FROM %(now)s - min({FALLS_DUE_AT})))"
        f" FROM {UNBILLED} AND current_period_end <= %(now)s",
    ),
    (
        "failed_subscriptions",
        "Subscriptions that the sweep could not bill, and has set aside.",
        "SELECT count(*) FROM subscriptions WHERE set_aside = 'failed'",
    ),
    (
        "unapproved_invoices",
        "Invoices that wait for a person's approval.",
        "SELECT count(*) FROM subscriptions WHERE set_aside = 'approval'",
    ),
    (
        "worker_pulse_timestamp_seconds",
        "When any worker last started a job; 0 if none ever has.",
        "SELECT coalesce(extract(epoch FROM max(started_at)), 0) FROM job_runs",
    ),
)
# Name, meaning, and the value for each row of `job_runs`.
_JOB_GAUGES = (
    (
        "job_success_timestamp_seconds",
        "When each job last succeeded; 0 if it never has.",
        "coalesce(extract(epoch FROM succeeded_at), 0)",
    ),
    (
        "job_overdue_seconds",
        "How long each job has gone without a success beyond what is usual for it.",
        "greatest(0, extract(epoch FROM %(now)s - overdue_at))",
    ),
)


class _JobValue(NamedTuple):
    job: str
    value: float


class Metrics:
    def __init__(self, engine: Engine) -> None:
        self.registry = CollectorRegistry()
        self.registry.register(_Books(engine))
        ProcessCollector(registry=self.registry)
        requests = Histogram(
            "onerater_http_request_seconds",
            "Time taken to answer requests.",
            ["route", "status"],
            registry=self.registry,
            buckets=(0.01, 0.05, 0.2, 1, 5, 30),
        )
        self._requests = cache(requests.labels)
        self._events = Counter(
            "onerater_events", "Events received over HTTP.", ["outcome"], registry=self.registry
        )

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests(route, status).observe(seconds)

    def count_events(self, receipts: Sequence[Receipt]) -> None:
        for outcome in ("accepted", "duplicate", "parked"):
            self._events.labels(outcome).inc(sum(getattr(r, outcome) for r in receipts))
        self._events.labels("rejected").inc(sum(len(r.rejected) for r in receipts))


class _Books(Collector):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def collect(self) -> Iterator[GaugeMetricFamily]:
        with self._engine.db.connection() as connection:
            known = {"now": self._engine.now(), "grace": grace_length(load_price_book(connection))}
            for name, meaning, query in _GAUGES:
                value = fetch_value(connection, float, f"SELECT ({query})::float", known)
                yield GaugeMetricFamily(f"onerater_{name}", meaning, value)
            for name, meaning, column in _JOB_GAUGES:
                gauge = GaugeMetricFamily(f"onerater_{name}", meaning, labels=["name"])
                query = f"SELECT job, {column}::float AS value FROM job_runs"
                for row in fetch_all(connection, _JobValue, query, known):
                    gauge.add_metric([row.job], row.value)
                yield gauge
            kinds = {pause.kind for pause in current_pauses(connection)}
        meaning = "1 while billing waits for a person, for this reason."
        gauge = GaugeMetricFamily("onerater_billing_paused", meaning, labels=["reason"])
        for kind in PAUSES:
            gauge.add_metric([kind], kind in kinds)
        yield gauge
