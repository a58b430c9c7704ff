import hashlib
import json
import shutil
from decimal import Decimal

import psycopg
import pytest

from onerater.audit.derived_findings import refresh_findings
from onerater.changes.cancellation import Cancellation, cancel_subscription
from onerater.changes.holds import hold_subscription
from onerater.core.db import migrate
from onerater.core.engine import Engine
from onerater.core.settings import Settings
from onerater.findings.listing import Dismissal, dismiss_finding, list_findings
from onerater.findings.store.findings import Finding, open_findings
from onerater.usage.corrections import void_events
from onerater.usage.inbox import drain_inbox


def listed(engine):
    refresh_findings(engine)
    return [finding.kind for finding in list_findings(engine).items]


def dismiss_all(engine):
    refresh_findings(engine)
    for finding in list_findings(engine).items:
        dismiss_finding(engine, finding.id, Dismissal(reason="Known"))


def test_parked_usage_returns_with_more_events_and_not_with_fewer(books):
    books.catalog()
    for _ in range(3):
        books.use(1, "2026-03-02")
    dismiss_all(books.engine)
    void_events(books.engine, "acme", ["e0001", "e0002"], "Tests")
    assert listed(books.engine) == []
    books.use(1, "2026-03-03")
    assert listed(books.engine) == ["parked_usage"]


def test_rejected_events_return_with_more(books):
    books.catalog()
    for _ in range(2):
        books.sql("""INSERT INTO event_inbox (event) VALUES ('{"id": "e1"}')""")
        drain_inbox(books.engine)
        assert listed(books.engine) == ["rejected_events"]
        dismiss_all(books.engine)
        assert listed(books.engine) == []


def test_a_hold_returns_with_each_month_that_it_leaves_unbilled(books):
    books.catalog()
    books.subscribe()
    hold_subscription(books.engine, "acme-team", "Disputed")
    dismiss_all(books.engine)
    books.move_to("2026-04-30")
    assert listed(books.engine) == []
    books.move_to("2026-05-01")
    assert listed(books.engine) == ["set_aside"]


def test_a_customer_on_both_raters_stays_accepted_when_a_subscription_ends(books):
    books.catalog()
    for name in ("first", "second", "card"):
        books.subscribe(name)
    books.sql("UPDATE subscriptions SET stripe_sub_id = 'sub_1' WHERE id = 'card'")
    dismiss_all(books.engine)
    cancel_subscription(books.engine, "first", Cancellation(when="now"))
    assert listed(books.engine) == []


@pytest.mark.parametrize(
    ("accepted", "later", "returns"),
    [(50, 51, True), (50, 20, False), (-50, -51, True), (-50, -20, False), (50, -1, True)],
)
def test_an_amount_returns_when_it_moves_away_from_zero(engine, accepted, later, returns):
    def find(amount):
        finding = Finding("kind", "subject", "c", "r", amount=Decimal(amount), currency="EUR")
        with engine.db.transaction() as connection:
            open_findings(connection, engine.now(), [finding])

    find(accepted)
    dismiss_all(engine)
    find(later)
    assert bool(listed(engine)) == returns


def test_dismissals_from_before_sizes_were_kept_return_only_if_they_have_grown(
    create_database, tmp_path, monkeypatch, clock
):
    for script in migrate.MIGRATIONS.glob("*.sql"):
        if script.name < "0013":
            shutil.copy(script, tmp_path)
    reason = "the customer has no subscription"
    accepted = {"grown": "2 events", "same": "3 events", "shrunk": "1,200 events"}
    dismissed = [
        ("parked_usage", json.dumps([name, "m", reason]), name, f"{count} of m for {name}")
        for name, count in accepted.items()
    ]
    digest = hashlib.md5(b"card,ours").hexdigest()[:8]
    dismissed.append(("both_raters", f"both:{digest}", "both", "both is billed by us"))

    with create_database("template0") as url:
        with monkeypatch.context() as patch:
            patch.setattr(migrate, "MIGRATIONS", tmp_path)
            migrate.migrate(url)
        with psycopg.connect(url, options="-c search_path=onerater") as connection:
            connection.execute(_EARLIER_BOOKS, prepare=False)
            connection.cursor().executemany(_EARLIER_DISMISSAL, dismissed)
        migrate.migrate(url)
        engine = Engine.open(Settings(database_url=url, home=tmp_path / "home"), clock)
        try:
            refresh_findings(engine)
            assert [finding.customer for finding in list_findings(engine).items] == ["grown"]
        finally:
            engine.close()


_EARLIER_BOOKS = """
    INSERT INTO events (customer, id, meter, time, received_at)
    SELECT name, n, 'm', now(), now()
    FROM unnest('{grown,same,shrunk}'::text[]) name, generate_series(1, 3) n;
    INSERT INTO parked_events (customer, id, revision, meter, time, reason)
    SELECT customer, id, 0, meter, time, 'the customer has no subscription' FROM events;
    INSERT INTO customers (id, name, timezone, created_at) VALUES ('both', 'Both', 'UTC', now());
    INSERT INTO subscriptions (id, customer, currency, timezone, status, stripe_sub_id, started_at,
        current_period_end, billed_through, usage_from, usage_closed_through, created_at)
    SELECT id, 'both', 'EUR', 'UTC', 'active', stripe_id, now(), now(), now(), now(), now(), now()
    FROM (VALUES ('card', 'sub_1'), ('ours', NULL)) s (id, stripe_id)
"""
# While it was hidden, its wording went on following the count.
_EARLIER_DISMISSAL = """
    WITH finding AS (
        INSERT INTO findings (kind, subject, customer, cause, remedy, opened_at, dismissed_at)
        VALUES (%s, %s, %s, '3 events of m', '', now(), now()) RETURNING id)
    INSERT INTO activity (at, actor, action, subject, detail)
    SELECT now(), 'cli:ops', 'finding dismissed', 'finding:' || id,
           jsonb_build_object('cause', %s::text) FROM finding
"""
