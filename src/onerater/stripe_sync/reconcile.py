"""Catching up with Stripe from its lists, as if no webhook had ever been lost."""

import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta

from pydantic import BaseModel, Field

from onerater.catalog.pricebook import load_price_book
from onerater.core.db.bulk import as_json, text_array
from onerater.core.db.failures import first_line
from onerater.core.db.locks import LockFamily
from onerater.core.engine import Engine
from onerater.core.isolation import work_around_failures
from onerater.errors import InvalidInputError
from onerater.stripe.client.gateway import (
    Json,
    NotPermittedError,
    StripeRefusedError,
    is_configured,
)
from onerater.stripe.client.session import Session, open_session
from onerater.stripe.findings.invoices import UNUSABLE
from onerater.stripe.findings.refresh import report_unusable, review
from onerater.stripe.invoices.credits import apply_credit_note, apply_refund, mirror_balance
from onerater.stripe.invoices.disputes import DISPUTE_EVENTS, apply_dispute
from onerater.stripe.invoices.following import apply_invoice, is_news
from onerater.stripe.payloads.fields import dig, to_seconds
from onerater.stripe.payloads.invoices import read_invoice
from onerater.stripe.payloads.subscriptions import StripeSubscription, read_subscription
from onerater.stripe.store.stripe_subscriptions import note_connection, snapshot_of
from onerater.stripe.subscriptions.following import (
    apply_subscription,
    is_of_interest,
    note_sightings,
    refresh_subscription,
)
from onerater.stripe.subscriptions.sightings import invoice_sightings
from onerater.stripe_sync.attempts import Attempts
from onerater.stripe_sync.events import SUBSCRIPTION_EVENTS, read_event, sight_subscription
from onerater.stripe_sync.spool import open_spool
from onerater.stripe_sync.upkeep import do_what_is_owed

# Covers the difference between Stripe's clock and ours, and its lists lagging.
_OVERLAP = timedelta(hours=1)
_EVENTS_KEPT = timedelta(days=29)
_WEBHOOKS_KEPT = timedelta(days=90)

# Changes to objects that may have been created long before.
_LATER_CHANGES = [
    *(f"invoice.{verb}" for verb in ("finalized", "paid", "voided", "marked_uncollectible")),
    *("credit_note.voided", "refund.updated", "refund.failed"),
    *DISPUTE_EVENTS,
]

_APPLY = {"credit_note": apply_credit_note, "refund": apply_refund, "dispute": apply_dispute}
_DETAILS = ("id", "name", "email", "address", "metadata")

_log = logging.getLogger(__name__)


class ReconcileResult(BaseModel):
    is_configured: bool = Field(default=True, description="False without a Stripe key.")
    subscriptions: int = Field(default=0, description="Taken on or brought up to date.")
    invoices: int = Field(default=0, description="Recorded, or changed in state.")
    credits: int = Field(default=0, description="Credit notes, refunds, disputes and balances.")
    work_done: int = Field(default=0, description="Hand-overs, closings and moves that were owed.")
    stripe_calls: int = 0
    failures: dict[str, str] = Field(default={}, description="Tried again by the next run.")

    @property
    def changes(self) -> int:
        return self.subscriptions + self.invoices + self.credits + self.work_done


def reconcile(engine: Engine, *, full: bool = False) -> ReconcileResult:
    """Reads what has changed since the last complete run or, if `full`, everything."""
    if not is_configured(engine.settings):
        return ReconcileResult(is_configured=False)
    with (
        open_session(engine) as session,
        session.lock(LockFamily.STRIPE_EVENT, "reconciliation", wait=True, by_key=False),
    ):
        return _Reconciliation(session, full).run()


