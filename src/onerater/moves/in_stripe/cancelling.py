"""Cancelling a subscription in Stripe for a move, and taking it over once that has ended it."""

from dataclasses import replace
from datetime import datetime, timedelta

from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_value
from onerater.findings.wording import command
from onerater.moves.in_stripe.endings import LIST_INTERVAL, abandon, report_failure, resume_sweeping
from onerater.moves.in_stripe.first_terms import our_first_term, with_carried, with_later_phases
from onerater.stripe.client.gateway import (
    Caller,
    Json,
    NotExecutedError,
    StripeRefusedError,
    if_offered,
)
from onerater.stripe.client.session import Session
from onerater.stripe.invoices.following import refresh_invoices_of, settle_invoice
from onerater.stripe.payloads.fields import dig, id_of, optional_time
from onerater.stripe.payloads.subscriptions import (
    MOVE_COMMENT,
    StripeSubscription,
    price_of,
    read_subscription,
)
from onerater.stripe.store import stripe_invoices
from onerater.stripe.store.rater_moves import (
    StoredMove,
    change_state,
    note_cancellation,
    note_progress,
)
from onerater.stripe.store.stripe_subscriptions import Link, retire
from onerater.stripe.subscriptions.following import apply_subscription
from onerater.subscriptions.loading import load_subscription, lock_subscription
from onerater.subscriptions.model import Subscription, Term
from onerater.subscriptions.store.ownerships import begin_ownership, end_ownership
from onerater.subscriptions.store.subscriptions.status import take_from_stripe
from onerater.subscriptions.store.terms import delete_terms_after, insert_terms
from onerater.usage.parking import reroute_events

_LOOK_INTERVAL = timedelta(hours=1)
_EVENT_DELAY_SECONDS = 60
_CANCELLATION_FIELDS = ("cancel_at", "cancel_at_period_end", "cancellation_details")
_PATH = "/v1/subscriptions/{id}"


def advance_from_stripe(session: Session, move: StoredMove) -> None:
    connection, name = session.connection, move.subscription
    link, payload = read_afresh(session, name)
    remote = link.remote
    if remote.is_attempt:
        _take_over_once_settled(session, move, link)
    elif not is_ending(load_price_book(connection), remote):
        if move.state == "ready":
            _cancel(session, move, payload)
        else:
            with connection.transaction():
                abandon(session, move, "move abandoned in Stripe")
    elif not is_cancelled_by(session, move, payload):
        _end_with_its_subscription(session, move)
    elif _has_other_prices(move, payload):
        _stop_for_its_changes(session, move, link)
    elif remote.ended_at:
        _take_over_once_settled(session, move, link)
    else:
        _note_cancelled(session, move, payload)
        if remote.is_paused:
            fault = "it has been paused in Stripe, which may keep it from ending."
            note_progress(connection, move.id, fault, session.now() + _LOOK_INTERVAL)


def read_afresh(session: Session, name: str) -> tuple[Link, Json]:
    as_of = session.now()
    payload = session.get(_PATH, str(load_subscription(session.connection, name).stripe_sub_id))
    link = apply_subscription(session, read_subscription(payload), as_of)
    assert link is not None, "a subscription that Stripe bills is always followed"
    return link, payload


def is_ending(book: PriceBook, remote: StripeSubscription) -> bool:
    """Tells whether it has ended, or will not be renewed."""
    end = remote.ended_at or remote.cancel_at
    return end is not None and (bool(remote.ended_at) or end <= remote.main_item(book).period.end)


def is_cancelled_by(stripe: Caller, move: StoredMove, payload: Json) -> bool:
    """Says whether the cancellation in force is the move's own, and not the customer's leaving."""
    remote = read_subscription(payload)
    if remote.cancel_at is None or (remote.ended_at or remote.cancel_at) < remote.cancel_at:
        return False
    dated = optional_time(payload.get("canceled_at"))
    # A move that the books had before cancellations were marked has no parameters.
    is_marked = move.parameters is None or str(remote.move) == str(move.id)
    if move.canceled_at is None or dated is None:
        return is_marked
    if dated == move.canceled_at:
        return True
    # Our mark may outlive a customer's own cancellation, so a new date must have another cause.
    return is_marked and (dated >= remote.cancel_at or _is_dated_by_a_change(stripe, payload))


def _is_dated_by_a_change(stripe: Caller, payload: Json) -> bool:
    """Says whether the update that gave its cancellation the new date was about something else."""
    dated, changed = payload["canceled_at"], set()
    around = {"gte": dated - _EVENT_DELAY_SECONDS, "lte": dated + _EVENT_DELAY_SECONDS}
    with if_offered():
        for event in stripe.each(
            "/v1/events", types=["customer.subscription.updated"], created=around
        ):
            if event["data"]["object"]["id"] == payload["id"]:
                changed |= set(dig(event, "data", "previous_attributes") or ()) - {"canceled_at"}
    return bool(changed) and changed.isdisjoint(_CANCELLATION_FIELDS)


def what_sets_its_price(payload: Json) -> list[str]:
    """Returns the ids of its prices, discounts and tax rates."""
    ids = {price_of(item)["id"] for item in payload["items"]["data"]}
    for part in (payload, *payload["items"]["data"]):
        for key in ("discounts", "default_tax_rates", "tax_rates"):
            ids.update(map(id_of, part.get(key) or ()))
    return sorted(ids)


def take_cancellation_back(session: Session, link: Link) -> None:
    as_of = session.now()
    reply = session.post(_PATH, link.remote.id, cancel_at_period_end=False)
    apply_subscription(session, read_subscription(reply), as_of)


