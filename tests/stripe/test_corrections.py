"""Corrected usage is given back once, by a credit note on the line that billed it."""

from datetime import timedelta

import psycopg
import pytest

from onerater.audit.run import audit
from onerater.errors import RefusedError
from onerater.explain.lines import explain_line
from onerater.reports.report import Between
from onerater.reports.tax import tax_report
from onerater.restore.stripe_usage import adopt_tags, release_usage
from onerater.sandbox.simulator import Fault
from onerater.stripe.handover.reoffer import reoffer_usage
from tests.stripe.test_credits import renewal_with_usage
from tests.stripe.test_restore import losing_everything_since_now
from tests.stripe.test_tax_and_settings import tax_rate, with_stripe_tax
from tests.stripe_books import either_way

CREATE = "POST /v1/credit_notes"


def credited(books):
    """The totals of the credit notes in Stripe, oldest first."""
    notes = books.sim.request("GET", "/v1/credit_notes")["data"]
    return [note["total"] for note in reversed(notes) if note["status"] != "void"]


def voided_after_billing(books, card="good"):
    invoice = renewal_with_usage(books, card)
    books.void("wrong")
    return invoice


def rates(books, last_day):
    rows = tax_report(books.engine, Between(last_day=last_day)).rows
    return [(row.category, row.percent, row.net, row.tax) for row in rows]


@either_way
def test_under_stripe_tax_a_correction_has_its_tax_and_keeps_nothing_off_the_renewal(books):
    with_stripe_tax(books)
    books.use(100, "2026-04-01", id="wrong")
    books.move_to("2026-05-02")
    books.void("wrong")
    books.use(30000, "2026-05-02")
    books.move_to("2026-06-02")
    assert books.totals() == ["12.00", "13.20", "-1.20", "372.00"]
    assert books.sim.invoices()[-1]["amount_paid"] == 37080
    books.assert_sound()


def test_a_correction_names_its_line_and_takes_that_lines_tax(books):
    stripe_id = books.subscribe_in_stripe(default_tax_rates=[tax_rate(books, 19)])
    books.use(10500, "2026-04-01", id="wrong")
    books.move_to("2026-05-02")
    books.change_in_stripe(stripe_id, default_tax_rates=[tax_rate(books, 7)])
    books.void("wrong")
    books.move_to("2026-06-02")
    _, billed, note, _ = books.invoices()
    [line] = note.lines
    assert (note.total, line.type, line.tax_percent) == ("-124.95", "usage_correction", "19")
    assert [(each.invoice, each.position) for each in line.corrects] == [(billed.number, 2)]
    assert explain_line(books.engine, note.number, 1).agrees
    assert rates(books, "2026-06-30") == [
        ("standard", "7", "10.00", "0.70"),
        ("standard", "19", "-105.00", "-19.95"),
    ]
    books.assert_sound()


@either_way
def test_the_tax_report_has_each_of_stripes_rates(books):
    books.subscribe_in_stripe(
        default_tax_rates=[tax_rate(books, 5), tax_rate(books, 9.975)], seats=4
    )
    address, vat_id = {"country": "FR"}, {"type": "eu_vat", "value": "FR40303265045"}
    french = books.sim.create_customer(address=address, tax_id_data=[vat_id])
    books.subscribe_in_stripe(
        "b-team", "b", stripe_customer=french, automatic_tax={"enabled": True}
    )
    assert sorted(rates(books, "2026-04-30")) == [
        ("reverse_charge", "0", "10.00", "0.00"),
        ("standard", "5", "40.00", "2.00"),
        ("standard", "9.975", "40.00", "3.99"),
    ]
    books.assert_sound()


def test_a_correction_reduces_its_invoice_while_that_is_unpaid(books):
    stripe_id = books.subscribe_in_stripe(collection_method="send_invoice", days_until_due=90)
    books.use(5000, "2026-04-01", id="wrong")
    books.move_to("2026-05-02")
    books.cancel_in_stripe(stripe_id)
    books.void("wrong")
    books.work()
    assert [i.amount_due for i in books.invoices()] == ["10.00", "10.00", "0.00"]
    books.assert_sound()


@pytest.fixture
def billed_on_two_invoices(books):
    books.subscribe_in_stripe()
    books.use(5000, "2026-04-01", id="first")
    books.move_to("2026-05-02")
    books.use(2000, "2026-04-02", id="late")
    books.move_to("2026-06-02")
    books.void("first")
    books.void("late")