class _Reconciliation:
    def __init__(self, session: Session, full: bool) -> None:
        self.session, self.connection = session, session.connection
        self.attempts, self.began_at = Attempts(session), session.now()
        note_connection(self.connection, self.began_at)
        [(connected_at, last)] = self.connection.execute(
            "SELECT connected_at, reconciled_at FROM stripe_progress"
        )
        self.since: datetime = (connected_at if full or last is None else last) - _OVERLAP
        self.have_events_expired = self.since < self.began_at - _EVENTS_KEPT
        self.is_full = full or last is None or self.have_events_expired
        # A large account's customers would not all fit in memory: of most, only this is kept.
        self.balances: dict[str, tuple[int | None, str]] = {}
        # The customer of each object that has failed, where that is known.
        self.customers_in_doubt: dict[str, str] = {}
        # Every run lists all subscriptions, so these need no later run to look as far back.
        self.unreadable_subscriptions: set[str] = set()

    def run(self) -> ReconcileResult:
        """The past comes first, because a closed period is final; new usage goes out last."""
        result = ReconcileResult()
        self._read_history()
        result.subscriptions = self._catch_up_subscriptions()
        self._counted()
        unlisted = self.connection.execute(
            "SELECT id, period_start, invoices_seen_through FROM stripe_subscriptions WHERE"
            " role = 'holder'"
            " AND (invoices_seen_through < period_start OR invoices_listed_at IS NULL)"
        ).fetchall()
        # A subscription that we have just taken on may have older invoices that concern us.
        earliest = min([self.since, *(row.invoices_seen_through for row in unlisted)])
        self._catch_up_invoices(earliest)
        result.invoices = self._counted()
        self._catch_up_credits(earliest)
        # Otherwise a failure may concern any customer, or a whole list.
        if self.attempts.failures.keys() <= self.customers_in_doubt.keys():
            self._mirror_balances()
            self._clear_what_is_mended()
        result.credits = self._counted()
        if self.attempts.failures.keys() <= self.unreadable_subscriptions:
            failures = self.attempts.failures
            self._note_complete([row._asdict() for row in unlisted if row.id not in failures])
        self._bring_retries_forward()
        do_what_is_owed(self.attempts, timedelta(0))
        result.work_done = self._counted()
        names = self.connection.execute("SELECT subscription FROM stripe_subscriptions")
        review(self.connection, self.session.now(), (row.subscription for row in names))
        result.stripe_calls, result.failures = self.session.calls, self.attempts.failures
        return result

    def _counted(self) -> int:
        changes, self.session.changes = self.session.changes, 0
        return changes

    @contextmanager
    def _attempt(self, stripe_id: str, customer: object) -> Iterator[None]:
        with self.attempts.on(stripe_id):
            yield
        customer = dig(customer, "id") or customer
        if stripe_id in self.attempts.failures and isinstance(customer, str):
            self.customers_in_doubt[stripe_id] = customer

    def _since(self, since: datetime, path: str, **parameters: object) -> Iterator[list[Json]]:
        return self._if_offered(path, created={"gte": to_seconds(since)}, **parameters)

    def _recent_events(self, types: Sequence[str]) -> Iterator[list[Json]]:
        return self._since(self.since, "/v1/events", types=types)

    def _if_offered(self, path: str, **parameters: object) -> Iterator[list[Json]]:
        """Usage can be billed without this list, so the run goes on if it is not to be had."""
        try:
            yield from self.session.pages(path, **parameters)
            return
        except NotPermittedError as error:
            self.attempts.failures[path] = str(error)
            report_unusable(self.connection, self.session.now(), path, str(error))
        except StripeRefusedError as error:
            if error.status != 404:
                raise
            _log.warning("Going on without %s: %s", path, error)
        if path == "/v1/events":
            self.have_events_expired = self.is_full = True

    def _read_history(self) -> None:
        session, book = self.session, load_price_book(self.connection)
        for payload in _oldest_first(self._recent_events(SUBSCRIPTION_EVENTS)):
            with self._attempt(payload["id"], dig(payload, "data", "object", "customer")):
                sight_subscription(session, read_event(payload))
        if not self.have_events_expired:
            return
        for payload in _oldest_first(
            session.pages("/v1/invoices", created={"gte": to_seconds(self.since)})
        ):
            with self._attempt(payload["id"], payload.get("customer")):
                invoice = read_invoice(payload)
                if invoice.subscription:
                    with session.customer_lock(invoice.customer):
                        sightings = invoice_sightings(book, invoice)
                        note_sightings(session, book, invoice.subscription, sightings)

    def _catch_up_subscriptions(self) -> int:
        connection, as_of = self.connection, self.session.now()
        [(list_seq,)] = connection.execute("SELECT nextval('stripe_read_seq')")
        count = 0
        with open_spool() as changed:
            pages = self.session.pages("/v1/subscriptions", status="all", expand=["data.customer"])
            for page in pages:
                for remote, customer in self._changed_among(page):
                    changed.add((remote, customer), rank=to_seconds(remote.created))
            # Oldest first, so that of two with one tag the same holds it as if we had been told.
            for remote, customer in changed:
                with (
                    self._attempt(remote.id, remote.customer),
                    self.session.customer_lock(remote.customer),
                ):
                    is_read_since = connection.execute(
                        "SELECT 1 FROM stripe_subscriptions WHERE id = %s AND read_seq > %s",
                        [remote.id, list_seq],
                    ).fetchone()
                    if is_read_since:
                        link = refresh_subscription(self.session, remote.id)
                    else:
                        link = apply_subscription(self.session, remote, as_of, customer)
                    count += link is not None
        return count

    def _changed_among(self, page: list[Json]) -> list[tuple[StripeSubscription, Json | None]]:
        """Each with its customer's details."""
        remotes, customers = [], {}
        for payload in page:
            with self._attempt(payload["id"], payload.get("customer")):
                remotes.append(read_subscription(payload))
                if isinstance(customer := payload["customer"], dict):
                    customers[customer["id"]] = {name: customer.get(name) for name in _DETAILS}
                    currency = sys.intern(customer.get("currency") or "")
                    self.balances[customer["id"]] = customer.get("balance"), currency
        changed: list[StripeSubscription] = []
        work_around_failures(
            remotes, lambda some: changed.extend(self._differing(some)), self._fail
        )
        failures = self.attempts.failures
        self.unreadable_subscriptions.update(each["id"] for each in page if each["id"] in failures)
        return [(remote, customers.get(remote.customer)) for remote in changed]

    def _fail(self, remote: StripeSubscription, error: Exception) -> None:
        with self._attempt(remote.id, remote.customer):
            cause = first_line(error)
            raise InvalidInputError(f"Stripe's subscription {remote.id} cannot be read: {cause}.")

    def _differing(self, remotes: Sequence[StripeSubscription]) -> list[StripeSubscription]:
        book = load_price_book(self.connection)
        rows = self.connection.execute(
            """
            SELECT r.id, s.id IS NOT NULL AS is_followed,
                   EXISTS (SELECT FROM stripe_sightings WHERE stripe_sub_id = r.id) AS is_sighted
            FROM json_to_recordset(%s) AS r (id text, snapshot text)
            LEFT JOIN stripe_subscriptions s ON s.id = r.id
            WHERE s.snapshot IS DISTINCT FROM r.snapshot::jsonb
            """,
            [as_json({"id": r.id, "snapshot": snapshot_of(r)} for r in remotes)],
        )
        differing = {row.id: row.is_followed or row.is_sighted for row in rows}
        return [
            r
            for r in remotes
            if r.id in differing and (differing[r.id] or is_of_interest(self.connection, book, r))
        ]

    def _catch_up_invoices(self, earliest: datetime) -> None:
        # With no filter by date, the newest page is looked at even if the two clocks disagree.
        for page in self.session.pages("/v1/invoices"):
            self._apply_invoices(page, is_fresh=True)
            if page and not self.is_full and page[-1]["created"] < to_seconds(earliest):
                break
        for page in () if self.is_full else self._recent_events(_LATER_CHANGES):
            objects = [event["data"]["object"] for event in page]
            self._apply_invoices([o for o in objects if o["object"] == "invoice"], is_fresh=False)
            self._apply_credits(o for o in objects if o["object"] != "invoice")

    def _apply_invoices(self, payloads: list[Json], *, is_fresh: bool) -> None:
        rows = self.connection.execute(
            "SELECT id, status, paid FROM stripe_invoices WHERE id = ANY(%s::text[])",
            [text_array(payload["id"] for payload in payloads)],
        )
        stored = {row.id: row for row in rows}
        for payload in reversed(payloads):
            with self._attempt(payload["id"], payload.get("customer")):
                if is_news(stored.get(payload["id"]), payload):
                    invoice = read_invoice(payload)
                    with self.session.customer_lock(invoice.customer):
                        apply_invoice(self.session, invoice, is_fresh=is_fresh, may_take_on=False)

    def _catch_up_credits(self, earliest: datetime) -> None:
        for path in ("/v1/credit_notes", "/v1/refunds", "/v1/disputes"):
            for page in self._if_offered(path) if self.is_full else self._since(earliest, path):
                self._apply_credits(reversed(page))

    def _mirror_balances(self) -> None:
        """Not where something has failed, since that may be what explains the balance."""
        in_doubt = set(self.customers_in_doubt.values())
        for id, (balance, currency) in self.balances.items():
            if id in in_doubt:
                continue
            with self.attempts.on(id):
                mirror_balance(self.session, {"id": id, "balance": balance, "currency": currency})

    def _apply_credits(self, payloads: Iterable[Json]) -> None:
        for payload in payloads:
            with self._attempt(payload["id"], payload.get("customer")):
                _APPLY[payload["object"]](self.session, payload)

    def _clear_what_is_mended(self) -> None:
        self.connection.execute(
            "UPDATE findings SET cleared_at = %s WHERE kind = %s AND cleared_at IS NULL"
            " AND opened_at <= %s AND subject <> ALL(%s::text[])",
            [self.session.now(), UNUSABLE, self.began_at, text_array(self.attempts.failures)],
        )

    def _note_complete(self, periods: list[Json]) -> None:
        connection, began_at = self.connection, self.began_at
        with connection.transaction():
            connection.execute("UPDATE stripe_progress SET reconciled_at = %s", [began_at])
            connection.execute(
                "DELETE FROM stripe_webhooks WHERE received_at < %s", [began_at - _WEBHOOKS_KEPT]
            )
        # Rows that a webhook holds are skipped, not waited for; a later run sees to them.
        connection.execute(
            """
            UPDATE stripe_subscriptions s SET invoices_listed_at = %s,
                invoices_seen_through = greatest(s.invoices_seen_through, free.period_start)
            FROM (SELECT p.* FROM json_to_recordset(%s) AS p (id text, period_start timestamptz)
                  JOIN stripe_subscriptions l ON l.id = p.id
                  FOR NO KEY UPDATE OF l SKIP LOCKED) free
            WHERE s.id = free.id
            """,
            [began_at, as_json(periods)],
        )

    def _bring_retries_forward(self) -> None:
        """Whoever reconciles has perhaps just mended something in Stripe, or advanced a clock."""
        for statement in (
            "UPDATE stripe_subscriptions SET retry_at = NULL WHERE retry_at IS NOT NULL",
            "UPDATE stripe_subscriptions SET look_at = %(now)s"
            " WHERE look_at > %(now)s AND snapshot ? 'test_clock'",
            "UPDATE card_collections SET look_at = %(now)s WHERE state <> 'closed'",
            "UPDATE rater_moves SET look_at = %(now)s"
            " WHERE state IN ('ready', 'sent') AND error IS NOT NULL",
            "UPDATE stripe_invoices SET look_at = %(now)s WHERE look_at > %(now)s"
            " AND (status <> 'draft' OR purpose = 'usage_only')",
        ):
            self.connection.execute(statement, {"now": self.session.now()})


def _oldest_first(pages: Iterable[list[Json]]) -> Iterator[Json]:
    """Within each page, which settles the order of most changes made in the same second."""
    for page in pages:
        yield from reversed(page)
