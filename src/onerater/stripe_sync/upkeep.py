"""The worker's frequent job. Everything owed is found by query, so no webhook is indispensable."""

from collections.abc import Callable, Container
from datetime import timedelta

from pydantic import BaseModel, Field

from onerater.catalog.pricebook import load_price_book
from onerater.core.engine import Engine
from onerater.findings.store.findings import open_subjects, subscriptions_with_findings
from onerater.moves.in_stripe.advancing import advance_move
from onerater.moves.in_stripe.cards import refresh_checkout
from onerater.stripe.client.gateway import is_configured
from onerater.stripe.client.permissions import review_key
from onerater.stripe.client.session import Session, open_session
from onerater.stripe.findings.invoices import UNUSABLE
from onerater.stripe.findings.refresh import REVIEWED_KINDS, review
from onerater.stripe.findings.webhooks import review_webhooks
from onerater.stripe.handover.corrections import CORRECTIONS_OWED, give_corrections
from onerater.stripe.handover.purchases import PURCHASES_OWED, finish_purchase
from onerater.stripe.handover.usage_invoices import (
    MAY_HAVE_LATE_USAGE,
    NEEDS_USAGE_INVOICE,
    finish_draft,
    raise_usage_invoice,
    rate_late_usage,
)
from onerater.stripe.invoices.following import (
    look_at_unknown_status,
    refresh_invoices_of,
    settle_invoice,
)
from onerater.stripe.store import stripe_invoices
from onerater.stripe.store.owed import Owed
from onerater.stripe.store.stripe_progress import note_connection
from onerater.stripe.store.stripe_subscriptions import load_link
from onerater.stripe.subscriptions.following import refresh_subscription
from onerater.stripe.subscriptions.progress import WEBHOOK_GRACE
from onerater.stripe.subscriptions.terms import name_plans
from onerater.stripe.subscriptions.vat_ids import VAT_IDS_OWED, send_vat_id
from onerater.stripe_sync.attempts import Attempts
from onerater.usage.waiting import take_in_waiting_events


class UpkeepResult(BaseModel):
    changes: int = 0
    failures: dict[str, str] = Field(default={}, description="Tried again by the next run.")


def run_upkeep(engine: Engine) -> UpkeepResult:
    if not is_configured(engine.settings):
        return UpkeepResult()
    with open_session(engine) as session:
        attempts = Attempts(session)
        # What retrying cannot cure is left to reconciliation, so that it uses up no reads.
        hopeless = set(open_subjects(session.connection, UNUSABLE))
        do_what_is_owed(attempts, WEBHOOK_GRACE, hopeless)
        return UpkeepResult(changes=session.changes, failures=attempts.failures)


def do_what_is_owed(attempts: Attempts, grace: timedelta, skip: Container[str] = ()) -> None:
    session, connection = attempts.session, attempts.session.connection
    note_connection(connection, session.now())
    name_plans(connection, load_price_book(connection))
    review_key(connection, session.engine.settings, session.now())
    review_webhooks(connection, session.now())
    take_in_waiting_events(session.engine)
    for owed, work in _STEPS:
        parameters = {"now": session.now(), "grace": grace}
        for stripe_id, stripe_customer in owed.find(connection, parameters):
            if stripe_id in skip:
                continue
            with attempts.on(stripe_id), session.customer_lock(stripe_customer):
                # A webhook may have done it while we worked through the others.
                if owed.includes(connection, stripe_id, parameters):
                    work(session, stripe_id)
    review(connection, session.now(), subscriptions_with_findings(connection, REVIEWED_KINDS))


def _list_invoices(session: Session, stripe_sub_id: str) -> None:
    if link := load_link(session.connection, stripe_sub_id):
        refresh_invoices_of(session, link)


def _look_at_invoice(session: Session, stripe_invoice: str) -> None:
    stored = stripe_invoices.load(session.connection, stripe_invoice)
    if (stored.purpose, stored.status) == ("usage_only", "draft"):
        finish_draft(session, stripe_invoice)
    else:
        settle_invoice(session, stripe_invoice)


def _owed(table: str, *conditions: str, order: str, key: str = "id") -> Owed:
    """Builds the query for rows that meet any of the conditions, each of which has an index."""
    found = " UNION ".join(
        f"SELECT {key}, stripe_customer, {order} FROM {{rows}} t WHERE {condition}"
        for condition in conditions
    )
    return Owed(
        f"SELECT {key} AS id, stripe_customer FROM ({found}) found ORDER BY {order}, {key}",
        table,
        key,
    )


_DRAFTS_WAITING = _owed(
    "stripe_invoices",
    "status = 'draft' AND wants_usage",
    """
    status = 'draft' AND ARRAY(SELECT state FROM hand_overs WHERE stripe_invoice = t.id)
                         && '{{ready, sent}}'
    """,
    order="created_at",
)
_SUBSCRIPTIONS_DUE = _owed(
    "stripe_subscriptions",
    "look_at <= %(now)s",
    """
    role = 'duplicate' AND (
        SELECT stripe_sub_id IS NULL OR status IN ('canceled', 'incomplete_expired')
        FROM subscriptions WHERE id = t.subscription)
    """,
    order="look_at",
)
_RENEWALS_UNSEEN = _owed(
    "stripe_subscriptions",
    "role = 'holder' AND invoices_seen_through < period_start"
    " AND period_start <= %(now)s - %(grace)s",
    order="period_start",
)
_MOVES = _owed(
    "rater_moves",
    """
    state IN ('ready', 'sent') AND (look_at <= %(now)s OR error IS NULL AND EXISTS (
        SELECT FROM subscriptions s WHERE s.id = t.subscription AND s.status = 'canceled'
           AND NOT EXISTS (SELECT FROM stripe_invoices
                           WHERE subscription = s.id AND status = 'draft')
           AND NOT EXISTS (SELECT FROM hand_overs WHERE subscription = s.id AND state <> 'closed')))
    """,
    order="created_at",
    key="subscription",
)

_UNKNOWN_STATUSES = _owed(
    "stripe_unknown_invoices",
    "field = 'status' AND seen_at <= %(now)s - %(grace)s",
    order="seen_at",
)

# Drafts come first, since their hour is running.
_STEPS: tuple[tuple[Owed, Callable[[Session, str], object]], ...] = (
    (_DRAFTS_WAITING, finish_draft),
    (_SUBSCRIPTIONS_DUE, refresh_subscription),
    (_RENEWALS_UNSEEN, _list_invoices),
    (_UNKNOWN_STATUSES, look_at_unknown_status),
    (_DRAFTS_WAITING, finish_draft),
    (_owed("stripe_invoices", "look_at <= %(now)s", order="look_at"), _look_at_invoice),
    (
        _owed("card_collections", "state = 'open' AND look_at <= %(now)s", order="look_at"),
        refresh_checkout,
    ),
    (_MOVES, advance_move),
    (PURCHASES_OWED, finish_purchase),
    (VAT_IDS_OWED, send_vat_id),
    (NEEDS_USAGE_INVOICE, raise_usage_invoice),
    (MAY_HAVE_LATE_USAGE, rate_late_usage),
    (CORRECTIONS_OWED, give_corrections),
)
