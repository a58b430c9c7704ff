"""The proof can fail: take a defence out, and the same story ends with the checks complaining.

Each defence has a name in the product, under which it is replaced or dropped whole.
"""

import sys
from datetime import timedelta
from decimal import Decimal

import psycopg
import pytest

from onerater.billing import drafting
from onerater.rating import discounts, fees, prepaid
from onerater.sandbox.simulator import Fault
from onerater.stripe.client.session import Session
from onerater.stripe.handover import renewals
from onerater.stripe.invoices import closing, following
from onerater.stripe.payloads.invoices import read_invoice
from onerater.stripe.store import hand_over_reads, hand_overs
from onerater.stripe_sync import webhooks
from onerater.subscriptions import states
from onerater.subscriptions.store.subscriptions import due
from onerater.usage.store import prepaid_grants
from tests.simulation import stories, stripe_steps
from tests.simulation.faults import CRASH, PAUSE, STALL, Once
from tests.simulation.world import BrokenPromiseError, Record

pytestmark = pytest.mark.slow


class Saboteur:
    def __init__(self, url, monkeypatch):
        self.url, self.set = url, monkeypatch.setattr

    def replace(self, function, stand_in):
        """Replaces the function in its own module, and in every one that has imported it."""
        for name, module in list(sys.modules.items()):
            if name.startswith("onerater.") and vars(module).get(function.__name__) is function:
                self.set(module, function.__name__, stand_in)

    def sql(self, statement):
        with psycopg.connect(self.url, options="-c search_path=onerater") as connection:
            connection.execute(statement)


def nothing(*arguments):
    return None


@pytest.fixture
def without(create_database, monkeypatch):
    """Tells a story intact, then with the defences out, and returns what the checks say."""

    def tell_twice(story, fate, where, *removals):
        with create_database() as url:
            stories.tell(story, url, intact := Once(fate, where), Record())
        assert fate is None or intact.victim is not None
        with create_database() as url:
            for remove in removals:
                remove(Saboteur(url, monkeypatch))
            with pytest.raises(BrokenPromiseError) as caught:
                stories.tell(story, url, Once(fate, where), Record())
        return str(caught.value)

    return tell_twice


def both_raters_due(world):
    stories.customer_with_usage(world, "stripe", "bolt")
    stories.customer_with_usage(world, "us")
    world.sim.advance_to(stories.MAY + timedelta(days=10))
    return lambda: world.work("sweep")


def the_sweeps_guard(saboteur):
    saboteur.set(due, "GUARD", "true")


def the_assertion(saboteur):
    saboteur.replace(drafting._assert_ours, nothing)


def the_state_machine(saboteur):
    saboteur.replace(states.check_transition, nothing)


def the_ownership_trigger(saboteur):
    saboteur.sql("DROP TRIGGER seats_are_in_our_ownership ON invoice_lines")


SWEEPS_DEFENCES = [the_sweeps_guard, the_assertion, the_state_machine, the_ownership_trigger]


@pytest.mark.parametrize(
    ("removals", "complaint"),
    [
        (SWEEPS_DEFENCES[:1], "the sweep's query never selects Stripe's"),
        (SWEEPS_DEFENCES[:2], "ImpossibleTransitionError"),
        (SWEEPS_DEFENCES[:3], "outside our ownership"),
        (SWEEPS_DEFENCES, "overbilled: bolt seats"),
    ],
)
def test_seats_are_billed_twice_only_with_all_four_of_the_sweeps_defences_out(
    without, removals, complaint
):
    # With no defence left, the sweep would never finish with Stripe's subscription.
    assert complaint in without(both_raters_due, CRASH, "after commit .*invoice_lines", *removals)


def cancelled_while_the_draft_has_its_usage(world):
    account = stories.customer_with_usage(world, "stripe")
    world.pass_time(stories.MAY)
    stripe_steps.cancel_now(world, account)
    return lambda: world.pass_time(world.now)


def test_without_the_flag_for_handed_over_usage_is_billed_twice(without):
    def only_the_invoiced_flag(saboteur):
        saboteur.replace(hand_over_reads.open_measurements, lambda connection, subscription: set())
        saboteur.sql("DROP INDEX measurements_are_handed_over_once")

    story = cancelled_while_the_draft_has_its_usage
    assert "overbilled: acme envelopes" in without(story, None, None, only_the_invoiced_flag)


def test_without_the_flag_for_invoiced_usage_is_lost(without):
    def sent_counts_as_billed(saboteur):
        saboteur.replace(closing.find_freeable, lambda *arguments: [])

    complaint = without(stories.renewal, CRASH, "after commit hand_overs$", sent_counts_as_billed)
    assert "underbilled: acme envelopes" in complaint


def test_a_claim_that_is_not_released_is_noticed(without):
    def the_release(saboteur):
        saboteur.set(Session, "_unlock", nothing)

    assert "outlived its work" in without(stories.renewal, None, None, the_release)


