"""What the first release billed wrongly in Stripe is mended by upgrading, or is a finding."""

from collections import defaultdict
from decimal import Decimal

import pytest

from tests.books import SELLER, at, plan
from tests.upgrade.current import upgraded
from tests.upgrade.released import running_release

pytestmark = pytest.mark.slow

CATALOG = (
    SELLER.format(tax="0")
    + '[meters]\nenvelopes = { aggregation = "sum" }\nfaxes = { aggregation = "sum" }\n'
    + plan(envelopes="0.01")
    + plan("plus", "20.00", envelopes='model = "unit", price = "0.01", included = 10000')
    + plan("fax", "5.00", faxes="0.10")
)
NAMES = "upgrade second paused forgiven postponed taxed left moving invented"


def work(company, time):
    company.on(time)
    company.product.upkeep()
    company.sweep(time)


def write_faults(company):
    """Each has 50.00 of envelopes in April and in May, and the name of what befell it."""
    sim = company.sim
    sim.create_price(2000, id="price_plus")
    sim.create_price(500, id="price_fax")
    sim.request("POST", "/v1/prices/price_team", tax_behavior="exclusive")
    company.send("PUT", "/catalog", content=CATALOG)
    company.post("/reconcile")

    def subscribe(name, card="good", **more):
        tags = {"onerater_subscription": name, "onerater_customer": name}
        customer = sim.create_customer(card, address={"country": "DE"})
        return sim.subscribe(customer, "price_team", metadata=tags, **more)

    def change(name, **parameters):
        sim.request("POST", f"/v1/subscriptions/{ids[name]}", **parameters)

    ids = {n: subscribe(n, automatic_tax={"enabled": n == "taxed"}) for n in NAMES.split()}
    change("second", items=[{"price": "price_fax"}], proration_behavior="none")
    company.post("/customers", id="abandoned", country="DE")
    company.post("/subscriptions", id="abandoned", customer="abandoned", plan="team")
    work(company, "2026-04-10")
    subscribe("abandoned", "declining")
    sim.request("POST", f"/v1/subscriptions/{ids['paused']}/pause", type="subscription")
    change("forgiven", pause_collection={"behavior": "mark_uncollectible"})
    change("postponed", trial_end=at("2026-05-01"), proration_behavior="none")
    company.post("/subscriptions/left/move-from-stripe")
    work(company, "2026-04-20")
    sim.request("DELETE", f"/v1/subscriptions/{ids['left']}")
    company.post("/events", id="f", customer="second", meter="faxes", time="2026-04-15", value=100)
    company.use("taxed", "wrong", "2026-04-15", 100)
    for name in (*ids, "abandoned"):
        company.use(name, "april", "2026-04-10T12:00:00Z", 5000)
    work(company, "2026-04-21")
    work(company, "2026-04-30T12:00:00Z")
    upgrading = sim.subscription(ids["upgrade"])
    sim.set_card(upgrading["customer"], "declining")
    change(
        "upgrade",
        items=[{"id": upgrading["items"]["data"][0]["id"], "price": "price_plus", "quantity": 9}],
        payment_behavior="pending_if_incomplete",
        proration_behavior="always_invoice",
    )
    sim.set_card(upgrading["customer"], "good")
    work(company, "2026-05-20")
    company.void("taxed", "wrong")
    for name in (*ids, "abandoned"):
        company.use(name, "may", "2026-05-15", 5000)
    work(company, "2026-06-10")
    company.post("/subscriptions/moving/move-from-stripe")
    sim.override(ids["invented"], status="frozen")
    change("invented", description="Any change sends a webhook")
    work(company, "2026-06-10T01:00:00Z")
    assert company.get("/subscriptions/invented")["status"] == "frozen"


def test_faults_in_books_of_the_first_release_are_mended_or_named(tree, new_company):
    company, settings = new_company()
    with running_release(tree, company.sim, **settings) as company.product:
        key = company.product.key
        write_faults(company)
        before = usage_billed(company)
    with upgraded(settings, company.sim, key) as company.product:
        work(company, "2026-06-11")
        found = company.get("/findings")["items"]
        assert {f["subscription"]: f["kind"] for f in found if f["subscription"]} == {
            "abandoned": "stripe_attempt_ended_billing",
            "forgiven": "stripe_usage_not_sent",
            "left": "stripe_ended_before_its_move",
            "postponed": "stripe_usage_left_free",
            "taxed": "stripe_usage_not_sent",
        }
        assert company.get("/subscriptions/invented")["status"] == "frozen"
        company.product.command("reconcile", "--full")
        [blocked] = [
            f for f in company.get("/findings")["items"] if f["subscription"] == "invented"
        ]
        assert "its status is 'frozen'" in blocked["cause"]
        company.post("/subscriptions/abandoned/move-from-stripe", accept=["arrears"])
        for time in ("2026-06-12", "2026-07-01T00:10:00Z", "2026-07-02"):
            work(company, time)
        after = usage_billed(company)
        assert {name: (before[name], after[name]) for name in after} == {
            "abandoned": (50, 100),
            "forgiven": (0, 0),
            "invented": (100, 100),
            "left": (100, 100),
            "moving": (100, 100),
            "paused": (0, 100),
            "postponed": (50, 50),
            "second": (10, 110),
            # Its April lines included their tax, so 1.00 goes back and not 1.20.
            "taxed": (51, 100),
            "upgrade": (50, 100),
        }
        assert company.get("/subscriptions/moving")["rater"] == "onerater"
        assert company.post("/audits")["violations"] == []


def usage_billed(company):
    billed = defaultdict(int)
    for invoice in company.get("/invoices")["items"]:
        for line in invoice["lines"]:
            billed[invoice["customer"]] += Decimal(line["amount"]) * (line["kind"] == "usage")
    return dict(billed)
