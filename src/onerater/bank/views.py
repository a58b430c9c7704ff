"""Bank entries as users see them."""

import datetime as dt
import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field

from onerater.bank.states import State, load_entry
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Input, Text
from onerater.core.paging import PAGE_SIZE_MAX, Page, contains_pattern
from onerater.errors import InvalidInputError
from onerater.rating.money import format_money
from onerater.receivables.settling import ZERO
from onerater.receivables.views import AllocationView, load_allocations

WAITING = "state IN ('unmatched', 'suspected_repeat')"
# Of the money out, only what the bank marks, or the import has noted, as a possible return.
_TO_PLACE = f"{WAITING} AND (amount > 0 OR is_reversal OR (state = 'unmatched' AND note <> ''))"


class EntryView(BaseModel):
    id: int
    date: dt.date
    amount: str = Field(description="Money in is positive.")
    currency: str
    counterparty: str
    text: str
    invoices: list[str] = Field(description="Those that it pays now.")
    account: str
    counterparty_iban: str
    is_reversal: bool
    state: State
    note: str | None = Field(description="Why it is in that state.")
    payment: int | None
    allocations: list[AllocationView]


class Movement(BaseModel):
    currency: str
    money_in: str
    money_out: str


class EntryFilter(Input):
    state: State | None = None
    waiting: bool = Field(default=False, description="Only those that need a person.")
    direction: Literal["in", "out"] | None = None
    account: Text | None = None
    booked_from: dt.date | None = None
    booked_before: dt.date | None = None
    search: Text | None = Field(default=None, description="Part of the payer's name or text.")
    newest_first: bool = False


def get_entry(engine: Engine, entry_id: int) -> EntryView:
    with engine.db.connection() as connection:
        return view_entries(connection, [load_entry(connection, entry_id)])[0]


def list_entries(
    engine: Engine, which: EntryFilter | None = None, *, after: str | None = None, limit: int = 100
) -> Page[EntryView]:
    """Oldest first, unless the filter says otherwise."""
    which = which or EntryFilter()
    beyond, order = ("<", "DESC") if which.newest_first else (">", "ASC")
    filters = {
        "state = %(state)s": which.state,
        WAITING: which.waiting,
        "amount > 0" if which.direction == "in" else "amount < 0": which.direction,
        "account = %(account)s": which.account,
        "date >= %(booked_from)s": which.booked_from,
        "date < %(booked_before)s": which.booked_before,
        "(counterparty ILIKE %(search)s OR text ILIKE %(search)s)": which.search,
        f"(date, id) {beyond} (%(after_date)s, %(after_id)s)": after,
    }
    conditions = " AND ".join(condition for condition, value in filters.items() if value)
    with engine.db.connection() as connection:
        rows = connection.execute(
            f"SELECT * FROM bank_entries WHERE {conditions or 'true'}"
            f" ORDER BY date {order}, id {order} LIMIT %(limit)s + 1",
            dict(which)
            | {"search": which.search and contains_pattern(which.search), "limit": limit}
            | (_cursor(after) if after else {}),
            # The best index depends on the state and the text that are asked for.
            prepare=False,
        ).fetchall()
        items = view_entries(connection, rows[:limit])
    following = f"{items[-1].date.toordinal()}.{items[-1].id}" if len(rows) > limit else None
    return Page[EntryView](items=items, next=following)


def all_entries(engine: Engine, which: EntryFilter | None = None) -> Iterator[EntryView]:
    page = list_entries(engine, which, limit=PAGE_SIZE_MAX)
    yield from page.items
    while page.next:
        page = list_entries(engine, which, after=page.next, limit=PAGE_SIZE_MAX)
        yield from page.items


def count_waiting(engine: Engine) -> int:
    """Money that came in, or was taken back, and that nobody has placed yet."""
    with engine.db.connection() as connection:
        [row] = connection.execute(
            f"SELECT count(*) AS entries FROM bank_entries WHERE {_TO_PLACE}"
        )
    return int(row.entries)


def oldest_waiting(engine: Engine, limit: int = 100) -> list[EntryView]:
    """Of those that `count_waiting` counts."""
    query = f"SELECT * FROM bank_entries WHERE {_TO_PLACE} ORDER BY date, id LIMIT %s"
    with engine.db.connection() as connection:
        return view_entries(connection, connection.execute(query, [limit]).fetchall())


def view_entries(connection: Connection, rows: Sequence[Any]) -> list[EntryView]:
    allocations = load_allocations(connection, [row.payment for row in rows if row.payment])
    return [
        EntryView(
            **row._asdict() | {"amount": format_money(row.amount, row.currency)},
            invoices=[share.invoice for share in allocations[row.payment] if share.invoice],
            allocations=allocations[row.payment],
        )
        for row in rows
    ]


def total_movements(entries: Sequence[Any]) -> list[Movement]:
    totals = []
    for currency in sorted({entry.currency for entry in entries}):
        amounts = [entry.amount for entry in entries if entry.currency == currency]
        money_in = sum((amount for amount in amounts if amount > 0), ZERO)
        totals.append(
            Movement(
                currency=currency,
                money_in=format_money(money_in, currency),
                money_out=format_money(money_in - sum(amounts), currency),
            )
        )
    return totals


def _cursor(after: str) -> dict[str, object]:
    if not (found := re.fullmatch(r"([1-9][0-9]{0,5})\.([0-9]{1,18})", after)):
        raise InvalidInputError("`after` must be the `next` of the page before.")
    return {"after_date": dt.date.fromordinal(int(found[1])), "after_id": int(found[2])}
