"""Corrections, credits, reissues, payments and changes of tax, in an order drawn from a seed."""

import random
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal

from onerater.errors import RefusedError
from onerater.receivables.adjustments import WriteOff, write_off
from tests.books import plan
from tests.corrections.shorthand import (
    cancel,
    correct,
    reissue,
    set_customer,
    set_seats,
)
from tests.receivables.desk import credit_note, pay

TAXES = [
    {"tax_category": "standard", "tax_percent": "19"},
    {"tax_category": "standard", "tax_percent": "7"},
    {"tax_category": "standard", "tax_percent": "25.5"},
    {"tax_category": "out_of_scope", "tax_percent": None},
    {"tax_category": None, "tax_percent": None, "country": "FR", "vat_id": "FR40303265045"},
    {"tax_category": None, "tax_percent": None, "country": "DE", "vat_id": None},
]


def begin(books):
    books.catalog(plan(seat_price="10.03", envelopes="0.013"), tax="19")
    books.subscribe(seats=3)
    books.sweep()


class History:
    def __init__(self, books, seed):
        self.books, self.random, self.events = books, random.Random(seed), 0

    def run(self, count):
        steps = [self.use, self.correct, self.sweep, self.credit, self.reissue] * 3
        steps += [self.change_tax, self.change_seats, self.pay] * 2 + [self.write_off]
        for step in range(count):
            self.books.move_to(
                self.books.engine.now() + timedelta(hours=self.random.randint(1, 60))
            )
            with suppress(RefusedError):
                is_cancelled = step > count / 2 and self.random.random() < 0.08
                cancel(self.books) if is_cancelled else self.random.choice(steps)()
            yield

    def invoice(self):
        invoices = [x for x in self.books.invoices(kind="invoice") if not x.replaced_by]
        return self.random.choice(invoices[-4:])

    def use(self):
        now = self.books.engine.now()
        time = max(now - timedelta(days=self.random.randint(0, 45)), now.replace(2026, 4, 1))
        self.books.use(self.random.randint(1, 4000), min(time, now).isoformat())
        self.events += 1

    def correct(self):
        if self.events:
            event = f"e{self.random.randint(1, self.events):04}"
            correct(self.books, event, self.random.choice([0, 0, self.random.randint(1, 3000)]))

    def sweep(self):
        self.books.sweep(self.books.engine.now() + timedelta(days=self.random.randint(5, 30)))

    def credit(self):
        invoice, amount = self.invoice(), Decimal(self.random.randint(1, 1500)) / 100
        position = self.random.randint(1, len(invoice.lines))
        requests = [
            {},
            {"amount": amount},
            {"amount": amount, "includes_tax": True},
            {"lines": [{"position": position}]},
            {"lines": [{"position": position, "amount": amount}]},
        ]
        credit_note(self.books, invoice.number, **self.random.choice(requests))

    def reissue(self):
        done = reissue(self.books, self.invoice().number)
        assert Decimal(done.invoice.subtotal) == -Decimal(done.credit_note.subtotal)

    def change_tax(self):
        set_customer(self.books, **self.random.choice(TAXES))

    def change_seats(self):
        self.books.sweep()
        set_seats(self.books, self.random.randint(0, 6), invoice_now=self.random.random() < 0.5)

    def pay(self):
        invoice = self.invoice()
        if Decimal(invoice.amount_due):
            pay(self.books, self.random.choice([invoice.amount_due, "5.00"]), invoice.number)

    def write_off(self):
        write_off(self.books.engine, self.invoice().number, WriteOff())


def billed_by_rate(books):
    """Read from the documents as their recipient has them: net and tax, by rate."""
    net, tax = Counter(), Counter()
    for invoice in books.invoices():
        assert Decimal(invoice.total) or any(Decimal(x.quantity) > 0 for x in invoice.lines)
        assert len({each.category == "out_of_scope" for each in invoice.taxes}) == 1
        for each in invoice.taxes:
            tax[each.percent] += Decimal(each.tax)
        for line in invoice.lines:
            net[line.tax_percent, line.meter, line.period_end] += Decimal(line.amount)
    return net, tax
