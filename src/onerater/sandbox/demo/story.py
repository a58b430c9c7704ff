"""What happens in the three months. Each note is worded from what the engine answered."""

from collections import deque
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from importlib.resources import files

from dateutil.relativedelta import relativedelta
from pydantic import BaseModel

from onerater.bank.importing import import_statement
from onerater.billing.sweep import sweep
from onerater.catalog.days import today
from onerater.catalog.reader import read_catalog
from onerater.changes.contracts.applying import apply_contract
from onerater.changes.creation import NewSubscription, create_subscription
from onerater.changes.terms import TermsChange, change_terms
from onerater.closing.closing import close_books
from onerater.closing.views import CloseRequest
from onerater.core.db.rows import fetch_value
from onerater.core.engine import Engine
from onerater.findings.wording import counted
from onerater.invoices.store.invoices import InvoiceFilter
from onerater.invoices.views import all_invoices
from onerater.moves.cards import start_card_collection, use_collected_cards
from onerater.moves.requests import CardCollection
from onerater.prepaid.granting import NewGrant, grant_credit
from onerater.rating.fees import fee_for
from onerater.repricing.catalog.versions import apply_catalog
from onerater.sandbox.demo.company import ACCOUNTS, BY_ID, Account, Reading, daily_readings
from onerater.sandbox.demo.crash import Process, crash_in_hand_over
from onerater.sandbox.demo.statements import Transfer, write_statement
from onerater.sandbox.simulator import Delivery, Simulator
from onerater.stripe_sync.reconcile import reconcile
from onerater.stripe_sync.upkeep import run_upkeep
from onerater.stripe_sync.webhooks import CARD_COLLECTED, receive_webhook
from onerater.subscriptions.contract_file import read_contract
from onerater.subscriptions.customers import create_customer
from onerater.usage.ingest import record_events

MONTHS = 3
DAYS_AFTER_LAST_RENEWAL = 18

CRASHED, LATE, GROWING = BY_ID["alder"], BY_ID["hazel"], BY_ID["juniper"]
MOVING, CARELESS, SLOW = BY_ID["larch"], BY_ID["maple"], BY_ID["oak"]

_SETTLED = timedelta(hours=3)
_NO_ANSWER = 0
_GIFT = Decimal(1000)


class Happening(BaseModel):
    at: datetime
    text: str


def start_for(end: datetime) -> datetime:
    midnight = end.replace(hour=0, minute=0, second=0, microsecond=0)
    return midnight - timedelta(days=DAYS_AFTER_LAST_RENEWAL) - relativedelta(months=MONTHS)


