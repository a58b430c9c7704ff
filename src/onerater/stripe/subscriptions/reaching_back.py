"""A webhook can show that a subscription was ours earlier than when we took it on.

Otherwise the order of arrival would decide whose a period's usage is. Callers have the Stripe
customer's lock.
"""

from dataclasses import replace
from datetime import datetime

from msgspec import structs

from onerater.catalog.pricebook import load_price_book
from onerater.core.db.rows import find_value
from onerater.stripe.client.session import Session
from onerater.stripe.findings.refresh import review
from onerater.stripe.payloads.invoices import StripeInvoice
from onerater.stripe.store import stripe_invoices, stripe_subscriptions
from onerater.stripe.store.stripe_subscriptions import Link, load_link
from onerater.stripe.subscriptions.following import find_missed_periods
from onerater.stripe.subscriptions.periods import close_ended_periods, known_spans, usage_start_at
from onerater.stripe.subscriptions.sightings import SECOND, load_sightings
from onerater.stripe.subscriptions.terms import update_terms, work_out_terms
from onerater.subscriptions.loading import lock_subscription
from onerater.subscriptions.store.subscriptions.dates import extend_usage_back
from onerater.usage.store.usage_periods import store_periods

# One that took over from another rater began where that rater ended.
_IS_EARLIER = """
    SELECT 1 FROM subscriptions s JOIN stripe_subscriptions l ON l.id = s.stripe_sub_id
    WHERE s.stripe_sub_id = %(id)s AND l.owned_from <= %(at)s AND %(at)s < s.usage_from
      AND (SELECT count(*) FROM ownerships WHERE subscription = s.id) = 1
"""


def own_ended_period(session: Session, draft: StripeInvoice) -> None:
    """Makes ours the period that a renewal draft ends, unless someone has added to the draft."""
    if not any(line.is_added and line.measurement is None for line in draft.lines):
        reach_back(session, draft.subscription, draft.period.end - SECOND)


def reach_back(session: Session, stripe_sub_id: str | None, instant: datetime) -> None:
    """Makes its usage ours from the period that was running then, if it was on a plan."""
    connection = session.connection
    is_earlier = find_value(connection, int, _IS_EARLIER, {"id": stripe_sub_id, "at": instant})
    if is_earlier and (link := load_link(connection, stripe_sub_id)):
        find_missed_periods(session, load_price_book(connection), link.remote, link.remote.created)
        with connection.transaction():
            _start_earlier(session, replace(link, terms_from=instant))


def _start_earlier(session: Session, link: Link) -> None:
    connection, book = session.connection, load_price_book(session.connection)
    sightings = load_sightings(connection, book, link.remote.id)
    is_current = lock_subscription(connection, link.subscription).stripe_sub_id == link.remote.id
    if not is_current or work_out_terms(book, link, sightings)[0].plan is None:
        return
    update_terms(connection, book, link, sightings)
    subscription = lock_subscription(connection, link.subscription)
    spans, until = known_spans(book, link.remote, sightings), subscription.usage_from
    start = max(usage_start_at(subscription, book, spans, link.terms_from), link.owned_from)
    extend_usage_back(connection, subscription.id, start)
    subscription.usage_closed_through = start
    ending_there = replace(link, remote=structs.replace(link.remote, ended_at=until))
    store_periods(connection, close_ended_periods(subscription, book, ending_there, spans, until))
    stripe_subscriptions.reach_back(connection, link.remote.id, link.terms_from, start)
    # A draft that was already offered all the usage we then had must be offered this too.
    stripe_invoices.reopen_renewals(connection, subscription.id, link.remote.id)
    review(connection, session.now(), [subscription.id])
