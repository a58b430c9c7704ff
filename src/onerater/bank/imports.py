"""Past imports, and taking a whole one back."""

import datetime as dt
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from pydantic import BaseModel, Field

from onerater.bank.automatic import NAMES_STRIPE_INVOICE, NO_ORIGINAL, cancelling_note, repeat_note
from onerater.bank.store.bank_files import delete_files_of_import, entries_of_import
from onerater.bank.store.bank_imports import find_import, imports_before, mark_taken_back
from onerater.bank.store.csv_mappings import delete_unused_mappings
from onerater.bank.views import Movement, total_movements
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_value
from onerater.core.engine import Engine
from onerater.core.paging import Page
from onerater.errors import NotFoundError, RefusedError
from onerater.findings.store.findings import clear_finding
from onerater.ledger.store.ledger_entries import is_in_force
from onerater.rating.money import format_money
from onerater.receivables.reversing import restore, take_back
from onerater.receivables.settling import ledger_transaction
from onerater.receivables.store.bank_entries import (
    BankEntry,
    Outcome,
    delete_entries,
    load_entries,
    reopen_ignored,
    reopen_repeats,
    save_outcomes,
    unlink_payments,
)
from onerater.receivables.store.payments import Payment, load_payment
from onerater.receivables.views import id_cursor


class ImportView(BaseModel):
    id: int
    imported_at: dt.datetime
    actor: str | None
    accounts: list[str]
    first_day: dt.date | None
    last_day: dt.date | None
    added: int
    taken_back_at: dt.datetime | None


class BalanceChange(BaseModel):
    customer: str
    invoice: str | None = Field(description="Null: the customer's credit.")
    currency: str
    before: str = Field(description="What is due on the invoice, or the credit.")
    after: str


class TakenBack(BaseModel):
    import_id: int
    removed: int = Field(description="Entries that no other import shows.")
    totals: list[Movement] = Field(description="Of those.")
    kept: int = Field(description="Entries that stay, as another import shows them too.")
    kept_by: list[int] = Field(description="Those imports.")
    changes: list[BalanceChange]
    forgotten_mappings: list[str] = Field(description="Of accounts that have no entry left.")


class _Moved(NamedTuple):
    """What the ledger has added to an invoice's balance or, without one, to a customer's."""

    customer: str
    currency: str
    invoice: int | None
    moved: Decimal
    number: str | None
    now: Decimal

    @property
    def before(self) -> Decimal:
        # An entry that adds to what is owed takes away from credit.
        return self.now - self.moved if self.invoice else self.now + self.moved


def list_imports(engine: Engine, *, after: str | None = None, limit: int = 100) -> Page[ImportView]:
    """Lists imports, the latest first."""
    with engine.db.connection() as connection:
        rows = imports_before(connection, id_cursor(after), limit + 1)
    items = [ImportView(**row._asdict()) for row in rows[:limit]]
    return Page[ImportView](items=items, next=str(items[-1].id) if len(rows) > limit else None)


def take_back_import(engine: Engine, import_id: int) -> TakenBack:
    """Removes its entries, with the payments made from them and what their surplus has paid.

    A payment that was recorded by hand stays, and is only unlinked.
    """
    with ledger_transaction(engine) as connection:
        accounts = _mark_taken_back(connection, engine, import_id)
        shown = entries_of_import(connection, import_id)
        own = load_entries(connection, (entry for entry, others in shown.items() if not others))
        last = fetch_value(connection, int, "SELECT coalesce(max(id), 0) FROM ledger_entries")
        _undo_payments(connection, engine, own)
        _remove(connection, engine, own)
        delete_files_of_import(connection, import_id)
        forgotten = delete_unused_mappings(connection, accounts)
        result = TakenBack(
            import_id=import_id,
            removed=len(own),
            totals=total_movements(own),
            kept=len(shown) - len(own),
            kept_by=sorted({other for others in shown.values() for other in others}),
            changes=_changes_after(connection, last),
            forgotten_mappings=sorted(forgotten),
        )
        detail = result.model_dump(exclude={"changes"})
        record_activity(connection, engine, "import taken back", "bank", **detail)
    return result


def _mark_taken_back(connection: Connection, engine: Engine, import_id: int) -> list[str]:
    found = find_import(connection, import_id)
    if found is None:
        raise NotFoundError(f"There is no import {import_id}.")
    if found.taken_back_at:
        raise RefusedError(f"Import {import_id} is taken back already.")
    mark_taken_back(connection, import_id, engine.now())
    return found.accounts


def _undo_payments(connection: Connection, engine: Engine, entries: Sequence[BankEntry]) -> None:
    linked = [(e, load_payment(connection, e.payment)) for e in entries if e.payment]
    made = {p.id: p for e, p in linked if p.source == "bank" and not p.is_reversed_by(e.amount)}
    for entry, payment in linked:
        if payment.is_reversed_by(entry.amount) and payment.id not in made and not entry.only_shows:
            restore(connection, engine, payment)
    # Refunds first, as they have spent the credit that the payments must give back.
    for payment in sorted(made.values(), key=lambda payment: payment.amount > 0):
        if is_in_force(connection, payment.id):
            _take_back(connection, engine, payment)
    # Another import's return waits for its payment to be imported again.
    unlink_payments(connection, list(made), NO_ORIGINAL)


def _take_back(connection: Connection, engine: Engine, payment: Payment) -> None:
    try:
        take_back(connection, engine, payment)
    except RefusedError as error:
        raise RefusedError(f"Payment {payment.id} cannot be taken back. {error}") from error


def _remove(connection: Connection, engine: Engine, entries: Sequence[BankEntry]) -> None:
    ids = [entry.id for entry in entries]
    save_outcomes(
        connection, [Outcome(e.id, "unmatched") for e in entries if e.payment or e.payout]
    )
    delete_entries(connection, ids)
    if notes := [cancelling_note(entry.id) for entry in entries if entry.state == "ignored"]:
        reopen_ignored(connection, notes, NO_ORIGINAL)
    # What was set aside as a repeat of these may now be the only record of the money.
    repeats = (repeat_note(entry.id, entry.format) for entry in entries)
    reopen_repeats(connection, entries, repeats, "A like entry was taken back with its import.")
    for entry in entries:
        if entry.note and entry.state == "unmatched":
            clear_finding(connection, engine.now(), NAMES_STRIPE_INVOICE, str(entry.id))


def _changes_after(connection: Connection, ledger_entry: int) -> list[BalanceChange]:
    rows = fetch_all(
        connection,
        _Moved,
        """
        SELECT e.customer, e.currency, e.invoice, e.moved, i.number,
               coalesce(i.amount_due, c.balance) AS now
        FROM (SELECT customer, currency, invoice, sum(amount) AS moved FROM ledger_entries
              WHERE id > %s AND holder = 'onerater' GROUP BY 1, 2, 3 HAVING sum(amount) <> 0) e
        LEFT JOIN invoices i ON i.id = e.invoice
        LEFT JOIN customer_credits c
            ON (c.customer, c.currency, c.holder) = (e.customer, e.currency, 'onerater')
        ORDER BY e.customer, e.currency, e.invoice
        """,
        [ledger_entry],
        prepare=False,
    )
    return [
        BalanceChange(
            customer=row.customer,
            invoice=row.number,
            currency=row.currency,
            before=format_money(row.before, row.currency),
            after=format_money(row.now, row.currency),
        )
        for row in rows
    ]
