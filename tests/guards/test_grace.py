"""Our invoice for a boundary waits for late usage, as long as the seller says."""

import pytest

from onerater.audit.run import audit
from onerater.billing.preview import preview_run
from onerater.changes.cancellation import Cancellation, cancel_subscription
from onerater.changes.terms import TermsChange, change_terms
from onerater.doctor.overdue import unbilled_since
from onerater.moves.to_stripe import move_to_stripe
from tests.books import at
from tests.guards.shorthand import command, violations
from tests.stripe.test_move_differences import by_transfer

GRACE = "usage_grace_hours = 6\n"


@pytest.fixture
def acme(books):
    books.catalog(seller=GRACE)
    books.subscribe()
    return books


def test_usage_that_arrives_meanwhile_is_ordinary_usage_and_a_first_invoice_does_not_wait(acme):
    assert acme.sweep().invoices == 1
    acme.move_to("2026-05-01T05:59")
    acme.use(100, "2026-04-30T23:00")
    assert preview_run(acme.engine) == acme.sweep()
    assert "late usage: 1 subscription" in command(acme, "sweep").out
    acme.use(200, "2026-04-30T23:30")
    acme.use(5000, "2026-05-01T01:00")
    acme.sweep("2026-05-01T06:00", unattended=True)
    assert [(line.type, line.amount) for line in acme.lines("usage")] == [("usage", "3.00")]
    assert violations(acme) == []


def test_catching_up_stops_at_the_boundary_that_waits_but_looking_ahead_does_not(acme):
    acme.move_to("2026-06-01T01:00")
    assert preview_run(acme.engine, at("2026-07-01")).invoices == 4
    assert [preview_run(acme.engine).invoices, acme.sweep().invoices] == [2, 2]


def test_the_wait_is_not_overdue(acme, api):
    acme.sweep()

    def overdue(time):
        acme.move_to(time)
        with acme.engine.db.connection() as connection:
            in_doctor = unbilled_since(connection, at(time)) is not None
        lag = api.get("/metrics").text.split("\nonerater_sweep_lag_seconds ")[1].split()[0]
        return in_doctor, float(lag), audit(acme.engine).checked.unswept

    assert overdue("2026-05-01T05:00") == (False, 0, 0)
    assert overdue("2026-05-01T07:00") == (True, 3600, 1)


def test_asking_for_an_invoice_now_ends_the_wait(acme):
    acme.sweep("2026-05-01T01:00")
    outcome = change_terms(acme.engine, "acme-team", TermsChange(seats=2, invoice_now=True))
    assert (len(outcome.issued), violations(acme)) == (2, [])


def test_a_final_invoice_waits_and_says_so(acme):
    acme.sweep("2026-04-10")
    outcome = cancel_subscription(acme.engine, "acme-team", Cancellation(when="now"))
    assert (outcome.issued, "until 2026-04-10T06:00" in outcome.waiting) == ([], True)
    acme.use(100, "2026-04-09")
    acme.sweep("2026-04-10T06:00")
    assert (acme.totals(), violations(acme)) == (["10.00", "1.00"], [])


def test_stripes_renewal_does_not_wait(stripe_books):
    stripe_books.catalog(seller=GRACE)
    stripe_books.subscribe_in_stripe()
    stripe_books.use(100, "2026-04-01")
    stripe_books.work("2026-05-01T02:00")
    assert stripe_books.amounts("usage") == ["1.00"]


def test_a_move_to_stripe_ends_the_wait(stripe_books):
    stripe_books.catalog(seller=GRACE)
    by_transfer(stripe_books)
    assert stripe_books.sweep("2026-05-01T01:00").in_grace == 1
    assert move_to_stripe(stripe_books.engine, "acme-team").state == "done"
    assert stripe_books.totals(issuer="onerater") == ["100.00", "100.00"]
