"""What a change of price does to one subscription's invoices, on either rater."""

from collections import defaultdict
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from pydantic import BaseModel, Field

from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.changes.outcome import forecast
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.rating.money import format_money
from onerater.rating.raters import Rater
from onerater.repricing.coming_periods import (
    Priced,
    running_usage_period,
    seats_to_come,
    usage_to_come,
)
from onerater.subscriptions.loading import load_subscription
from onerater.subscriptions.model import Subscription
from onerater.usage.so_far import unbilled_measurements

_ZERO = Decimal(0)


class NextBill(BaseModel):
    usage: str = Field(description="The usage so far, net of tax.")
    subtotal: str = Field(description="Net of tax. On Stripe's invoice, only our part: the usage.")
    total: str | None = Field(description="With tax; null on Stripe, and once it has ended.")


class BillChange(BaseModel):
    subscription: str
    customer: str
    issuer: Rater
    currency: str
    timezone: str
    first_invoice_at: datetime = Field(description="When the first invoice affected is raised.")
    next_invoice_at: datetime = Field(description="The invoice that `before` and `after` show.")
    before: NextBill | None = Field(description="Null if it could not be worked out.")
    after: NextBill | None
    problem: str | None = Field(description="Why it could not.")

    def firm_figures(self, previewed_at: datetime) -> dict[str, object]:
        """Returns what confirming must reproduce: all but the usage, which keeps arriving."""
        fees = self.after and Decimal(self.after.subtotal) - Decimal(self.after.usage)
        return {
            "subscription": self.subscription,
            "first_invoice_affected": self.first_invoice_at,
            "next_invoice_without_usage": fees,
        }


class _Sums(NamedTuple):
    usage: Decimal = _ZERO
    subtotal: Decimal = _ZERO
    total: Decimal = _ZERO


class Standing(NamedTuple):
    """A subscription's prices, and its invoices up to the end of its running usage period."""

    subscription: Subscription
    book: PriceBook
    bills: dict[datetime, _Sums]
    problem: str | None


def standing_of(connection: Connection, engine: Engine, name: str) -> Standing:
    subscription, book = load_subscription(connection, name), load_price_book(connection)
    now = engine.effective_at()
    running = running_usage_period(subscription, book, now)
    until = running.end if running else now
    if subscription.is_stripes or subscription.status == "canceled":
        # Measuring moves a subscription on in memory, so it gets a copy of its own.
        waiting = unbilled_measurements(connection, [load_subscription(connection, name)], now)
        usage = sum((measurement.line_amount for measurement in waiting), _ZERO)
        return Standing(subscription, book, {until: _Sums(usage, usage)}, None)
    invoices, problem = forecast(connection, engine, subscription, until)
    bills: dict[datetime, _Sums] = defaultdict(_Sums, {until: _Sums()})
    for invoice in invoices:
        usage = sum((Decimal(line.amount) for line in invoice.lines if line.kind == "usage"), _ZERO)
        so_far = bills[invoice.due_at]
        bills[invoice.due_at] = _Sums(
            so_far.usage + usage,
            so_far.subtotal + Decimal(invoice.subtotal),
            so_far.total + Decimal(invoice.total),
        )
    return Standing(subscription, book, dict(bills), problem)


def change_since(connection: Connection, engine: Engine, before: Standing) -> BillChange | None:
    """Returns how its invoices differ from `before`, or None if none in sight does."""
    s = before.subscription
    after = standing_of(connection, engine, s.id)
    dates = before.bills.keys() | after.bills.keys()
    affected = [at for at in dates if _amounts_differ(before, after, at)]
    affected += _first_price_changes(before, after, engine.effective_at())
    if not affected:
        return None
    first = min(affected)
    # An invoice that is overdue and stays as it was would only hide the one that changes.
    shown = first if first in dates else min(dates)
    return BillChange(
        subscription=s.id,
        customer=s.customer,
        issuer="stripe" if s.is_stripes else "onerater",
        currency=s.currency,
        timezone=s.timezone,
        first_invoice_at=first,
        next_invoice_at=shown,
        before=_bill(before, shown),
        after=_bill(after, shown),
        problem=after.problem or before.problem,
    )


def _amounts_differ(before: Standing, after: Standing, at: datetime) -> bool:
    if before.problem or after.problem:
        return before.problem != after.problem
    return before.bills.get(at, _Sums()) != after.bills.get(at, _Sums())


def _first_price_changes(before: Standing, after: Standing, now: datetime) -> list[datetime]:
    """Returns when the first usage, and the first seats, are billed at another price."""
    dates = []
    for to_come in (usage_to_come, seats_to_come):
        was, will_be = (to_come(each.subscription, each.book, now) for each in (before, after))
        pairs: zip[tuple[Priced, Priced]] = zip(was, will_be, strict=False)
        if changed := next((new for old, new in pairs if old != new), None):
            dates.append(changed.due_at)
    return dates


def _bill(standing: Standing, at: datetime) -> NextBill | None:
    if standing.problem:
        return None
    currency = standing.subscription.currency
    usage, subtotal, total = (format_money(x, currency) for x in standing.bills.get(at, _Sums()))
    is_taxed_by_us = not (standing.subscription.is_stripes or _has_ended(standing))
    return NextBill(usage=usage, subtotal=subtotal, total=total if is_taxed_by_us else None)


def _has_ended(standing: Standing) -> bool:
    return standing.subscription.status == "canceled"
