"""Usage-only Stripe invoices, for when no renewal is near. Callers have the customer's lock."""

from datetime import timedelta
from uuid import uuid4

from onerater.catalog.pricebook import load_price_book
from onerater.errors import RefusedError
from onerater.stripe.client.gateway import Json, StripeRefusedError
from onerater.stripe.client.session import Session
from onerater.stripe.handover.corrections import fit_for_lines
from onerater.stripe.handover.renewals import (
    obstacle_to,
    offer_usage,
    prepare_to_rate,
    rate_usage,
    settle_earlier_hand_overs,
)
from onerater.stripe.handover.sending import note_obstacle
from onerater.stripe.handover.usage_invoice_coupons import discounts_like_renewals
from onerater.stripe.handover.usage_invoice_settings import (
    settings_like_renewals,
    shares_like_renewals,
)
from onerater.stripe.handover.usage_lines import open_to_coupons
from onerater.stripe.invoices.credits import find_forgotten_corrections
from onerater.stripe.invoices.following import (
    apply_invoice,
    note_deleted,
    refresh_invoice,
    refresh_invoices_of,
)
from onerater.stripe.invoices.unknown import IS_BLOCKED_BY_AN_INVOICE
from onerater.stripe.payloads.fields import is_tax_automatic
from onerater.stripe.payloads.invoices import USAGE_INVOICE_KEY, StripeInvoice, read_invoice
from onerater.stripe.payloads.subscriptions import SUBSCRIPTION_KEY, read_subscription
from onerater.stripe.store import stripe_invoices, stripe_subscriptions
from onerater.stripe.store.owed import Owed
from onerater.stripe.store.stripe_subscriptions import Link, load_link
from onerater.stripe.subscriptions.following import apply_subscription
from onerater.subscriptions.loading import lock_subscription
from onerater.usage.blocked import blocked_usage_of
from onerater.usage.measurements import Measurement
from onerater.usage.store.events.arrivals import UNRATED_EVENTS
from onerater.usage.store.measurements import LINE_AMOUNT

_RETRY_INTERVAL = timedelta(hours=6)

_LATE_USAGE_INTERVAL = timedelta(days=32)

# Of a subscription `s` that has not ended, and its link `l`. A long period has no renewal near,
# even one that we billed before a move. A paused one has none to come, and one that is a day
# overdue may never come. One that was paid ahead begins its periods with no invoice, and one whose
# collection is paused needs its finding.
_HAS_NO_RENEWAL_NEAR = """
    (s.current_period_end > greatest(l.period_start + interval '35 days',
                                     %(now)s + interval '1 day')
     AND l.invoices_seen_through >= l.period_start
     OR l.owned_from <= %(now)s AND (
        s.status = 'paused' OR s.current_period_end < %(now)s - interval '1 day'
        OR (l.snapshot -> 'is_collection_paused')::boolean
        OR s.id IN (SELECT subscription FROM usage_periods
                    WHERE NOT is_rated AND period_end < %(now)s - interval '1 day')
           AND l.invoices_seen_through >= l.period_start AND NOT EXISTS (
               SELECT FROM invoices
               WHERE (customer, subscription) = (s.customer, s.id) AND issued_at >= l.period_start
               UNION ALL
               SELECT FROM stripe_invoices WHERE subscription = s.id AND status = 'draft')))
"""

_FREE_CHARGES = f"""
    SELECT true FROM measurements m WHERE m.subscription = s.id AND m.invoiced_on IS NULL
       AND {LINE_AMOUNT} >= 0
       AND NOT EXISTS (SELECT FROM hand_over_lines WHERE measurement = m.id AND outcome = 'open')
"""

