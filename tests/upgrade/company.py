"""Two months of a small company on both raters, told through the first release's own manual."""

import json
from datetime import timedelta

from onerater.sandbox.simulator import Fault
from tests.books import at

CATALOG = """
[seller]
name = "Example Mail GmbH"
street = "1 Example Street"
city = "Berlin"
postcode = "10115"
country = "DE"
vat_id = "DE136695976"
iban = "DE02120300000000202051"
tax_percent = "19"

[meters.envelopes]
aggregation = "sum"

[plans.team]
currency = "EUR"
interval = "month"
seat_price = "10.00"
stripe_prices = ["price_team"]
usage.envelopes = { model = "unit", price = "0.01", included = 1000 }

[plans.plus]
currency = "EUR"
interval = "month"
seat_price = "20.00"
usage.envelopes = { model = "unit", price = "0.005" }
"""
STATEMENT = "Date,Amount,Currency,Name,Text\n2026-05-20,119.00,EUR,bolt,INV-000002\n"
PASSWORD = "a long enough password"
_ADDRESS = {"street": "2 Example Road", "postcode": "10117", "city": "Berlin", "country": "DE"}


class Company:
    """`product` is whichever version is running; Stripe's webhooks go to it."""

    def __init__(self, sim):
        self.sim, self.product = sim, None
        sim.create_price(1000, id="price_team")
        sim.add_endpoint(self._receive)

    def _receive(self, body, signature):
        headers = {"Stripe-Signature": signature}
        return self.product.http("POST", "/webhooks/stripe", content=body, headers=headers)[0]

    def send(self, method, path, **options):
        status, body = self.product.http(method, f"/v1{path}", **options)
        assert status < 300, body
        return body

    def get(self, path):
        return json.loads(self.send("GET", path))

    def post(self, path, **body):
        return json.loads(self.send("POST", path, json=body))

    def use(self, customer, id, time, value):
        self.post("/events", id=id, customer=customer, meter="envelopes", time=time, value=value)

    def void(self, customer, id):
        self.product.command("usage", "void", customer, id, "--reason", "Test traffic")

    def on(self, time):
        self.sim.advance_to(at(time))

    def sweep(self, time):
        self.on(time)
        self.post("/sweep")


def april(company):
    """INV-000001 to 3 are acme's, bolt's and dune's first invoices."""
    company.send("PUT", "/catalog", content=CATALOG)
    company.post("/reconcile")
    french = {"country": "FR", "city": "Paris", "postcode": "75001", "vat_id": "FR40303265045"}
    for name, more in {"acme": {}, "bolt": french, "cove": {}, "dune": {}}.items():
        company.post("/customers", id=name, email=f"ap@{name}.example", **_ADDRESS | more)
    company.post(
        "/customers/bolt/prices",
        plan="team",
        meter="envelopes",
        usage_price={"model": "unit", "price": "0.008"},
    )
    for name, seats in {"acme": 5, "bolt": 10, "dune": 3}.items():
        company.post("/subscriptions", id=name, customer=name, plan="team", seats=seats)
    tags = {"onerater_subscription": "cove", "onerater_customer": "cove"}
    company.sim.subscribe(company.sim.create_customer(), "price_team", 2, metadata=tags)
    company.sweep("2026-04-01T00:01:00Z")

    company.on("2026-04-16")
    company.post("/subscriptions/acme/change", seats=10)
    company.post("/subscriptions/dune/cancel", when="now", credit_unused=True)
    for name in ("acme", "bolt", "cove", "nobody"):
        company.use(name, "april-1", "2026-04-10T12:00:00Z", 3000)
        company.use(name, "april-2", "2026-04-11T12:00:00Z", 5000)


def may(company, folder):
    """INV-000004 and 5 carry acme's and bolt's April; cove's is on Stripe's invoice."""
    # Half past midnight on the 2nd in Berlin, and still the 1st in UTC.
    company.sweep("2026-05-01T22:30:00Z")
    company.on("2026-05-21")
    company.post("/payments", amount="100.00", invoices=["INV-000001"], date="2026-05-04")
    (statement := folder / "may.csv").write_text(STATEMENT)
    company.product.command("bank", "import", statement, "--account", "main", "--currency", "EUR")
    company.product.command("invoices", "credit", "INV-000004", "--line", "1=5.00")
    company.product.command("invoices", "write-off", "INV-000003", "--amount", "5.00")
    company.product.command("subscriptions", "charge", "acme", "--description", "Migration",
                            "--unit-price", "250")  # fmt: skip
    company.void("acme", "april-2")
    company.void("cove", "april-2")
    for name in ("acme", "bolt", "cove"):
        company.use(name, "may-1", "2026-05-10T12:00:00Z", 11000)


def june(company):
    """It ends with cove's usage on its way to Stripe's draft, and no answer from Stripe."""
    lost = Fault("server_error", "delayed", delay=timedelta(minutes=30))
    company.sim.fail_next(lost, path="*/add_lines")
    company.sweep("2026-06-01T00:05:00Z")
    company.use("acme", "june-1", "2026-06-01T00:02:00Z", 4000)
    company.post("/subscriptions/acme/change", plan="plus")
