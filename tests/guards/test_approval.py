"""An unusual invoice waits for a person, who approves exactly what they saw."""

from decimal import Decimal

import pytest

from onerater.audit.derived_findings import refresh_findings
from onerater.billing.preview import preview_run
from onerater.changes.approving import Approving, approve_invoice, get_approval
from onerater.changes.cancellation import Cancellation, cancel_subscription, resume_subscription
from onerater.changes.holds import release_subscription
from onerater.changes.terms import TermsChange, change_terms
from onerater.client import ApiError, Client
from onerater.errors import ChangedError, InvalidInputError, RefusedError
from tests.books import plan
from tests.console.visitor import Visitor, serving
from tests.early.shorthand import early
from tests.guards.shorthand import command, violations
from tests.prepaid.shorthand import correct, grant, remaining

ABOVE = 'approval = { above = { EUR = "100" } }\n'


def approve(books, amount, name="acme-team"):
    return approve_invoice(books.engine, name, Approving(amount=amount))


@pytest.fixture
def acme(books):
    """Its invoice for May, of 210, waits."""
    books.catalog(plan(envelopes="1.00"), seller=ABOVE)
    books.subscribe()
    books.use(200, "2026-04-01")
    books.sweep()
    books.sweep("2026-05-01", unattended=True)
    return books


def test_it_is_not_issued_and_draws_nothing_while_the_rest_go_on(books):
    books.catalog(plan(envelopes="1.00"), seller=ABOVE)
    for name, quantity in (("a", 300), ("b", 120)):
        books.subscribe(name)
        books.use(quantity, "2026-04-01", subscription=name)
    grant(books, "150")
    books.sweep()
    books.move_to("2026-05-01")
    # Had `a` taken the credit, `b` would have come to 130.
    result = books.sweep()
    assert [(each.subscription, each.why) for each in result.set_aside] == [("a", "approval")]
    assert (books.totals(subscription="b"), remaining(books)) == (["10.00", "10.00"], ["30.00"])
    assert approve(books, "280.00", "a").issued == ["INV-000004"]
    assert (remaining(books), violations(books)) == (["0.00"], [])


def test_another_amount_is_refused_and_each_invoice_needs_its_own_approval(acme):
    acme.move_to("2026-07-01")
    acme.use(500, "2026-05-10")
    acme.use(1, "2026-04-20")
    with pytest.raises(ChangedError, match=r"comes to 211\.00 EUR, not 210"):
        approve(acme, "210")
    assert (acme.totals(), get_approval(acme.engine, "acme-team").amount) == (["10.00"], "211.00")
    assert approve(acme, "211").issued == ["INV-000002"]
    with pytest.raises(RefusedError, match="No invoice"):
        approve(acme, "211")
    assert preview_run(acme.engine) == acme.sweep()
    approve(acme, "510")
    acme.sweep()
    assert (acme.totals(), violations(acme)) == (["10.00", "211.00", "510.00", "10.00"], [])


def test_releasing_only_has_it_checked_again(acme):
    release_subscription(acme.engine, "acme-team")
    assert acme.sweep(unattended=True).invoices == 0
    correct(acme, "e0001", 20, "2026-04-02")
    assert acme.sweep().totals == {"EUR": "30.00"}


@pytest.mark.parametrize(
    ("first", "second", "waits"),
    [(100, 150, False), (100, 151, True), (100, 49, True), (10, 29, False), (10, 30, True)],
)
def test_far_from_the_last(books, first, second, waits):
    rule = 'approval = { change_percent = "50", change_at_least = { eur = "20" } }\n'
    books.catalog(plan(seat_price=None, envelopes="1.00"), seller=rule)
    books.subscribe()
    books.move_to("2026-06-01")
    books.use(first, "2026-04-10")
    books.use(second, "2026-05-10")
    foreseen, result = preview_run(books.engine), books.sweep()
    assert (result.invoices, bool(result.set_aside), foreseen) == (2 - waits, waits, result)


