"""Stripe's side of a change of rater, once it is committed. Callers hold the customer's lock."""

from datetime import datetime, timedelta
from typing import Any
from uuid import UUID, uuid4

from onerater.activity import record_activity
from onerater.catalog.pricebook import load_price_book
from onerater.db.pool import Connection
from onerater.engine import Engine
from onerater.rating.periods import period_at
from onerater.stripe.findings import review
from onerater.stripe.gateway import Json, NotExecutedError, StripeRefusedError, UnknownOutcomeError
from onerater.stripe.invoices import refresh_invoices_of, settle_invoice
from onerater.stripe.links import Link, retire
from onerater.stripe.payloads import to_seconds
from onerater.stripe.session import BusyError, Session
from onerater.stripe.sightings import SECOND
from onerater.stripe.subscription_payloads import read_metadata, read_subscription
from onerater.stripe.subscriptions import apply_subscription, refresh_subscription
from onerater.stripe.taking_on import end_ownership
from onerater.subscriptions.calendar import INSTANT, next_due
from onerater.subscriptions.model import Subscription, load_subscription, lock_subscription
from onerater.usage.parking import note_routing_change, reroute_events

MOVE_KEY = "onerater_move"

_LOOK_INTERVAL = timedelta(hours=1)
_LIST_INTERVAL = timedelta(minutes=10)
_UNANSWERED = "the call that creates it was not answered."


def unfinished_move(connection: Connection, subscription_id: str) -> Any:
    return connection.execute(
        "SELECT * FROM rater_moves WHERE subscription = %s AND state IN ('ready', 'sent')",
        [subscription_id],
    ).fetchone()


def advance_move(session: Session, subscription_id: str) -> None:
    move = unfinished_move(session.connection, subscription_id)
    if move is None:
        return
    if move.destination == "onerater":
        _bring_back(session, move)
    elif not adopt_created(session, move) and move.state == "ready":
        _create_subscription(session, move)
    review(session.connection, session.now(), [subscription_id])


def adopt_created(session: Session, move: Any) -> bool:
    """Looks for the subscription that an earlier call may have created."""
    if move.sent_at is None:
        return False
    for payload in session.each("/v1/subscriptions", customer=move.stripe_customer, status="all"):
        if read_metadata(payload, MOVE_KEY) == str(move.id):
            refresh_subscription(session, payload["id"])
            return True
    if move.state == "sent":
        _note(session, move.id, _UNANSWERED, session.now() + _LIST_INTERVAL)
    return False


def _create_subscription(session: Session, move: Any) -> None:
    connection, as_of = session.connection, session.now()
    subscription = load_subscription(connection, move.subscription)
    plan = str(subscription.term_at(subscription.billed_through).plan)
    months = load_price_book(connection).plan(plan).months
    parameters = move.parameters | _first_charge(subscription.billed_through, months, as_of)
    parameters["idempotency_key"] = f"onerater-move-{uuid4()}"
    is_sent = False

    def commit_sent() -> None:
        nonlocal is_sent
        is_sent = _change_state(session, move.id, "ready", "sent")
        if not is_sent:
            raise BusyError(f"Another process is moving {move.subscription}.")

    try:
        reply = session.request("post", "/v1/subscriptions", "", parameters, commit_sent)
    except NotExecutedError:
        if is_sent:
            _change_state(session, move.id, "sent", "ready")
        raise
    except StripeRefusedError as refusal:
        with connection.transaction():
            _change_state(session, move.id, "sent", "ready")
            _note(session, move.id, str(refusal), as_of + _LOOK_INTERVAL)
    except UnknownOutcomeError:
        adopt_created(session, unfinished_move(connection, move.subscription))
    else:
        apply_subscription(session, read_subscription(reply), as_of)
        session.changes += 1


def _first_charge(billed_through: datetime, months: int, now: datetime) -> Json:
    """Stripe charges from the end of what we billed, and for nothing before."""
    start = to_seconds(billed_through - INSTANT + SECOND)
    if start == to_seconds(now):
        return {}
    if billed_through < now:
        anchor = to_seconds(period_at(billed_through, months, "UTC", now).end)
        return {"backdate_start_date": start, "billing_cycle_anchor": anchor}
    # An anchor may be at most one interval ahead; a trial is the only way to wait longer.
    if billed_through < period_at(now, months, "UTC", now).end - timedelta(hours=1):
        return {"billing_cycle_anchor": start, "proration_behavior": "none"}
    return {"trial_end": start, "proration_behavior": "none"}


def _bring_back(session: Session, move: Any) -> None:
    connection, now = session.connection, session.now()
    stripe_sub_id = str(load_subscription(connection, move.subscription).stripe_sub_id)
    link = refresh_subscription(session, stripe_sub_id)
    assert link is not None, "a subscription that Stripe holds is always followed"
    if link.remote.ended_at:
        _take_back_once_settled(session, move, link)
    elif link.remote.cancel_at:
        _change_state(session, move.id, "ready", "sent")
        _note(session, move.id, None, max(link.remote.cancel_at, now + timedelta(minutes=1)))
    elif move.state == "sent":
        # The cancellation that we saw confirmed has been taken back in Stripe.
        with connection.transaction():
            _change_state(session, move.id, "sent", "abandoned")
            subject = f"subscription:{move.subscription}"
            record_activity(connection, session.engine, "move abandoned in Stripe", subject)
    else:
        try:
            reply = session.post("/v1/subscriptions/{id}", stripe_sub_id, cancel_at_period_end=True)
        except StripeRefusedError as refusal:
            _note(session, move.id, str(refusal), now + _LOOK_INTERVAL)
            return
        remote = read_subscription(reply)
        apply_subscription(session, remote, now)
        _change_state(session, move.id, "ready", "sent")
        _note(session, move.id, None, remote.cancel_at or now)
        session.changes += 1


