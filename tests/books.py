"""A small company's books, with shorthand for what tests do to them."""

import itertools
import re
from datetime import datetime
from decimal import Decimal

from onerater.billing.sweep import sweep
from onerater.catalog.reader import read_catalog
from onerater.changes.contracts.amending import Consent
from onerater.changes.contracts.applying import apply_contract
from onerater.changes.creation import NewSubscription, create_subscription
from onerater.invoices.store.invoices import InvoiceFilter
from onerater.invoices.views import all_invoices
from onerater.rating.periods import parse_time
from onerater.repricing.catalog.versions import apply_catalog
from onerater.subscriptions.contract_file import read_contract
from onerater.subscriptions.customer_details import Customer
from onerater.subscriptions.store.customers import insert_customers
from onerater.usage.ingest import record_events

SELLER = """
[seller]
name = "Example Mail GmbH"
street = "1 Example Street"
city = "Berlin"
postcode = "10115"
country = "DE"
vat_id = "DE136695976"
iban = "DE89370400440532013000"
tax_percent = "{tax}"
"""

METERS = """
[meters]
envelopes = { aggregation = "sum" }
calls = { aggregation = "count" }
senders = { aggregation = "unique" }
mailboxes = { aggregation = "peak" }
domains = { aggregation = "latest" }
gigabytes = { aggregation = "average" }
"""


def plan(name="team", seat_price="10.00", interval="month", currency="EUR", more="", **usage):
    """A plan as TOML. A usage price is a unit price, or the inside of an inline table."""
    text = f'[plans.{name}]\ncurrency = "{currency}"\ninterval = "{interval}"\n{more}\n'
    text += f'stripe_prices = ["price_{name}"]\n'
    if seat_price is not None:
        text += f'seat_price = "{seat_price}"\n'
    for meter, price in usage.items():
        table = price if "=" in price else f'model = "unit", price = "{price}"'
        text += f"usage.{meter} = {{ {table} }}\n"
    return text


def at(time):
    return time if isinstance(time, datetime) else parse_time(time)


class Books:
    """By default: customer `acme`, subscription `acme-team` on plan `team` from 1 April 2026."""

    def __init__(self, engine):
        self.engine = engine
        self._event_numbers = itertools.count(1)

    def catalog(self, *plans, tax="0", meters=METERS, seller=""):
        """`seller` is further keys of the seller's."""
        text = SELLER.format(tax=tax) + seller + meters + "".join(plans or [plan(envelopes="0.01")])
        return apply_catalog(self.engine, read_catalog(text.encode()))

    def customer(self, id="acme", **details):
        """Leaves an existing customer as it is."""
        with self.engine.db.transaction() as connection:
            insert_customers(connection, [Customer(id=id, **details)], self.engine.now())

    def subscribe(self, id="acme-team", customer="acme", plan="team", start="2026-04-01", **more):
        self.customer(customer)
        request = NewSubscription(id=id, customer=customer, plan=plan, start=start, **more)
        return create_subscription(self.engine, request)

    def contract(self, text, **consent):
        """Applies a contract's TOML, by default for `acme-team` of `acme`."""
        for key, default in (("subscription", "acme-team"), ("customer", "acme")):
            if not re.search(rf"^\s*{key} *=", text, re.MULTILINE):
                text = f'{key} = "{default}"\n{text}'
        contract = read_contract(text.encode())
        self.customer(contract.customer)
        return apply_contract(self.engine, contract, Consent(**consent))

    def use(self, value, time, meter="envelopes", customer="acme", **more):
        event = {"id": f"e{next(self._event_numbers):04}", "customer": customer, "meter": meter}
        return record_events(self.engine, [{**event, "time": time, "value": value, **more}])

    def move_to(self, time):
        self.engine.clock.time = at(time)

    def sweep(self, time=None, **options):
        if time:
            self.move_to(time)
        return sweep(self.engine, **options)

    def invoices(self, **which):
        return list(all_invoices(self.engine, InvoiceFilter(**which)))

    def totals(self, **which):
        return [invoice.total for invoice in self.invoices(**which)]

    def lines(self, kind=None, **which):
        lines = [line for invoice in self.invoices(**which) for line in invoice.lines]
        return [line for line in lines if kind in (None, line.kind)]

    def amounts(self, kind=None, **which):
        return [line.amount for line in self.lines(kind, **which)]

    def billed(self, kind=None, **which):
        return sum(map(Decimal, self.amounts(kind, **which)), Decimal(0))

    def sql(self, query, parameters=None):
        with self.engine.db.connection() as connection:
            cursor = connection.execute(query, parameters)
            return cursor.fetchall() if cursor.description else None
