"""A meter that a plan prices for the first time, and whose bills a catalog changes."""

import pytest

from onerater.audit.run import audit
from onerater.catalog.reader import read_catalog
from onerater.changes.terms import TermsChange, change_terms
from onerater.errors import RefusedError
from onerater.explain.lines import explain_invoice
from onerater.previews.confirming import confirm, preview
from onerater.repricing.agreements.deciding import PriceAgreement, negotiate_price
from onerater.repricing.catalog import changing as repricing
from onerater.repricing.catalog.backdating import Backdating
from onerater.repricing.catalog.changing import backdate_price, change_catalog
from onerater.usage.listing import list_parked
from tests.books import METERS, SELLER, at, plan

WITH_ENVELOPES = plan(envelopes='model = "unit", price = "0.10", included = 10')


def applying(*plans, tax="0"):
    catalog = read_catalog((SELLER.format(tax=tax) + METERS + "".join(plans)).encode())
    return lambda engine: change_catalog(engine, catalog)


def summary(outcome):
    return [
        (bill.subscription, bill.first_invoice_at, bill.before.total, bill.after.total)
        for bill in outcome.bills
    ]


def parked(books):
    return [(event.value, event.reason) for event in list_parked(books.engine).items]


@pytest.fixture
def unpriced(books):
    """On 20 June, with envelopes parked from April, May and June."""
    books.catalog(plan())
    books.subscribe()
    for month in (4, 5, 6):
        books.use(100 * month, f"2026-0{month}-05")
    books.sweep("2026-06-20")
    return books


def test_a_first_price_covers_the_running_period_and_earlier_ones_on_request(unpriced):
    books, apply = unpriced, applying(WITH_ENVELOPES)
    shown = preview(books.engine, apply)
    assert summary(shown.result) == [("acme-team", at("2026-07-01"), "10.00", "69.00")]
    assert not shown.result.applied and len(parked(books)) == 3
    assert summary(apply(confirm(books.engine, shown.confirmation, apply))) == summary(shown.result)
    reason = "the plan had no price for the meter yet"
    assert parked(books) == [("400", reason), ("500", reason)]
    books.sweep("2026-07-02")
    outcome = backdate_price(
        books.engine, Backdating(plan="team", meter="envelopes", since="2026-05-31")
    )
    assert summary(outcome) == [("acme-team", at("2026-08-01"), "10.00", "59.00")]
    assert parked(books) == [("400", reason)]
    books.sweep("2026-08-01")
    assert [(x.period_start.month, x.amount) for x in books.lines("usage")] == [
        (6, "59.00"),
        (5, "49.00"),
    ]
    assert audit(books.engine).violations == []
    assert all(explain_invoice(books.engine, each.number).agrees for each in books.invoices())


def test_a_second_price_waits_for_the_next_period(unpriced):
    unpriced.catalog(WITH_ENVELOPES)
    unpriced.move_to("2026-06-21")
    outcome = applying(plan(envelopes="1"))(unpriced.engine)
    assert summary(outcome) == [("acme-team", at("2026-08-01"), "69.00", "69.00")]


def test_backdating_bills_a_level_that_the_subscription_has_already(books):
    books.catalog(plan("old", None, mailboxes="1"), plan(seat_price=None, calls="1"))
    books.subscribe(plan="old")
    books.use(5, "2026-04-02", "mailboxes")
    books.sweep("2026-04-10")
    change_terms(books.engine, "acme-team", TermsChange(plan="team", when="period_end"))
    books.sweep("2026-06-10")
    books.catalog(plan(seat_price=None, calls="1", mailboxes="2"))
    backdate_price(books.engine, Backdating(plan="team", meter="mailboxes", since="2026-04-01"))
    assert audit(books.engine).violations == []
    books.sweep("2026-07-01")
    assert books.amounts("usage") == ["5.00", "10.00", "10.00"]


def test_only_a_price_that_came_later_can_be_backdated(books):
    books.catalog()
    for meter, refusal in [("envelopes", "from the start"), ("calls", "does not price")]:
        with pytest.raises(RefusedError, match=refusal):
            backdate_price(books.engine, Backdating(plan="team", meter=meter, since="2026-01-01"))


@pytest.fixture
def four(books):
    books.catalog(plan(), plan("plus", "20.00"))
    for name, on in [("a", "team"), ("b", "team"), ("c", "team"), ("d", "plus")]:
        books.subscribe(name, name, on)
    negotiate_price(books.engine, "b", PriceAgreement(plan="team", seat_price="7"))
    books.sweep("2026-04-10")
    return books


def test_a_dry_run_names_only_those_whose_bills_change(four):
    outcome = preview(four.engine, applying(plan(seat_price="12"), plan("plus", "20.00"))).result
    assert summary(outcome) == [(name, at("2026-05-01"), "10.00", "12.00") for name in "ac"]
    outcome = preview(four.engine, applying(plan(), plan("plus", "20.00"), tax="10")).result
    assert [bill.after.total for bill in outcome.bills] == ["11.00", "7.70", "11.00", "22.00"]


def test_beyond_a_limit_subscriptions_are_counted_and_not_compared(four, monkeypatch):
    monkeypatch.setattr(repricing, "COMPARED_MAX", 1)
    outcome = applying(plan(seat_price="12"))(four.engine)
    assert (len(outcome.bills), outcome.compared, outcome.not_compared) == (1, 1, 2)
