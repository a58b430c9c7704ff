"""The small company's books beside a simulated Stripe account; one clock serves both."""

from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal

import pytest

from onerater.audit.run import audit
from onerater.moves.cards import use_collected_cards
from onerater.sandbox.simulator import Quirks, Simulator
from onerater.stripe_sync.reconcile import reconcile
from onerater.stripe_sync.upkeep import run_upkeep
from onerater.stripe_sync.webhooks import receive_webhook
from onerater.usage.corrections import void_events
from tests.books import Books, at

# The other value of each quirk that the contract does not need, and payloads from before Basil.
ODD_STRIPE = {
    "item_metadata_on_lines": False,
    "revision_keeps_item_ids": True,
    "invoice_created_when_paused": False,
    "empty_final_invoice": True,
    "final_invoice_is_draft": False,
    "leftover_items_billed": True,
    "add_lines_atomic": True,
    "not_editable_code_on_items": False,
    "uncollectible_can_be_voided": False,
    "round_lines_up": True,
    "final_invoice_reason": "subscription_update",
    "refused_add_lines_keeps_earlier": True,
    "unpaid_invoices_stay_draft": False,
    "negative_lines_with_automatic_tax": True,
    "tax_is_dropped_without_location": True,
    "archived_rates_stay_usable": True,
    "one_off_inherits_from_subscription": True,
    "automatic_tax_by_default": True,
    "failed_first_debit_voids_invoice": False,
    "prebilled_renewals_are_invoiced": True,
    "events_dated_by_test_clock": True,
    "events_have_context": True,
    "updates_redate_cancellation": True,
    "draft_delay_seconds": 120,
    "api_version": "2020-08-27",
    "account_api_version": "2020-08-27",
}
either_way = pytest.mark.parametrize("stripe_books", [{}, ODD_STRIPE], indirect=True)


class StripeBooks(Books):
    """Webhooks reach the product unless `is_deaf`; then Stripe takes them as delivered."""

    def __init__(self, engine, sim, api_version=None):
        settings = replace(
            engine.settings,
            stripe_api_key=sim.api_key,
            stripe_api_base=sim.url,
            stripe_webhook_secrets=(sim.webhook_secret,),
            stripe_rate_limit=0,
        )
        super().__init__(replace(engine, settings=settings, clock=sim))
        self.sim, self.is_deaf = sim, False
        sim.add_endpoint(self.receive, api_version)
        sim.create_price(1000, id="price_team")

    def receive(self, body, signature):
        if self.is_deaf:
            return 200
        reply = receive_webhook(self.engine, body, signature)
        assert reply.status != 500, reply.detail
        return reply.status

    def subscribe_in_stripe(
        self, id="acme-team", customer="acme", price="price_team", seats=1, card="good", **more
    ):
        """Returns Stripe's id for the subscription."""
        stripe_customer = more.pop("stripe_customer", None) or self.sim.create_customer(card)
        metadata = {"onerater_subscription": id, "onerater_customer": customer}
        return self.sim.subscribe(stripe_customer, price, seats, metadata=metadata, **more)

    def in_stripe(self, method, path, **parameters):
        """Does what a person would in the dashboard, and lets the webhooks go out."""
        reply = self.sim.request(method, path, **parameters)
        self.sim.advance(timedelta(0))
        return reply

    def change_in_stripe(self, stripe_id, price=None, seats=None, **more):
        if price or seats:
            item = self.sim.subscription(stripe_id)["items"]["data"][0]
            price, seats = price or item["price"]["id"], seats or item["quantity"]
            more["items"] = [{"id": item["id"], "price": price, "quantity": seats}]
        return self.in_stripe("POST", f"/v1/subscriptions/{stripe_id}", **more)

    def cancel_in_stripe(self, stripe_id, **more):
        return self.in_stripe("DELETE", f"/v1/subscriptions/{stripe_id}", **more)

    def void(self, event_id, customer="acme"):
        void_events(self.engine, customer, [event_id], "sent by mistake")

    def move_to(self, time):
        self.sim.advance_to(at(time))

    def work(self, time=None):
        """What the worker does, once."""
        if time:
            self.move_to(time)
        result = run_upkeep(self.engine)
        use_collected_cards(self.engine)
        self.sim.advance(timedelta(0))
        assert not [fault for fault in result.failures.values() if "see the log" in fault]
        return result

    def reconcile(self, **options):
        result = reconcile(self.engine, **options)
        assert not result.failures
        return result

    def findings(self):
        """The open ones about Stripe, by kind."""
        rows = self.sql("SELECT * FROM findings WHERE cleared_at IS NULL AND kind LIKE 'stripe%'")
        return {row.kind: row for row in rows}

    def assert_sound(self):
        """Nothing is missing, wrong or waiting for a person, by our books and by Stripe's."""
        assert self.reconcile().changes == 0
        report = audit(self.engine)
        assert (report.violations, report.stripe_error, self.findings()) == ([], None, {})

    def usage_in_stripe(self):
        """The usage on Stripe's invoices, drafts too, then on our credit notes. None is void."""
        items = {
            item["id"]
            for item in self.sim.request("GET", "/v1/invoiceitems", limit=100)["data"]
            if "onerater_measurement" in item["metadata"]
        }
        return [
            f"{Decimal(line['amount']).scaleb(-2):f}"
            for invoice in self.sim.invoices()
            if invoice["status"] != "void"
            for line in invoice["lines"]["data"]
            if "onerater_measurement" in line["metadata"]
            or (line["parent"]["invoice_item_details"] or {}).get("invoice_item") in items
        ] + [
            f"{-Decimal(note['subtotal']).scaleb(-2):f}"
            for note in self.sim.request("GET", "/v1/credit_notes", limit=100)["data"][::-1]
            if note["status"] != "void" and any("onerater" in key for key in note["metadata"])
        ]


@contextmanager
def open_stripe_books(engine, api_version=None, **quirks):
    with Simulator(start=engine.now(), quirks=Quirks(**quirks)) as sim:
        yield StripeBooks(engine, sim, api_version)


@pytest.fixture
def stripe_books(engine, request):
    """Parametrise it indirectly with a dict of quirks, and perhaps an `api_version`."""
    with open_stripe_books(engine, **getattr(request, "param", {})) as books:
        yield books
