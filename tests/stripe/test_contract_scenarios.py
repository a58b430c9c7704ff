"""Each topic of the contract passes on the simulator, and fails when that is made to misbehave.

With a sandbox's secret key in STRIPE_CONTRACT_KEY, each is also tried on Stripe itself.
"""

import os
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from operator import itemgetter

import pytest

from onerater.core.settings import Settings
from onerater.doctor.stripe.contract import check_contract
from onerater.doctor.stripe.contract.run import SCENARIOS
from onerater.sandbox.simulator import Quirks, Refusal, Simulator, drafts, gateway, renewals
from onerater.sandbox.simulator.api import invoice_items

REAL_KEY = os.environ.get("STRIPE_CONTRACT_KEY")


def run(topic, **quirks):
    with Simulator(quirks=Quirks(**quirks)) as sim:
        settings = Settings(stripe_api_key=sim.api_key, stripe_api_base=sim.url)
        return check_contract(settings, sim.now(), topics=[topic])


def questions(report, verdict):
    return [seen.question for seen in report.observations if seen.verdict == verdict]


def everywhere(value, change):
    """A copy with `change` applied to each object in it, at any depth."""
    if isinstance(value, list):
        return [everywhere(entry, change) for entry in value]
    if isinstance(value, dict):
        return change({name: everywhere(entry, change) for name, entry in value.items()})
    return value


def misreading(pattern, change):
    """Stripe acts on other parameters than it was sent to the paths that match."""

    def install(monkeypatch):
        prepare = gateway.prepare

        def misread(world, method, path, given, version):
            matches = fnmatchcase(f"{method} {path}", pattern)
            return prepare(world, method, path, change(given) if matches else given, version)

        monkeypatch.setattr(gateway, "prepare", misread)

    return install


def ignoring(pattern, *names):
    def without(given):
        return {name: value for name, value in given.items() if name not in names}

    return misreading(pattern, lambda given: everywhere(given, without))


def replacing(pattern, **values):
    def replaced(given):
        return given | {name: value for name, value in values.items() if name in given}

    return misreading(pattern, lambda given: everywhere(given, replaced))


def showing(kind, where=lambda shown: True, **fields):
    """Stripe's replies show these fields on objects of this kind."""

    def change(shown):
        return shown | fields if shown.get("object") == kind and where(shown) else shown

    def install(monkeypatch):
        execute = gateway.execute
        monkeypatch.setattr(gateway, "execute", lambda call: everywhere(execute(call), change))

    return install


def patching(owner, name, value):
    return lambda monkeypatch: monkeypatch.setattr(owner, name, value)


def adding_refused_lines_later(monkeypatch):
    execute = gateway.execute

    def delay(prepared):
        try:
            return execute(prepared)
        except Refusal:
            if prepared.path.endswith("/add_lines"):
                prepared.call.params["lines"] = [{"amount": 2}]
                timeline = prepared.call.world.records[prepared.call.id].timeline
                timeline.schedule(timeline.now + 60, gateway._run_if_possible, prepared)
            raise

    monkeypatch.setattr(gateway, "execute", delay)


def has_status(*statuses):
    return lambda shown: shown["status"] in statuses