_NEEDS_USAGE_INVOICE = """
    SELECT l.id, l.stripe_customer
    FROM {{rows}} l JOIN subscriptions s ON s.id = l.subscription
    WHERE l.role = 'holder' AND s.blocked_reason IS NULL AND coalesce(l.retry_at <= %(now)s, true)
      AND CASE WHEN s.status IN ('canceled', 'incomplete_expired') THEN (
              {unrated_events}
              UNION ALL {unbilled} LIMIT 1)
          WHEN {has_no_renewal_near} THEN ({unbilled} LIMIT 1)
          WHEN l.has_overflow THEN ({free} LIMIT 1) END
      AND NOT {is_blocked_by_an_invoice}
      AND NOT EXISTS (
          SELECT FROM stripe_invoices i WHERE i.subscription = s.id AND i.status = 'draft'
             AND (i.wants_usage OR i.purpose = 'usage_only' OR s.contract IS NOT NULL
                  AND i.auto_advance AND i.fees_from < s.usage_closed_through))
      AND NOT EXISTS (
          SELECT FROM rater_moves WHERE subscription = s.id AND state IN ('ready', 'sent')
             AND s.status IN ('canceled', 'incomplete_expired'))
    ORDER BY l.id
""".format(
    unrated_events=UNRATED_EVENTS,
    is_blocked_by_an_invoice=IS_BLOCKED_BY_AN_INVOICE,
    has_no_renewal_near=_HAS_NO_RENEWAL_NEAR,
    free=_FREE_CHARGES,
    unbilled=f"""
        SELECT true FROM usage_periods p WHERE p.subscription = s.id AND NOT p.is_rated
        UNION ALL {_FREE_CHARGES}
    """,
)
NEEDS_USAGE_INVOICE = Owed(_NEEDS_USAGE_INVOICE, "stripe_subscriptions")

# Telling late usage from the running period's means reading the events, so it is done seldom.
MAY_HAVE_LATE_USAGE = Owed(
    f"""
    SELECT l.id, l.stripe_customer FROM {{rows}} l JOIN subscriptions s ON s.id = l.subscription
    WHERE l.role = 'holder' AND coalesce(l.late_usage_look_at <= %(now)s, true)
      AND s.status NOT IN ('canceled', 'incomplete_expired') AND {_HAS_NO_RENEWAL_NEAR}
      AND s.usage_closed_through > s.usage_from
    ORDER BY l.id
    """,
    "stripe_subscriptions",
)


def rate_late_usage(session: Session, stripe_sub_id: str) -> None:
    """Rates late usage, with no call to Stripe. What it finds is then owed an invoice."""
    if link := load_link(session.connection, stripe_sub_id):
        _rate(session, link, prepare_to_rate(session, link))


def raise_usage_invoice(session: Session, stripe_sub_id: str) -> None:
    connection, as_of = session.connection, session.now()
    link = load_link(connection, stripe_sub_id)
    if link is None or blocked_usage_of(connection, [link.subscription]):
        return
    link, payload = catch_up_before_rating(session, link)
    watermark = prepare_to_rate(session, link)
    if not NEEDS_USAGE_INVOICE.includes(connection, stripe_sub_id, {"now": as_of}):
        return
    waiting = fit_for_lines(_rate(session, link, watermark), is_tax_automatic(payload))
    seats = link.remote.main_item(load_price_book(connection))
    is_inclusive = seats.is_tax_inclusive and not is_tax_automatic(payload)
    if not waiting:
        return
    if obstacle := (
        obstacle_to(waiting, link, link.remote.currency, is_inclusive)
        or ("It is unpaid in Stripe." if link.remote.status == "unpaid" else None)
    ):
        _give_up_for_now(session, stripe_sub_id, obstacle)
    else:
        _create(session, link, payload, waiting)


def catch_up_before_rating(session: Session, link: Link) -> tuple[Link, Json]:
    """Reads the subscription and its invoices again, and returns it as Stripe has it now."""
    as_of = session.now()
    # Stripe may have raised a final invoice, or have a draft from an attempt that we lost.
    payload = session.get("/v1/subscriptions/{id}", link.remote.id)
    link = apply_subscription(session, read_subscription(payload), as_of) or link
    refresh_invoices_of(session, link)
    find_forgotten_corrections(session, link.remote.customer)
    settle_earlier_hand_overs(session, link.subscription)
    for draft in stripe_invoices.unfinished_drafts(session.connection, link.subscription):
        finish_draft(session, draft)
    return link, payload


