"""How MRR moved in each month: each customer's at its end, against the end of the month before."""

from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from datetime import date, datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal
from heapq import merge
from itertools import chain, groupby, islice, pairwise
from operator import itemgetter
from typing import NamedTuple

from pydantic import Field

from onerater.catalog.days import last_of_month, load_days, today
from onerater.core.db.planner import plan_for_a_large_sort
from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_value
from onerater.core.db.snapshots import read_one_snapshot
from onerater.core.engine import Engine
from onerater.journal.store.closings import closed_through
from onerater.reports.mrr.amounts import stream_amounts
from onerater.reports.report import Between, MoneyRow, Report, month_ends
from onerater.reports.store.frozen_mrr import Mrr, first_mrr_of, store_mrr, stream_mrr
from onerater.reports.store.frozen_reports import add_frozen_report, frozen_reports
from onerater.subscriptions.calendar import INSTANT

_CUSTOMERS_PER_BATCH = 5_000
_DAY, _ZERO = timedelta(days=1), Decimal(0)
_MOVES = ("new", "expansion", "contraction", "churn", "reactivation")
_BY_CUSTOMER = itemgetter(0, 1)


class MrrRow(MoneyRow):
    month: str | None = Field(description="As in `2026-05`.")
    opening: str
    new: str
    expansion: str
    contraction: str = Field(description="Negative, as is `churn`.")
    churn: str
    reactivation: str
    closing: str
    opening_customers: int
    new_customers: int
    churned_customers: int
    reactivated_customers: int
    closing_customers: int
    customer_churn_percent: str | None = Field(description="Of those at the opening.")
    mrr_churn_percent: str | None = Field(description="Churn and contraction, of the opening.")
    net_mrr_churn_percent: str | None = Field(description="The same, less expansion.")


class _Customer(NamedTuple):
    id: str
    currency: str
    # By the last day of the month. No amount is zero.
    amounts: dict[date, Decimal]


def mrr_movement(engine: Engine, between: Between) -> Report[MrrRow]:
    """Reports whole calendar months, and the running one up to now."""
    first, last = between.days(engine)
    first, this_day = first.replace(day=1), today(engine)
    last = last_of_month(last)
    with engine.db.transaction() as connection:
        read_one_snapshot(connection)
        months = _Months(connection, engine.now())
        rows = [
            MrrRow.model_validate(row)
            for report in months.frozen
            for row in report.rows or ()
            if first <= report.day <= last
        ]
        rows += months.work_out(months.open_ends(first, min(last, last_of_month(this_day))))
    rows.sort(key=lambda row: row.currency)
    totals = [_total(list(own)) for _, own in groupby(rows, lambda row: row.currency)]
    last = max(first, min(last, this_day))
    return Report[MrrRow](first_day=first, last_day=last, rows=rows, totals=totals)


def freeze_mrr(connection: Connection, now: datetime, through: date) -> None:
    """Keeps each month that ends by that day and is not kept yet. It needs one snapshot."""
    months = _Months(connection, now)
    ends = months.open_ends(date.min, through)
    rows = months.work_out(ends, lambda amounts: store_mrr(connection, amounts))
    for end in ends:
        own = [row.model_dump() for row in rows if row.month == f"{end:%Y-%m}"]
        add_frozen_report(connection, "mrr", end, own)


def _last_month_end(through: date) -> date:
    return (through + _DAY).replace(day=1) - _DAY


