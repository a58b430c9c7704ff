"""Valuing the journal in the accounting currency, once the rates are known."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from itertools import groupby, islice

from onerater.catalog.accounts import Account
from onerater.core.db.locks import Lock, lock_until_commit
from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_value
from onerater.core.engine import Engine
from onerater.currencies.documents import fix_waiting_rates
from onerater.currencies.rates import Rates, accounting_currency
from onerater.currencies.store.exchange_rates import last_day_with_rates
from onerater.currencies.store.foreign_balances import Balance, load_balances, save_balances
from onerater.currencies.store.invoice_rates import load_invoice_rates
from onerater.currencies.store.journal_additions import (
    Addition,
    load_differences,
    store_additions,
    take_back_late_additions,
)
from onerater.currencies.store.journal_values import (
    EntryValue,
    end_lateness,
    load_values,
    store_values,
)
from onerater.currencies.unvalued import Row, Unvalued, stream_unvalued
from onerater.currencies.worth import (
    Worth,
    keep_balances,
    worth_at,
    worth_of_conversion,
    worth_of_money,
)
from onerater.rating.exchange import ExchangeRate

_FACTS_PER_BATCH = 5_000


def value_journal(connection: Connection, through: date = date.max) -> str:
    """Values all that has a rate, and returns the accounting currency.

    Call it before reading `valued_journal` or `valued_postings`, and outside a read-only snapshot.
    It takes no rate for a day after `through`.
    """
    accounting = accounting_currency(connection)
    with connection.transaction():
        _hold_first_open_day(connection)
        fix_waiting_rates(connection, accounting, through)
    with connection.transaction():
        first_open = _hold_first_open_day(connection)
        lock_until_commit(connection, Lock.VALUATION)
        rates, facts = Rates(connection, through), _facts(connection, accounting)
        while batch := list(islice(facts, _FACTS_PER_BATCH)):
            _Batch(connection, accounting, rates, first_open, batch).value()
    return accounting


def value_where_rates_are_in(engine: Engine) -> None:
    """Works ahead for the journal's readers, leaving the days whose own rates may still come."""
    with engine.db.connection() as connection:
        if last := last_day_with_rates(connection, date.max):
            value_journal(connection, last)


def bring_back_late_values(connection: Connection, first_open: date) -> None:
    """Gives the days that were just reopened the values that came while they were closed."""
    take_back_late_additions(connection, first_open)
    end_lateness(connection, first_open)


def _hold_first_open_day(connection: Connection) -> date | None:
    """Takes the journal's lock, which comes before ours in everybody's order."""
    return find_value(connection, date, "SELECT hold_first_open_day()")


def _facts(connection: Connection, accounting: str) -> Iterator[list[Unvalued]]:
    """Yields the entries of each fact together: a document's own, then those of its revenue."""
    entries = stream_unvalued(connection, accounting)
    for _, fact in groupby(entries, lambda each: (each.source or -each.entry, each.invoice)):
        yield sorted(fact, key=lambda each: each.kind in ("revenue", "revenue_voided"))


class _Batch:
    def __init__(
        self,
        connection: Connection,
        accounting: str,
        rates: Rates,
        first_open: date | None,
        facts: list[list[Unvalued]],
    ) -> None:
        self._connection, self._accounting, self._rates = connection, accounting, rates
        self._first_open, self._facts = first_open, facts
        entries = [entry for fact in facts for entry in fact]
        kept = load_invoice_rates(connection, {e.invoice for e in entries if e.invoice}, accounting)
        self._invoice_rates = {invoice: rate for invoice, (rate, _) in kept.items()}
        customers = {entry.customer for entry in entries if entry.customer}
        self._balances = defaultdict(Balance, load_balances(connection, customers, accounting))
        mirrored = [entry.mirrors for entry in entries if entry.mirrors]
        self._values = {each.entry: each for each in load_values(connection, mirrored, accounting)}
        self._differences = defaultdict[int, list[Row]](list)
        for each in load_differences(connection, mirrored, accounting):
            self._differences[each.valued_entry].append(Row(*each[2:]))

    def value(self) -> None:
        values, additions = [], []
        for fact in self._facts:
            waiting: dict[Account, Balance] = {}
            for entry in fact:
                rows = entry.rows()
                if valued := self._worth(entry, rows, waiting):
                    values.append(self._keep(entry, rows, *valued))
                    additions += self._additions(values[-1], rows)
        store_values(self._connection, values)
        store_additions(self._connection, additions, self._accounting, self._first_open)
        if values:
            save_balances(self._connection, self._balances, self._accounting)

    def _worth(
        self, entry: Unvalued, rows: list[Row], waiting: dict[Account, Balance]
    ) -> tuple[Worth, ExchangeRate | None] | None:
        """Returns its worth and the rate that gave it, unless a rate is missing."""
        accounting, kept = self._accounting, self._invoice_rates.get(entry.invoice or 0)
        if entry.mirrors:
            if not (undone := self._values.get(entry.mirrors)):
                return None
            return Worth(undone.amounts, self._differences[undone.entry]).mirrored(), undone.rate
        if entry.rate_day is None:
            return kept and (worth_at(kept, accounting, rows, waiting), kept)
        currency = entry.received_currency or entry.currency
        rate = (
            None
            if currency == accounting
            else self._rates.find(currency, accounting, entry.rate_day)
        )
        if not (rate or currency == accounting):
            return None
        if rate and entry.exchanged is not None and entry.exchanged_currency:
            value = entry.exchanged
            if entry.exchanged_currency != accounting:
                other = self._rates.find(entry.exchanged_currency, accounting, entry.rate_day)
                if not other:
                    return None
                value = other.convert(value, accounting)
            return worth_of_conversion(rate, accounting, rows, value), rate
        if not rows[0].sign("receivables"):
            return rate and (worth_at(rate, accounting, rows, {}), rate)
        if entry.invoice and entry.currency != accounting and not kept:
            return None
        [row] = rows
        amount = row.amount if entry.received is None else entry.received
        value = rate.convert(amount, accounting) if rate else amount
        return worth_of_money(entry, row, value, kept, accounting), rate

    def _keep(
        self, entry: Unvalued, rows: list[Row], worth: Worth, rate: ExchangeRate | None
    ) -> EntryValue:
        is_foreign = entry.currency != self._accounting
        if is_foreign:
            worth = keep_balances(entry, rows, worth, self._balances)
        is_late = is_foreign and self._first_open is not None and entry.posted_on < self._first_open
        self._differences[entry.entry] = worth.differences
        value = EntryValue(entry.entry, self._accounting, worth.amounts, is_late, rate)
        self._values[entry.entry] = value
        return value

    def _additions(self, value: EntryValue, rows: list[Row]) -> list[Addition]:
        late = zip(rows, value.amounts, strict=True) if value.is_late else ()
        added = [row._replace(amount=amount) for row, amount in late]
        added += self._differences[value.entry]
        first = 1 if value.is_late else len(rows) + 1
        return [Addition(value.entry, n, *row) for n, row in enumerate(added, first)]
