"""A refused key, failing webhooks, other accounts' events, and invoices that we do not know."""

from dataclasses import replace

import pytest

from onerater.doctor.run import diagnose
from onerater.findings.listing import Dismissal, dismiss_finding
from onerater.sandbox.simulator import Fault
from onerater.stripe.client.permissions import PERMISSIONS
from onerater.stripe_sync.webhooks import list_webhooks
from tests.stripe_sync.test_webhooks import send


def use_key(books, key):
    books.engine = replace(
        books.engine, settings=replace(books.engine.settings, stripe_api_key=key)
    )


def doctor(books, name):
    checks = diagnose(books.engine.settings, books.engine.clock).checks
    return [(check.status, check.detail) for check in checks if check.name == name]


def test_a_read_only_key_is_a_finding_and_delays_no_draft(books):
    books.subscribe_in_stripe()
    books.use(700, "2026-04-01")
    use_key(books, books.sim.restricted_key(default="read"))
    books.work("2026-05-01T02:00:00Z")
    assert books.sim.invoices()[-1]["status"] == "paid"
    assert books.findings()["stripe_key_refused"].subject == "Invoices: write"
    use_key(books, books.sim.restricted_key(default="read", invoice="write"))
    books.work()
    assert books.findings() == {}
    books.work("2026-06-02")
    assert books.totals() == ["10.00", "10.00", "17.00"]
    books.assert_sound()


def test_a_revoked_key_is_a_finding_until_it_is_replaced(books):
    use_key(books, "sk_test_revoked")
    books.subscribe_in_stripe()
    books.work()
    assert books.findings()["stripe_key_refused"].subject == "key"
    use_key(books, books.sim.api_key)
    books.reconcile()
    assert (books.totals(), books.findings()) == (["10.00"], {})


def test_doctor_fails_a_read_only_key_and_changes_nothing(books):
    use_key(books, books.sim.restricted_key(default="read"))
    assert doctor(books, "stripe permissions")[0] == (
        "failure",
        "The key lacks what is needed for billing: Invoices: write, Credit notes: write.",
    )
    use_key(books, books.sim.restricted_key(default="write"))
    events = books.sim.events()
    assert [status for status, _ in doctor(books, "stripe permissions")] == ["ok"]
    assert books.sim.events() == events


def test_the_manual_lists_every_permission(pytestconfig):
    page = (pytestconfig.rootpath / "docs/stripe-account.md").read_text()
    assert [p.name for p in PERMISSIONS if p.name not in page] == []


def test_doctor_notes_a_default_that_takes_tax_out_of_prices(books):
    assert any("not exclusive" in detail for _, detail in doctor(books, "stripe tax"))
    defaults = {"tax_behavior": "exclusive", "tax_code": "txcd_10103001"}
    books.in_stripe("POST", "/v1/tax/settings", defaults=defaults)
    assert [status for status, _ in doctor(books, "stripe tax")] == ["ok"]


@pytest.mark.parametrize("is_sent_again", [True, False])
def test_a_failed_webhook_is_a_finding_until_its_work_is_done(books, is_sent_again):
    books.sim.manual_webhooks = True
    books.subscribe_in_stripe()
    [created] = books.sim.events("customer.subscription.created")
    books.sim.fail_next(Fault("server_error"))
    assert send(books, created) == 503
    books.work()
    assert "status 500" in books.findings()["stripe_webhooks_failing"].cause
    if is_sent_again:
        send(books, created)
    else:
        books.reconcile()
    assert books.findings() == {}


@pytest.mark.parametrize("stripe_books", [{"events_have_context": True}], indirect=True)
def test_an_organisations_events_count_only_if_they_are_of_our_account(books):
    books.subscribe_in_stripe()
    books.use(700, "2026-04-01")
    books.move_to("2026-05-02")
    assert books.totals() == ["10.00", "17.00"]
    other = books.sim.events("invoice.paid")[0] | {"id": "evt_other", "context": "acct_other"}
    other["data"]["object"]["id"] = "in_other"
    assert send(books, other) == 200
    assert list_webhooks(books.engine).items[0].detail == "It is of another account."
    assert books.totals() == ["10.00", "17.00"]


def test_an_unknown_billing_reason_blocks_usage_until_a_person_has_looked(books):
    books.subscribe_in_stripe()
    books.use(700, "2026-04-01")
    strange = books.sim.events("invoice.paid")[0] | {"id": "evt_strange"}
    strange["data"]["object"] |= {"id": "in_strange", "billing_reason": "subscription_true_up"}
    send(books, strange)
    books.work("2026-05-02")
    finding = books.findings()["stripe_invoice_unknown"]
    assert ("subscription_true_up" in finding.cause, books.usage_in_stripe()) == (True, [])
    dismiss_finding(books.engine, finding.id, Dismissal(reason="It bills only seats"))
    books.work("2026-06-02")
    assert books.usage_in_stripe() == ["7.00"]


def test_an_unknown_status_blocks_usage_and_frees_none(books):
    books.subscribe_in_stripe()
    books.use(700, "2026-04-01")
    books.move_to("2026-05-01T00:10:00Z")
    invoice = books.sim.invoices()[-1]["id"]
    books.sim.override(invoice, status="under_review")
    books.use(300, "2026-05-01")
    books.work("2026-06-02")
    assert "status under_review" in books.findings()["stripe_invoice_unknown"].cause
    assert books.usage_in_stripe() == ["7.00"]
    books.sim.override(invoice, status="paid")
    books.work("2026-06-03")
    books.work("2026-07-02")
    assert books.usage_in_stripe() == ["7.00", "3.00"]
    books.assert_sound()