@pytest.mark.parametrize("failing_call", [0, 1])
def test_a_correction_of_two_lines_is_a_credit_note_for_each(
    books, billed_on_two_invoices, failing_call
):
    faults = (
        Fault("server_error", effect="delayed") if n == failing_call else None for n in (0, 1)
    )
    books.sim.fault_hook = lambda *call: next(faults, None) if " ".join(call) == CREATE else None
    books.work("2026-07-01")
    books.work("2026-07-02")
    assert (credited(books), books.billed("usage")) == ([2000, 5000], 0)
    assert all(
        explain_line(books.engine, n.number, 1).agrees for n in books.invoices(kind="credit_note")
    )
    books.assert_sound()


@pytest.mark.parametrize(
    "fault", [Fault("rate_limit"), Fault("drop", effect="full")], ids=["refused", "unanswered"]
)
def test_a_credit_note_is_made_once_with_no_webhook_to_help(books, fault):
    voided_after_billing(books)
    books.is_deaf = True
    books.sim.fail_next(fault, "POST", "/v1/credit_notes")
    for time in ("2026-06-01T00:10:00Z", "2026-06-01T00:30:00Z", "2026-06-03"):
        books.work(time)
    assert credited(books) == [5000]
    books.assert_sound()


def test_an_unanswered_credit_note_is_sent_again_only_when_asked_and_after_a_day(books):
    invoice = voided_after_billing(books)
    books.sim.fail_next(Fault("server_error"), "POST", "/v1/credit_notes")
    books.work("2026-06-01T12:00:00Z")
    with pytest.raises(RefusedError, match="wait a day"):
        reoffer_usage(books.engine, invoice["id"])
    columns = "subscription, stripe_invoice, created_at, correction, credited_line, credited_amount"
    with pytest.raises(psycopg.errors.UniqueViolation):
        books.sql(
            f"INSERT INTO hand_overs (id, state, {columns}) SELECT gen_random_uuid(), 'ready',"
            f" {columns} FROM hand_overs WHERE correction IS NOT NULL"
        )
    books.work("2026-07-20")
    assert (books.sim.calls[CREATE], books.findings()["stripe_credit_unanswered"].amount) == (
        1,
        -50,
    )
    assert audit(books.engine).passed
    assert reoffer_usage(books.engine, invoice["id"]).amount == "-50.00"
    with pytest.raises(RefusedError, match="already"):
        reoffer_usage(books.engine, invoice["id"])
    books.work()
    assert credited(books) == [5000]
    books.assert_sound()


def test_a_refused_credit_note_is_a_finding_and_is_tried_again(books):
    stripe_id = books.subscribe_in_stripe(card="sepa")
    books.use(5000, "2026-04-01", id="wrong")
    books.move_to("2026-04-10")
    books.cancel_in_stripe(stripe_id)
    books.work()
    books.sim.advance(timedelta(days=1))
    books.void("wrong")
    books.work()
    assert books.findings()["stripe_correction_waiting"].amount == -50
    books.work("2026-04-20")
    assert credited(books) == [5000]
    books.assert_sound()


def test_nothing_is_given_back_of_a_void_invoice_until_its_usage_is_billed_again(books):
    invoice = voided_after_billing(books, "declining")
    books.in_stripe("POST", f"/v1/invoices/{invoice['id']}/void")
    books.sim.set_card(invoice["customer"], "good")
    books.work("2026-06-02")
    assert (credited(books), books.findings()["stripe_correction_waiting"].amount) == ([], -50)
    reoffer_usage(books.engine, invoice["id"])
    books.work("2026-07-02")
    assert books.billed("usage", status="paid") == 0
    books.assert_sound()


def test_a_correction_follows_its_usage_onto_a_revision(books):
    source = {"action": "revision", "invoice": voided_after_billing(books, "declining")["id"]}
    revision = books.in_stripe("POST", "/v1/invoices", from_invoice=source)
    books.sim.set_card(revision["customer"], "good")
    books.in_stripe("POST", f"/v1/invoices/{revision['id']}/pay")
    books.work("2026-06-02")
    [note] = books.sim.request("GET", "/v1/credit_notes")["data"]
    assert (note["invoice"], note["total"]) == (revision["id"], 5000)
    books.assert_sound()


def test_no_more_is_given_back_than_the_line_charged(books):
    books.subscribe_in_stripe()
    books.use(700, "2026-04-01", id="wrong")
    books.move_to("2026-05-01T00:10:00Z")
    draft = books.sim.invoices()[-1]
    line = draft["lines"]["data"][-1]["id"]
    books.in_stripe("POST", f"/v1/invoices/{draft['id']}/lines/{line}", amount=500)
    books.void("wrong")
    books.work("2026-06-02")
    assert (credited(books), books.findings()["stripe_correction_short"].amount) == ([500], -2)


