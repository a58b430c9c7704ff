"""One simulated company: the product, its database, its Stripe account, and the model."""

import itertools
import json
import logging
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

import psycopg

from onerater.audit.derived_findings import refresh_findings
from onerater.billing.sweep import sweep
from onerater.core.engine import Engine
from onerater.core.settings import Settings
from onerater.early.thresholds import invoice_at_thresholds
from onerater.errors import InvalidInputError, NotFoundError, OneraterError, RefusedError
from onerater.moves.cards import use_collected_cards
from onerater.sandbox.simulator import Simulator
from onerater.sandbox.simulator.permissions import EXPANDED, RESOURCES
from onerater.stripe.client import session
from onerater.stripe.client.permissions import PERMISSIONS
from onerater.stripe_sync.events import EVENT_TYPES
from onerater.stripe_sync.reconcile import reconcile
from onerater.stripe_sync.upkeep import run_upkeep
from onerater.stripe_sync.webhooks import receive_webhook
from tests.books import Books
from tests.simulation import catalogs
from tests.simulation.controls import Controls
from tests.simulation.draws import Draws
from tests.simulation.faults import CRASH, CUT_OFF, PAUSE, STALL, Calm
from tests.simulation.model.company import Model
from tests.simulation.processes import Scheduler, reach

_ATTEMPTS_MAX = 2_000
_RECONCILIATIONS_IN_A_STORM = 5
_WEBHOOKS_AT_ONCE = 3

JOBS = {
    "sweep": partial(sweep, unattended=True),
    "upkeep": run_upkeep,
    "cards": use_collected_cards,
    "reconcile": reconcile,
    "thresholds": invoice_at_thresholds,
    "findings": refresh_findings,
}


class BrokenPromiseError(AssertionError):
    """A check has failed: the product is wrong, or the model is."""


@dataclass
class Record:
    """What a history did, kept whether or not it ends well."""

    trace: list = field(default_factory=list)
    faults: Counter = field(default_factory=Counter)
    features: Counter = field(default_factory=Counter)


