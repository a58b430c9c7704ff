"""Bank entries as users see them."""

import datetime as dt
import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field

from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Input, Text
from onerater.core.paging import PAGE_SIZE_MAX, Page
from onerater.errors import InvalidInputError
from onerater.rating.money import format_money
from onerater.receivables.settling import ZERO
from onerater.receivables.store.bank_entries import (
    BankEntry,
    State,
    count_to_place,
    load_entry,
    oldest_to_place,
    search_entries,
)
from onerater.receivables.views import AllocationView, load_allocations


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
    payout: str | None = Field(description="Stripe's payout that it shows, or whose return it is.")
    allocations: list[AllocationView]

    def firm_figures(self, previewed_at: dt.datetime) -> dict[str, Any]:
        """Leaves out the payment's id, which is drawn afresh each time."""
        return self.model_dump(exclude={"payment"})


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
    """Lists entries, the oldest first unless the filter says otherwise."""
    which = which or EntryFilter()
    with engine.db.connection() as connection:
        rows = search_entries(
            connection,
            state=which.state,
            waiting=which.waiting,
            direction=which.direction,
            account=which.account,
            booked_from=which.booked_from,
            booked_before=which.booked_before,
            search=which.search,
            newest_first=which.newest_first,
            after=_cursor(after) if after else None,
            limit=limit + 1,
        )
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
    """Counts the entries of money in, or taken back, that nobody has placed yet."""
    with engine.db.connection() as connection:
        return count_to_place(connection)


def oldest_waiting(engine: Engine, limit: int = 100) -> list[EntryView]:
    """Returns the oldest of those that `count_waiting` counts."""
    with engine.db.connection() as connection:
        return view_entries(connection, oldest_to_place(connection, limit))


def view_entries(connection: Connection, rows: Sequence[BankEntry]) -> list[EntryView]:
    allocations = load_allocations(connection, [row.payment for row in rows if row.payment])
    views = []
    for row in rows:
        shares = allocations[row.payment] if row.payment else []
        fields: dict[str, Any] = row._asdict() | {"amount": format_money(row.amount, row.currency)}
        invoices = [share.invoice for share in shares if share.invoice]
        views.append(EntryView(**fields, invoices=invoices, allocations=shares))
    return views


def total_movements(entries: Sequence[BankEntry]) -> list[Movement]:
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


def _cursor(after: str) -> tuple[dt.date, int]:
    if not (found := re.fullmatch(r"([1-9][0-9]{0,5})\.([0-9]{1,18})", after)):
        raise InvalidInputError("`after` must be the `next` of the page before.")
    return dt.date.fromordinal(int(found[1])), int(found[2])
