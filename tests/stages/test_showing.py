"""Discounts and shortfalls are shown, explained, audited and restored."""

import datetime as dt
import json

import pytest

from onerater.audit.run import audit
from onerater.core.engine import Engine
from onerater.core.settings import Settings
from onerater.explain.lines import explain_line
from onerater.pauses.restores import confirm_restore
from onerater.reports.report import AsOf
from onerater.reports.unbilled import unbilled_usage
from onerater.restore.forgotten.invoice_list import IssuedFile
from onerater.restore.forgotten.invoices import enter_invoices
from onerater.restore.stripe_usage import release_usage
from onerater.usage.so_far import usage_so_far
from tests.audit.histories import damage
from tests.books import Books
from tests.corrections.shorthand import assert_sound, reissue
from tests.receivables.desk import ONE, TWO
from tests.stages.shorthand import FIFTH_OFF, MINIMUM, billed_at, phase, sign


def two_months(books):
    sign(books, FIFTH_OFF + MINIMUM, tax="19")
    books.use(2400, "2026-04-03")
    books.sweep("2026-05-01")
    books.use(50, "2026-04-04")
    books.sweep("2026-06-01")


def steps(books, number, position):
    explained = explain_line(books.engine, number, position)
    return [(step.label, step.calculation, step.amount) for step in explained.steps]


def test_each_stage_is_explained(books):
    two_months(books)
    assert steps(books, TWO, 2) == [
        ("20% off", "20% × 2450.00", "-490.00"),
        (f"Already billed on {ONE}", "", "480.00"),
    ]
    assert steps(books, ONE, 3) == [
        ("Minimum from 1 to 30 April 2026", "", "2000.00"),
        ("Less usage, after discounts", "", "-1920.00"),
    ]


@pytest.mark.parametrize(
    ("statement", "found"),
    [
        ("UPDATE measurements SET amount = 75 WHERE amount = 80", ("shortfall", "5.00")),
        ("UPDATE measurements SET amount = -11 WHERE amount = -10", ("usage_discount", "1.00")),
        ("DELETE FROM measurements WHERE amount = 2000", ("shortfall", "2000.00")),
    ],
)
def test_the_audit_catches_a_wrong_stage(books, statement, found):
    two_months(books)
    damage(books, statement)
    violations = audit(books.engine).violations
    assert found in [(v.kind.removeprefix("audit_"), v.amount) for v in violations]


def test_usage_so_far_shows_each_stage_and_the_progress(books):
    sign(books, FIFTH_OFF + MINIMUM)
    books.use(1000, "2026-04-03")
    so_far = usage_so_far(books.engine, "acme-team")
    assert [(line.stage, line.amount) for line in so_far.lines] == [
        ("usage", "1000.00"),
        ("discount", "-200.00"),
        ("shortfall", "1200.00"),
    ]
    [progress] = so_far.minimums
    assert (progress.amount, progress.spent, progress.remaining) == ("2000.00", "800.00", "1200.00")


def test_progress_towards_a_phases_minimum_counts_its_closed_periods(books):
    terms = 'minimum = { amount = "5000.00", per = "phase" }\n'
    sign(books, terms + phase("2026-10-01", 'clear = ["minimum"]'))
    books.use(1000, "2026-04-03")
    books.sweep("2026-05-10")
    books.use(500, "2026-05-03")
    so_far = usage_so_far(books.engine, "acme-team")
    [progress] = so_far.minimums
    assert (so_far.amount, progress.spent, progress.remaining) == ("500.00", "1500.00", "3500.00")


def test_the_unbilled_report_has_a_shortfall_only_once_it_is_owed(books):
    def unbilled(day=None):
        report = unbilled_usage(books.engine, AsOf(as_of=day and dt.date.fromisoformat(day)))
        return [row.amount for row in report.totals]

    sign(books, FIFTH_OFF + MINIMUM)
    books.use(1000, "2026-04-03")
    assert unbilled() == ["800.00"]
    books.move_to("2026-05-01T01:00")
    assert unbilled() == ["2000.00"]
    books.sweep()
    assert unbilled("2026-04-20") == ["800.00"]


def test_forgotten_invoices_bring_their_stages_back(books, create_database):
    signed_at = books.engine.now()
    with create_database() as url:
        lost = Books(Engine.open(Settings(database_url=url), books.engine.clock))
        sign(books, FIFTH_OFF + MINIMUM, tax="19")
        lost.move_to(signed_at)
        two_months(lost)
        reissue(lost, ONE)
        before = lost.invoices()
        lost.engine.close()
    listed = json.dumps([each.model_dump(mode="json") for each in before]).encode()
    assert enter_invoices(books.engine, IssuedFile(listed)).refused is None
    assert books.totals() == [each.total for each in before]
    confirm_restore(books.engine)
    for value in (2400, 50, 25):
        books.use(value, "2026-04-03")
    assert release_usage(books.engine).subscriptions == ["acme-team"]
    assert billed_at(books, "2026-07-01") == [
        ("late_usage", "25.00"),
        ("usage_discount", "-5.00"),
        ("shortfall", "-20.00"),
        ("shortfall", "2000.00"),
    ]
    assert_sound(books)
