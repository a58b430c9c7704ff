"""Past imports, and taking a whole one back."""

import datetime as dt
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, Field

from onerater.bank.automatic import NO_ORIGINAL, cancelling_note, repeat_note
from onerater.bank.states import NAMES_STRIPE_INVOICE, Outcome, save_outcomes
from onerater.bank.views import Movement, total_movements
from onerater.core.activity import record_activity
from onerater.core.db.bulk import as_json, text_array
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.paging import Page
from onerater.errors import NotFoundError, RefusedError
from onerater.findings.store.findings import clear_finding
from onerater.ledger.store.ledger_entries import is_in_force
from onerater.rating.money import format_money
from onerater.receivables.reversing import restore, take_back
from onerater.receivables.settling import ledger_transaction
from onerater.receivables.store.payments import Payment, load_payment
from onerater.receivables.views import id_cursor

_IMPORTS = """
    SELECT i.*, days.* FROM bank_imports i, LATERAL (
        SELECT min(first_day) AS first_day, max(last_day) AS last_day
        FROM bank_files WHERE import_id = i.id) days
"""
_ENTRIES = """
    SELECT b.*, ARRAY(
        SELECT f.import_id FROM bank_file_entries other JOIN bank_files f ON f.id = other.file
        WHERE other.entry = b.id AND f.import_id <> %(import)s) AS other_imports
    FROM bank_entries b WHERE b.id IN (
        SELECT entry FROM bank_file_entries
        WHERE file IN (SELECT id FROM bank_files WHERE import_id = %(import)s))
    ORDER BY b.id DESC
"""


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


def list_imports(engine: Engine, *, after: str | None = None, limit: int = 100) -> Page[ImportView]:
    """The latest first."""
    with engine.db.connection() as connection:
        query = f"{_IMPORTS} WHERE id < %s ORDER BY id DESC LIMIT %s + 1"
        rows = connection.execute(query, [id_cursor(after), limit]).fetchall()
    items = [ImportView(**row._asdict()) for row in rows[:limit]]
    return Page[ImportView](items=items, next=str(items[-1].id) if len(rows) > limit else None)


def take_back_import(engine: Engine, import_id: int) -> TakenBack:
    """Removes its entries, with the payments made from them and what their surplus has paid.

    A payment that was recorded by hand stays, and is only unlinked.
    """
    with ledger_transaction(engine) as connection:
        accounts = _mark_taken_back(connection, engine, import_id)
        entries = connection.execute(_ENTRIES, {"import": import_id}, prepare=False).fetchall()
        own = [entry for entry in entries if not entry.other_imports]
        [last] = connection.execute("SELECT coalesce(max(id), 0) AS id FROM ledger_entries")
        _undo_payments(connection, engine, own)
        _remove(connection, engine, own)
        connection.execute("DELETE FROM bank_files WHERE import_id = %s", [import_id])
        forgotten = connection.execute(
            "DELETE FROM csv_mappings m WHERE account = ANY(%s)"
            " AND NOT EXISTS (SELECT FROM bank_entries WHERE account = m.account)"
            " RETURNING account",
            [accounts],
        ).fetchall()
        result = TakenBack(
            import_id=import_id,
            removed=len(own),
            totals=total_movements(own),
            kept=len(entries) - len(own),
            kept_by=sorted({other for entry in entries for other in entry.other_imports}),
            changes=_changes_after(connection, last.id),
            forgotten_mappings=sorted(row.account for row in forgotten),
        )
        detail = result.model_dump(exclude={"changes"})
        record_activity(connection, engine, "import taken back", "bank", **detail)
    return result


def _mark_taken_back(connection: Connection, engine: Engine, import_id: int) -> list[str]:
    found = connection.execute("SELECT * FROM bank_imports WHERE id = %s", [import_id]).fetchone()
    if found is None:
        raise NotFoundError(f"There is no import {import_id}.")
    if found.taken_back_at:
        raise RefusedError(f"Import {import_id} is taken back already.")
    query = "UPDATE bank_imports SET taken_back_at = %s WHERE id = %s"
    connection.execute(query, [engine.now(), import_id])
    return list(found.accounts)


def _undo_payments(connection: Connection, engine: Engine, entries: Sequence[Any]) -> None:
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
    connection.execute(
        "UPDATE bank_entries SET state = 'unmatched', payment = NULL, only_shows = false, note = %s"
        " WHERE payment = ANY(%s::bigint[])",
        [NO_ORIGINAL, list(made)],
    )


def _take_back(connection: Connection, engine: Engine, payment: Payment) -> None:
    try:
        take_back(connection, engine, payment)
    except RefusedError as error:
        raise RefusedError(f"Payment {payment.id} cannot be taken back. {error}") from error


def _remove(connection: Connection, engine: Engine, entries: Sequence[Any]) -> None:
    ids = [entry.id for entry in entries]
    save_outcomes(connection, [Outcome(e.id, "unmatched") for e in entries if e.payment])
    connection.execute("DELETE FROM bank_entries WHERE id = ANY(%s::bigint[])", [ids])
    if notes := [cancelling_note(entry) for entry in entries if entry.state == "ignored"]:
        connection.execute(
            "UPDATE bank_entries SET state = 'unmatched', note = CASE WHEN amount < 0 THEN %s END"
            " WHERE state = 'ignored' AND note = ANY(%s)",
            [NO_ORIGINAL, notes],
            prepare=False,
        )
    # What was set aside as a repeat of these may now be the only record of the money.
    connection.execute(
        """
        UPDATE bank_entries SET state = 'unmatched', note = %s
        WHERE state IN ('suspected_repeat', 'ignored')
          AND (note = ANY(%s::text[]) OR (date, amount, currency) IN (
               SELECT * FROM json_to_recordset(%s) AS e (date date, amount numeric, currency text)))
        """,
        [
            "A like entry was taken back with its import.",
            text_array(map(repeat_note, entries)),
            as_json({"date": e.date, "amount": e.amount, "currency": e.currency} for e in entries),
        ],
        prepare=False,
    )
    for entry in entries:
        if entry.note and entry.state == "unmatched":
            clear_finding(connection, engine.now(), NAMES_STRIPE_INVOICE, str(entry.id))


def _changes_after(connection: Connection, ledger_entry: int) -> list[BalanceChange]:
    rows = connection.execute(
        """
        SELECT e.*, i.number, coalesce(i.amount_due, c.balance) AS now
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
            before=format_money(_before(row), row.currency),
            after=format_money(row.now, row.currency),
        )
        for row in rows
    ]


def _before(change: Any) -> Decimal:
    """An entry that adds to what is owed takes away from credit."""
    return Decimal(change.now - change.moved if change.invoice else change.now + change.moved)
