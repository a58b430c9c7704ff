"""The fees that a minimum counts, and that an amount off everything comes off first."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from onerater.core.db.bulk import as_json, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.rating.money import prorate
from onerater.subscriptions.model import Subscription

# As first billed, by either rater. A credit note by a person, or a reissue, changes no fee.
_BILLED = """
    SELECT s.id AS subscription, l.period_start AS start, l.period_end AS end, part.*
    FROM json_to_recordset(%s) AS s (id text, since timestamptz), LATERAL (
        SELECT * FROM invoice_lines
        WHERE subscription = s.id AND period_end > s.since AND kind = 'subscription'
        UNION ALL
        SELECT * FROM invoice_lines
        WHERE subscription = s.id AND period_end > s.since
          AND type IN ('unused_time', 'remaining_time', 'fee_discount', 'proration')) l
    LEFT JOIN LATERAL (SELECT * FROM stripe_line_reductions
                       WHERE l.rater = 'stripe' AND (invoice, position) = (l.invoice, l.position)
                       OFFSET 0) r ON true,
    LATERAL (SELECT l.amount - coalesce(r.tax, 0) AS amount, l.type = 'fee_discount' AS is_discount
             UNION ALL SELECT -r.discount, true WHERE r.discount <> 0) part
    WHERE l.period_start < l.period_end
      AND (l.rater = 'onerater' OR (SELECT status <> 'void' FROM invoices WHERE id = l.invoice))
"""
# A draft that was stopped is not waited for. Its fees count if it is ever finalised.
_AWAITED = """
    SELECT subscription, min(fees_from) AS since FROM stripe_invoices
    WHERE subscription = ANY(%s::text[]) AND status = 'draft' AND auto_advance
      AND fees_from IS NOT NULL GROUP BY 1
"""


class _Awaited(NamedTuple):
    subscription: str
    since: datetime


class Fee(NamedTuple):
    """A line of fees, or of their discount. It is spread evenly over [start, end)."""

    subscription: str
    start: datetime
    end: datetime
    amount: Decimal
    is_discount: bool


def reads_fees(subscription: Subscription) -> bool:
    """Tells whether what its usage is billed at ever depends on its fees."""
    return any(
        (phase.minimum and phase.minimum.counts == "all")
        or any(each.is_shared_with_fees for each in phase.discounts)
        for phase in subscription.phases
    )


def fees_since(
    connection: Connection, since: Mapping[str, datetime], drafted: Iterable[Fee]
) -> dict[str, list[Fee]]:
    """Returns each subscription's fees that end after its instant, issued or only drafted."""
    wanted = [{"id": id, "since": instant} for id, instant in since.items()]
    issued = fetch_all(connection, Fee, _BILLED, [as_json(wanted)]) if wanted else []
    fees = defaultdict(list)
    for fee in (*issued, *drafted):
        fees[fee.subscription].append(fee)
    return fees


def awaited_fees(
    connection: Connection, subscriptions: Iterable[Subscription]
) -> dict[str, datetime]:
    """Returns, for each that has fees on a draft which Stripe will finalise, where they begin."""
    names = [s.id for s in subscriptions if s.stripe_sub_id]
    return dict(fetch_all(connection, _Awaited, _AWAITED, [text_array(names)])) if names else {}


def falling_in(fees: Iterable[Fee], start: datetime, end: datetime) -> Fraction:
    """Sums the parts of the fees that fall in [start, end)."""
    whole, parts = Decimal(0), Fraction(0)
    for fee in fees:
        if start <= fee.start and fee.end <= end:
            whole += fee.amount
        elif fee.start < end and start < fee.end:
            overlap = min(end, fee.end) - max(start, fee.start)
            parts += prorate(fee.amount, overlap, fee.end - fee.start)
    return parts + Fraction(whole)