def end_of_stripes_billing(connection: Connection, link: Link) -> datetime:
    """Returns how far Stripe has billed: past a mid-period cancellation, unless it credited."""
    remote = link.remote
    if remote.is_attempt:
        return link.owned_from
    period_end = remote.main_item(load_price_book(connection)).period.end
    end = remote.ended_at or min(remote.cancel_at or period_end, period_end)
    # A line added by hand has dates of its own, and pays for no seats.
    paid_through = find_value(
        connection,
        datetime,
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


def comment_of(move: StoredMove) -> str:
    return f"{MOVE_COMMENT}{move.id}"


def _cancel(session: Session, move: StoredMove, payload: Json) -> None:
    connection, now = session.connection, session.now()
    change_state(connection, move.id, "ready", "ready", now)
    try:
        if schedule := id_of(payload.get("schedule")):
            # Stripe refuses to cancel it otherwise. Releasing leaves the present phase running.
            session.post("/v1/subscription_schedules/{id}/release", schedule)
        reply = session.post(
            _PATH,
            payload["id"],
            cancel_at_period_end=True,
            cancellation_details={"comment": comment_of(move)},
        )
    except (NotExecutedError, StripeRefusedError) as error:
        change_state(connection, move.id, "ready", "ready", move.sent_at)
        if isinstance(error, NotExecutedError):
            raise
        note_progress(connection, move.id, str(error), now + _LOOK_INTERVAL)
        return
    apply_subscription(session, read_subscription(reply), now)
    _note_cancelled(session, move, reply)
    session.changes += 1


def _note_cancelled(session: Session, move: StoredMove, payload: Json) -> None:
    soon = session.now() + timedelta(minutes=1)
    canceled_at = optional_time(payload.get("canceled_at"))
    look_at = max(read_subscription(payload).cancel_at or soon, soon)
    note_cancellation(session.connection, move.id, canceled_at, look_at)


def _end_with_its_subscription(session: Session, move: StoredMove) -> None:
    name = move.subscription
    with session.connection.transaction():
        abandon(session, move, "move ended by a cancellation in Stripe")
        report_failure(
            session,
            move,
            f"{name} was cancelled in Stripe while it was moving to us, so we will not bill it.",
            "If the customer has left, dismiss this. Otherwise give them a new subscription from "
            "the day that Stripe was paid through, and dismiss this.",
        )


def _has_other_prices(move: StoredMove, payload: Json) -> bool:
    """Says whether it has a new price, discount or tax rate, or lost a discount that we carry."""
    if not move.parameters:
        return False
    present = set(what_sets_its_price(payload))
    # Its discounts may go when it ends.
    needed = () if payload["status"] == "canceled" else move.parameters.get("discounts", ())
    return bool(present - set(move.parameters["seen"]) or set(needed) - present)


def _stop_for_its_changes(session: Session, move: StoredMove, link: Link) -> None:
    """Calls the move off if Stripe can still bill it, since other differences were accepted."""
    name = move.subscription
    cause = f"The prices, coupons or tax of {name} changed in Stripe after its move was asked for"
    if link.remote.ended_at:
        if _take_over_once_settled(session, move, link):
            remedy = f"Check it, and dismiss this: {command('subscriptions show', name)}"
            report_failure(session, move, f"{cause}, and we bill it without them.", remedy)
        return
    # Reported first: once the cancellation is gone, the move only seems to have been called off.
    remedy = f"Dismiss this, or ask again: {command('subscriptions move-from-stripe', name)}"
    report_failure(session, move, f"{cause}, so the move is called off.", remedy)
    take_cancellation_back(session, link)
    with session.connection.transaction():
        abandon(session, move, "move called off")


def _take_over_once_settled(session: Session, move: StoredMove, link: Link) -> bool:
    connection, name, book = (
        session.connection,
        link.subscription,
        load_price_book(session.connection),
    )
    # Where Stripe's billing ended is read from its invoices, so the last period's must be known.
    link.invoices_listed_at = link.remote.main_item(book).period.start
    refresh_invoices_of(session, link)
    for invoice in stripe_invoices.unsettled(connection, name):
        settle_invoice(session, invoice)
    with connection.transaction():
        subscription = lock_subscription(connection, name)
        if subscription.stripe_sub_id != link.remote.id:
            return False
        if stripe_invoices.unsettled(connection, name):
            note_progress(connection, move.id, None, session.now() + LIST_INTERVAL)
            return False
        start = end_of_stripes_billing(connection, link)
        if (term := our_first_term(book, subscription, link.remote, start)) is None:
            fault = "its plan has no price of ours; name one in the catalog."
            note_progress(connection, move.id, fault, session.now() + _LOOK_INTERVAL)
            return False
        retire(connection, link.remote.id)
        _become_its_rater(
            connection, book, subscription, with_carried(subscription, term, move.parameters)
        )
        resume_sweeping(connection, session.engine, move, "done")
    reroute_events(session.engine, [name])
    session.changes += 1
    return True


def _become_its_rater(
    connection: Connection, book: PriceBook, subscription: Subscription, term: Term
) -> None:
    start = end_ownership(connection, subscription.id, term.starts_at)
    delete_terms_after(connection, subscription.id, start)
    insert_terms(
        connection,
        with_later_phases(connection, book, subscription, replace(term, starts_at=start)),
    )
    begin_ownership(connection, subscription.id, start)
    take_from_stripe(connection, subscription, start)
