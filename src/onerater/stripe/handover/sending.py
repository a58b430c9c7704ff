"""Sending a committed hand-over: at most once, unless Stripe certainly did nothing."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID, uuid4

from onerater.core.db.bulk import copy_rows
from onerater.core.db.planner import THEIR_LINES, THEIR_MEASUREMENTS
from onerater.core.db.pool import Connection
from onerater.stripe.client.gateway import (
    Json,
    NotExecutedError,
    StripeRefusedError,
    UnknownOutcomeError,
)
from onerater.stripe.client.session import BusyError, Session
from onerater.stripe.findings.refresh import review
from onerater.stripe.handover.usage_lines import write_lines
from onerater.stripe.invoices.closing import find_freeable, free_lines
from onerater.stripe.invoices.drafts import record_item_ids
from onerater.stripe.invoices.following import load_stored, refresh_invoice
from onerater.stripe.payloads.invoices import read_invoice
from onerater.stripe.store.stripe_subscriptions import load_link
from onerater.usage.measurements import Measurement
from onerater.usage.store.measurements import uninvoiced_measurements


def insert_hand_over(
    session: Session,
    subscription: str,
    stripe_invoice: str,
    measurements: Sequence[UUID],
    *,
    is_second_try: bool = False,
) -> UUID:
    """The caller supplies the transaction."""
    hand_over = uuid4()
    session.connection.execute(
        "INSERT INTO hand_overs (id, subscription, stripe_invoice, state, created_at,"
        " is_second_try) VALUES (%s, %s, %s, 'ready', %s, %s)",
        [hand_over, subscription, stripe_invoice, session.now(), is_second_try],
    )
    lines = [(hand_over, measurement) for measurement in measurements]
    copy_rows(session.connection, "hand_over_lines", "hand_over, measurement", lines)
    return hand_over


def free_measurements(connection: Connection, subscription: str) -> list[Measurement]:
    """Those that are on no invoice and in no hand-over, oldest first."""
    taken = connection.execute(
        f"SELECT l.measurement FROM hand_overs h, {THEIR_LINES}"
        " WHERE h.subscription = %s AND h.state <> 'closed' AND l.outcome = 'open'",
        [subscription],
    )
    handed_over = {row.measurement for row in taken}
    waiting = uninvoiced_measurements(connection, [subscription])
    return [m for m in waiting if m.id not in handed_over]


def hand_overs_on(connection: Connection, stripe_invoice: str, state: str) -> list[Any]:
    """Oldest usage first."""
    return connection.execute(
        f"""
        SELECT h.id, h.is_second_try, array_agg(m.id) AS measurements
        FROM hand_overs h, {THEIR_LINES}, {THEIR_MEASUREMENTS}
        WHERE h.stripe_invoice = %s AND h.state = %s
        GROUP BY h.id ORDER BY min(m.period_start), min(m.meter), min(m.part)
        """,
        [stripe_invoice, state],
    ).fetchall()


def send_ready(session: Session, stripe_invoice: str) -> None:
    """Goes on past a refusal, and stops at an unknown outcome or when the draft has gone."""
    connection = session.connection
    for hand_over in hand_overs_on(connection, stripe_invoice, "ready"):
        draft = load_stored(connection, stripe_invoice)
        try:
            _add_lines(session, draft, hand_over)
        except UnknownOutcomeError:
            if hand_overs_on(connection, stripe_invoice, "sent"):
                return
            # It was a read before the call that failed.
            raise
        except StripeRefusedError as refusal:
            if not _follow_refusal(session, draft, hand_over, str(refusal)):
                return
            if not hand_over.is_second_try:
                send_ready(session, stripe_invoice)
                return


def post_once(session: Session, hand_over: UUID, path: str, id: str, parameters: Json) -> Json:
    """Only the process that commits `ready -> sent` makes the call."""
    is_sent = False

    def commit_sent() -> None:
        nonlocal is_sent
        is_sent = move_hand_over(session, hand_over, "ready", "sent")
        if not is_sent:
            raise BusyError(f"Another process has sent the hand-over {hand_over}.")

    key = {"idempotency_key": f"onerater-hand-over-{hand_over}"}
    try:
        return session.request("post", path, id, parameters | key, commit_sent)
    except NotExecutedError:
        if is_sent:
            move_hand_over(session, hand_over, "sent", "ready")
        raise


def move_hand_over(session: Session, hand_over: UUID, before: str, after: str) -> bool:
    cursor = session.connection.execute(
        "UPDATE hand_overs SET state = %s, sent_at = %s WHERE id = %s AND state = %s",
        [after, None if after == "ready" else session.now(), hand_over, before],
    )
    return cursor.rowcount == 1


def note_obstacle(session: Session, stripe_sub_id: str, obstacle: str | None) -> None:
    """The caller supplies the transaction."""
    rows = session.connection.execute(
        "UPDATE stripe_subscriptions SET obstacle = %(obstacle)s"
        " WHERE id = %(id)s AND obstacle IS DISTINCT FROM %(obstacle)s RETURNING subscription",
        {"id": stripe_sub_id, "obstacle": obstacle},
    )
    review(session.connection, session.now(), [row.subscription for row in rows])


def _add_lines(session: Session, draft: Any, hand_over: Any) -> None:
    connection = session.connection
    link = load_link(connection, draft.stripe_sub_id)
    assert link is not None, "bug: usage is handed over only for a subscription that we follow"
    waiting = uninvoiced_measurements(connection, [draft.subscription])
    lines = write_lines(
        session, draft, link, [m for m in waiting if m.id in hand_over.measurements]
    )
    path = "/v1/invoices/{id}/add_lines"
    reply = post_once(session, hand_over.id, path, draft.id, {"lines": lines})
    with connection.transaction():
        record_item_ids(connection, draft.id, read_invoice(reply).lines)
        move_hand_over(session, hand_over.id, "sent", "answered")
        _note_refusals(session, draft)
    session.changes += 1


def _follow_refusal(session: Session, draft: Any, hand_over: Any, refusal: str) -> bool:
    """Gives each line that was not stored a hand-over of its own. False if the draft has gone.

    The lines before a faulty one may have been stored. But a refusal is Stripe's last word on the
    call, so a line that is then neither on the draft nor among the items never will be.
    """
    connection, unstored = session.connection, []
    invoice = refresh_invoice(session, draft.id)
    if invoice is None or invoice.status != "draft":
        return False
    if not hand_over.is_second_try:
        seen = {line.measurement for line in invoice.lines}
        missing = find_freeable(session, draft.id, draft.stripe_customer, seen)
        unstored = [id for id in missing if id in hand_over.measurements]
    with connection.transaction():
        connection.execute(
            "UPDATE hand_overs SET state = 'answered', refusal = %s WHERE id = %s",
            [refusal, hand_over.id],
        )
        free_lines(connection, draft.id, unstored)
        for id in unstored:
            insert_hand_over(session, draft.subscription, draft.id, [id], is_second_try=True)
        _note_refusals(session, draft)
    return True


def _note_refusals(session: Session, draft: Any) -> None:
    [(refusal,)] = session.connection.execute(
        "SELECT min(refusal) FILTER (WHERE is_second_try) FROM hand_overs"
        " WHERE stripe_invoice = %s",
        [draft.id],
    )
    note_obstacle(session, draft.stripe_sub_id, refusal)
    if refusal:
        # The amount that is left out has changed, even if the reason has not.
        review(session.connection, session.now(), [draft.subscription])
