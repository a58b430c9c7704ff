"""Fees in arrears for time that has passed, and is on no invoice yet."""

import datetime as dt
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from onerater.billing.fee_periods import opening_lines
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.invoices.lines import Line, net_of
from onerater.rating.periods import Period
from onerater.subscriptions.calendar import INSTANT, seat_period_at
from onerater.subscriptions.model import Subscription

_INVOICED_SINCE = """
    SELECT l.subscription, min(l.period_start) AS start FROM invoice_lines l
    WHERE l.subscription = ANY(%s::text[]) AND l.rater = 'onerater'
      AND (l.kind = 'subscription' OR l.type = 'remaining_time')
      AND (SELECT issue_date FROM invoices WHERE id = l.invoice) > %s
    GROUP BY l.subscription
"""


class _InvoicedSince(NamedTuple):
    subscription: str
    start: dt.datetime


def accrued_fees(
    connection: Connection, subscriptions: Sequence[Subscription], day: dt.date, at: dt.datetime
) -> dict[str, Decimal]:
    """Returns them by subscription, after discounts, as they stood at that instant of the day."""
    if not (in_arrears := [s for s in subscriptions if s.fees_in_arrears]):
        return {}
    book, ids = load_price_book(connection), text_array(s.id for s in in_arrears)
    since = dict(fetch_all(connection, _InvoicedSince, _INVOICED_SINCE, [ids, day]))
    return {
        s.id: net_of(fee_lines_until(s, book, since.get(s.id, s.billed_through), at))
        for s in in_arrears
    }


def _owed_until(s: Subscription, book: PriceBook, at: dt.datetime) -> dt.datetime:
    if s.is_stripes:
        return min(at, s.billed_through)
    if s.ends_at is None or at < s.ends_at:
        return at
    return s.ends_at if s.credit_unused_seats else seat_period_at(s, book, s.ends_at - INSTANT).end


def fee_lines_until(
    s: Subscription, book: PriceBook, start: dt.datetime, at: dt.datetime
) -> list[Line]:
    """Returns the lines for the fees in arrears from `start` that were owed at that instant."""
    end = _owed_until(s, book, at)
    changes = [term.starts_at for term in s.terms if start < term.starts_at < end]
    spans = [Period(*each) for each in pairwise([start, *changes, end]) if each[0] < each[1]]
    return [line for span in spans for line in opening_lines(s, book, span)]
