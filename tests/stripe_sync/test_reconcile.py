"""With webhooks lost, the same books."""

import json
from dataclasses import replace

import pytest

from onerater.core.engine import Engine
from onerater.sandbox.simulator import Fault
from onerater.stripe_sync.comparison import compare_with_stripe
from onerater.stripe_sync.reconcile import reconcile
from onerater.stripe_sync.webhooks import receive_webhook
from tests.books import at, plan
from tests.stripe_books import either_way, open_stripe_books


def live_through_april(books, until):
    """Changes on either side of a renewal, so that reading only the present would misprice."""
    books.catalog(plan(envelopes="0.01"), plan("large", envelopes="0.02"))
    large = books.sim.create_price(2000, id="price_large")
    ids = {name: books.subscribe_in_stripe(name, name) for name in ("a", "b", "c", "d")}
    books.reconcile()
    books.move_to("2026-04-27")
    yield
    books.subscribe_in_stripe("e", "e")
    for name in "abcde":
        books.use(1000, "2026-04-27", customer=name)
    books.move_to("2026-04-28")
    books.change_in_stripe(ids["a"], large)
    books.change_in_stripe(ids["c"], billing_cycle_anchor={"type": "now"})
    books.cancel_in_stripe(ids["d"])
    first = books.sim.invoices()[0]
    books.in_stripe("POST", "/v1/credit_notes", invoice=first["id"], amount=300, refund_amount=300)
    books.move_to("2026-05-02")
    books.change_in_stripe(ids["b"], large)
    for name in "abce":
        books.use(100, "2026-05-02", customer=name)
    books.move_to(until)
    yield
    books.reconcile()
    books.work("2026-08-02")
    books.assert_sound()
    yield [
        books.sql(query)
        for query in (
            "SELECT id, status, ends_at, billed_through, usage_from FROM subscriptions ORDER BY 1",
            "SELECT subscription, period_start, period_end, full_seconds FROM usage_periods"
            " ORDER BY 1, 2",
            "SELECT subscription, rater, period_start, sum(amount) FROM invoice_lines"
            " GROUP BY 1, 2, 3 ORDER BY 1, 2, 3",
            "SELECT customer, kind, sum(amount) FROM ledger_entries GROUP BY 1, 2"
            " HAVING sum(amount) <> 0 ORDER BY 1, 2",
        )
    ]


@pytest.mark.parametrize("until", ["2026-05-04", "2026-07-10"], ids=["a week", "past 30 days"])
def test_lost_webhooks_give_the_same_books(engine, create_database, until):
    with open_stripe_books(engine) as books:
        *_, expected = live_through_april(books, until)
    with create_database() as url:
        other = Engine.open(replace(engine.settings, database_url=url), engine.clock)
        with open_stripe_books(other) as books:
            history = live_through_april(books, until)
            for is_deaf in (True, False):
                next(history)
                books.is_deaf = is_deaf
            found = next(history)
        other.close()
    assert found == expected


@either_way
def test_the_third_invoice_is_fetched_and_a_second_run_finds_nothing(books):
    books.subscribe_in_stripe()
    books.move_to("2026-05-02")
    books.is_deaf = True
    books.move_to("2026-06-02")
    assert [f.kind for f in compare_with_stripe(books.engine)] == ["stripe_invoice_missing"]
    assert (books.reconcile().invoices, len(books.invoices())) == (1, 3)
    books.assert_sound()


def test_a_change_to_an_old_invoice_is_found(books):
    books.subscribe_in_stripe(collection_method="send_invoice", days_until_due=30)
    books.move_to("2026-04-20")
    books.reconcile()
    books.is_deaf = True
    books.in_stripe("POST", f"/v1/invoices/{books.sim.invoices()[0]['id']}/void")
    books.move_to("2026-04-21")
    assert [f.kind for f in compare_with_stripe(books.engine)] == ["stripe_invoice_differs"]
    books.reconcile()
    assert [(i.status, i.amount_due) for i in books.invoices()] == [("void", "0.00")]


@pytest.mark.parametrize("until", ["2026-05-03", "2026-07-03"])
def test_it_reads_lists_and_not_each_object(books, until):
    books.reconcile()
    books.is_deaf = True
    for number in range(12):
        books.subscribe_in_stripe(f"s{number}", f"c{number}")
    books.move_to(until)
    result = books.reconcile()
    assert (result.subscriptions, result.invoices) == (12, len(books.sim.invoices()))
    assert result.stripe_calls <= 9


def test_what_fails_is_left_for_the_next_run(books):
    books.subscribe_in_stripe()
    books.use(700, "2026-04-01")
    books.move_to("2026-05-01")
    books.is_deaf = True
    books.move_to("2026-05-05")
    books.sim.fail_next(Fault("server_error"), "GET", "*/lines", times=2)
    assert reconcile(books.engine).failures
    books.reconcile()
    assert books.totals() == ["10.00", "17.00"]


def test_an_older_subscriptions_usage_is_ours_from_the_running_period(books):
    books.is_deaf = True
    books.subscribe_in_stripe()
    books.move_to("2026-06-10")
    books.use(700, "2026-05-31")
    books.use(300, "2026-06-01")
    books.reconcile()
    books.is_deaf = False
    books.move_to("2026-07-02")
    assert books.sql("SELECT usage_from FROM subscriptions") == [(at("2026-06-01"),)]
    assert books.usage_in_stripe() == ["3.00"]
    books.assert_sound()


def test_a_cancellation_that_is_the_first_we_hear_gets_its_final_invoice(books):
    books.is_deaf = True
    stripe_id = books.subscribe_in_stripe(cancel_at_period_end=True)
    books.use(700, "2026-04-01")
    books.move_to("2026-05-01T00:02:00Z")
    [event] = books.sim.events("customer.subscription.deleted")
    body = json.dumps(event | {"created": event["created"] + 60}).encode()
    assert receive_webhook(books.engine, body, books.sim.sign(body)).status == 200
    books.work()
    assert books.sql("SELECT stripe_sub_id FROM subscriptions") == [(stripe_id,)]
    assert books.usage_in_stripe() == ["7.00"]


def test_naming_a_price_later_bills_nothing_earlier(books):
    books.work()
    books.subscribe_in_stripe(price=books.sim.create_price(500, id="price_old"))
    books.use(700, "2026-04-01")
    books.move_to("2026-05-10")
    books.use(300, "2026-05-01")
    books.catalog(plan("old", envelopes="0.01"))
    books.reconcile()
    books.move_to("2026-06-02")
    assert books.usage_in_stripe() == ["3.00"]


def test_the_comparison_names_a_tagged_item_that_we_did_not_hand_over(books):
    books.subscribe_in_stripe()
    books.use(700, "2026-04-01")
    books.move_to("2026-05-02")
    invoice = books.sim.invoices()[-1]
    tag = invoice["lines"]["data"][-1]["metadata"]
    books.in_stripe(
        "POST", "/v1/invoiceitems", customer=invoice["customer"], amount=700, metadata=tag
    )
    [finding] = compare_with_stripe(books.engine)
    assert (finding.kind, finding.customer, finding.amount) == ("stripe_tag_differs", "acme", 7)
