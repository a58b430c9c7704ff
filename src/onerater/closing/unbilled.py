"""Drafts the accruals of a batch of subscriptions: what they have earned and no invoice has.

A usage period that has ended is shared out by its days, as its invoice will be. One that is still
running is priced as if it had been cut short on the day.
"""

from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.days import Days
from onerater.catalog.pricebook import load_price_book
from onerater.catalog.seller import TaxCategory
from onerater.closing.store.accrual_drafts import Draft
from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.invoices.tax import Taxes
from onerater.reports.accrued_fees import fee_lines_until
from onerater.reports.past_days import CutShort, PastDays
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.customers import load_customers
from onerater.taxes.rules import TaxUnknownError
from onerater.usage.measurements import Measurement

_LAST_TAXED_BY_STRIPE = """
    SELECT s.id AS subscription, t.category, t.percent FROM subscriptions s, LATERAL (
        SELECT t.category, t.percent FROM invoices i JOIN invoice_taxes t ON t.invoice = i.id
        WHERE (i.customer, i.subscription, i.issuer, i.kind)
              = (s.customer, s.id, 'stripe', 'invoice')
        ORDER BY i.id DESC, t.percent DESC LIMIT 1) t
    WHERE s.id = ANY(%s::text[])
"""


class _Taxed(NamedTuple):
    subscription: str
    category: TaxCategory | None
    percent: Decimal | None


_Treatment = tuple[TaxCategory | None, Decimal | None]


class Unbilled:
    """It only reads, on the snapshot that `past` was priced on."""

    def __init__(self, connection: Connection, past: PastDays, now: datetime) -> None:
        self._past, self._now = past, now
        self._book = load_price_book(connection)
        self._subscriptions = {s.id: s for s in past.subscriptions}
        names = {s.customer for s in self._subscriptions.values()}
        self._customers = load_customers(connection, names)
        self._taxes = Taxes(connection, self._book, names)
        stripes = text_array(s.id for s in self._subscriptions.values() if s.stripe_sub_id)
        rows = fetch_all(connection, _Taxed, _LAST_TAXED_BY_STRIPE, [stripes])
        self._stripe_taxes = {row.subscription: (row.category, row.percent) for row in rows}
        self._treatments: dict[tuple[str, datetime], _Treatment] = {}

    def drafts(self, days: Sequence[CutShort]) -> Iterator[Draft]:
        """Yields the drafts for accruing on each of `days`, given what was running on each."""
        for m in self._past.ended:
            yield self._by_days(m)
        for day, end, priced, early in days:
            for m in priced:
                yield self._usage(m, day, day, day)
            for m in early:
                yield self._by_days(m)._replace(day=day, amount=-m.line_amount)
            yield from self._fees(day, end)

    def _fees(self, day: date, end: datetime) -> Iterator[Draft]:
        for s in self._subscriptions.values():
            if s.fees_in_arrears:
                for line in fee_lines_until(s, self._book, s.billed_through, end):
                    yield Draft(
                        *(day, day, day, line.amount, s.currency, s.customer, s.id, "fees"),
                        *(line.type, line.item, line.plan, None),
                        *self._treatment(s, s.billed_through, end),
                        self._customers[s.customer].country,
                    )

    def _by_days(self, m: Measurement) -> Draft:
        days = Days(self._subscriptions[m.subscription].timezone)
        first_day = days.day_of(m.period_start)
        last_day = max(first_day, days.day_of(m.period_end) - timedelta(days=1))
        return self._usage(m, None, first_day, last_day)

    def _usage(self, m: Measurement, day: date | None, first_day: date, last_day: date) -> Draft:
        s = self._subscriptions[m.subscription]
        return Draft(
            *(day, first_day, last_day, m.line_amount, s.currency, s.customer, s.id, "usage"),
            *(m.line_type, None, m.plan, m.meter or None),
            *self._treatment(s, m.period_start, m.period_end),
            self._customers[s.customer].country,
        )

    def _treatment(self, s: Subscription, start: datetime, end: datetime) -> _Treatment:
        """Returns the tax that we would charge, or that Stripe last did, if it can be told."""
        if s.stripe_sub_id:
            return self._stripe_taxes.get(s.id, (None, None))
        if (s.id, end) not in self._treatments:
            customer = self._customers[s.customer]
            try:
                tax = self._taxes.for_period(customer, start, end, s.timezone, self._now)
            except TaxUnknownError:
                return None, None
            self._treatments[s.id, end] = tax.category, tax.percent
        return self._treatments[s.id, end]
