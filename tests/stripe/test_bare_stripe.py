"""Billing needs little of Stripe, and never assumes that its clock is ours."""

import json
import random
import time
from contextlib import closing
from dataclasses import replace

import pytest

from onerater.audit.run import audit
from onerater.core.clock import SystemClock
from onerater.stripe_sync.reconcile import reconcile
from onerater.stripe_sync.webhooks import list_webhooks, receive_webhook
from tests.books import Books, at, plan
from tests.frames import eventually, run_command
from tests.stripe.bare_stripe import SECRET, BareStripe, signed

pytestmark = pytest.mark.slow

either_shape = pytest.mark.parametrize("stripe", [False, True], ids=["new", "old"], indirect=True)


@pytest.fixture
def stripe(request):
    with closing(BareStripe(getattr(request, "param", False))) as stripe:
        yield stripe


@pytest.fixture
def books(engine, stripe):
    """It is December by our clock, and April's usage came before any subscription did."""
    settings = replace(
        engine.settings,
        stripe_api_key="sk_test_bare",
        stripe_api_base=stripe.url,
        stripe_webhook_secrets=(SECRET,),
        stripe_rate_limit=0,
    )
    books = Books(replace(engine, settings=settings))
    books.move_to("2026-12-01")
    books.catalog()
    books.use(700, "2026-04-10")
    return books


def deliver(books, events):
    while events:
        reply = receive_webhook(
            books.engine, *signed(events.pop(0), books.engine.now().timestamp())
        )
        assert reply.status == 200, reply


def assert_billed(books, stripe, usage):
    assert reconcile(books.engine).failures == {}
    assert sorted(stripe.usage()) == [amount * 100 for amount in usage]
    assert sorted(books.amounts("usage")) == [f"{amount}.00" for amount in usage]
    assert books.amounts("subscription") == ["10.00"] * len(stripe.objects["invoices"])
    assert {(i.status, i.amount_due) for i in books.invoices()} == {("paid", "0.00")}
    report = audit(books.engine)
    assert (report.violations, report.stripe_error) == ([], None)
    assert list_webhooks(books.engine, state="unusable").items == []


@either_shape
@pytest.mark.parametrize("first_word", ["customer.subscription.updated", "invoice.created"])
def test_a_renewal_that_is_the_first_we_hear_gets_its_usage(books, stripe, first_word):
    stripe.subscribe()
    stripe.outbox.clear()
    draft = stripe.renew()
    stripe.outbox.sort(key=lambda event: event["type"] != first_word)
    deliver(books, stripe.outbox)
    assert stripe.usage() == [700]
    stripe.pay(draft)
    deliver(books, stripe.outbox)
    assert_billed(books, stripe, [7])


def test_the_draft_gets_its_usage_even_if_reconciling_saw_it_before_the_webhook(books, stripe):
    stripe.subscribe()
    stripe.outbox.clear()
    draft = stripe.renew()
    reconcile(books.engine)
    deliver(books, stripe.outbox)
    assert stripe.usage() == [700]
    stripe.pay(draft)
    deliver(books, stripe.outbox)
    assert_billed(books, stripe, [7])


def test_it_reaches_back_no_further_than_the_period_that_the_draft_ends(books, stripe):
    stripe.subscribe()
    stripe.pay(stripe.renew())
    stripe.outbox.clear()
    books.use(300, "2026-05-10")
    stripe.renew()
    deliver(books, stripe.outbox)
    assert stripe.usage() == [300]


def test_nor_to_one_whose_draft_another_system_has_added_to(books, stripe):
    stripe.subscribe()
    stripe.outbox.clear()
    stripe.renew()
    [line] = (lines := stripe.outbox[-1]["data"]["object"]["lines"]["data"])
    lines.append({"id": "L", "invoice_item": "I", "amount": 700, "period": line["period"]})
    deliver(books, stripe.outbox)
    assert stripe.usage() == []
    assert books.sql("SELECT usage_from FROM subscriptions") == [(at("2026-05-01"),)]


@pytest.mark.parametrize("seed", range(4))
def test_two_months_of_webhooks_in_any_order_bill_each_month_once(books, stripe, seed):
    books.use(300, "2026-05-10")
    stripe.subscribe()
    stripe.pay(stripe.renew())
    draft = stripe.renew()
    stripe.outbox += [event | {"id": event["id"] + "again"} for event in stripe.outbox]
    random.Random(seed).shuffle(stripe.outbox)
    deliver(books, stripe.outbox)
    stripe.pay(draft)
    deliver(books, stripe.outbox)
    draft = stripe.renew()
    deliver(books, stripe.outbox)
    stripe.pay(draft)
    deliver(books, stripe.outbox[::-1])
    assert_billed(books, stripe, [3, 7])


@either_shape
@pytest.mark.parametrize("empty_lists", [[], ["events", "credit_notes", "refunds"]])
def test_with_no_webhook_and_no_events_listed_reconcile_does_it_all(books, stripe, empty_lists):
    stripe.lists += empty_lists
    stripe.subscribe()
    reconcile(books.engine)
    draft = stripe.renew()
    reconcile(books.engine)
    stripe.pay(draft)
    assert_billed(books, stripe, [7])
    assert reconcile(books.engine).changes == 0