def test_a_claim_that_outlives_its_owner_acknowledges_work_never_done(without):
    handle_event = webhooks.handle_event

    def mark_done_then_handle(session, event):
        webhooks._conclude(session, event, "done", 200, "")
        handle_event(session, event)

    def claim_for_good(saboteur):
        saboteur.replace(handle_event, mark_done_then_handle)

    complaint = without(stories.renewal, CRASH, "before commit stripe_progress", claim_for_good)
    assert "invoice.created was acknowledged and not stored" in complaint


def test_sending_again_on_the_strength_of_an_idempotency_key_bills_twice(without):
    def make_ready_again(session, draft):
        for sent in hand_over_reads.on_invoice(session.connection, draft.id, "sent"):
            hand_overs.mark_unsent(session.connection, sent.id)

    def send_at_most_once(saboteur):
        saboteur.replace(renewals._read_if_in_doubt, make_ready_again)

    complaint = without(stories.renewal, CRASH, "after call .*add_lines", send_at_most_once)
    assert "overbilled: acme envelopes" in complaint


def lines_land_late(world):
    stories.customer_with_usage(world, "stripe")
    fault = Fault("server_error", "delayed", delay=timedelta(minutes=30))
    world.sim.fail_next(fault, path="*/add_lines")
    world.pass_time(stories.MAY)
    return lambda: world.work("upkeep")


def the_order_of_reads(saboteur):
    fetch_lines, read_early = closing.fetch_lines, []

    def read_lines_then_status(session, stripe_id):
        lines = session.get("/v1/invoices/{id}/lines", stripe_id)
        invoice = read_invoice(session.get("/v1/invoices/{id}", stripe_id) | {"lines": lines})
        read_early.append(invoice)
        following.apply_invoice(session, invoice, is_fresh=True)
        return invoice

    def keep_early_lines(session, invoice):
        if not any(invoice is each for each in read_early):
            fetch_lines(session, invoice)

    saboteur.replace(following.refresh_invoice, read_lines_then_status)
    saboteur.replace(fetch_lines, keep_early_lines)


def the_search_for_items(saboteur):
    saboteur.replace(closing._search_items, lambda *arguments: set())


@pytest.mark.parametrize(
    ("removals", "complaint"),
    [
        ([the_order_of_reads], "does not have the lines and total that Stripe shows"),
        ([the_order_of_reads, the_search_for_items], "overbilled: acme envelopes"),
    ],
)
def test_lines_read_before_the_status_miss_what_lands_in_between(without, removals, complaint):
    assert complaint in without(lines_land_late, STALL, "after call GET /v1/invoices/", *removals)


def test_without_the_watermarks_lock_an_event_in_flight_is_lost(without):
    def the_lock(saboteur):
        saboteur.sql("CREATE OR REPLACE FUNCTION hold_watermark() RETURNS void LANGUAGE sql AS ''")

    complaint = without(stories.sweep, PAUSE, "before commit events", the_lock)
    assert "underbilled: acme envelopes" in complaint


def the_grants_lock(saboteur):
    saboteur.set(prepaid_grants, "_LOCK", "")


def the_grants_checks(saboteur):
    saboteur.sql("ALTER TABLE prepaid_grants DROP CONSTRAINT a_grant_is_never_overdrawn")
    saboteur.sql("DROP TRIGGER measurements_draw_on_grants ON measurements")


@pytest.mark.parametrize(
    ("removals", "complaint"),
    [
        ([the_grants_lock], "a_grant_is_never_overdrawn"),
        ([the_grants_lock, the_grants_checks], "is overdrawn by"),
    ],
)
def test_a_grant_is_overdrawn_only_without_its_lock_and_its_checks(without, removals, complaint):
    story = stories.contracts_with_one_grant
    assert complaint in without(story, PAUSE, "before commit .*measurements", *removals)


@pytest.mark.parametrize(
    ("story", "figure", "function"),
    [
        (stories.renewal, "sales", "post_stripe_document(document_id bigint)"),
        (stories.sweep, "receivables", "post_documents(ids bigint[])"),
        (stories.bank_import, "cash", "post_ledger_entries(entries ledger_entries[])"),
    ],
)
def test_the_model_notices_what_the_journal_lacks(without, story, figure, function):
    def the_posting(saboteur):
        saboteur.sql(f"CREATE OR REPLACE FUNCTION {function} RETURNS void LANGUAGE sql AS ''")

    assert f"cents of {figure}, and the model" in without(story, None, None, the_posting)


def the_order_of_grants(saboteur):
    saboteur.replace(prepaid.drawing_order, lambda credit: credit.id)


def the_usage_discount(saboteur):
    saboteur.replace(discounts.usage_discount, lambda cost, discounted: 0 * cost)


def the_last_cent_of_a_fee(saboteur):
    fee_for = fees.fee_for
    saboteur.replace(fee_for, lambda price, count: fee_for(price, count) + Decimal("0.01"))


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (the_order_of_grants, "prepaid: drawn"),
        (the_usage_discount, "misrated: acme discount"),
        (the_last_cent_of_a_fee, "overbilled: acme-2 seats"),
    ],
)
def test_the_model_notices_a_wrong_stage(without, fault, complaint):
    assert complaint in without(stories.contracts_with_one_grant, None, None, fault)
