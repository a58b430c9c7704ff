"""Stripe's own money: fees, conversions, payouts and the statements that show them."""

from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from random import Random

from onerater.bank.importing import import_statement
from onerater.bank.matching import Match, match_entry, undo_entry
from onerater.sandbox.simulator import Refusal
from tests.bank.readers.files import camt, statement
from tests.receivables import desk
from tests.simulation.billed import listed
from tests.simulation.catalogs import cents_of, money
from tests.simulation.world import BrokenPromiseError

_RATES = {"usd": "0.93", "jpy": "0.61"}


def _bank_fee(payout, what, cents):
    """The bank keeps 1% of about one payout in four."""
    return cents // 100 if what == "paid" and cents > 0 and payout[-1] in "0123" else 0


class Treasury:
    """It draws its own random numbers, so it takes no other step's turn."""

    def __init__(self, world, seed):
        self.world, self.sim, self.random = world, world.sim, Random(f"payouts {seed}")
        # What the bank has booked, by payout and sign: the day, cents and currency.
        self.booked = {}
        if self.random.random() < 0.5:
            for currency, rate in _RATES.items():
                self.sim.convert(currency, rate)

    def take_a_step(self):
        steps = {
            self._pay_out: 5,
            self._receive_statement: 3,
            self._fail_or_reverse: 1,
            self._charge_or_bill: 2,
            self._undo_and_match: 1,
            lambda: None: 8,
        }
        self.random.choices(list(steps), list(steps.values()))[0]()

    def check(self):
        """The journal has Stripe's balance and fees, and in transit just what has not arrived."""
        self._receive_statement()
        self.world.reconcile_fully()
        expected = Counter()
        for each in listed(self.world, "/v1/balance_transactions"):
            currency, category = each["currency"].upper(), each["reporting_category"]
            expected["stripe_balance", currency] += each["net"]
            expected["stripe_fees", currency] += each["fee"] - each["amount"] * (category == "fee")
            expected["money_in_transit", currency] -= each["amount"] * ("payout" in category)
        for _, cents, currency in self.booked.values():
            expected["money_in_transit", currency] -= cents
        for account, currency, amount in self.world.books.sql(
            "SELECT account, currency, sum(amount) AS amount FROM journal_postings WHERE account IN"
            " ('stripe_balance', 'stripe_fees', 'money_in_transit', 'stripe_clearing')"
            " GROUP BY 1, 2"
        ):
            expected[account, currency] -= cents_of(amount, currency)
        if differences := {key: cents for key, cents in expected.items() if cents}:
            raise BrokenPromiseError(f"the journal lacks these cents: {differences}")

    def _pay_out(self):
        available = self.sim.request("GET", "/v1/balance")["available"]
        for part in (part for part in available if part["amount"]):
            self.sim.pay_out(currency=part["currency"])
            self.world.did("payout", f"{part['amount']} {part['currency']}")

    def _fail_or_reverse(self):
        self._book()
        for payout in islice(listed(self.world, "/v1/payouts", status="paid"), 1):
            if self.world.now.timestamp() - payout["arrival_date"] > 7 * 86400:
                return
            with suppress(Refusal):
                if self.random.random() < 0.5:
                    self.sim.request("POST", f"/v1/payouts/{payout['id']}/reverse")
                    self.world.did("payout reversed")
                else:
                    self.sim.fail_payout(payout["id"])
                    returned = (
                        self.world.now.date(),
                        -payout["amount"],
                        payout["currency"].upper(),
                    )
                    self.booked[payout["id"], "returned"] = returned
                    self.world.did("payout returned")

    def _charge_or_bill(self):
        if self.random.random() < 0.5:
            self.sim.charge(self.random.randint(100, 9000))
        else:
            self.sim.bill_fee(self.random.randint(1, 300))
        self.world.did("balance moved without an invoice")

    def _book(self):
        for payout in listed(self.world, "/v1/payouts", status="paid"):
            day = datetime.fromtimestamp(payout["arrival_date"], UTC).date()
            self.booked[payout["id"], "paid"] = (day, payout["amount"], payout["currency"].upper())

    def _receive_statement(self):
        self._book()
        bookings = {}
        for (payout, what), (day, cents, currency) in self.booked.items():
            cents -= _bank_fee(payout, what, cents)
            booking = desk.transfer(
                *(money(abs(cents), currency), "STRIPE", "Stripe Payments Europe", str(day)),
                direction="CRDT" if cents > 0 else "DBIT",
                reference=f"{payout[-12:]} {what}",
                more="<RvslInd>true</RvslInd>" * (what == "returned"),
            )
            bookings.setdefault(currency, []).append(booking.replace('"EUR"', f'"{currency}"'))
        if bookings:
            statements = (statement(*each, account=f"P{code}") for code, each in bookings.items())
            assert self.world.insist(import_statement, camt(*statements))
            self.world.did("payouts on a statement", f"{self.world.result.matched} matched")
            self._match_those_less_a_fee()

    def _match_those_less_a_fee(self):
        waiting = "SELECT bank_reference, id FROM bank_entries WHERE state = 'unmatched'"
        entries = dict(self.world.books.sql(waiting))
        for (payout, what), (_, cents, _) in self.booked.items():
            if _bank_fee(payout, what, cents) and (entry := entries.get(f"{payout[-12:]} {what}")):
                self.world.reconcile_fully()
                self._match(entry, payout)
                self.world.did("payout matched less a fee", f"entry {entry}")

    def _match(self, entry, payout):
        match = Match(payout=payout, bank_fees=True)
        self.world.insist(match_entry, entry, match, logged_as="entry matched")

    def _undo_and_match(self):
        matched = "SELECT id, payout FROM bank_entries WHERE payout IS NOT NULL ORDER BY id"
        for entry, payout in self.world.books.sql(matched)[-1:]:
            assert self.world.insist(undo_entry, entry, logged_as="entry undone")
            self._match(entry, payout)
            self.world.did("payout matched by hand", f"entry {entry}")