class Story:
    def __init__(self, engine: Engine, simulator: Simulator, victim: Process, end: datetime):
        self.engine, self.simulator, self.start, self.end = engine, simulator, engine.now(), end
        self.happenings: list[Happening] = []
        self.sent: list[Reading] = []
        self.crashed_invoice = ""
        self._victim, self._to_send = victim, deque(daily_readings(self.start, end))
        self._catalog = read_catalog(files(__package__).joinpath("catalog.toml").read_bytes())
        self._receive: Callable[[bytes, str], int] = self._receive_here
        self._bank_balance = Decimal("25000.00")
        self._tax_rate = simulator.request(
            "POST", "/v1/tax_rates", display_name="VAT", percentage=19, inclusive=False
        )["id"]
        simulator.add_endpoint(lambda body, signature: self._receive(body, signature))

    def month(self, number: int, day: int = 0) -> datetime:
        return self.start + relativedelta(months=number, days=day)

    def scenes(self) -> list[tuple[datetime, Callable[[], object]]]:
        """Returns the times at which something happens, and what."""
        return [
            (self.month(0), self._open_for_business),
            (self.month(0, 9), self._read_statement),
            (self.month(1), self._renew_with_duplicates),
            (self.month(1, 4), self._report_late_usage),
            (self.month(1, 9), self._read_statement),
            (self.month(1, 14), self._add_seats),
            (self.month(1, 20), self._close_a_month),
            (self.month(2), self._renew_with_a_crash),
            (self.month(2, 9), self._read_statement),
            (self.month(2, 16), self._move_to_card),
            (self.month(3), self._work),
            (self.month(3, 9), self._read_untidy_statement),
            (self.month(3, 16), self._report_usage_of_a_stranger),
            (self.end, self._work),
        ]

    def play(self, time: datetime, scene: Callable[[], object]) -> None:
        """Plays a scene at `time`.

        Webhooks that fall due at `time` wait for the scene, which may tamper with them.
        """
        simulator, due = self.simulator, list[Reading]()
        simulator.advance_to(time - timedelta(seconds=1))
        while self._to_send and self._to_send[0].time < time:
            due.append(self._to_send.popleft())
        self._send(due)
        simulator.manual_webhooks = True
        simulator.advance_to(time)
        simulator.manual_webhooks = False
        scene()
        simulator.advance_to(min(time + _SETTLED, self.end))
        self._work()

    def next_statement(self) -> bytes:
        """Returns a statement that would pay the invoice that is overdue."""
        return self._statement(self._transfers_owed([SLOW]))

    def _open_for_business(self) -> None:
        engine, simulator = self.engine, self.simulator
        apply_catalog(engine, self._catalog)
        for plan in self._catalog.plans.values():
            cents, product = int(fee_for(plan.seat_price, 1) * 100), {"name": plan.name}
            simulator.create_price(cents, id=plan.stripe_prices[0], product_data=product)
        for account in ACCOUNTS:
            create_customer(engine, account.customer)
            self._subscribe(account)
        cards = sum(account.pays_by == "card" for account in ACCOUNTS)
        self._note(
            f"{len(ACCOUNTS)} companies sign up: {cards} by card through Stripe, "
            f"{len(ACCOUNTS) - cards} by bank transfer."
        )
        self._note(
            f"{LATE.name} has a contract, with an add-on, a discount, a minimum "
            f"and {_GIFT:,} EUR of prepaid credit."
        )

    def _subscribe(self, account: Account) -> None:
        if account == LATE:
            self._sign_contract()
            return
        if account.pays_by == "transfer":
            request = NewSubscription(
                id=account.subscription, customer=account.id, plan=account.plan, seats=account.seats
            )
            create_subscription(self.engine, request)
            return
        self.simulator.subscribe(
            self.simulator.create_customer(name=account.name, email=account.customer.email),
            self._catalog.plans[account.plan].stripe_prices[0],
            account.seats,
            default_tax_rates=[self._tax_rate],
            metadata={
                "onerater_subscription": account.subscription,
                "onerater_customer": account.id,
            },
        )

    def _sign_contract(self) -> None:
        text = files(__package__).joinpath("contract.toml").read_text()
        apply_contract(
            self.engine, read_contract(text.replace("TODAY", self.start.isoformat()).encode())
        )
        grant_credit(self.engine, NewGrant(customer=LATE.id, amount=_GIFT, currency="EUR"))

    def _renew_with_duplicates(self) -> None:
        deliveries = self.simulator.pending_deliveries()
        for delivery in deliveries:
            self.simulator.duplicate(delivery)
            self.simulator.duplicate(delivery, new_event_id=True)
        for delivery in reversed(self.simulator.pending_deliveries()):
            self.simulator.deliver(delivery)
        self._note(f"Stripe sends {len(deliveries)} webhooks three times each, in reverse order.")

    def _report_late_usage(self) -> None:
        time = self.month(1, -2) + timedelta(hours=20)
        late = [Reading(account.id, "envelopes", time, 2400) for account in (CRASHED, LATE)]
        self._send(late)
        again = record_events(self.engine, [reading.event for reading in self.sent[-500:]])
        self._note(
            f"{sum(reading.value for reading in late):,} envelopes from the month just billed "
            f"turn up late, with {again.duplicate} events that we already have."
        )

    def _report_usage_of_a_stranger(self) -> None:
        reading = Reading("willow", "envelopes", self.engine.now(), 340)
        parked = record_events(self.engine, [reading.event]).parked
        self._note(f"{counted(parked, 'event')} of a customer we do not know yet is parked.")

    def _add_seats(self) -> None:
        change_terms(self.engine, GROWING.subscription, TermsChange(seats=GROWING.seats + 10))
        self._note(f"{GROWING.name} adds 10 seats in mid month.")

    def _close_a_month(self) -> None:
        reconcile(self.engine)
        through = today(self.engine).replace(day=1) - timedelta(days=1)
        close_books(self.engine.acting_as("user:demo"), CloseRequest(through=through))
        self._note(f"The audit passes, and the books are closed through {through}.")

    def _renew_with_a_crash(self) -> None:
        simulator = self.simulator
        delivery = next(filter(self._is_draft_to_crash_on, simulator.pending_deliveries()))
        self.crashed_invoice = draft = delivery.object_id

        def usage_lines() -> int:
            lines = simulator.invoice(draft)["lines"]["data"]
            return sum("onerater_measurement" in line["metadata"] for line in lines)

        def crash(body: bytes, signature: str) -> int:
            crash_in_hand_over(
                self._victim, self.engine, simulator, (body, signature), lambda: usage_lines() > 0
            )
            return _NO_ANSWER

        self._receive = crash
        simulator.deliver(delivery)
        self._receive = self._receive_here
        with self.engine.db.connection() as connection:
            recorded = fetch_value(
                connection,
                int,
                "SELECT count(stripe_item_id) FROM measurements"
                " WHERE subscription = %s AND invoiced_on IS NULL",
                [CRASHED.subscription],
            )
        self._note(
            f"kill -9 in mid hand-over: Stripe has stored {usage_lines()} usage lines for "
            f"{CRASHED.name}, and we have recorded {recorded}. Stripe sends the webhook again."
        )

    def _is_draft_to_crash_on(self, delivery: Delivery) -> bool:
        return (
            delivery.type == "invoice.created"
            and self.simulator.invoice(delivery.object_id)["customer_name"] == CRASHED.name
        )

    def _move_to_card(self) -> None:
        request = CardCollection(tax_rates=[self._tax_rate])
        move = start_card_collection(self.engine, MOVING.subscription, request)
        complete_checkouts(self.simulator)
        self._note(
            f"{MOVING.name} gives a card. Stripe takes over on "
            f"{move.takes_effect_at.day} {move.takes_effect_at:%B}, where our billing ends."
        )

    def _read_statement(self) -> None:
        import_statement(self.engine, self._statement(self._transfers_owed(ACCOUNTS)))

    def _read_untidy_statement(self) -> None:
        transfers = [
            transfer._replace(text="Mail hosting") if transfer.payer == CARELESS else transfer
            for transfer in self._transfers_owed([a for a in ACCOUNTS if a != SLOW])
        ]
        result = import_statement(self.engine, self._statement(transfers))
        self._note(
            f"A camt.053 statement pays {counted(result.matched, 'invoice')}; "
            f"{counted(result.unmatched, 'transfer')} without a reference waits for a person."
        )

    def _transfers_owed(self, payers: Sequence[Account]) -> list[Transfer]:
        """Pays what these customers owe. Some quote the reference, some their own spelling."""
        unpaid = all_invoices(self.engine, InvoiceFilter(issuer="onerater", status="open"))
        return [
            Transfer(
                BY_ID[invoice.customer],
                Decimal(invoice.amount_due),
                f"Rechnung {invoice.number.replace('-', ' ')}" if n % 2 else str(invoice.reference),
            )
            for n, invoice in enumerate(unpaid)
            if BY_ID[invoice.customer] in payers
        ]

    def _statement(self, transfers: Sequence[Transfer]) -> bytes:
        opening, account = self._bank_balance, str(self._catalog.seller.iban)
        self._bank_balance += sum(transfer.amount for transfer in transfers)
        return write_statement(account, today(self.engine), opening, transfers)

    def _send(self, readings: Sequence[Reading]) -> None:
        record_events(self.engine, [reading.event for reading in readings])
        self.sent += readings

    def _work(self) -> None:
        """Runs the worker's jobs that bill."""
        self.simulator.deliver_all()
        worker = self.engine.acting_as("worker")
        sweep(worker)
        run_upkeep(worker)

    def _receive_here(self, body: bytes, signature: str) -> int:
        engine = self.engine.acting_as("stripe")
        reply = receive_webhook(engine, body, signature)
        if reply.detail == CARD_COLLECTED:
            use_collected_cards(engine)
        return reply.status

    def _note(self, text: str) -> None:
        self.happenings.append(Happening(at=self.engine.now(), text=text))


def complete_checkouts(simulator: Simulator, age: timedelta = timedelta(0)) -> None:
    """Plays the customer on the payment pages, which the simulator does not serve."""
    created = {"lte": int((simulator.now() - age).timestamp())}
    sessions = simulator.request("GET", "/v1/checkout/sessions", status="open", created=created)
    for session in sessions["data"]:
        simulator.complete_checkout(session["id"])
