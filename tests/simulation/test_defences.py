"""The proof can fail: take a defence out, and the same story ends with the checks complaining."""

import inspect
from datetime import timedelta

import psycopg
import pytest

from onerater.billing import drafting
from onerater.sandbox.simulator import Fault
from onerater.stripe.client import session
from onerater.stripe.handover import renewals as handover
from onerater.stripe.handover import sending
from onerater.stripe.invoices import closing
from onerater.stripe.invoices import following as invoices
from onerater.stripe_sync import webhooks
from onerater.subscriptions.store.subscriptions import due
from tests.simulation import stories, stripe_steps
from tests.simulation.faults import CRASH, PAUSE, STALL, Once
from tests.simulation.world import BrokenPromiseError, Record


def replaced(text, old, new):
    assert text.count(old) == 1, f"the code under this patch has changed: {old!r}"
    return text.replace(old, new)


class Saboteur:
    def __init__(self, url, monkeypatch):
        self.url, self.monkeypatch = url, monkeypatch

    def edit(self, function, old, new):
        """Swaps the code itself, which reaches every module that has imported the function."""
        function = inspect.unwrap(function)
        source = replaced(inspect.getsource(function), old, new)
        scope = dict(function.__globals__)
        exec(f"if True:\n{source}" if source.startswith(" ") else source, scope)
        edited = inspect.unwrap(scope[function.__name__])
        self.monkeypatch.setattr(function, "__code__", edited.__code__)

    def sql(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchone()[0] if cursor.description else None

    def edit_sql(self, function, old, new):
        source = self.sql(f"SELECT pg_get_functiondef('onerater.{function}'::regproc)")
        self.sql(replaced(source, old, new))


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
    saboteur.monkeypatch.setattr(due, "DUE", replaced(due.DUE, "stripe_sub_id IS NULL AND ", ""))


def the_assertion(saboteur):
    saboteur.edit(drafting._walk, "assert subscription.stripe_sub_id is None", "assert True")


def the_ownership_constraint(saboteur):
    saboteur.edit_sql("check_invoice_lines", "FOR SHARE) IS NULL", "FOR SHARE) IS NULL AND false")


@pytest.mark.parametrize(
    ("removals", "complaint"),
    [
        ([the_sweeps_guard], "the sweep's query never selects Stripe's"),
        ([the_sweeps_guard, the_assertion], "outside our ownership"),
        ([the_sweeps_guard, the_assertion, the_ownership_constraint], "overbilled: bolt seats"),
    ],
)
def test_seats_are_billed_twice_only_with_all_three_of_the_sweeps_defences_out(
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
        saboteur.edit(sending.free_measurements, " if m.id not in handed_over", "")
        saboteur.sql("DROP INDEX onerater.measurements_are_handed_over_once")

    story = cancelled_while_the_draft_has_its_usage
    assert "overbilled: acme envelopes" in without(story, None, None, only_the_invoiced_flag)


def test_without_the_flag_for_invoiced_usage_is_lost(without):
    def sent_counts_as_billed(saboteur):
        saboteur.edit(closing.find_freeable, "if row.id not in seen", "if False")

    complaint = without(stories.renewal, CRASH, "after commit hand_overs$", sent_counts_as_billed)
    assert "underbilled: acme envelopes" in complaint


def test_a_claim_that_is_not_released_is_noticed(without):
    def the_release(saboteur):
        saboteur.edit(session.Session.lock, "pg_advisory_unlock(%s, hashtext(%s))", "%s, %s::text")

    assert "outlived its work" in without(stories.renewal, None, None, the_release)


def test_a_claim_that_outlives_its_owner_acknowledges_work_never_done(without):
    def claim_for_good(saboteur):
        claim = '_conclude(session, event, "done", 200, ""); handle_event(session, event)'
        saboteur.edit(webhooks._work, "handle_event(session, event)", claim)

    complaint = without(stories.renewal, CRASH, "before commit stripe_progress", claim_for_good)
    assert "invoice.created was acknowledged and not stored" in complaint


def test_sending_again_on_the_strength_of_an_idempotency_key_bills_twice(without):
    def send_at_most_once(saboteur):
        resend = (
            'for sent in hand_overs_on(connection, stripe_invoice, "sent"):'
            ' move_hand_over(session, sent.id, "sent", "ready")'
        )
        saboteur.monkeypatch.setattr(handover, "move_hand_over", sending.move_hand_over, False)
        saboteur.edit(handover.offer_usage, "refresh_invoice(session, stripe_invoice)", resend)

    complaint = without(stories.renewal, CRASH, "after call .*add_lines", send_at_most_once)
    assert "overbilled: acme envelopes" in complaint


def lines_land_late(world):
    stories.customer_with_usage(world, "stripe")
    fault = Fault("server_error", "delayed", delay=timedelta(minutes=30))
    world.sim.fail_next(fault, path="*/add_lines")
    world.pass_time(stories.MAY)
    return lambda: world.work("upkeep")


def the_order_of_reads(saboteur):
    saboteur.edit(
        invoices.refresh_invoice,
        '    payload = session.find("/v1/invoices/{id}", stripe_id)\n',
        '    lines = session.get("/v1/invoices/{id}/lines", stripe_id)\n'
        '    payload = session.get("/v1/invoices/{id}", stripe_id) | {"lines": lines}\n',
    )
    saboteur.edit(invoices.apply_invoice, "if is_closing or", "if is_closing and not is_fresh or")


def the_search_for_items(saboteur):
    saboteur.edit(closing.find_freeable, "existing.discard(None)", "existing.clear()")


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
        saboteur.edit_sql("read_watermark", "PERFORM pg_advisory_xact_lock(1869505906, 1);", "")

    complaint = without(stories.sweep, PAUSE, "before commit events", the_lock)
    assert "underbilled: acme envelopes" in complaint
