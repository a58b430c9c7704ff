from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from onerater.audit.run import audit, audit_daily, last_audit
from onerater.changes.cancellation import Cancellation, cancel_subscription
from onerater.changes.holds import hold_subscription
from onerater.changes.terms import TermsChange, change_terms
from onerater.explain import explain_invoice
from onerater.repricing.agreements.deciding import PriceAgreement, negotiate_price
from onerater.usage.corrections import void_events
from tests.audit.histories import RandomHistory, two_months
from tests.books import plan


def causes(report):
    return [violation.cause for violation in report.violations]


def test_empty_books_pass(engine):
    assert audit(engine).passed


@pytest.mark.parametrize("seed", range(4))
def test_busy_histories_pass_and_every_line_explains_itself(books, seed):
    history = RandomHistory(books, seed)
    for step in range(1, 121):
        history.step()
        if step % 15 == 0:
            report = audit(books.engine)
            assert causes(report) == []
            assert sum(dict(report.events).values()) == len(history.sent)
    assert report.events.billed > 0
    for invoice in books.invoices():
        for line in explain_invoice(books.engine, invoice.number).lines:
            assert line.agrees, line.verdict
            assert sum(Decimal(step.amount) for step in line.steps) == Decimal(line.line.amount)


def test_it_passes_while_sweeps_and_ingestion_run(books):
    history = RandomHistory(books, seed=99)
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(lambda: [history.step() for _ in range(120)])
        found = causes(audit(books.engine))
        while not work.done():
            found += causes(audit(books.engine))
        work.result()
    assert found == []


def test_each_event_is_counted_under_its_reason(books):
    books.catalog()
    books.subscribe(trial_days=10)
    books.subscribe("old", "old", start="2026-01-01", billed_through="2026-05-01")
    books.move_to("2026-05-20")
    books.use(1, "2026-04-05")
    books.use(1, "2026-04-15")
    books.use(1, "2026-04-16")
    books.use(1, "2026-05-15")
    books.use(1, "2026-02-01", customer="old")
    books.use(1, "2026-04-15", customer="stranger")
    void_events(books.engine, "acme", ["e0003"], "test traffic")
    books.sweep()
    books.use(1, "2026-04-20")

    counts = {name: count for name, count in audit(books.engine).events if count}

    assert counts == {
        "free_in_trial": 1,
        "billed": 1,
        "voided": 1,
        "waiting": 2,
        "before_billing_began": 1,
        "parked": 1,
    }


def test_what_merely_waits_is_shown_but_does_not_fail(books):
    two_months(books)
    hold_subscription(books.engine, "acme-team", "asking about the contract")
    books.use(1, "2026-06-01", customer="stranger")
    books.sweep("2026-09-01")

    report = audit(books.engine)

    assert report.passed
    assert report.checked.unswept == 1
    assert report.waiting_for_a_person == {"parked_usage": 1, "set_aside": 1}


def test_the_worker_audits_once_a_day(books):
    assert last_audit(books.engine) is None
    days = []
    for time in ("2026-04-01T03:00:00Z", "2026-04-02T02:00:00Z", "2026-04-02T03:00:00Z"):
        books.move_to(time)
        audit_daily(books.engine)
        days.append(last_audit(books.engine).ran_at.day)
    assert days == [1, 1, 2]


def test_usage_for_a_plan_that_was_called_off_is_parked_not_lost(books):
    books.catalog(plan(envelopes="0.01"), plan("large", calls="1"))
    books.subscribe()
    books.sweep()
    change_terms(books.engine, "acme-team", TermsChange(plan="large", when="period_end"))
    books.move_to("2026-05-01")
    assert books.use(None, "2026-05-01", "calls").accepted
    change_terms(books.engine, "acme-team", TermsChange(plan="team"))
    books.sweep("2026-06-01")
    report = audit(books.engine)
    assert (causes(report), report.events.parked) == ([], 1)


def test_later_prices_do_not_unsettle_a_credit_for_months_billed_elsewhere(books):
    books.catalog()
    books.subscribe(billed_through="2026-08-01")
    cancel_subscription(books.engine, "acme-team", Cancellation(when="now", credit_unused=True))
    books.move_to("2026-04-20")
    books.catalog(plan(seat_price="20.00", envelopes="0.01"))
    negotiate_price(books.engine, "acme", PriceAgreement(plan="team", seat_price="5.00"))
    assert books.totals() == ["-40.00"]
    assert causes(audit(books.engine)) == []