def test_a_voided_credit_note_of_ours_can_be_given_again(books):
    books.subscribe_in_stripe(collection_method="send_invoice", days_until_due=90)
    books.use(5000, "2026-04-01", id="wrong")
    books.move_to("2026-05-02")
    books.void("wrong")
    books.work("2026-06-02")
    [note] = books.sim.request("GET", "/v1/credit_notes")["data"]
    books.in_stripe("POST", f"/v1/credit_notes/{note['id']}/void")
    assert books.findings()["stripe_usage_voided"].amount == -50
    reoffer_usage(books.engine, note["id"])
    books.work()
    assert credited(books) == [5000]
    books.assert_sound()


def test_usage_that_is_corrected_before_it_is_sent_is_never_charged(books):
    stripe_id = books.subscribe_in_stripe()
    books.use(5000, "2026-04-01", id="wrong")
    books.change_in_stripe(stripe_id, pause_collection={"behavior": "void"})
    books.work("2026-05-02")
    books.void("wrong")
    books.work("2026-05-03")
    books.change_in_stripe(stripe_id, pause_collection="")
    books.work("2026-06-02")
    renewal = books.invoices()[-1]
    assert (renewal.total, books.usage_in_stripe()) == ("10.00", ["50.00", "-50.00"])
    assert books.sql("SELECT corrected_position, amount FROM line_corrections") == [(2, 50)]
    books.assert_sound()


def test_usage_that_we_billed_before_a_move_is_credited_by_us(books):
    books.subscribe()
    books.use(5000, "2026-04-01", id="wrong")
    books.sweep("2026-05-01")
    books.move_to("2026-06-01")
    books.subscribe_in_stripe()
    books.void("wrong")
    books.work("2026-07-02")
    [note] = books.invoices(kind="credit_note")
    assert (note.issuer, note.total, credited(books)) == ("onerater", "-50.00", [])
    books.assert_sound()


def test_a_correction_of_our_line_and_stripes_gives_back_both_with_their_taxes(books):
    books.catalog(tax="19")
    books.customer(country="DE")
    books.subscribe()
    books.use(5000, "2026-04-01", id="first")
    books.sweep("2026-05-01")
    books.move_to("2026-06-01")
    books.subscribe_in_stripe(default_tax_rates=[tax_rate(books, 7)])
    books.use(2000, "2026-04-02", id="late")
    books.work("2026-07-02")
    books.void("first")
    books.void("late")
    books.work("2026-08-02")
    notes = books.invoices(kind="credit_note")
    assert sorted(note.total for note in notes) == ["-21.40", "-59.50"]
    assert (credited(books), books.billed("usage")) == ([], 0)
    assert all(explain_line(books.engine, note.number, 1).agrees for note in notes)
    books.assert_sound()


@pytest.mark.parametrize("is_reconciled", [True, False])
def test_a_restore_recognises_the_credit_notes_that_it_forgot(
    books, billed_on_two_invoices, create_database, is_reconciled
):
    with losing_everything_since_now(books, create_database):
        books.work("2026-07-02")
    if is_reconciled:
        books.reconcile()
    else:
        books.work("2026-08-01T00:10:00Z")
    assert books.findings()["stripe_unknown_tag"].amount == -70
    assert adopt_tags(books.engine).measurements == 1
    assert release_usage(books.engine).subscriptions == ["acme-team"]
    books.work("2026-09-02")
    books.reconcile()
    assert (credited(books), books.billed("usage")) == ([2000, 5000], 0)
    books.assert_sound()
    books.engine.close()


def test_one_that_exceeds_its_invoice_is_a_negative_line_on_the_next(books):
    stripe_id = books.subscribe_in_stripe(seats=20, default_tax_rates=[tax_rate(books, 19)])
    books.use(10_000, "2026-04-01", id="wrong")
    books.move_to("2026-04-16")
    books.change_in_stripe(stripe_id, seats=5)
    books.move_to("2026-05-02")
    books.void("wrong")
    books.use(7000, "2026-05-02")
    books.work("2026-06-02")
    # May's invoice is 50.00 - 75.00 + 100.00, and June's 50.00 + 70.00 - 100.00.
    assert books.totals() == ["238.00", "89.25", "23.80"]
    books.assert_sound()
