"""Storing a file's entries, each once, whatever was imported before."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from onerater.bank.automatic import repeat_note
from onerater.bank.readers import Entry, Identity, Statement, find_repeats
from onerater.bank.readers.statement import joined
from onerater.db.bulk import copy_rows, text_array
from onerater.db.pool import Connection
from onerater.errors import InvalidInputError
from onerater.rating.money import round_money

_COLUMNS = """
    fingerprint, occurrence, part, account, format, date, amount, currency, counterparty,
    counterparty_iban, text, end_to_end_id, bank_reference, is_reversal, imported_at, state, note
"""
_ROWS_PER_FETCH = 5_000


@dataclass(frozen=True)
class Stored:
    after_id: int
    known: int


def store_entries(connection: Connection, statements: Sequence[Statement], now: datetime) -> Stored:
    """Call it in a ledger transaction, which keeps a second import from doing the same."""
    [last] = connection.execute("SELECT coalesce(max(id), 0) AS id FROM bank_entries")
    known = _insert_new(connection, statements, now)
    return Stored(last.id, known)


def added_entries(connection: Connection, stored: Stored) -> list[Any]:
    with connection.cursor("added") as cursor:
        cursor.itersize = _ROWS_PER_FETCH
        cursor.execute("SELECT * FROM bank_entries WHERE id > %s ORDER BY id", [stored.after_id])
        return list(cursor)


def _insert_new(connection: Connection, statements: Sequence[Statement], now: datetime) -> int:
    """Returns how many payments were known."""
    # Statements that overlap within the file repeat an identity.
    incoming = {entry.identity: (each, entry) for each in statements for entry in each.entries}
    stored = {
        Identity(row.fingerprint, row.occurrence): row
        for row in connection.execute(
            "SELECT id, fingerprint, occurrence, format, payment FROM bank_entries"
            " WHERE date = ANY(%s::date[]) AND part <= 1"
            " AND split_part(fingerprint, '.', 1) = ANY(%s::text[])",
            [
                list({entry.booking_date for _, entry in incoming.values()}),
                text_array({identity.booking for identity in incoming}),
            ],
            # A plan that sees the list looks it up by hash.
            prepare=False,
        )
    }
    repeats = find_repeats((entry for _, entry in incoming.values()), stored)
    twins: dict[str, dict[str, Any]] = defaultdict(dict)
    for identity in stored.keys() - set(repeats.values()):
        twins[identity.booking][stored[identity].format] = stored[identity]
    rows: list[tuple[object, ...]] = []
    superseded, known = [], 0
    for identity, (statement, entry) in incoming.items():
        if earlier := repeats.get(identity):
            # The bank may have given only a sum before, and now say who paid.
            if identity.is_bare or not earlier.is_bare or stored[earlier].payment:
                known += len(entry.payments)
                continue
            superseded.append(stored[earlier].id)
        twin = _suspect(statement, twins.get(identity.booking, {}))
        rows += _rows(statement, entry, now, twin and repeat_note(twin))
    connection.execute("DELETE FROM bank_entries WHERE id = ANY(%s::bigint[])", [superseded])
    copy_rows(connection, "bank_entries", _COLUMNS, rows)
    return known


def _suspect(statement: Statement, twins_by_format: dict[str, Any]) -> Any:
    """A standard format words a booking the same way each time; CSV depends on its mapping."""
    for twin in twins_by_format.values():
        if twin.format != statement.format or twin.format == "csv":
            return twin
    return None


def _rows(
    statement: Statement, entry: Entry, now: datetime, suspicion: str | None
) -> Iterator[tuple[object, ...]]:
    for part, payment in enumerate(entry.payments, 1 if entry.details else 0):
        if round_money(payment.amount, payment.currency) != payment.amount:
            raise InvalidInputError(
                f"The entry of {payment.amount} on {payment.booking_date} has more decimal places "
                f"than {payment.currency}. Check the currency and the decimal mark."
            )
        references = [each for each in payment.references if each not in payment.text]
        texts = (
            payment.counterparty,
            payment.counterparty_iban,
            joined(payment.text, *references) if references else payment.text,
            payment.end_to_end_id,
            payment.bank_reference or entry.bank_reference,
        )
        yield (
            *entry.identity,
            part,
            statement.account,
            statement.format,
            entry.booking_date,
            payment.amount,
            payment.currency,
            *(text.replace("\0", "") for text in texts),
            any(each.is_reversal or each.is_return for each in (entry, payment)),
            now,
            "suspected_repeat" if suspicion else "unmatched",
            suspicion,
        )
