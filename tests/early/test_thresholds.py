import pytest

from onerater.changes.holds import hold_subscription
from onerater.changes.thresholds import SpendThreshold, set_threshold
from onerater.early.invoicing import invoice_usage
from onerater.early.thresholds import invoice_at_thresholds
from onerater.errors import InvalidInputError, RefusedError
from onerater.findings.listing import list_findings
from onerater.previews.confirming import confirm, preview
from onerater.subscriptions.views import get_subscription
from onerater.usage.tallying import update_tallies
from tests.books import plan
from tests.early.shorthand import agree
from tests.prepaid.shorthand import assert_sound, grant, open_books


def threshold(books, amount, name="acme-team"):
    return set_threshold(books.engine, name, SpendThreshold(amount=amount))


def check(books, time):
    books.move_to(time)
    update_tallies(books.engine)
    return invoice_at_thresholds(books.engine)


@pytest.mark.parametrize("rater", ["books", "stripe_books"])
def test_usage_is_invoiced_each_time_that_it_reaches_the_threshold(request, rater):
    books = open_books(request.getfixturevalue(rater))
    books.subscribe() if rater == "books" else books.subscribe_in_stripe()
    books.sweep()
    assert threshold(books, "500").spend_threshold == "500.00"
    for day, used, is_reached in ((2, 499, False), (4, 1, True), (6, 499, False), (8, 300, True)):
        books.move_to(f"2026-04-{day:02}")
        books.use(used, f"2026-04-{day:02}")
        assert bool(check(books, f"2026-04-{day + 1:02}")) == is_reached
    threshold(books, None)
    books.use(900, "2026-04-09")
    assert check(books, "2026-04-20") == []
    books.sweep("2026-05-02")
    assert books.amounts("usage") == ["500.00", "799.00", "900.00"]
    assert_sound(books)


def test_it_counts_what_is_left_to_pay_and_nothing_that_is_still_to_come(books):
    books.catalog(plan(envelopes="1.00", gigabytes="30.00"))
    terms = 'discounts = [{percent = "50", on = "usage"}]\nminimum = {amount = "9000.00"}'
    agree(books, terms, 'spend_threshold = "100.00"')
    grant(books, "50")
    books.use(30, "2026-04-01", "gigabytes")
    assert check(books, "2026-04-10") == []
    assert check(books, "2026-04-11") == ["acme-team"]
    assert books.amounts("usage") == ["300.00", "-150.00", "-50.00"]


def test_a_contract_owns_the_threshold_that_it_names(books):
    books.catalog()
    with pytest.raises(InvalidInputError, match="spend_threshold"):
        agree(books, top='spend_threshold = "0.001"')
    agree(books, top='spend_threshold = "100"')
    with pytest.raises(RefusedError, match="amend"):
        threshold(books, "5")
    agree(books)
    assert get_subscription(books.engine, "acme-team").spend_threshold is None
    threshold(books, "5")
    agree(books, top='po_number = "7"')
    assert get_subscription(books.engine, "acme-team").spend_threshold == "5.00"


def test_one_that_cannot_be_invoiced_delays_no_other(books):
    open_books(books)
    for name in "abc":
        books.subscribe(name, name)
        books.use(600, "2026-04-01", customer=name)
        threshold(books, "500", name)
    books.sweep()
    hold_subscription(books.engine, "a", "a dispute")
    books.sql("UPDATE subscriptions SET blocked_reason = 'lost events' WHERE id = 'b'")
    assert check(books, "2026-04-02") == ["c"]


def test_an_invoice_above_the_approval_limit_waits_for_a_confirmed_preview(books):
    def operation(engine):
        return invoice_usage(engine, "acme-team")

    books.catalog(plan(envelopes="1.00"), seller='approval = { above = { EUR = "550" } }\n')
    agree(books, top='spend_threshold = "500"')
    books.use(600, "2026-04-01")
    assert check(books, "2026-04-02") == []
    [finding] = list_findings(books.engine).items
    assert "600.00 EUR needs approval" in finding.cause
    with pytest.raises(RefusedError, match="confirm its preview"):
        operation(books.engine)
    code = preview(books.engine, operation).confirmation
    assert operation(confirm(books.engine, code, operation)).amount == "600.00"
    assert (check(books, "2026-04-03"), list_findings(books.engine).items) == ([], [])