@pytest.mark.parametrize("path", ["/v1/events", "/v1/credit_notes", "/v1/refunds"])
def test_a_list_that_the_key_may_not_read_is_reported_and_delays_no_usage(books, stripe, path):
    stripe.subscribe()
    stripe.refusals[path] = 403
    reconcile(books.engine)
    stripe.renew()
    assert "does not let this key" in reconcile(books.engine).failures[path]
    assert stripe.usage() == [700]


def test_an_item_taken_off_its_draft_is_found_though_stripe_dates_it_months_ago(books, stripe):
    stripe.subscribe()
    deliver(books, stripe.outbox)
    draft = stripe.renew()
    deliver(books, stripe.outbox)
    draft["lines"]["data"].pop()
    stripe.pay(draft)
    stripe.renew()
    deliver(books, stripe.outbox)
    assert stripe.usage() == [700]


def test_a_customer_that_cannot_be_fetched_is_known_by_its_tag(books, stripe):
    stripe.objects["customers"].clear()
    stripe.subscribe()
    deliver(books, stripe.outbox)
    stripe.renew()
    deliver(books, stripe.outbox)
    assert stripe.usage() == [700]


def test_an_invoice_that_cannot_be_read_does_not_end_the_comparison(books, stripe):
    stripe.subscribe()
    deliver(books, stripe.outbox)
    stripe.pay(stripe.renew())
    stripe.pay(odd := stripe.renew())
    odd["status"] = "pondering"
    report = audit(books.engine)
    assert {v.kind for v in report.violations} == {
        "audit_stripe_invoice_differs",
        "audit_stripe_invoice_missing",
    }


def test_every_recorded_event_is_accepted_and_its_subscriptions_followed(books, stripe, samples):
    paths = sorted((samples / "stripe").glob("*.event.*.json"))
    events = [json.loads(path.read_text()) | {"id": path.name} for path in paths]
    for payload in (event["data"]["object"] for event in events):
        if payload["object"] == "subscription":
            stripe.objects["subscriptions"][payload["id"]] = payload
            payload["items"]["data"][0]["price"]["id"] = "price_team"
        if payload["object"] == "dispute":
            stripe.objects["disputes"][payload["id"]] = payload
    stripe.lists.append("invoice_payments")
    deliver(books, events)
    followed = books.sql("SELECT id, status FROM subscriptions ORDER BY 1")
    assert followed == [("sub_JLEPMp81LApOJl", "active"), ("sub_JdIzvfy6o5GZRd", "canceled")]
    assert list_webhooks(books.engine, state="unusable").items == []


def test_a_recorded_renewal_draft_gets_its_usage(books, stripe, samples):
    def recorded(name):
        return json.loads((samples / "stripe" / f"2020-03-02.event.{name}.json").read_text())

    event, subscription = recorded("invoice_updated"), recorded("subscription_updated")
    draft, subscription = event["data"]["object"], subscription["data"]["object"]
    [line], start = draft["lines"]["data"], draft["period_start"]
    subscription |= {"id": draft["subscription"], "customer": draft["customer"]}
    subscription |= {f"current_period_{edge}": when for edge, when in line["period"].items()}
    subscription |= dict.fromkeys(("created", "start_date", "billing_cycle_anchor"), start)
    stripe.objects["subscriptions"][subscription["id"]] = subscription
    stripe.objects["invoices"][draft["id"]] = draft
    usd = plan("recorded", currency="USD", envelopes="0.01")
    books.catalog(plan(envelopes="0.01"), usd.replace("price_recorded", line["price"]["id"]))
    books.use(900, "2022-01-10", customer=draft["customer"])
    deliver(books, [event | {"type": "invoice.created"}])
    [item] = stripe.objects["invoiceitems"].values()
    assert (item["amount"], item["period"]) == (900, {"start": start, "end": draft["period_end"]})


@pytest.mark.parametrize("options", [[], ["--no-worker"]])
def test_a_real_server_and_the_commands(books, stripe, serve, options, tmp_path):
    def cli(*words):
        return run_command(books.engine.settings, SystemClock(), *words)

    def post_webhooks():
        while stripe.outbox:
            body, signature = signed(stripe.outbox.pop(), time.time())
            headers = {"Stripe-Signature": signature}
            assert client.post("/webhooks/stripe", content=body, headers=headers).is_success

    event = {"id": "u", "customer": "acme", "meter": "envelopes", "value": 100}
    (tmp_path / "usage.jsonl").write_text(json.dumps(event | {"time": "2026-04-20T00:00:00Z"}))
    cli("import", "usage", tmp_path / "usage.jsonl")
    stripe.subscribe()
    stripe.outbox.clear()
    server = serve(
        *options,
        ONERATER_STRIPE_API_KEY="sk_test_bare",
        ONERATER_STRIPE_API_BASE=stripe.url,
        ONERATER_STRIPE_WEBHOOK_SECRET=SECRET,
    )
    with server.client("none") as client:
        draft = stripe.renew()
        post_webhooks()
        eventually(stripe.usage)
        stripe.pay(draft)
        post_webhooks()
    cli("reconcile")
    cli("audit")
    lines = cli("invoices", "list", "--json").json[-1]["lines"]
    assert [(x["kind"], x["rater"], x["amount"], x["period_start"][:7]) for x in lines] == [
        ("subscription", "stripe", "10.00", "2026-05"),
        ("usage", "onerater", "8.00", "2026-04"),
    ]
    assert stripe.usage() == [800]