def finish_draft(session: Session, stripe_invoice: str) -> None:
    """Offers any draft its usage. One of our own is then finalised, or deleted if it is empty."""
    connection = session.connection
    offer_usage(session, stripe_invoice)
    draft = stripe_invoices.load(connection, stripe_invoice)
    if draft.purpose != "usage_only" or draft.status != "draft":
        return
    invoice = refresh_invoice(session, stripe_invoice)
    if invoice is None or invoice.status != "draft":
        return
    stripe_invoices.mark_filled(connection, stripe_invoice, session.now())
    try:
        if invoice.lines:
            _share_with_other_accounts(session, invoice)
            # Without auto_advance, Stripe would never collect it.
            reply = session.post("/v1/invoices/{id}/finalize", stripe_invoice, auto_advance=True)
            apply_invoice(session, read_invoice(reply), is_fresh=True)
        else:
            session.request("delete", "/v1/invoices/{id}", stripe_invoice, {})
            note_deleted(session, stripe_invoice)
            retry_at = session.now() + _RETRY_INTERVAL
            stripe_subscriptions.put_off_usage_invoice(connection, draft.stripe_sub_id, retry_at)
    except StripeRefusedError:
        # The invoice itself says whether it has moved on, or why it cannot.
        refresh_invoice(session, stripe_invoice)


def _share_with_other_accounts(session: Session, draft: StripeInvoice) -> None:
    """Sets the shares, now that the total is known. If Stripe refuses, a person must."""
    link = load_link(session.connection, draft.subscription)
    if link and link.remote.is_shared:
        subscription = session.get("/v1/subscriptions/{id}", link.remote.id)
        if shares := shares_like_renewals(subscription, draft.payload["amount_due"]):
            session.post("/v1/invoices/{id}", draft.id, **shares)


def _rate(session: Session, link: Link, watermark: int) -> list[Measurement]:
    connection = session.connection
    with connection.transaction():
        subscription = lock_subscription(connection, link.subscription)
        look_at = session.now() + _LATE_USAGE_INTERVAL
        stripe_subscriptions.put_off_late_usage(connection, link.remote.id, look_at)
        return rate_usage(session, subscription, watermark)


def _create(session: Session, link: Link, subscription: Json, waiting: list[Measurement]) -> None:
    """Creates an empty, stopped draft and fills it. A lost answer leaves only one to delete."""
    remote, book = link.remote, load_price_book(session.connection)
    try:
        settings = settings_like_renewals(session, subscription)
        if ends := [m.period_end for m in open_to_coupons(session.connection, book, waiting)]:
            settings["discounts"] = discounts_like_renewals(session, subscription, max(ends)) or ""
        reply = session.post(
            "/v1/invoices",
            customer=remote.customer,
            currency=remote.currency.lower(),
            auto_advance=False,
            pending_invoice_items_behavior="exclude",
            metadata={USAGE_INVOICE_KEY: remote.id, SUBSCRIPTION_KEY: link.subscription},
            idempotency_key=f"onerater-usage-invoice-{uuid4()}",
            **settings,
        )
    except RefusedError as refusal:
        _give_up_for_now(session, remote.id, str(refusal))
        return
    invoice = read_invoice(reply)
    apply_invoice(session, invoice, is_fresh=False)
    stripe_invoices.open_for_usage(session.connection, invoice.id)
    finish_draft(session, invoice.id)


def _give_up_for_now(session: Session, stripe_sub_id: str, obstacle: str) -> None:
    with session.connection.transaction():
        note_obstacle(session, stripe_sub_id, obstacle)
    retry_at = session.now() + _RETRY_INTERVAL
    stripe_subscriptions.put_off_usage_invoice(session.connection, stripe_sub_id, retry_at)
