import pytest

from onerater.audit import derived_findings as refresh
from onerater.audit.derived_findings import refresh_findings
from onerater.changes.holds import hold_subscription, release_subscription
from onerater.errors import InvalidInputError, NotFoundError
from onerater.findings.listing import Dismissal, dismiss_finding, list_findings
from onerater.findings.store.findings import Finding, FindingFilter, open_findings
from onerater.usage.inbox import drain_inbox


def refreshed(books, **which):
    refresh_findings(books.engine)
    return list_findings(books.engine, FindingFilter(**which)).items


def test_a_subscription_set_aside_is_listed_until_released(books):
    books.catalog()
    books.subscribe(start="2025-01-01")
    books.sweep(unattended=True)
    [finding] = refreshed(books)
    assert (finding.kind, finding.customer, finding.is_violation) == ("set_aside", "acme", False)
    assert "more than one period behind" in finding.cause
    release_subscription(books.engine, "acme-team")
    assert refreshed(books) == []


def test_a_dismissed_hold_does_not_hide_a_later_failure(books):
    books.catalog()
    books.subscribe()
    hold_subscription(books.engine, "acme-team", "asking")
    dismiss_finding(books.engine, refreshed(books)[0].id, Dismissal(reason="known"))
    assert refreshed(books) == []
    books.sql("UPDATE subscriptions SET set_aside = 'failed'")
    assert len(refreshed(books)) == 1


def test_parked_usage_is_grouped_and_clears_once_taken_up(books):
    books.catalog()
    books.move_to("2026-04-10")
    books.use(1, "2026-04-02")
    books.use(1, "2026-04-03")
    [finding] = refreshed(books)
    assert finding.cause.startswith("2 events of envelopes for acme")
    books.subscribe()
    assert refreshed(books) == []


def test_parked_usage_of_one_moment_is_dated_once(books):
    books.catalog()
    books.use(1, "2026-03-02")
    [finding] = refreshed(books)
    assert "dated 2026-03-02T00:00:00Z, cannot" in finding.cause


def test_parked_usage_of_many_customers_is_bounded(books, monkeypatch):
    monkeypatch.setattr(refresh, "FINDINGS_MAX", 2)
    books.catalog()
    for customer in "abcde":
        books.use(1, "2026-03-02", customer=customer)
    findings = refreshed(books)
    assert len(findings) == 3
    assert "Also parked: 3 more events." in [finding.cause for finding in findings]


def test_rejected_inbox_events_are_listed_until_discarded(books, cli):
    books.catalog()
    books.sql("""INSERT INTO event_inbox (event) VALUES ('{"id": "e1"}')""")
    drain_inbox(books.engine)
    [finding] = refreshed(books, kind="rejected_events")
    cli(*finding.remedy.rpartition("onerater ")[2].split())
    assert refreshed(books) == []


def test_a_customer_on_both_raters_can_be_accepted_until_another_subscription_comes(books):
    books.catalog()
    books.subscribe()
    books.subscribe("card")
    assert refreshed(books) == []
    books.sql("UPDATE subscriptions SET stripe_sub_id = 'sub_1' WHERE id = 'card'")
    [finding] = refreshed(books)
    assert finding.cause == "acme is billed by us for acme-team and by Stripe for card."

    dismiss_finding(books.engine.acting_as("cli:ops"), finding.id, Dismissal(reason="two products"))

    assert refreshed(books) == []
    assert [item.id for item in refreshed(books, dismissed=True)] == [finding.id]
    [row] = books.sql("SELECT actor, detail FROM activity WHERE action = 'finding dismissed'")
    assert (row.actor, row.detail["reason"]) == ("cli:ops", "two products")
    books.subscribe("third")
    assert len(refreshed(books)) == 1


def test_pages_put_violations_first_and_count_every_kind(engine):
    kinds = ["parked_usage", "audit_invoice_tax", "parked_usage", "audit_number_gap"]
    with engine.db.transaction() as connection:
        for subject, kind in enumerate(kinds):
            open_findings(connection, engine.now(), [Finding(kind, str(subject), "c", "r")])
    first = list_findings(engine, limit=3)
    second = list_findings(engine, after=first.next, limit=3)
    assert [item.subject for item in first.items + second.items] == ["1", "3", "0", "2"]
    assert (second.next, second.violations, second.counts["parked_usage"]) == (None, 2, 2)
    with pytest.raises(InvalidInputError):
        list_findings(engine, after="x")
    with pytest.raises(NotFoundError):
        dismiss_finding(engine, 10**30, Dismissal(reason="none"))
