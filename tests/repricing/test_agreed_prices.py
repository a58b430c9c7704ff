"""An agreed price changes what it names, from the period that was meant, and no billed one."""

import pytest

from onerater.audit.run import audit
from onerater.changes.terms import TermsChange, change_terms
from onerater.core.activity import list_activity
from onerater.errors import ChangedError, InvalidInputError, NotFoundError, RefusedError
from onerater.explain.lines import explain_invoice
from onerater.previews.confirming import confirm, preview
from onerater.repricing.agreements.deciding import (
    PriceAgreement,
    list_negotiated_prices,
    negotiate_price,
    withdraw_price,
)
from tests.books import at, plan

LISTED = 'model = "unit", price = "0.0008", included = 50000'


@pytest.fixture
def acme(books):
    """On 20 April, 60,000 envelopes into the month: 8.00 at the list price."""
    books.catalog(plan(seat_price=None, envelopes=LISTED))
    books.subscribe()
    books.sweep("2026-04-20")
    books.use(60_000, "2026-04-05")
    return books


def usage_agreement(keys, **more):
    return PriceAgreement(plan="team", meter="envelopes", usage_price=keys, **more)


def agree(books, keys, **more):
    return negotiate_price(books.engine, "acme", usage_agreement(keys, **more))


def bill_months(books, *months):
    """60,000 envelopes in each of the months; returns all usage billed, once it is verified."""
    for month in months:
        books.use(60_000, f"2026-{month:02}-05")
    books.sweep(f"2026-{max(months, default=4) + 1:02}-01")
    assert audit(books.engine).violations == []
    assert all(explain_invoice(books.engine, each.number).agrees for each in books.invoices())
    return books.amounts("usage")


def summary(decision):
    return [(b.first_invoice_at, b.before.total, b.after.total) for b in decision.bills]


def test_a_discount_keeps_the_allowance_and_covers_the_running_period(acme):
    decision = agree(acme, {"model": "unit", "price": "0.0006"})
    assert dict(list_activity(acme.engine).items[0].changes["price"]) == {
        "old": "0.0008",
        "new": "0.0006",
    }
    assert summary(decision) == [(at("2026-05-01"), "8.00", "6.00")]
    assert bill_months(acme) == ["6.00"]


def test_it_can_wait_for_the_next_period(acme):
    decision = agree(acme, {"price": "0.0006"}, first_period="next")
    assert summary(decision) == [(at("2026-06-01"), "8.00", "8.00")]
    assert bill_months(acme, 5) == ["8.00", "6.00"]


def test_other_keys_follow_the_plan_and_earlier_agreements(acme):
    agree(acme, {"price": "0.0006"})
    acme.catalog(plan(seat_price=None, envelopes=LISTED.replace("50000", "40000")))
    agree(acme, {"included": 55_000}, effective_from="2026-06-01")
    assert bill_months(acme, 5, 6) == ["6.00", "12.00", "3.00"]


def test_an_agreed_price_keeps_its_meaning_when_the_plan_changes_its_model(acme):
    agree(acme, {"price": "0.0006"})
    packages = 'model = "package", size = 1000, price = "5", included = 40000'
    acme.catalog(plan(seat_price=None, envelopes=packages))
    assert bill_months(acme, 5) == ["6.00", "12.00"]


def test_a_key_that_the_model_lacks_is_refused_by_the_preview_too(acme):
    with pytest.raises(InvalidInputError, match="model unit, which has no size"):
        preview(acme.engine, lambda e: negotiate_price(e, "acme", usage_agreement({"size": 10})))


def test_the_latest_decision_wins_over_a_mistake_dated_later(acme):
    agree(acme, {"price": "0.06"}, effective_from="2026-05-01")
    decision = agree(acme, {"price": "0.0006"}, effective_from="2026-04-01")
    assert [price.status for price in decision.prices] == ["replaced", "agreed"]
    assert bill_months(acme, 5) == ["6.00", "6.00"]


def test_a_withdrawal_uncovers_what_was_there_and_leaves_billed_periods(acme):
    agree(acme, {"included": 55_000})
    second = agree(acme, {"price": "0.0006"}).agreement.id
    assert bill_months(acme) == ["3.00"]
    acme.use(60_000, "2026-05-01")
    decision = withdraw_price(acme.engine, "acme", second)
    assert summary(decision) == [(at("2026-06-01"), "3.00", "4.00")]
    acme.use(10_000, "2026-04-06")
    acme.sweep("2026-06-01")
    assert bill_months(acme, 6) == ["3.00", "6.00", "4.00", "4.00"]
    with pytest.raises(RefusedError, match="withdrawn already"):
        withdraw_price(acme.engine, "acme", second)
    acme.customer("other")
    with pytest.raises(NotFoundError):
        withdraw_price(acme.engine, "other", second)


