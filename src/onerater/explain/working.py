"""What each kind of line contributes to its explanation, and the wording that they share."""

from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import NamedTuple
from zoneinfo import ZoneInfo

from onerater.audit.checks.history import History
from onerater.catalog.items import addon_of
from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.explain.measured import Measured
from onerater.explain.rates import RateCounts
from onerater.explain.views import Moment, PriceSource, Step, Usage
from onerater.invoices.store.invoice_lines import StoredLine
from onerater.invoices.store.invoices import Invoice
from onerater.rating.money import format_money, format_quantity, round_money


def grouped(quantity: Decimal | str) -> str:
    return format_quantity(Decimal(quantity), ",")


def _when(local: datetime) -> str:
    day = f"{local.day} {local:%B %Y}"
    return day if local.time() == time.min else f"{day} {local:%H:%M}"


@dataclass
class Working:
    rated_by: str
    # The amount worked out afresh; or None, and `basis` says why that cannot be done.
    recomputed: Decimal | None
    basis: str
    price: PriceSource | None = None
    summary: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    usage: Usage | None = None
    timeline: list[Moment] = field(default_factory=list)
    # A disagreement that the amount alone would not show.
    fault: str | None = None


class Setting(NamedTuple):
    """An invoice, and what is needed to explain any of its lines."""

    connection: Connection
    book: PriceBook
    invoice: Invoice
    history: History | None
    timezone: str
    rate_counts: RateCounts

    def during(self, start: datetime, end: datetime | None) -> str:
        """Words a span of time, naming whole days by the first and the last as an invoice does."""
        zone = ZoneInfo(self.timezone)
        first = start.astimezone(zone)
        if end is None:
            return f"from {_when(first)} onwards"
        until = end.astimezone(zone)
        if until.time() != time.min or end <= start:
            return f"from {_when(first)} until {_when(until)}"
        last = until - timedelta(days=1)
        if first == last:
            return f"on {_when(first)}"
        opening = _when(first).split()
        if first.time() == time.min and first.year == last.year:
            opening = opening[: 1 if first.month == last.month else 2]
        return f"from {' '.join(opening)} to {_when(last)}"

    def exact(self, amount: Decimal) -> str:
        """Formats it with the currency's places, or more if it has more."""
        is_whole = round_money(amount, self.invoice.currency) == amount
        return format_money(amount, self.invoice.currency) if is_whole else format_quantity(amount)

    def step(self, label: str, amount: Decimal, calculation: str = "") -> Step:
        return Step(label=label, calculation=calculation, amount=self.exact(amount))

    def price_source(self, priced: StoredLine | Measured) -> PriceSource | None:
        if priced.plan is None or priced.plan not in self.book.plan_versions:
            return None
        addon = addon_of(priced.plan)
        name = self.book.plan(priced.plan).name or addon or priced.plan
        name += " add-on" if addon else " plan"
        text = f"The list price of the {name}, in catalog version {priced.catalog_version}."
        start = priced.period_start
        if self.history and start and self.history.kept_version(priced.plan, start):
            text += " The subscription was kept on it."
        if priced.negotiated_price is not None:
            text = f"The price agreed with this customer for the {name}."
        return PriceSource(
            plan=priced.plan,
            catalog_version=priced.catalog_version,
            is_negotiated=priced.negotiated_price is not None,
            text=text,
        )
