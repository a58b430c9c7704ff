"""What each subscription's recurring fees come to for a month, at given instants.

Ours are priced from their terms. Stripe's are what it last invoiced, since its prices and coupons
are its own. SQL finds what decides each amount, so that subscriptions alike are priced only once.
"""

from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import msgspec

from onerater.billing.fees import whole_period_fees
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import stream_pages
from onerater.rating.fees import discount_on
from onerater.rating.money import round_money
from onerater.reports.store.frozen_mrr import Mrr
from onerater.subscriptions.loading import load_subscriptions
from onerater.subscriptions.model import Subscription, Term

_PRICES_KEPT_MAX = 20_000

# When the running period began, which decides its prices.
_PERIOD_START = """
    SELECT greatest(
        CASE WHEN t.anchor + n * interval '1 month' <= t.now THEN t.anchor + n * interval '1 month'
             ELSE t.anchor + (n - months) * interval '1 month' END AT TIME ZONE zone,
        s.prorated_start, CASE WHEN t.anchor > t.now THEN term.starts_at END) AS start
    FROM (SELECT term.anchor AT TIME ZONE zone AS anchor, at AT TIME ZONE zone AS now,
                 coalesce((%(months)s::jsonb -> term.plan)::integer, 1) AS months OFFSET 0) t,
    LATERAL (SELECT months * floor(
        (12 * (date_part('year', t.now) - date_part('year', t.anchor))
         + date_part('month', t.now) - date_part('month', t.anchor)) / months) AS n OFFSET 0) whole
"""
_STRIPES_FEES = """
    invoice_lines l WHERE l.subscription = s.id AND l.kind = 'subscription' AND l.rater = 'stripe'
        AND l.period_end > owner.starts_at + interval '1 second'
"""
# Items can renew apart, so each takes its own latest invoice. Time before the first invoice that
# we know goes by that one.
_BILLED = f"""
    SELECT sum(monthly) AS monthly, max(period_start) AS start FROM (
        SELECT period_start, period_end, max(period_start) OVER () AS latest,
               rank() OVER (PARTITION BY item, plan IS NULL
                            ORDER BY period_start DESC, invoice DESC) AS place,
               (l.amount - coalesce((SELECT discount + tax FROM stripe_line_reductions r
                                     WHERE (r.invoice, r.position) = (l.invoice, l.position)), 0))
               / CASE WHEN period_end - period_start < interval '27 days'
                      THEN extract(epoch FROM period_end - period_start) / 86400 / 30.4375
                      ELSE round(extract(epoch FROM period_end - period_start) / 86400 / 30.4375)
                 END AS monthly
        FROM {_STRIPES_FEES} AND period_start < period_end
          AND period_start <= greatest(at, (SELECT min(period_start) FROM {_STRIPES_FEES}))) fees
    WHERE owner.rater = 'stripe' AND place = 1 AND period_end > latest
"""
# The terms in force, or else the first.
_TERM_AT = """
    (SELECT * FROM terms WHERE subscription = s.id AND starts_at <= {at}
     ORDER BY starts_at DESC, id DESC LIMIT 1)
    UNION ALL
    (SELECT * FROM terms WHERE subscription = s.id ORDER BY starts_at, id DESC LIMIT 1)
    LIMIT 1
"""
# Until Stripe has invoiced a subscription that moved there, our last terms stand.
_PRICED_AT = """CASE WHEN owner.rater = 'stripe' AND billed.start IS NULL
    AND owner.starts_at > s.started_at THEN least(at, owner.starts_at - interval '1 microsecond')
    ELSE at END"""