class _Months:
    """The months of the books. The closed ones are kept, and the first open one opens with them."""

    def __init__(self, connection: Connection, now: datetime) -> None:
        self._connection, self._now, self._days = connection, now, load_days(connection)
        self.frozen = frozen_reports(connection, "mrr")
        # A month that was closed before any subscription began has no rows, and keeps none.
        closed = closed_through(connection)
        self._frozen_through = _last_month_end(closed) if closed else None
        if self._frozen_through:
            self._first_open = self._frozen_through + _DAY
        else:
            query = "SELECT min(started_at) FROM subscriptions"
            self._first_open = self._days.day_of(find_value(connection, datetime, query) or now)

    def open_ends(self, first: date, last: date) -> list[date]:
        return month_ends(max(first, self._first_open), last)

    def work_out(
        self, ends: Sequence[date], keep: Callable[[Iterable[Mrr]], None] | None = None
    ) -> list[MrrRow]:
        """Returns the rows of these open months, and passes on each customer's amounts in them."""
        if not ends:
            return []
        plan_for_a_large_sort(self._connection)
        opening = ends[0].replace(day=1) - _DAY
        sums = defaultdict[tuple[str, date], dict[str, Decimal]](lambda: defaultdict(Decimal))
        counts = defaultdict[tuple[str, date], Counter[str]](Counter)
        months = list(pairwise([opening, *ends]))
        with closing(self._customers(opening, ends)) as customers:
            while batch := list(islice(customers, _CUSTOMERS_PER_BATCH)):
                returning = self._had_some_before(opening, batch)
                for customer in batch:
                    had_some = _BY_CUSTOMER(customer) in returning
                    for end, move, amount in _moves(customer.amounts, months, had_some):
                        sums[customer.currency, end][move] += amount
                        counts[customer.currency, end][move] += 1
                if keep:
                    keep(
                        Mrr(each.id, each.currency, day, amount)
                        for each in batch
                        for day, amount in each.amounts.items()
                        if day != opening
                    )
        return [
            _row(currency, f"{end:%Y-%m}", sums[currency, end], counts[currency, end])
            for currency, end in sorted(sums)
        ]

    def _instants(self, ends: Iterable[date]) -> dict[date, datetime]:
        return {end: min(self._days.end_of(end) - INSTANT, self._now) for end in ends}

    def _customers(self, opening: date, ends: Sequence[date]) -> Generator[_Customer]:
        is_frozen = opening == self._frozen_through
        instants = self._instants(ends if is_frozen else [opening, *ends])
        with (
            closing(stream_amounts(self._connection, instants)) as priced,
            closing(stream_mrr(self._connection, opening)) as kept,
        ):
            sources = [chain.from_iterable(pages) for pages in (priced, kept if is_frozen else ())]
            for (customer, currency), rows in groupby(
                merge(*sources, key=_BY_CUSTOMER), _BY_CUSTOMER
            ):
                amounts: dict[date, Decimal] = {}
                for row in rows:
                    if row.amount:
                        amounts[row.day] = amounts.get(row.day, _ZERO) + row.amount
                yield _Customer(customer, currency, amounts)

    def _had_some_before(self, opening: date, batch: Sequence[_Customer]) -> set[tuple[str, str]]:
        """Returns those with no MRR at the opening that had some at an earlier month's end."""
        if not (ids := {each.id for each in batch if each.amounts and opening not in each.amounts}):
            return set()
        earlier: list[Iterable[Mrr]] = []
        if self._frozen_through:
            earlier.append(first_mrr_of(self._connection, ids, self._frozen_through))
        if ends := self.open_ends(date.min, opening - _DAY):
            pages = stream_amounts(self._connection, self._instants(ends), ids)
            earlier.append(chain.from_iterable(pages))
        return {_BY_CUSTOMER(row) for row in chain(*earlier) if row.amount}


def _moves(
    amounts: Mapping[date, Decimal], months: Sequence[tuple[date, date]], had_some: bool
) -> Iterator[tuple[date, str, Decimal]]:
    """Yields one customer's opening and movement in each month."""
    for start, end in months:
        before, after = amounts.get(start, _ZERO), amounts.get(end, _ZERO)
        if before:
            had_some = True
            yield end, "opening", before
        if after > before:
            arrival = "reactivation" if had_some else "new"
            yield end, "expansion" if before else arrival, after - before
        elif after < before:
            yield end, "contraction" if after else "churn", after - before


def _row(
    currency: str, month: str | None, sums: Mapping[str, Decimal], counts: Mapping[str, int]
) -> MrrRow:
    opening, lost = sums["opening"], -sums["churn"] - sums["contraction"]
    started, churned = counts["opening"], counts["churn"]
    fields = {
        "currency": currency,
        "month": month,
        **{name: sums[name] for name in ("opening", *_MOVES)},
        "closing": opening + sum(sums[name] for name in _MOVES),
        "opening_customers": started,
        "new_customers": counts["new"],
        "churned_customers": churned,
        "reactivated_customers": counts["reactivation"],
        "closing_customers": started + counts["new"] - churned + counts["reactivation"],
        # Over several months, those who leave need not have been there at the opening.
        "customer_churn_percent": month and _percent(churned, started),
        "mrr_churn_percent": month and _percent(lost, opening),
        "net_mrr_churn_percent": month and _percent(lost - sums["expansion"], opening),
    }
    return MrrRow.model_validate(fields)


def _percent(part: Decimal | int, whole: Decimal | int) -> str | None:
    if not whole:
        return None
    return str((100 * Decimal(part) / whole).quantize(Decimal("0.01"), ROUND_HALF_UP) + 0)


def _total(months: Sequence[MrrRow]) -> MrrRow:
    sums = {name: sum((Decimal(getattr(row, name)) for row in months), _ZERO) for name in _MOVES}
    counts = {
        "opening": months[0].opening_customers,
        "new": sum(row.new_customers for row in months),
        "churn": sum(row.churned_customers for row in months),
        "reactivation": sum(row.reactivated_customers for row in months),
    }
    return _row(months[0].currency, None, sums | {"opening": Decimal(months[0].opening)}, counts)
