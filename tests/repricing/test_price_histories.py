"""Random histories of agreements, catalogs and plan changes, checked by the audit and explain."""

import random
from contextlib import suppress
from datetime import timedelta

import pytest

from onerater.audit.run import audit
from onerater.changes.terms import TermsChange, change_terms
from onerater.errors import InvalidInputError, RefusedError
from onerater.explain.lines import explain_invoice
from onerater.repricing.agreements.deciding import (
    PriceAgreement,
    list_negotiated_prices,
    negotiate_price,
    withdraw_price,
)
from onerater.repricing.catalog.backdating import Backdating
from onerater.repricing.catalog.changing import backdate_price
from tests.books import plan

METERS = ("envelopes", "calls", "senders", "mailboxes", "domains", "gigabytes")
PLANS = ("team", "plus")
PRICES = (
    'model = "unit", price = "0.333", included = 2',
    'model = "package", size = 4, price = "2.5"',
    'model = "volume", tiers = [{up_to = 5, price = "2"}, {price = "0.5", flat = "1"}]',
)
KEYS = ({"included": 3}, {"price": "0.7"}, {"model": "unit", "price": "1.1"}, None)


class History:
    def __init__(self, books, seed):
        self.books, self.engine, self.random = books, books.engine, random.Random(seed)
        self.pick = self.random.choice

    def day(self):
        return (self.engine.now() + timedelta(days=self.random.randint(-45, 20))).isoformat()

    def catalog(self):
        self.books.catalog(*map(self.plan, PLANS))

    def plan(self, name):
        usage = {meter: self.pick(PRICES) for meter in self.random.sample(METERS, 5)}
        more = self.pick(["", "", 'on_plan_change = "reprice"'])
        return plan(name, self.pick(["10", "17"]), more=more, **usage)

    def use(self):
        for meter in METERS:
            value, name = self.random.randint(0, 9), self.pick("ab")
            self.books.use(value, self.day(), meter, subscription=name)

    def change(self):
        terms = self.pick([{"plan": self.pick(PLANS)}] * 3 + [{"seats": self.pick([1, 4])}])
        change_terms(self.engine, self.pick("ab"), TermsChange(**terms))

    def agree(self):
        usage = {"meter": self.pick(METERS), "usage_price": self.pick(KEYS)}
        what = self.pick([usage, usage, {"seat_price": self.pick(["3", "6", None])}])
        when = self.pick([{}, {}, {"first_period": "next"}, {"effective_from": self.day()}])
        negotiate_price(self.engine, "acme", PriceAgreement(plan=self.pick(PLANS), **what, **when))

    def withdraw(self):
        if prices := list_negotiated_prices(self.engine, "acme"):
            withdraw_price(self.engine, "acme", self.pick(prices).id)

    def backdate(self):
        request = Backdating(plan=self.pick(PLANS), meter=self.pick(METERS), since=self.day())
        backdate_price(self.engine, request)


@pytest.mark.parametrize("seed", range(2))
def test_the_audit_and_explain_agree_with_whatever_was_billed(books, seed):
    history = History(books, seed)
    history.catalog()
    books.subscribe("a", start="2026-03-20")
    books.subscribe("b", plan="plus")
    steps = [history.use, history.change, history.agree] * 3
    steps += [history.catalog, history.withdraw, history.backdate, books.sweep, books.sweep]
    for _ in range(50):
        books.move_to(books.engine.now() + timedelta(hours=history.random.randint(1, 120)))
        with suppress(RefusedError, InvalidInputError):
            history.pick(steps)()
    books.sweep(books.engine.now() + timedelta(days=31))
    assert books.sql("SELECT count(*) FROM measurements WHERE shares IS NOT NULL")[0].count
    assert audit(books.engine).violations == []
    for invoice in books.invoices():
        lines = explain_invoice(books.engine, invoice.number).lines
        assert [line.verdict for line in lines if line.agrees is False] == []
