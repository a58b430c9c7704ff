"""Books with a past, and a way to damage them."""

import random
from contextlib import suppress
from datetime import timedelta

from onerater.changes.cancellation import Cancellation, cancel_subscription, resume_subscription
from onerater.changes.terms import TermsChange, change_terms
from onerater.errors import NotFoundError, RefusedError
from onerater.receivables.credit_notes import NewCreditNote, issue_credit_note
from onerater.repricing.agreements.deciding import PriceAgreement, negotiate_price
from onerater.usage.corrections import replace_event, void_events
from onerater.usage.ingest import record_events
from tests.books import plan
from tests.mail.parties import ADDRESS, apply_seller

ALL_METERS = {
    "envelopes": 'model = "graduated", tiers = [{ up_to = 50, price = "0" }, '
    '{ price = "0.013", flat = "5.00" }]',
    "calls": "0.105",
    "senders": 'model = "package", size = 2, price = "1.50"',
    "mailboxes": 'model = "volume", included = 3, tiers = [{ up_to = 40, price = "2" }, '
    '{ price = "1.5" }]',
    "domains": "0.70",
    "gigabytes": "0.333",
}


def damage(books, *statements):
    """As a superuser might, with triggers off."""
    with books.engine.db.transaction() as connection:
        connection.execute("SET LOCAL session_replication_role = replica")
        for statement in statements:
            connection.execute(statement)


def two_months(books):
    """INV-000001 to 3: 10 seats at 10.00, and 7.00 then 3.00 of usage, at 19% tax."""
    apply_seller(books, plan(envelopes="0.01"), tax_percent="19")
    books.customer(**ADDRESS)
    books.subscribe(seats=10)
    books.sweep("2026-04-10")
    books.use(700, "2026-04-03T10:00:00Z")
    books.sweep("2026-05-10")
    books.use(300, "2026-05-03T10:00:00Z")
    books.sweep("2026-06-10")


class RandomHistory:
    """Everything a user can do to subscriptions that we bill, in an order drawn from a seed."""

    PLANS = ("team", "small", "yearly", "usage_only")

    def __init__(self, books, seed):
        self.books, self.engine, self.random = books, books.engine, random.Random(seed)
        self.sent = []
        self.new_catalog()
        self.names = [f"s{number}" for number in range(4)]
        for name in self.names:
            books.customer(name, timezone=self.random.choice(["UTC", "America/Los_Angeles"]))
            start = self.random.choice(
                [
                    {"start": "2026-03-31"},
                    {"start": "2026-04-01", "trial_days": 14},
                    {"start": "2026-04-20"},
                    {"start": "2025-06-15", "billed_through": "2026-06-15"},
                ]
            )
            chosen = self.random.choice(self.PLANS)
            books.subscribe(name, name, chosen, seats=self.random.randint(0, 9), **start)

    def step(self):
        actions = {
            self.wait: 6,
            self.sweep: 6,
            self.use: 8,
            self.change: 4,
            self.correct: 2,
            self.credit: 1,
            self.cancel: 0.7,
            self.resume: 0.7,
            self.negotiate: 0.7,
            self.new_catalog: 0.5,
        }
        [action] = self.random.choices(list(actions), list(actions.values()))
        with suppress(RefusedError, NotFoundError):
            action()

    def anyone(self):
        return self.random.choice(self.names)

    def new_catalog(self):
        price = f"{self.random.randint(5, 15)}.99"
        self.books.catalog(
            plan("team", price, **ALL_METERS),
            plan("small", self.random.choice(["3.333", None]), envelopes="0.02", mailboxes="1"),
            plan("yearly", "100", "year", more='usage_interval = "month"', **ALL_METERS),
            plan("usage_only", None, "quarter", gigabytes="0.5", calls="1"),
            tax="19",
        )

    def wait(self):
        [(boundary,)] = self.books.sql("SELECT min(current_period_end) FROM subscriptions")
        later = self.engine.now() + timedelta(minutes=self.random.randint(1, 40_000))
        self.books.move_to(boundary if self.engine.now() < boundary < later else later)

    def sweep(self):
        assert not self.books.sweep().set_aside

    def use(self):
        customer, events = self.anyone(), []
        for _ in range(12):
            day = self.engine.now().replace(hour=0, minute=0)
            time = day - timedelta(
                hours=self.random.choice([0, 7, 24]) * self.random.randint(0, 50)
            )
            event = {"id": f"e{len(self.sent)}", "customer": customer, "time": time.isoformat()}
            event["meter"] = self.random.choice(list(ALL_METERS))
            if event["meter"] != "calls":
                event["value"] = str(self.random.randint(0, 900) / 10)
            self.sent.append(event)
            events.append(event)
        assert not record_events(self.engine, events).rejected

    def change(self):
        when = self.random.choice(["now", "now", "period_end"])
        request = TermsChange(
            plan=self.random.choice([None, *self.PLANS]),
            seats=self.random.randint(0, 9),
            when=when,
            invoice_now=when == "now" and self.random.random() < 0.4,
        )
        change_terms(self.engine, self.anyone(), request)

    def correct(self):
        for event in self.random.sample(self.sent, min(4, len(self.sent))):
            key = (self.engine, event["customer"])
            if event["meter"] == "calls" or self.random.random() < 0.4:
                void_events(*key, [event["id"]], "test traffic")
            else:
                replace_event(*key, event["id"], {"value": self.random.randint(0, 50)}, "recounted")

    def credit(self):
        if invoices := self.books.invoices(kind="invoice"):
            request = NewCreditNote(amount=self.random.choice([None, "1.03"]))
            issue_credit_note(self.engine, self.random.choice(invoices).number, request)

    def cancel(self):
        dated = (self.engine.now() + timedelta(days=self.random.randint(-9, 40))).isoformat()
        request = Cancellation(
            when=self.random.choice(["now", "period_end", dated]),
            credit_unused=self.random.random() < 0.5,
        )
        cancel_subscription(self.engine, self.anyone(), request)

    def resume(self):
        resume_subscription(self.engine, self.anyone())

    def negotiate(self):
        terms = self.random.choice(
            [
                {"seat_price": "7.77"},
                {"meter": "envelopes", "usage_price": {"model": "unit", "price": "0.004"}},
                {"meter": "envelopes"},
            ]
        )
        negotiate_price(self.engine, self.anyone(), PriceAgreement(plan="team", **terms))