def test_from_now_reprices_no_billed_period_of_a_second_subscription(books):
    books.catalog(plan(seat_price=None, envelopes="1"))
    for name, start in [("a", "2026-03-10"), ("b", "2026-03-20")]:
        books.subscribe(name, start=start)
    books.sweep("2026-04-15")
    decision = agree(books, {"price": "0.5"})
    assert [bill.first_invoice_at for bill in decision.bills] == [
        at("2026-05-10"),
        at("2026-04-20"),
    ]
    books.use(10, "2026-04-01", subscription="a")
    books.use(10, "2026-04-01", subscription="b")
    books.sweep("2026-05-10")
    assert [books.amounts(subscription=name) for name in "ab"] == [["10.00"], ["5.00"]]
    assert audit(books.engine).violations == []


def test_a_seat_price_covers_an_unbilled_renewal_and_can_be_withdrawn(books):
    books.catalog(tax="19")
    books.subscribe(seats=10)
    books.sweep("2026-04-01")
    books.move_to("2026-05-01T00:05:00Z")
    decision = negotiate_price(books.engine, "acme", PriceAgreement(plan="team", seat_price="7"))
    assert summary(decision) == [(at("2026-05-01"), "119.00", "83.30")]
    books.sweep("2026-05-16")
    withdrawn = withdraw_price(books.engine, "acme", decision.agreement.id)
    assert summary(withdrawn) == [(at("2026-06-01"), "83.30", "119.00")]
    books.move_to("2026-05-16T12:00:00Z")
    change_terms(books.engine, "acme-team", TermsChange(seats=20))
    books.sweep("2026-06-01")
    assert books.amounts() == ["100.00", "70.00", "200.00", "-35.00", "70.00"]
    assert audit(books.engine).violations == []


def test_a_seat_price_covers_an_upgrade_that_is_not_invoiced_yet(books):
    books.catalog(plan(), plan("plus", "30.00"))
    books.subscribe()
    books.sweep("2026-04-16")
    change_terms(books.engine, "acme-team", TermsChange(plan="plus"))
    negotiate_price(books.engine, "acme", PriceAgreement(plan="plus", seat_price="20"))
    books.sweep("2026-05-01")
    assert books.amounts() == ["10.00", "20.00", "-5.00", "10.00"]
    assert audit(books.engine).violations == []


def test_a_preview_stores_nothing_and_is_refused_after_another_decision(acme):
    def discount(engine):
        return negotiate_price(engine, "acme", usage_agreement({"price": "0.0006"}))

    first, second = preview(acme.engine, discount), preview(acme.engine, discount)
    assert not first.result.applied and list_negotiated_prices(acme.engine, "acme") == []
    acme.use(10_000, "2026-04-19")
    assert summary(discount(confirm(acme.engine, first.confirmation, discount))) == [
        (at("2026-05-01"), "16.00", "12.00")
    ]
    with pytest.raises(
        ChangedError, match=r"envelopes on team\) was empty and is now price 0.0006"
    ):
        confirm(acme.engine, second.confirmation, discount)


def test_undated_agreements_name_every_key_and_go_by_their_start(acme):
    for start, price in [("2026-05-01", "0.001"), ("2026-04-01", "0.0006")]:
        acme.sql(
            "INSERT INTO negotiated_prices (customer, plan, meter, currency, effective_from,"
            " usage_price) VALUES ('acme', 'team', 'envelopes', 'EUR', %s, %s)",
            [start, f'{{"model": "unit", "included": "0", "price": "{price}"}}'],
        )
    agree(acme, {"included": 59_000}, effective_from="2026-06-01")
    assert bill_months(acme, 5, 6) == ["36.00", "60.00", "1.00"]


def test_the_audit_names_usage_billed_without_the_allowance(acme):
    agree(acme, {"price": "0.0006"})
    thaw = "ALTER TABLE negotiated_prices DISABLE TRIGGER negotiated_prices_are_final"
    acme.sql(thaw)
    without = """usage_price = usage_price || '{"included": "0"}', named_keys = NULL"""
    acme.sql(f"UPDATE negotiated_prices SET {without}")
    assert bill_months(acme) == ["36.00"]
    acme.sql("UPDATE negotiated_prices SET named_keys = '{price}'")
    [violation] = audit(acme.engine).violations
    assert (violation.kind, violation.amount) == ("audit_usage_price", "30.00")
