"""A fault can make usage one invoice late, never doubled or lost."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import psycopg
import pytest

from onerater.changes.charges import OneOffInvoice, issue_one_off_invoice
from onerater.errors import RefusedError
from onerater.previews.confirming import preview
from onerater.sandbox.simulator import Fault
from onerater.stripe.client import session
from onerater.stripe.handover.reoffer import reoffer_usage
from onerater.stripe_sync.upkeep import run_upkeep
from onerater.stripe_sync.webhooks import receive_webhook
from tests.books import plan
from tests.stripe_books import either_way

ADD_LINES = "POST /v1/invoices/{id}/add_lines"
FAULTS = [
    Fault("rate_limit"),
    Fault("drop"),
    Fault("drop", effect="full"),
    Fault("server_error", effect="partial", lines=1),
    Fault("server_error", effect="delayed"),
    Fault("server_error", effect="delayed", delay=timedelta(hours=3)),
]


class Killed(BaseException):
    pass


@pytest.fixture
def handed_over(books):
    """The draft of 1 May, with 7.00 of usage on it."""
    books.subscribe_in_stripe()
    books.use(700, "2026-04-01")
    books.move_to("2026-05-01T00:10:00Z")
    return books.sim.invoices()[-1]


def left_open(books, draft):
    books.sim.set_card(draft["customer"], "declining")
    books.move_to("2026-05-02")
    books.sim.set_card(draft["customer"], "good")


@either_way
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: f"{fault.reply}-{fault.effect}")
def test_each_line_is_billed_once_whatever_happens_to_the_call(stripe_books, fault):
    books = stripe_books
    books.catalog(plan(envelopes="0.01", calls="20.00"))
    books.subscribe_in_stripe()
    books.use(1000, "2026-04-01", id="wrong")
    books.move_to("2026-05-02")
    books.void("wrong")
    books.use(3000, "2026-05-02")
    books.use(None, "2026-05-02", "calls")
    books.sim.fail_next(fault, "POST", "*/add_lines")
    books.work("2026-06-01T00:20:00Z")
    books.work("2026-07-02")
    assert sorted(books.usage_in_stripe()) == ["-10.00", "10.00", "20.00", "30.00"]
    assert books.billed("usage") == 50
    books.assert_sound()


def test_a_call_that_never_connected_is_sent_again_to_the_same_draft(books):
    books.subscribe_in_stripe()
    books.use(700, "2026-04-01")
    books.sim.manual_webhooks = True
    books.move_to("2026-05-01")
    [created] = [d for d in books.sim.pending_deliveries() if d.type == "invoice.created"]
    settings = replace(books.engine.settings, stripe_api_base="http://127.0.0.1:9")
    cut_off = replace(books.engine, settings=settings)
    assert receive_webhook(cut_off, created.body, books.sim.sign(created.body)).status == 503
    assert books.sim.deliver(created) == 200
    assert books.usage_in_stripe() == ["7.00"]


def test_killed_before_saving_the_id_the_retry_a_day_later_adopts_it(books, monkeypatch):
    books.subscribe_in_stripe()
    books.use(1250, "2026-04-01")
    call = session.call

    def call_and_die(settings, method, path, parameters):
        reply = call(settings, method, path, parameters)
        if path.endswith("/add_lines"):
            raise Killed
        return reply

    books.sim.manual_webhooks = True
    books.move_to("2026-05-01")
    [created] = [d for d in books.sim.pending_deliveries() if d.type == "invoice.created"]
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(session, "call", call_and_die)
        receive_webhook(books.engine, created.body, books.sim.sign(created.body))
    books.move_to("2026-05-02T01:00:00Z")
    assert books.sim.deliver(created) == 200
    line = books.sim.invoices()[-1]["lines"]["data"][-1]
    item = line["parent"]["invoice_item_details"]["invoice_item"]
    assert books.sql("SELECT stripe_item_id, invoiced_on FROM measurements") == [(item, None)]
    assert (books.usage_in_stripe(), books.sim.calls[ADD_LINES]) == (["12.50"], 1)


def test_four_workers_rate_and_send_once(stripe_books):
    books = stripe_books
    books.catalog(plan(envelopes="0.10"))
    books.subscribe_in_stripe()
    books.use(60, "2026-04-01")
    books.is_deaf = True
    books.move_to("2026-05-01T00:10:00Z")
    with ThreadPoolExecutor(4) as pool:
        assert not any(result.failures for result in pool.map(run_upkeep, [books.engine] * 4))
    assert (books.usage_in_stripe(), books.sim.calls[ADD_LINES]) == (["6.00"], 1)


def test_a_line_that_lands_just_before_finalising_is_not_freed(books):
    books.subscribe_in_stripe()
    books.use(700, "2026-04-01")
    books.sim.fail_next(Fault("drop", effect="delayed"), "POST", "*/add_lines")
    books.work("2026-05-01")
    assert books.usage_in_stripe() == []
    books.work("2026-06-02")
    assert books.totals() == ["10.00", "17.00", "10.00"]


@pytest.mark.parametrize(
    "path", ["/v1/invoices", "*/add_lines", "*/finalize"], ids=["create", "add", "finalize"]
)
@pytest.mark.parametrize("effect", ["none", "full", "delayed"])
def test_a_usage_invoice_survives_a_fault_at_each_step(books, path, effect):
    stripe_id = books.subscribe_in_stripe()
    books.use(700, "2026-04-01")
    books.move_to("2026-04-10")
    books.cancel_in_stripe(stripe_id)
    books.sim.fail_next(Fault("server_error", effect=effect), "POST", path)
    for time in ("2026-04-10", "2026-04-10T00:01:00Z", "2026-04-10T00:30:00Z", "2026-04-11"):
        books.work(time)
    assert [(i["total"], i["status"]) for i in books.sim.invoices()[1:]] == [(700, "paid")]
    books.assert_sound()


@either_way
@pytest.mark.parametrize("behavior", ["delete", "unassign"])
def test_a_line_taken_off_the_draft_is_billed_once_on_the_next(books, handed_over, behavior):
    line = {"id": handed_over["lines"]["data"][-1]["id"], "behavior": behavior}
    books.in_stripe("POST", f"/v1/invoices/{handed_over['id']}/remove_lines", lines=[line])
    books.move_to("2026-05-02")
    assert ("stripe_item_strayed" in books.findings()) == (behavior == "unassign")
    books.work("2026-06-02")
    assert books.totals() == ["10.00", "10.00", "17.00"]
    assert books.amounts("usage") == ["7.00"]
    books.assert_sound()


@either_way
def test_an_amount_edited_by_hand_is_recorded_as_it_is_with_a_finding(books, handed_over):
    line = handed_over["lines"]["data"][-1]["id"]
    books.in_stripe("POST", f"/v1/invoices/{handed_over['id']}/lines/{line}", amount=500)
    books.move_to("2026-06-02")
    assert books.amounts("usage") == ["5.00"]
    assert books.findings()["stripe_line_edited"].amount == -2


def test_a_tag_on_two_lines_is_a_finding_until_one_is_credited(books, handed_over):
    copy = {"amount": 700, "metadata": handed_over["lines"]["data"][-1]["metadata"]}
    path = f"/v1/invoices/{handed_over['id']}/add_lines"
    line = books.in_stripe("POST", path, lines=[copy])["lines"]["data"][-1]["id"]
    books.move_to("2026-05-02")
    assert books.sql("SELECT count(measurement) FROM invoice_lines") == [(1,)]
    assert books.findings()["stripe_usage_billed_twice"].amount == 7
    credit = {"type": "invoice_line_item", "invoice_line_item": line, "amount": 700}
    books.in_stripe(
        "POST", "/v1/credit_notes", invoice=handed_over["id"], lines=[credit], refund_amount=700
    )
    books.assert_sound()


@either_way
def test_voided_usage_is_offered_again_only_when_asked_and_only_once(books, handed_over):
    left_open(books, handed_over)
    books.in_stripe("POST", f"/v1/invoices/{handed_over['id']}/void")
    books.move_to("2026-06-02")
    assert (books.usage_in_stripe(), books.findings()["stripe_usage_voided"].amount) == ([], 7)

    assert not preview(books.engine, lambda e: reoffer_usage(e, handed_over["id"])).result.applied
    assert reoffer_usage(books.engine, books.invoices()[1].number).amount == "7.00"
    with pytest.raises(RefusedError, match="already"):
        reoffer_usage(books.engine, handed_over["id"])
    books.use(100, "2026-04-02")
    books.move_to("2026-07-02")
    assert books.usage_in_stripe() == ["7.00", "1.00"]
    books.assert_sound()


@either_way
def test_a_revision_carries_the_usage_in_place_of_the_voided_original(books, handed_over):
    left_open(books, handed_over)
    source = {"action": "revision", "invoice": handed_over["id"]}
    revision = books.in_stripe("POST", "/v1/invoices", from_invoice=source)
    books.in_stripe("POST", f"/v1/invoices/{revision['id']}/pay")
    with pytest.raises(RefusedError, match="revision"):
        reoffer_usage(books.engine, handed_over["id"])
    books.move_to("2026-06-02")
    assert [(i.total, i.status) for i in books.invoices()][1:] == [
        ("17.00", "void"),
        ("17.00", "paid"),
        ("10.00", "paid"),
    ]
    books.assert_sound()


@pytest.mark.parametrize(
    "write",
    [
        "INSERT INTO hand_over_lines SELECT :other, id FROM measurements",
        "UPDATE measurements SET stripe_item_id = NULL",
        "UPDATE measurements SET stripe_item_id = 'ii_other'",
        "UPDATE measurements SET invoiced_on = (SELECT id FROM invoices WHERE issuer = 'onerater')",
        "UPDATE hand_over_lines SET outcome = 'freed'",
        "UPDATE hand_over_lines SET outcome = 'landed'",
        "DELETE FROM hand_over_lines",
        "UPDATE hand_overs SET state = 'ready'",
        "UPDATE invoice_lines SET measurement = (SELECT id FROM measurements)",
    ],
)
def test_the_schema_guards_an_open_hand_over(books, handed_over, write):
    line = {"description": "Setup", "unit_price": "7.00"}
    issue_one_off_invoice(
        books.engine, OneOffInvoice(customer="acme", currency="EUR", lines=[line])
    )
    [(other,)] = books.sql(
        "INSERT INTO hand_overs SELECT gen_random_uuid(), subscription, stripe_invoice, 'ready',"
        " created_at FROM hand_overs RETURNING id"
    )
    with pytest.raises(psycopg.IntegrityError):
        books.sql(write.replace(":other", f"'{other}'"))
