"""The bookings on our bank accounts, and what became of each.

`bank` imports and matches them. They are kept here, since changing a payment changes its entry.
"""

import datetime as dt
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Literal, NamedTuple

from onerater.core.db.bulk import as_json, copy_rows, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_column, fetch_value, find_one, find_value, stream
from onerater.core.paging import contains_pattern
from onerater.errors import NotFoundError

State = Literal["unmatched", "suspected_repeat", "matched", "returned", "ignored"]


class BankEntry(NamedTuple):
    id: int
    account: str
    format: str
    date: dt.date
    amount: Decimal
    currency: str
    counterparty: str
    counterparty_iban: str
    text: str
    end_to_end_id: str
    bank_reference: str
    is_reversal: bool
    state: State
    payment: int | None
    note: str | None
    only_shows: bool
    payout: str | None


class Outcome(NamedTuple):
    entry: int
    state: State
    payment: int | None = None
    note: str | None = None
    only_shows: bool = False
    """It shows a return that was on the books already."""
    payout: str | None = None


_ENTRIES = f"SELECT {', '.join(BankEntry._fields)} FROM bank_entries"
_WAITING = "state IN ('unmatched', 'suspected_repeat')"
# Of the money out, only what the bank marks, or the import has noted, as a possible return.
_TO_PLACE = f"{_WAITING} AND (amount > 0 OR is_reversal OR (state = 'unmatched' AND note <> ''))"
_NEW_COLUMNS = """
    fingerprint, occurrence, part, account, format, date, amount, currency, counterparty,
    counterparty_iban, text, end_to_end_id, bank_reference, identifiers, balance, day_opening,
    is_reversal, imported_at, state, note
"""


def load_entry(connection: Connection, entry_id: int) -> BankEntry:
    entry = find_one(connection, BankEntry, f"{_ENTRIES} WHERE id = %s", [entry_id])
    if entry is None:
        raise NotFoundError(f"There is no bank entry {entry_id}.")
    return entry


def load_entries(connection: Connection, ids: Iterable[int]) -> list[BankEntry]:
    """Returns these entries, the last imported first."""
    query = f"{_ENTRIES} WHERE id = ANY(%s::bigint[]) ORDER BY id DESC"
    return fetch_all(connection, BankEntry, query, [list(ids)], prepare=False)


def waiting_among(connection: Connection, ids: Iterable[int]) -> list[BankEntry]:
    query = f"{_ENTRIES} WHERE id = ANY(%s::bigint[]) AND {_WAITING}"
    return fetch_all(connection, BankEntry, query, [list(ids)])


def unmatched_with_note(connection: Connection, note: str) -> list[BankEntry]:
    query = f"{_ENTRIES} WHERE state = 'unmatched' AND note = %s"
    return fetch_all(connection, BankEntry, query, [note])


def count_to_place(connection: Connection) -> int:
    return fetch_value(connection, int, f"SELECT count(*) FROM bank_entries WHERE {_TO_PLACE}")


def oldest_to_place(connection: Connection, limit: int) -> list[BankEntry]:
    query = f"{_ENTRIES} WHERE {_TO_PLACE} ORDER BY date, id LIMIT %s"
    return fetch_all(connection, BankEntry, query, [limit])


def search_entries(
    connection: Connection,
    *,
    state: State | None,
    waiting: bool,
    direction: Literal["in", "out"] | None,
    account: str | None,
    booked_from: dt.date | None,
    booked_before: dt.date | None,
    search: str | None,
    newest_first: bool,
    after: tuple[dt.date, int] | None,
    limit: int,
) -> list[BankEntry]:
    """Returns the entries that meet every condition given, in order of date and id."""
    beyond, order = ("<", "DESC") if newest_first else (">", "ASC")
    pattern = search and contains_pattern(search)
    filters: list[tuple[object, str, Sequence[object]]] = [
        (state, "state = %s", [state]),
        (waiting, _WAITING, []),
        (direction, "amount > 0" if direction == "in" else "amount < 0", []),
        (account, "account = %s", [account]),
        (booked_from, "date >= %s", [booked_from]),
        (booked_before, "date < %s", [booked_before]),
        (search, "(counterparty ILIKE %s OR text ILIKE %s)", [pattern, pattern]),
        (after, f"(date, id) {beyond} (%s, %s)", after or ()),
    ]
    conditions = " AND ".join(condition for given, condition, _ in filters if given)
    return fetch_all(
        connection,
        BankEntry,
        f"{_ENTRIES} WHERE {conditions or 'true'} ORDER BY date {order}, id {order} LIMIT %s",
        [*(value for given, _, values in filters if given for value in values), limit],
        # The best index depends on the state and the text that are asked for.
        prepare=False,
    )


