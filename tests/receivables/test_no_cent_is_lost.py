"""Whatever is done, in any order, the books agree with a plain count of the money."""

import itertools
from contextlib import ExitStack, suppress
from datetime import timedelta
from decimal import Decimal

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from onerater.audit.run import audit
from onerater.bank.matching import Match, match_entry, undo_entry
from onerater.core.clock import ManualClock
from onerater.core.engine import Engine
from onerater.core.settings import Settings
from onerater.errors import RefusedError
from onerater.receivables import adjustments, payments
from onerater.receivables.allocating import Allocation
from onerater.reports.ageing import ageing
from onerater.reports.report import AsOf, Between
from onerater.reports.roll_forward import roll_forward
from tests.books import Books, at
from tests.receivables import desk

pytestmark = pytest.mark.slow

AMOUNTS = st.sampled_from(["0.01", "3.33", "10.03", "11.94", "50"]).map(Decimal)
CUSTOMERS = st.sampled_from(["acme", "bolt"])
PICKS = st.integers(0, 30)


class Receivables(RuleBasedStateMachine):
    def __init__(self, create_database):
        super().__init__()
        self.closing = ExitStack()
        url = self.closing.enter_context(create_database())
        self.engine = Engine.open(Settings(database_url=url), ManualClock(at("2026-04-01")))
        self.closing.callback(self.engine.close)
        self.books = Books(self.engine)
        self.books.catalog(tax="19")
        self.numbers, self.billed, self.serials = [], Decimal(0), itertools.count(1)
        # Money that has moved and not been taken back, by payment recorded by hand.
        self.by_hand = {}

    def teardown(self):
        self.closing.close()

    def number(self, pick):
        return self.numbers[pick % len(self.numbers)]

    @initialize()
    def start(self):
        self.invoice(Decimal("10.03"), "acme")

    @rule(price=AMOUNTS, customer=CUSTOMERS)
    def invoice(self, price, customer):
        self.books.move_to(self.engine.now() + timedelta(days=1))
        issued = desk.invoice(self.books, price, customer=customer)
        self.numbers.append(issued.number)
        self.billed += Decimal(issued.total)

    @rule(pick=PICKS, amount=st.none() | AMOUNTS)
    def credit(self, pick, amount):
        with suppress(RefusedError):
            note = desk.credit_note(self.books, self.number(pick), amount=amount)
            self.billed += Decimal(note.total)

    @rule(picks=st.lists(PICKS, min_size=1, max_size=2), amount=AMOUNTS)
    def pay(self, picks, amount):
        with suppress(RefusedError):
            self.by_hand[desk.pay(self.books, amount, *map(self.number, picks)).id] = amount

    @rule(pick=PICKS, amount=st.none() | AMOUNTS)
    def write_off_or_apply_credit(self, pick, amount):
        with suppress(RefusedError):
            adjustments.apply_credit(self.engine, self.number(pick), adjustments.CreditToApply())
        with suppress(RefusedError):
            adjustments.write_off(
                self.engine, self.number(pick), adjustments.WriteOff(amount=amount)
            )

    @rule(pick=PICKS)
    def undo_write_off(self, pick):
        with suppress(RefusedError):
            adjustments.undo_write_off(self.engine, self.number(pick))

    @rule(amount=AMOUNTS)
    def refund(self, amount):
        with suppress(RefusedError):
            request = payments.NewRefund(customer="acme", amount=amount)
            self.by_hand[payments.record_refund(self.engine, request).id] = -amount

    @rule(pick=PICKS, moved_to=st.none() | PICKS)
    def undo_or_move(self, pick, moved_to):
        for payment in list(self.by_hand)[pick % (len(self.by_hand) or 1) :][:1]:
            with suppress(RefusedError):
                if moved_to is None:
                    payments.undo_payment(self.engine, payment, payments.PaymentUndo())
                    del self.by_hand[payment]
                else:
                    allocation = Allocation(invoices=[self.number(moved_to)])
                    payments.reallocate_payment(self.engine, payment, allocation)

    @rule(pick=PICKS, amount=AMOUNTS, is_reversed=st.booleans())
    def receive(self, pick, amount, is_reversed):
        text, day = f"{self.number(pick)} no {next(self.serials)}", str(self.engine.now().date())
        bookings = [desk.transfer(amount, text, day=day), desk.reversal(amount, text, day)]
        desk.receive(self.books, *bookings[: 1 + is_reversed])

    @rule(pick=PICKS)
    def undo_or_match_entry(self, pick):
        entries = desk.entries(self.books)
        for entry in entries[pick % (len(entries) or 1) :][:1]:
            with suppress(RefusedError):
                if entry.state == "unmatched":
                    match_entry(self.engine, entry.id, Match(customer="acme"))
                else:
                    undo_entry(self.engine, entry.id)

    @invariant()
    def what_is_owed_is_what_was_billed_less_what_was_received_or_given_up(self):
        [row] = self.books.sql(
            """
            SELECT (SELECT sum(amount_due) FROM invoices)
                     - (SELECT coalesce(sum(balance), 0) FROM customer_credits) AS owed,
                   (SELECT coalesce(sum(amount), 0) FROM bank_entries
                    WHERE state IN ('matched', 'returned')) AS bank,
                   (SELECT coalesce(-sum(amount), 0) FROM ledger_entries
                    WHERE kind = 'write_off') AS given_up,
                   EXISTS (SELECT FROM ledger_entries WHERE invoice IS NOT NULL
                           GROUP BY invoice, kind HAVING sum(amount) > 0) AS is_undone_too_far
            """
        )
        assert row.owed == self.billed - sum(self.by_hand.values()) - row.bank - row.given_up
        assert not row.is_undone_too_far
        self.owed = row.owed

    @rule(days_ago=st.integers(0, 3))
    def close_the_books(self, days_ago):
        day = self.engine.now().date() - timedelta(days=days_ago)
        rolled = roll_forward(self.engine, Between(last_day=day)).totals
        aged = ageing(self.engine, AsOf(as_of=day)).totals
        closing = sum(Decimal(row.closing) for row in rolled)
        assert closing == sum(Decimal(row.total) for row in aged)
        assert days_ago or closing == self.owed
        assert days_ago or audit(self.engine).violations == []


def test_payments_credits_and_undo_never_create_or_lose_a_cent(create_database):
    run_state_machine_as_test(
        lambda: Receivables(create_database),
        settings=settings(max_examples=12, stateful_step_count=50),
    )
