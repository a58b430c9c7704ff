"""Catching up with the balance's transactions and with payouts, for which no webhook is used."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from onerater.catalog.days import load_days
from onerater.errors import InvalidInputError
from onerater.findings.store.findings import Finding, clear_finding, open_findings, open_subjects
from onerater.findings.wording import command
from onerater.receivables.settling import ledger_transaction
from onerater.stripe.client.gateway import Json, if_offered
from onerater.stripe.client.session import Session
from onerater.stripe.invoices.payments import invoice_paid_by
from onerater.stripe.payloads.balance import WITH_SOURCES, Movement, read_movement, read_payout
from onerater.stripe.payloads.fields import dig, id_of, to_seconds, to_time
from onerater.stripe_balance.findings import review_balance
from onerater.stripe_balance.matching import certain_fits, match_payouts
from onerater.stripe_balance.store.stripe_balance_progress import load_progress, save_progress
from onerater.stripe_balance.store.stripe_invoice_payments import (
    invoices_of_intents,
    store_invoices_of_intents,
)
from onerater.stripe_balance.store.stripe_payouts import oldest_under_way, save_payouts
from onerater.stripe_balance.store.stripe_transactions import (
    claim_transactions,
    store_transactions,
    stored_among,
)
from onerater.stripe_sync.catching_up.lists import OVERLAP, Lists

TRANSACTIONS = "/v1/balance_transactions"
UNREADABLE = "stripe_transaction_unreadable"

# Past this many on a page, listing the payments of invoices is quicker than asking for each.
_LOOK_UPS_MAX = 10
# From an invoice's being finalised to its first charge, for nearly all.
_WAIT_FOR_PAYMENT = timedelta(days=4)


def catch_up_balance(lists: Lists, *, full: bool) -> int:
    """Records the transactions that are new, and returns how many.

    A key that may not read them has its finding, and reconciles everything else.
    """
    session, connection = lists.session, lists.connection
    before, reading = load_progress(connection), _Reading(session)
    with lists.attempts.on(TRANSACTIONS), if_offered():
        if before.resume_after:
            reading.read()
        if full:
            save_progress(connection, load_progress(connection)._replace(read_from=None))
        reading.read()
        _refresh_payouts(session)
    with lists.attempts.on("payouts"):
        claim_transactions(connection)
        if certain_fits(connection, with_ignored=before.read_at is None):
            with ledger_transaction(session.engine) as locked:
                match_payouts(locked, with_ignored=before.read_at is None)
        review_balance(connection, session.now())
    return reading.added


def created_from(instant: datetime | None) -> Json:
    return {"created": {"gte": to_seconds(instant)}} if instant else {}


class _Reading:
    """Reads the list from the newest, and notes its place after each page."""

    def __init__(self, session: Session) -> None:
        self.session, self.connection = session, session.connection
        self.days, self.added = load_days(self.connection), 0
        self._unreadable = set(open_subjects(self.connection, UNREADABLE))
        self._has_listed_payments = False

    def read(self) -> None:
        connection, progress = self.connection, load_progress(self.connection)
        wanted = created_from(progress.read_from) | {"expand": WITH_SOURCES}
        if progress.resume_after:
            wanted["starting_after"] = progress.resume_after
        lagging_from = self.session.now() - OVERLAP
        for page in filter(None, self.session.pages(TRANSACTIONS, **wanted)):
            movements, again = self._new_movements(page, progress.read_from)
            # Stripe's own time bounds it, so that a clock that runs ahead skips nothing.
            newest = to_time(page[0]["created"] + 1)
            next_from = min([progress.next_from or min(lagging_from, newest), *again])
            progress = progress._replace(resume_after=page[-1]["id"], next_from=next_from)
            with connection.transaction():
                save_payouts(connection, [each.payout for each in movements if each.payout])
                added = store_transactions(connection, [each.transaction for each in movements])
                for id in self._unreadable.intersection(m.transaction.id for m in movements):
                    clear_finding(connection, self.session.now(), UNREADABLE, id)
                save_progress(connection, progress)
            self.added += added
        read_from = progress.next_from or progress.read_from
        progress = progress._replace(resume_after=None, next_from=None, read_from=read_from)
        save_progress(connection, progress._replace(read_at=self.session.now()))

    def _new_movements(
        self, page: list[Json], since: datetime | None
    ) -> tuple[list[Movement], list[datetime]]:
        """Returns the page's new transactions, oldest first, and the times of unreadable ones."""
        stored = stored_among(self.connection, (payload["id"] for payload in page))
        movements, again = [], []
        for payload in reversed(page):
            try:
                if payload["id"] not in stored:
                    movements.append(read_movement(payload, self.days))
            except InvalidInputError as error:
                again.append(to_time(payload["created"]))
                remedy = f"It is not in the journal. Upgrade, then: {command('reconcile')}"
                found = Finding(UNREADABLE, payload["id"], str(error), remedy)
                open_findings(self.connection, self.session.now(), [found])
        invoices = self._invoices_of(
            {m.payment_intent for m in movements if m.payment_intent}, since
        )
        return [_on_invoice(m, invoices.get(m.payment_intent or "")) for m in movements], again

    def _invoices_of(self, intents: set[str], since: datetime | None) -> dict[str, str]:
        invoices = invoices_of_intents(self.connection, intents)
        if len(intents) - len(invoices) > _LOOK_UPS_MAX and not self._has_listed_payments:
            wanted = created_from(since and since - _WAIT_FOR_PAYMENT)
            for page in self.session.pages("/v1/invoice_payments", **wanted):
                store_invoices_of_intents(self.connection, _by_intent(page))
            self._has_listed_payments = True
            invoices = invoices_of_intents(self.connection, intents)
        asked = {id: invoice_paid_by(self.session, id) for id in sorted(intents - invoices.keys())}
        if found := {intent: invoice for intent, invoice in asked.items() if invoice}:
            store_invoices_of_intents(self.connection, found)
        return invoices | found


def _on_invoice(movement: Movement, stripe_invoice: str | None) -> Movement:
    transaction = movement.transaction._replace(stripe_invoice=stripe_invoice)
    return movement._replace(transaction=transaction)


def _by_intent(payments: Iterable[Json]) -> dict[str, str]:
    return {
        id_of(intent): id_of(payment["invoice"])
        for payment in payments
        if (intent := dig(payment, "payment", "payment_intent"))
    }


def _refresh_payouts(session: Session) -> None:
    """Reads those that are under way again. One that fails later makes a transaction."""
    if oldest := oldest_under_way(session.connection):
        for page in session.pages("/v1/payouts", **created_from(oldest)):
            save_payouts(session.connection, list(map(read_payout, page)))
