"""Random calls, sensible or not. A bug in the simulator must not pass for a fault of Stripe's."""

import random
from contextlib import suppress
from dataclasses import fields
from datetime import timedelta

import pytest

from onerater.sandbox.simulator import Quirks, Refusal
from onerater.sandbox.simulator.parameters import BOOLEANS, CHOICES, DECIMALS, INTEGERS
from onerater.sandbox.simulator.routing import ROUTES

ROUTES_TRIED = [
    route
    for group in ROUTES.values()
    for route in group
    if "webhook_endpoints" not in route.name and "test_clocks" not in route.name
]
BILLING_ROUTES = [
    route
    for route in ROUTES_TRIED
    if route.name.startswith(("POST /v1/subscription", "POST /v1/invoice", "POST /v1/credit"))
]
TIMES = {"automatically_finalizes_at", "billing_cycle_anchor", "cancel_at", "due_date", "end"}
TIMES |= {"backdate_start_date", "proration_date", "resumes_at", "start", "trial_end"}
TIMES |= {"end_date", "start_date", "timestamp"}
WORDS = {
    "currency": ["eur", "eur", "usd"],
    "type": ["now", "unchanged", "classic", "invoice_line_item", "custom_line_item"],
    "country": ["DE", "FR"],
    "payment_method": ["pm_card_visa"],
}
ALIASES = {"invoice_item": "invoiceitem", "invoice_line_item": "line_item", "line": "line_item"}
ALIASES |= {"from_subscription": "subscription"}


class History:
    def __init__(self, sim, chance):
        self.sim, self.chance, self.known = sim, chance, {}

    def note(self, value):
        if isinstance(value, dict):
            if "id" in value and value["id"] not in self.known.setdefault(value.get("object"), []):
                self.known[value.get("object")].append(value["id"])
            value = list(value.values())
        for child in value if isinstance(value, list) else ():
            self.note(child)

    def some(self, name):
        kind = ALIASES.get(name, name.removeprefix("default_").removesuffix("s"))
        return self.chance.choice(self.known.get(kind, ["unknown"])[-6:])

    def value(self, name, parameter):
        if parameter.children:
            value = self.params(parameter.children)
        elif name.endswith("metadata"):
            value = {"key": self.chance.choice(["", "value"])}
        elif name in TIMES:
            value = self.sim.now() + timedelta(days=self.chance.randint(-10, 40))
        elif name in INTEGERS | DECIMALS:
            value = self.chance.choice([-700, 0, 1, 2, 30, 900])
        elif name in BOOLEANS:
            value = self.chance.random() < 0.5
        elif name in CHOICES or name in WORDS:
            value = self.chance.choice(sorted(CHOICES.get(name) or WORDS[name]))
        else:
            kinds = ["subscription_item", "line"]
            value = self.some(self.chance.choice(kinds) if name == "id" else name)
        return [value] if parameter.is_list else value

    def params(self, schema):
        return {
            name: "" if self.chance.random() < 0.05 else self.value(name, parameter)
            for name, parameter in schema.items()
            if name != "expand"
            and (parameter.required or self.chance.random() < 1.5 / (len(schema) + 1))
        }

    def step(self):
        route = self.chance.choice(self.chance.choice([ROUTES_TRIED, BILLING_ROUTES]))
        method, path = route.name.split()
        kind = path.partition("/{id}")[0].removeprefix("/v1/").replace("/", ".")
        path = path.format(id=self.some(kind), line=self.some("line"))
        with suppress(Refusal):
            self.note(self.sim.request(method, path, **self.params(route.schema)))
        if self.chance.random() < 0.05:
            self.sim.advance(timedelta(hours=self.chance.choice([1, 30, 300])))
            self.note(self.sim.request("GET", "/v1/invoices"))


def run_history(make_sim, seed, steps):
    chance = random.Random(seed)
    switches = [field.name for field in fields(Quirks) if field.type is bool]
    sim = make_sim(seed=seed, **{name: chance.random() < 0.5 for name in switches})
    version = chance.choice([None, "2020-08-27"])
    sim.add_endpoint(lambda body, signature: 200, version)
    prices = [sim.create_price(3100), sim.create_price(40), sim.create_price(9000, "eur", "year")]
    sim.create_price(5, metered=True)
    can_tax = sim.request("GET", "/v1/tax/settings")["status"] == "active"
    for card in ("good", "declining", "authenticating", "sepa", "failing_sepa"):
        customer = sim.create_customer(card, address={"country": "FR"})
        taxed = {"enabled": can_tax and chance.random() < 0.5}
        sim.subscribe(customer, chance.choice(prices), automatic_tax=taxed, off_session=True)
    sim.request("POST", "/v1/coupons", percent_off=10)
    history = History(sim, chance)
    for path in ("prices", "customers", "subscriptions", "invoices", "charges", "coupons"):
        history.note(sim.request("GET", f"/v1/{path}"))
    for _ in range(steps):
        history.step()
    return sim


@pytest.mark.parametrize("seed", range(10))
def test_any_call_is_answered_or_refused_and_final_invoices_never_change(make_sim, seed):
    sim = run_history(make_sim, seed, steps=500)
    finalized = [event["data"]["object"] for event in sim.events("invoice.finalized")]
    assert len({invoice["id"] for invoice in finalized}) == len(finalized) >= 3
    for then in finalized:
        now = sim.invoice(then["id"])
        assert (now["total"], now["lines"]["total_count"]) == (
            then["total"],
            then["lines"]["total_count"],
        )
        carried = now["ending_balance"] - now["starting_balance"]
        assert now["total"] == now["amount_due"] + now["pre_payment_credit_notes_amount"] + carried