@pytest.mark.parametrize("is_swept_monthly", [True, False])
@pytest.mark.parametrize(("in_june", "waits"), [(100, False), (600, True)])
def test_early_invoices_count_with_the_rest_of_their_period(
    books, in_june, waits, is_swept_monthly
):
    rule = 'approval = { change_percent = "50" }\n'
    books.catalog(plan(seat_price=None, envelopes="1.00"), seller=rule)
    books.subscribe()
    for month, part, rest in (("04", 990, 10), ("05", 400, 600)):
        books.use(part, f"2026-{month}-02")
        early(books, f"2026-{month}-10")
        books.use(rest, f"2026-{month}-20")
    if is_swept_monthly:
        books.sweep("2026-06-01")
    books.use(1000 + in_june, "2026-06-02")
    result = books.sweep("2026-07-01")
    assert books.totals() == ["990.00", "10.00", "400.00", "600.00"] + ["1100.00"] * (not waits)
    assert bool(result.set_aside) == waits


def test_a_small_rest_waits_if_its_period_was_far_from_the_last(books):
    rule = 'approval = { change_percent = "50" }\n'
    books.catalog(plan(envelopes="1.00"), seller=rule)
    books.subscribe()
    books.sweep()
    books.use(500, "2026-04-02")
    early(books, "2026-04-10")
    [waiting] = books.sweep("2026-05-01").set_aside
    assert "its last, of 10.00 EUR, counting 500.00 EUR invoiced early" in waiting.reason


def test_a_rule_must_say_something(books):
    with pytest.raises(InvalidInputError, match=r"seller\.approval.*change_percent"):
        books.catalog(seller="approval = {}\n")


def test_an_invoice_asked_for_at_once_waits_too_and_so_does_usage_after_the_end(acme):
    approve(acme, "210")
    outcome = change_terms(acme.engine, "acme-team", TermsChange(seats=50, invoice_now=True))
    assert (outcome.issued, "needs approval" in outcome.waiting) == ([], True)
    approve(acme, "490")
    acme.move_to("2026-05-10")
    cancel_subscription(acme.engine, "acme-team", Cancellation(when="now"))
    acme.use(300, "2026-05-05")
    assert acme.sweep("2026-05-11").invoices == 0
    assert (len(approve(acme, "300").issued), violations(acme)) == (1, [])


def test_the_worker_takes_up_one_that_has_nothing_left_to_approve(acme):
    approve(acme, "210")
    acme.move_to("2026-05-10")
    acme.use(300, "2026-05-05")
    assert cancel_subscription(acme.engine, "acme-team", Cancellation(when="now")).waiting
    resume_subscription(acme.engine, "acme-team")
    acme.sweep(unattended=True)
    assert acme.sql("SELECT set_aside FROM subscriptions") == [(None,)]


def test_usage_on_stripes_renewal_does_not_wait(stripe_books):
    stripe_books.catalog(plan(envelopes="1.00"), seller=ABOVE)
    stripe_books.subscribe_in_stripe()
    stripe_books.use(200, "2026-04-01")
    stripe_books.work("2026-05-01T02:00")
    assert stripe_books.amounts("usage") == ["200.00"]


def test_by_command_and_by_the_client(acme, api_key):
    refresh_findings(acme.engine)
    assert "subscriptions approval acme-team" in command(acme, "findings list", code=None).out
    assert "approve --amount 210.00" in command(acme, "subscriptions approval acme-team").out
    assert "210.00" in command(acme, "subscriptions approve acme-team --amount 21", code=1).err
    with serving(acme.engine) as url, Client(url, api_key) as client:
        seen = client.get_approval("acme-team")
        assert [line.amount for line in seen.documents[0].lines] == [10, 200]
        with pytest.raises(ApiError, match=r"210\.00"):
            client.approve_invoice("acme-team", amount=Decimal(1))
        assert client.approve_invoice("acme-team", amount=seen.amount).issued == ["INV-000002"]


def test_the_console_asks_again_when_it_has_changed(acme):
    console = Visitor(acme.engine).join()
    form = console.follow(console.open("/subscription", id="acme-team").link("Review invoice"))
    assert "€210.00" in form.text
    acme.use(5, "2026-04-20")
    again = console.press(form, "Approve and issue")
    assert ("€215.00" in again.text, acme.totals()) == (True, ["10.00"])
    console.press(again, "Approve and issue")
    assert acme.totals() == ["10.00", "215.00"]