def _take_back_once_settled(session: Session, move: Any, link: Link) -> None:
    connection, name = session.connection, link.subscription
    # Where Stripe's billing ended is read from its invoices, so the last period's must be known.
    link.invoices_listed_at = link.remote.main_item(load_price_book(connection)).period.start
    refresh_invoices_of(session, link)
    unsettled = """
        SELECT id FROM stripe_invoices WHERE subscription = %(name)s AND status = 'draft'
        UNION SELECT stripe_invoice FROM hand_overs
        WHERE subscription = %(name)s AND state <> 'closed' ORDER BY 1
    """
    for row in connection.execute(unsettled, {"name": name}).fetchall():
        settle_invoice(session, row.id)
    with connection.transaction():
        subscription = lock_subscription(connection, name)
        if subscription.stripe_sub_id != link.remote.id:
            return
        if connection.execute(unsettled, {"name": name}).fetchone():
            _note(session, move.id, None, session.now() + _LIST_INTERVAL)
            return
        start = end_of_stripes_billing(connection, link)
        plan = subscription.terms[-1].plan
        if plan is None or not load_price_book(connection).plan(plan).can_be_held:
            fault = "its plan has no price of ours; name one in the catalog."
            _note(session, move.id, fault, session.now() + _LOOK_INTERVAL)
            return
        retire(connection, link.remote.id)
        start = end_ownership(connection, name, start)
        _start_our_terms(connection, subscription, plan, start)
        connection.execute(
            "INSERT INTO ownerships (subscription, rater, starts_at) VALUES (%s, 'onerater', %s)",
            [name, start],
        )
        connection.execute(
            """
            UPDATE subscriptions
            SET stripe_sub_id = NULL, current_period_start = NULL, ends_at = NULL,
                billed_through = %(start)s,
                trial_end = CASE WHEN trial_end > %(start)s THEN %(start)s ELSE trial_end END
            WHERE id = %(id)s
            """,
            {"id": name, "start": start},
        )
        resume_sweeping(connection, session.engine, move, "done")
    reroute_events(session.engine)
    session.changes += 1


def end_of_stripes_billing(connection: Connection, link: Link) -> datetime:
    """A cancellation in mid-period leaves the rest of it paid for, unless Stripe gave that back."""
    remote = link.remote
    period_end = remote.main_item(load_price_book(connection)).period.end
    end = remote.ended_at or remote.cancel_at or period_end
    # A line added by hand has dates of its own, and pays for no seats.
    [(paid_through,)] = connection.execute(
        """
        WITH lines AS (
            SELECT l.* FROM invoices i JOIN invoice_lines l ON l.invoice = i.id
            WHERE i.customer = (SELECT customer FROM subscriptions WHERE id = %(name)s)
              AND l.subscription = %(name)s AND l.rater = 'stripe' AND i.kind = 'invoice'
              AND i.status <> 'void' AND l.period_start <= %(end)s AND l.period_end > %(end)s
              AND l.period_end <= %(period_end)s)
        SELECT max(period_end) FROM lines WHERE amount > 0 AND NOT EXISTS (
            SELECT FROM lines WHERE amount < 0 AND period_start = %(end)s)
        """,
        {"name": link.subscription, "end": end, "period_end": period_end},
    )
    return max(paid_through or end, link.owned_from)


def resume_sweeping(connection: Connection, engine: Engine, move: Any, outcome: str) -> None:
    """The last step of a move from Stripe, or of taking back a move to it."""
    subscription = load_subscription(connection, move.subscription)
    connection.execute(
        "UPDATE subscriptions SET status = 'active', current_period_end = %s WHERE id = %s",
        [next_due(subscription, load_price_book(connection)), subscription.id],
    )
    connection.execute("UPDATE rater_moves SET state = %s WHERE id = %s", [outcome, move.id])
    note_routing_change(connection, [subscription.id])
    subject, start = f"subscription:{subscription.id}", subscription.billed_through
    record_activity(connection, engine, "held by us", subject, starts_at=start)
    review(connection, engine.now(), [subscription.id])


def _start_our_terms(
    connection: Connection, subscription: Subscription, plan: str, start: datetime
) -> None:
    """Stripe's anchor is kept where it fits, so that a month's end stays the month's end."""
    last, months = subscription.terms[-1], load_price_book(connection).plan(plan).months
    fits = period_at(last.anchor, months, subscription.timezone, start).start == start
    connection.execute(
        "INSERT INTO terms (subscription, starts_at, plan, seats, anchor, is_settled)"
        " VALUES (%s, %s, %s, %s, %s, true)",
        [subscription.id, start, plan, last.seats, min(last.anchor, start) if fits else start],
    )


def _change_state(session: Session, move: UUID, before: str, after: str) -> bool:
    cursor = session.connection.execute(
        "UPDATE rater_moves SET state = %s, sent_at = %s WHERE id = %s AND state = %s",
        [after, session.now(), move, before],
    )
    return cursor.rowcount == 1


def _note(session: Session, move: UUID, error: str | None, look_at: datetime) -> None:
    session.connection.execute(
        "UPDATE rater_moves SET error = %s, look_at = %s WHERE id = %s", [error, look_at, move]
    )