# A move from Stripe cancels there, which is no end.
_RUNNING = f"""
    WITH zones AS MATERIALIZED (
        SELECT timezone, zone_or_utc(timezone) AS zone FROM subscriptions s
        WHERE {{which}} GROUP BY timezone)
    SELECT s.customer, s.currency, day, s.id AS subscription, term.id AS term,
           period.start AS period_start, billed.monthly AS billed, billed_term.id AS billed_term,
           (s.currency, term.plan, term.seats, term.addons, term.agreed,
            billed.monthly, billed_term.plan, billed_term.seats, billed_term.addons,
            width_bucket(period.start, %(price_changes)s::timestamptz[]),
            CASE WHEN s.id IN (SELECT subscription FROM kept_prices) THEN ARRAY(
                SELECT (plan, catalog_version) FROM kept_prices k WHERE subscription = s.id
                  AND period.start <@ tstzrange(k.starts_at, k.ends_at) ORDER BY plan, id) END,
            CASE WHEN s.customer IN (SELECT customer FROM negotiated_prices WHERE meter IS NULL)
                 THEN (s.id, period.start) END)::text AS alike
    FROM subscriptions s JOIN zones USING (timezone)
    JOIN unnest(%(days)s::date[], %(instants)s::timestamptz[]) AS asked (day, at)
      ON at >= greatest(s.started_at, s.trial_end)
     AND (at < coalesce(s.ends_at, 'infinity') OR s.id IN (
         SELECT subscription FROM rater_moves
         WHERE destination = 'onerater' AND state IN ('ready', 'sent')))
    LEFT JOIN LATERAL (
        SELECT rater, starts_at FROM ownerships
        WHERE s.id IN (SELECT subscription FROM stripe_subscriptions) AND subscription = s.id
          AND at < coalesce(ends_at, 'infinity') AND ends_at IS DISTINCT FROM starts_at
        ORDER BY starts_at LIMIT 1) owner ON true
    LEFT JOIN LATERAL ({_BILLED}) billed ON true
    LEFT JOIN LATERAL (
        SELECT * FROM ({_TERM_AT.format(at="billed.start")}) t WHERE billed.start IS NOT NULL
    ) billed_term ON true,
    LATERAL ({_TERM_AT.format(at=_PRICED_AT)}) term, LATERAL ({_PERIOD_START}) period
    WHERE {{which}}
      AND NOT EXISTS (SELECT FROM lapses l
                      WHERE l.subscription = s.id AND l.starts_at <= at AND at < l.ends_at)
      AND (owner.rater = 'stripe' AND billed.start IS NULL
           AND s.status IN ('paused', 'incomplete', 'incomplete_expired')) IS NOT TRUE
    ORDER BY s.customer, s.currency COLLATE "C"
"""


class _Running(NamedTuple):
    customer: str
    currency: str
    day: date
    subscription: str
    term: int
    period_start: datetime
    # What Stripe last invoiced for a month, and on which terms.
    billed: Decimal | None
    billed_term: int | None
    # Those that agree in this have the same amount.
    alike: str


def stream_amounts(
    connection: Connection, instants: Mapping[date, datetime], customers: Iterable[str] = ()
) -> Generator[list[Mrr]]:
    """Yields a row for each subscription and day, by customer and currency.

    With `customers`, only theirs. It needs a transaction that reads one snapshot.
    """
    book, ids = load_price_book(connection), list(customers)
    months = {name: book.plan(name).months for name in book.plan_versions}
    changes = {v.effective_from for history in book.priced_versions.values() for v in history}
    parameters = {
        "days": list(instants),
        "instants": list(instants.values()),
        "customers": text_array(ids),
        "months": msgspec.json.encode(months).decode(),
        "price_changes": sorted(changes),
    }
    query = _RUNNING.format(which="s.customer = ANY(%(customers)s::text[])" if ids else "true")
    amounts: dict[str, Decimal] = {}
    with closing(stream_pages(connection, _Running, query, parameters)) as pages:
        for page in pages:
            if len(amounts) > _PRICES_KEPT_MAX:
                amounts.clear()
            if new := {row.alike: row for row in page if row.alike not in amounts}:
                loaded = load_subscriptions(connection, {row.subscription for row in new.values()})
                by_id = {subscription.id: subscription for subscription in loaded}
                for alike, row in new.items():
                    monthly = _monthly(by_id[row.subscription], book, row)
                    amounts[alike] = round_money(monthly, row.currency)
            yield [Mrr(row.customer, row.currency, row.day, amounts[row.alike]) for row in page]


def _monthly(subscription: Subscription, book: PriceBook, row: _Running) -> Fraction:
    terms = {term.id: term for term in subscription.terms}
    term = terms[row.term]
    listed = _by_terms(subscription, book, term, row.period_start)
    if row.billed is None or row.billed_term is None:
        return listed
    # A change since Stripe's invoice is estimated, until its next one tells.
    billed, then = max(Fraction(row.billed), Fraction(0)), terms[row.billed_term]
    if (term.plan, term.seats, term.addons) == (then.plan, then.seats, then.addons):
        return billed
    listed_then = _by_terms(subscription, book, then, row.period_start)
    if listed_then and (term.plan == then.plan or not billed):
        return billed * listed / listed_then
    if term.plan == then.plan and then.seats:
        return billed * term.seats / then.seats + listed
    return listed or billed


def _by_terms(subscription: Subscription, book: PriceBook, term: Term, start: datetime) -> Fraction:
    """Returns a month's share of a whole period's fees, after discounts, as we would bill them."""
    if term.plan is None or not book.is_sold_in(term.plan, subscription.currency):
        return Fraction(0)
    fees = Fraction(whole_period_fees(subscription, book, term, start))
    discount = round_money(discount_on(fees, term.agreed.discounts), subscription.currency)
    return (fees - Fraction(discount)) / book.plan(term.plan).months