class World:
    def __init__(self, url, sim, seed, api_version, record, currencies, has_terms, home):
        self.sim, self.random, self.record = sim, Random(f"steps {seed}"), record
        self.weather, self.may_stall, self.has_unanswered_write = Calm(), True, False
        self.scheduler = Scheduler(url, lambda ready: self.weather.choose(ready), self._on_point)
        settings = Settings(
            database_url=url,
            home=home,
            stripe_api_key=_key_as_the_manual_says(sim),
            stripe_api_base=sim.url,
            stripe_webhook_secrets=(sim.webhook_secret,),
            stripe_rate_limit=0,
        )
        self.engine = Engine(self.scheduler, SimpleNamespace(now=sim.now), settings)
        self.books = Books(self.engine)
        # Without terms, there are only plans with seats and usage.
        self.currencies, self.has_terms = currencies, has_terms
        self.draws, self.controls = Draws(self.scheduler.ask), Controls()
        self.model = Model(catalogs.random_plans(self.random, *currencies, has_terms))
        # By the subscription's name. A customer has the name of its first.
        self.accounts = {}
        self.unacknowledged_batches, self.transfers, self.payments = [], [], {}
        # With terms: by usage period, the cents that people have credited of its lines.
        self.credited_pools = Counter()
        self.names_metered_price = True
        # If set, everything is sold in it too, and our customers pay in the second currency.
        self.first_currency = None
        # Stripe's subscriptions that were begun and never paid for.
        self.abandoned = set()
        # What the last request returned.
        self.result = None
        self.unreconciled_changes = []
        self.serials = itertools.count(1)
        # Other work to run beside whatever a person does.
        self.background = lambda: None
        self._webhooks, self._in_delivery, self._status, self._errors = [], {}, None, []
        sim.add_endpoint(lambda body, signature: self._status, api_version, EVENT_TYPES)

    @property
    def now(self):
        return self.sim.now()

    def stripe_invoices(self, **which):
        """But for those of abandoned checkouts, which nobody is to pay."""
        return [each for each in self.sim.invoices(**which) if not self._is_abandoned(each)]

    def _is_abandoned(self, invoice):
        details = (invoice.get("parent") or {}).get("subscription_details") or invoice
        return details.get("subscription") in self.abandoned

    def say(self, text):
        self.record.trace.append(f"{self.now:%Y-%m-%d %H:%M:%S}  {text}")

    def did(self, feature, detail=""):
        self.record.features[feature] += 1
        self.say(f"{feature} {detail}".strip())

    def suffered(self, fault, detail=""):
        self.record.faults[fault] += 1
        self.say(f"    ! {fault} {detail}".rstrip())

    def start(self, name, operation, *arguments, actor="system"):
        engine = self.engine.acting_as(actor)
        return self.scheduler.start(name, partial(operation, engine, *arguments))

    def start_jobs(self, *names):
        for name in names:
            self.start(name, JOBS[name])

    def work(self, *jobs):
        for job in jobs:
            self.start_jobs(job)
            self.run()

    def run(self):
        """Until every process has ended or been killed."""
        self.scheduler.run_until_all_end(self._on_end)
        self.draws.at_rest()
        if self._errors:
            raise BrokenPromiseError(f"the product logged: {self._errors[0]}")
        if self.scheduler.ask(
            "SELECT 1 FROM pg_locks l JOIN pg_database d ON d.oid = l.database"
            " WHERE locktype = 'advisory' AND datname = current_database()"
        ):
            raise BrokenPromiseError("a claim or lock has outlived its work")

    def insist(self, operation, *arguments, logged_as=None, attempts=_ATTEMPTS_MAX):
        """Whether it was done. Nobody blindly repeats what is `logged_as` something: they look."""
        actor, name = f"request {next(self.serials)}", operation.__name__
        logged = "SELECT 1 FROM activity WHERE actor = %s AND action = %s"
        with patch.object(self, "may_stall", False):
            for attempt in range(attempts):
                process = self.start(name, operation, *arguments, actor=actor)
                if not attempt:
                    self.background()
                self.run()
                self.result = process.result
                if process.succeeded or (logged_as and self.books.sql(logged, [actor, logged_as])):
                    return True
                if isinstance(process.error, RefusedError | NotFoundError):
                    return False
                if isinstance(process.error, InvalidInputError):
                    raise BrokenPromiseError(f"{name} was not understood: {process.error}")
        assert attempts < _ATTEMPTS_MAX, f"{name} never succeeded"
        return False

    @contextmanager
    def alone(self):
        """For a change whose order against billing the model must know: it gets its own second."""
        self.sim.advance(timedelta(seconds=1))
        with patch.object(self, "background", lambda: None):
            yield
        self.sim.advance(timedelta(seconds=1))

    def reconcile_fully(self):
        """It makes so many calls that a storm may never let it finish, so the storm then abates."""

        def is_complete():
            return self.insist(reconcile, attempts=1) and not self.result.failures

        if not any(is_complete() for _ in range(_RECONCILIATIONS_IN_A_STORM)):
            with patch.object(self, "weather", Calm()):
                assert is_complete(), "reconcile fails in calm weather"
        self.unreconciled_changes.clear()

    def start_webhooks(self, *, shuffled=False):
        for delivery in self.sim.pending_deliveries():
            if delivery in self._webhooks or delivery in self._in_delivery.values():
                continue
            if fate := self.weather.fate_of_webhook():
                self.suffered(f"webhook {fate}", f"{delivery.type} {delivery.object_id}")
                if fate.startswith("dropped"):
                    self.sim.drop(delivery, acknowledged=fate == "dropped")
                if not fate.startswith("duplicated"):
                    continue
                self._webhooks.append(self.sim.duplicate(delivery, fate != "duplicated"))
            self._webhooks.append(delivery)
        if shuffled:
            in_order = list(self._webhooks)
            self.random.shuffle(self._webhooks)
            if in_order != self._webhooks:
                self.suffered("webhooks reordered")
        for _ in range(self.random.randint(1, _WEBHOOKS_AT_ONCE) if shuffled else 1):
            self._start_next_webhook()

    def _start_next_webhook(self):
        if self._webhooks:
            delivery = self._webhooks.pop(0)
            if self._in_delivery:
                self.suffered("webhooks concurrent")
            name = f"{delivery.type} {delivery.object_id}"
            self._in_delivery[self.start(name, self._receive, delivery.body)] = delivery

    def _receive(self, engine, body):
        return receive_webhook(engine, body, self.sim.sign(body)).status

    def pass_time(self, until):
        """Stripe's webhooks go out as they fall due, to within a quarter of an hour."""
        while True:
            self.start_webhooks()
            self.run()
            if self.now >= until and not self.sim.pending_deliveries():
                return
            while self.now < until and not self.sim.pending_deliveries():
                self.sim.advance_to(min(until, self.now + timedelta(minutes=15)))

    def _on_end(self, process):
        error = process.error
        is_lost = isinstance(error, psycopg.Error) and process.is_cut_off
        if error and not (is_lost or isinstance(error, OneraterError)):
            raise BrokenPromiseError(f"{process.name} raised {error!r}") from error
        outcome = process.result if isinstance(process.result, int) else "ok"
        if not process.is_killed:
            self.say(f"    {process.name}: {str(error or outcome).splitlines()[0]}")
        if delivery := self._in_delivery.pop(process, None):
            self._status = process.result or 0
            self.sim.deliver(delivery)
            if self._status == 200:
                self._check_is_durable(delivery)
            self._start_next_webhook()

    def _check_is_durable(self, delivery):
        if delivery.type in ("invoice.created", "invoice.finalized", "invoice.paid"):
            stored = "SELECT 1 FROM onerater.stripe_invoices WHERE id = %s"
            invoice = json.loads(delivery.body)["data"]["object"]
            # A purchase's draft bills nobody, and the purchase is finished without any webhook.
            if invoice["status"] == "draft" and "onerater_grant" in invoice["metadata"]:
                return
            if not (self.scheduler.ask(stored, delivery.object_id) or self._is_abandoned(invoice)):
                raise BrokenPromiseError(f"{delivery.type} was acknowledged and not stored")

    def _on_point(self, process, point):
        if self.has_terms and point.kind == "after commit":
            self.draws.after_commit()
        fate, where = self.weather.at(process, point), f"({point.detail}) in {process.name}"
        if fate == CRASH:
            self.suffered(f"crash {point.kind}", where)
            self.has_unanswered_write |= point.kind == "after call" and "POST" in point.detail
            process.kill()
        elif fate == CUT_OFF and not process.is_cut_off:
            self.suffered(CUT_OFF, f"{point.kind} {where}")
            process.cut_off()
        elif fate == STALL and self.may_stall:
            self.suffered("process stalled for an hour", f"{point.kind} {where}")
            self.sim.advance(timedelta(seconds=3700))
            self.start_webhooks()
            process.pause()
        elif fate == PAUSE:
            process.pause()

    def call_stripe(self, call, settings, method, path, parameters):
        request = f"{method.upper()} {path}"
        reach("before call", request)
        if fault := self.weather.fault_for(method, path):
            self.sim.fail_next(fault)
            name = {"server_error": "500", "drop": "time-out"}.get(fault.reply)
            self.suffered(
                f"Stripe {name}, effect {fault.effect}" if name else "Stripe 429", request
            )
            self.has_unanswered_write |= bool(name) and method != "get"
        try:
            reply = call(settings, method, path, parameters)
        except OneraterError:
            reach("after call", request)
            raise
        reach("after call", request)
        return reply

    def note_log(self, entry):
        """The product logs the bugs that it survives; only a lost connection excuses one."""
        error = entry.exc_info and entry.exc_info[1]
        is_cut_off = any(process.is_cut_off for process in self.scheduler.running)
        if not (is_cut_off and isinstance(error, psycopg.OperationalError)):
            self._errors.append(logging.Formatter().format(entry))


def _key_as_the_manual_says(sim):
    needed = sorted(PERMISSIONS, key=lambda permission: permission.is_write)
    access = {RESOURCES[p.path.split("/")[2]]: "write" if p.is_write else "read" for p in needed}
    access |= {EXPANDED[p.expand.split(".")[-1]]: "read" for p in needed if p.expand}
    return sim.restricted_key("none", **access)


@contextmanager
def open_world(
    url, seed, start, quirks, api_version, record, currencies=("EUR", "EUR"), has_terms=False
):
    with ExitStack() as stack:
        sim = stack.enter_context(Simulator(start, seed, quirks=quirks, manual_webhooks=True))
        home = Path(stack.enter_context(TemporaryDirectory()))
        world = World(url, sim, seed, api_version, record, currencies, has_terms, home)
        handler, logger = logging.Handler(logging.ERROR), logging.getLogger("onerater")
        handler.emit = world.note_log
        stack.enter_context(patch.multiple(logger, handlers=[handler], propagate=False))
        stack.enter_context(patch.object(session, "call", partial(world.call_stripe, session.call)))
        stack.callback(world.scheduler.close)
        yield world