NEW, CHANGE = "POST /v1/subscriptions", "POST /v1/subscriptions/*"
CREDIT_NOTES = {
    "preview add the line's tax": showing("credit_note", total=500),
    "off an open invoice": showing("invoice", has_status("open"), amount_remaining=1200),
    "its line with the tax": showing("credit_note_line_item", taxes=[]),
    "customer's balance": ignoring("POST /v1/credit_notes", "credit_amount"),
}
# By topic, some words of each question whose answer we need, and a Stripe that would say no:
# quirks, or a way to tamper with the simulator.
MISBEHAVIOUR = {
    "renewals": {
        "leave pending items": replacing("*", pending_invoice_items_behavior="include"),
        "deleted draft": patching(
            drafts, "delete_item", lambda _, item: drafts.unassign_item(item)
        ),
        "name its subscription": showing("invoice", parent=None),
        "that we finalise": ignoring("*/finalize", "auto_advance"),
        "still a draft": {"draft_seconds": 60},
        "idempotency key": patching(gateway.Gateway, "_replay", lambda *_: None),
        "paid by itself": {"draft_seconds": 9 * 24 * 3600},
        "name its invoice item": showing("line_item", parent=None),
        "keep our metadata": ignoring("*/add_lines", "metadata"),
        "refuse more lines": patching(invoice_items, "require_draft", lambda *_: None),
        "never added later": adding_refused_lines_later,
    },
    "tax rates": {
        "subscription's tax": ignoring("POST /v1/invoices", "default_tax_rates"),
        "percentage off": ignoring("POST /v1/invoices", "discounts"),
        "custom fields": ignoring("POST /v1/invoices", "custom_fields"),
        **CREDIT_NOTES,
    },
    "Stripe Tax": {
        "taxed on top": ignoring("*/add_lines", "tax_behavior"),
        "keep our metadata": ignoring("*/add_lines", "metadata"),
        "be read": misreading("GET /v1/tax_rates/*", lambda given: {"unknown": "1"}),
        "decline automatic tax": replacing("POST /v1/invoices", enabled="true"),
        **CREDIT_NOTES,
    },
    "unpaid changes": {
        "unpaid start incomplete": ignoring(NEW, "payment_behavior"),
        "once cancelled": {"cancelled_incomplete_expires": False},
        "leave the items": ignoring(CHANGE, "payment_behavior"),
        "once paid": showing("subscription_item", quantity=1),
        "void within a day": patching(renewals, "UNPAID_SECONDS_MAX", 48 * 3600),
        "expire within a day": patching(renewals, "expire_if_incomplete", lambda *_: None),
        "name its test clock": showing("subscription", test_clock=None),
    },
    "pauses": {
        "moved with trial_end": showing("subscription", trial_start=None),
        "own invoice collected": ignoring("*/finalize", "auto_advance"),
        "keep its period": patching(renewals, "RUNNING", (*renewals.RUNNING, "paused")),
    },
    "moving to Stripe": {
        "Checkout give a link": showing("checkout.session", url=None),
        "then charged": replacing(NEW, payment_behavior="default_incomplete"),
        "second currency": ignoring("*/create_preview", "default_tax_rates"),
        "leave no subscription": ignoring(NEW, "payment_behavior"),
    },
    "agreed fees": {
        "before they are made": replacing("*/create_preview", unit_amount="1"),
        "keeps the id": showing("line_item", pricing=None),
        "show its share": showing("line_item", discount_amounts=[]),
        "read back": showing("coupon", duration="once"),
    },
    "billing days": {
        "later this month": ignoring(NEW, "proration_behavior"),
        "over a month ahead": ignoring(NEW, "trial_end"),
        "some days ago": ignoring(NEW, "backdate_start_date"),
        "the 31st": replacing(NEW, day_of_month="30"),
        "in Berlin": ignoring(NEW, "hour"),
        "a quarter": replacing(NEW, month="5"),
    },
    "moving from Stripe": {
        "our comment": ignoring(CHANGE, "cancellation_details"),
        "unrelated change": showing("subscription", itemgetter("description"), canceled_at=1),
        "own, later cancellation": showing("subscription", canceled_at=1),
        "cancellation at once": showing("subscription", cancel_at=1, canceled_at=1),
        "no more charged": ignoring(CHANGE, "cancel_at_period_end"),
        "still known as ours": showing("subscription", has_status("canceled"), canceled_at=1),
        "take back renew": replacing(CHANGE, cancel_at_period_end="true"),
        "what was previewed": showing("line_item", discount_amounts=[]),
    },
    "disputes": {
        "lead to its invoice": showing("dispute", payment_intent=None),
        "the money went": showing("dispute", balance_transactions=[]),
        "stay paid": showing("invoice", has_status("paid"), status="open"),
    },
    "fees": {
        "lead to their invoice": showing("refund", payment_intent=None),
        "paid and refunded": replacing("POST /v1/refunds", amount="1"),
        "kind that we know": showing("balance_transaction", fee_details=[]),
        "balance move": showing("balance", pending=[]),
    },
}


@pytest.mark.parametrize("topic", SCENARIOS)
def test_a_topic_passes_on_the_simulator_and_each_need_has_a_way_to_fail(topic):
    report = run(topic)
    assert (report.error, questions(report, "broken"), report.passed) == (None, [], True)
    assert {seen.topic for seen in report.observations if seen.verdict == "not_tried"} == {"other"}
    for question, words in zip(questions(report, "as_needed"), MISBEHAVIOUR[topic], strict=True):
        assert words in question


@pytest.mark.parametrize(
    ("topic", "words"), [(topic, words) for topic, ways in MISBEHAVIOUR.items() for words in ways]
)
def test_a_need_is_seen_to_fail(monkeypatch, topic, words):
    way = MISBEHAVIOUR[topic][words]
    if callable(way):
        way(monkeypatch)
    report = run(topic, **({} if callable(way) else way))
    assert [question for question in questions(report, "broken") if words in question], report
    assert not report.passed


@pytest.mark.parametrize("quirks", [{"tax_settings_complete": False}, {"automatic_tax_percent": 0}])
def test_stripe_tax_is_not_tried_where_it_would_prove_nothing(quirks):
    report = run("Stripe Tax", **quirks)
    assert (report.passed, {seen.verdict for seen in report.observations}) == (True, {"not_tried"})


@pytest.mark.skipif(not REAL_KEY, reason="STRIPE_CONTRACT_KEY is not set")
@pytest.mark.parametrize("topic", SCENARIOS)
def test_a_topic_passes_on_stripe(topic):
    report = check_contract(Settings(stripe_api_key=REAL_KEY), datetime.now(UTC), topics=[topic])
    assert (report.error, questions(report, "broken"), report.left_behind) == (None, [], [])