def last_entry_id(connection: Connection) -> int:
    return fetch_value(connection, int, "SELECT coalesce(max(id), 0) FROM bank_entries")


def entries_after(connection: Connection, entry_id: int) -> list[BankEntry]:
    return list(stream(connection, BankEntry, f"{_ENTRIES} WHERE id > %s ORDER BY id", [entry_id]))


def states_after(connection: Connection, entry_id: int) -> list[str]:
    return fetch_column(connection, str, "SELECT state FROM bank_entries WHERE id > %s", [entry_id])


def entry_of_payment(connection: Connection, payment: int, amount: Decimal) -> int | None:
    """Returns the payment's entry that has the sign of `amount`."""
    query = "SELECT id FROM bank_entries WHERE payment = %s AND sign(amount) = sign(%s)"
    return find_value(connection, int, query, [payment, amount])


def meets_a_balance(
    connection: Connection,
    account: str,
    currency: str | None,
    days: tuple[dt.date, dt.date],
    balances: Iterable[Decimal],
) -> bool | None:
    """Says whether an entry of those days starts or ends at one of the balances.

    Returns None if no entry of those days has a balance.
    """
    return find_value(
        connection,
        bool,
        """
        SELECT bool_or(balance = ANY(%(balances)s) OR balance - amount = ANY(%(balances)s))
        FROM bank_entries WHERE account = %(account)s AND currency = %(currency)s
            AND date BETWEEN %(first)s AND %(last)s
        """,
        {"balances": list(balances), "account": account, "currency": currency}
        | {"first": days[0], "last": days[1]},
        prepare=False,
    )


def add_entries(connection: Connection, rows: Sequence[Sequence[object]]) -> None:
    """Stores rows whose values are in the order of `_NEW_COLUMNS`."""
    copy_rows(connection, "bank_entries", _NEW_COLUMNS, rows)


def delete_entries(connection: Connection, ids: list[int]) -> None:
    connection.execute("DELETE FROM bank_entries WHERE id = ANY(%s::bigint[])", [ids])


def save_outcomes(connection: Connection, outcomes: Sequence[Outcome]) -> None:
    if outcomes:
        connection.execute(
            """
            UPDATE bank_entries b
            SET state = o.state, payment = o.payment, note = o.note, only_shows = o.only_shows,
                payout = o.payout
            FROM json_to_recordset(%s) AS o (entry bigint, state text, payment bigint, note text,
                                             only_shows boolean, payout text)
            WHERE b.id = o.entry AND b.id = ANY(%s::bigint[])
            """,
            [as_json(each._asdict() for each in outcomes), [each.entry for each in outcomes]],
            prepare=False,
        )


def mark_entry_of_payment(
    connection: Connection, payment: int, amount: Decimal, state: State, note: str | None
) -> None:
    """Sets the state of the payment's entry that has the sign of `amount`, if there is one."""
    connection.execute(
        "UPDATE bank_entries SET state = %s, note = %s"
        " WHERE payment = %s AND sign(amount) = sign(%s)",
        [state, note, payment, amount],
    )


def clear_notes_of_payment(connection: Connection, payment: int) -> None:
    connection.execute("UPDATE bank_entries SET note = NULL WHERE payment = %s", [payment])


def unlink_payments(connection: Connection, payments: list[int], note: str | None = None) -> None:
    """Makes the entries that show or reverse these payments unmatched."""
    connection.execute(
        "UPDATE bank_entries SET state = 'unmatched', payment = NULL, only_shows = false, note = %s"
        " WHERE payment = ANY(%s::bigint[])",
        [note, payments],
    )


def reopen_ignored(connection: Connection, notes: list[str], note_for_debits: str) -> None:
    """Makes the entries that were ignored with one of these notes unmatched."""
    connection.execute(
        "UPDATE bank_entries SET state = 'unmatched', note = CASE WHEN amount < 0 THEN %s END"
        " WHERE state = 'ignored' AND note = ANY(%s)",
        [note_for_debits, notes],
        prepare=False,
    )


def reopen_repeats(
    connection: Connection, originals: Sequence[BankEntry], notes: Iterable[str], note: str
) -> None:
    """Makes suspected and ignored entries unmatched, if they may repeat one of `originals`.

    Such an entry has one of `notes`, or an original's date, amount and currency.
    """
    bookings = ({"date": e.date, "amount": e.amount, "currency": e.currency} for e in originals)
    connection.execute(
        """
        UPDATE bank_entries SET state = 'unmatched', note = %s
        WHERE state IN ('suspected_repeat', 'ignored')
          AND (note = ANY(%s::text[]) OR (date, amount, currency) IN (
               SELECT * FROM json_to_recordset(%s) AS e (date date, amount numeric, currency text)))
        """,
        [note, text_array(notes), as_json(bookings)],
        prepare=False,
    )
