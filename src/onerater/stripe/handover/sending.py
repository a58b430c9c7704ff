"""Sending a committed hand-over: at most once, unless Stripe certainly did nothing."""

from uuid import UUID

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
from onerater.stripe.invoices.following import refresh_invoice
from onerater.stripe.payloads.invoices import read_invoice
from onerater.stripe.store import hand_over_reads, hand_overs, stripe_invoices, stripe_subscriptions
from onerater.stripe.store.hand_over_reads import HandOver
from onerater.stripe.store.stripe_invoices import StoredInvoice
from onerater.stripe.store.stripe_subscriptions import Link, load_link
from onerater.usage.measurements import Measurement
from onerater.usage.store.measurements import uninvoiced_measurements


def free_measurements(connection: Connection, subscription: str) -> list[Measurement]:
    """Returns those that are on no invoice and in no hand-over, oldest first."""
    handed_over = hand_over_reads.open_measurements(connection, subscription)
    waiting = uninvoiced_measurements(connection, [subscription])
    return [m for m in waiting if m.id not in handed_over]


def send_ready(session: Session, stripe_invoice: str) -> None:
    """Sends the draft's ready hand-overs.

    It goes on past a refusal, and stops at an unknown outcome or when the draft has gone.
    """
    connection = session.connection
    for hand_over in hand_over_reads.on_invoice(connection, stripe_invoice, "ready"):
        draft = stripe_invoices.load(connection, stripe_invoice)
        link = load_link(connection, draft.stripe_sub_id)
        assert link is not None, "bug: usage is handed over only for a subscription that we follow"
        try:
            _add_lines(session, draft, link, hand_over)
        except UnknownOutcomeError:
            if hand_over_reads.on_invoice(connection, stripe_invoice, "sent"):
                return
            # It was a read before the call that failed.
            raise
        except StripeRefusedError as refusal:
            if not _follow_refusal(session, draft, link, hand_over, str(refusal)):
                return
            if not hand_over.is_second_try:
                send_ready(session, stripe_invoice)
                return


def post_once(session: Session, hand_over: UUID, path: str, id: str, parameters: Json) -> Json:
    """Makes a hand-over's call, if this is the process that commits `ready -> sent`."""
    is_sent = False

    def commit_sent() -> None:
        nonlocal is_sent
        is_sent = hand_overs.mark_sent(session.connection, hand_over, session.now())
        if not is_sent:
            raise BusyError(f"Another process has sent the hand-over {hand_over}.")

    key = {"idempotency_key": f"onerater-hand-over-{hand_over}"}
    try:
        return session.request("post", path, id, parameters | key, commit_sent)
    except NotExecutedError:
        if is_sent:
            hand_overs.mark_unsent(session.connection, hand_over)
        raise


def note_obstacle(session: Session, stripe_sub_id: str, obstacle: str | None) -> None:
    """Stores why usage is on no invoice, and updates the findings, in the caller's transaction."""
    changed = stripe_subscriptions.set_obstacle(session.connection, stripe_sub_id, obstacle)
    review(session.connection, session.now(), changed)


def _add_lines(session: Session, draft: StoredInvoice, link: Link, hand_over: HandOver) -> None:
    connection = session.connection
    waiting = uninvoiced_measurements(connection, [link.subscription])
    lines = write_lines(
        session, draft, link, [m for m in waiting if m.id in hand_over.measurements]
    )
    path = "/v1/invoices/{id}/add_lines"
    reply = post_once(session, hand_over.id, path, draft.id, {"lines": lines})
    with connection.transaction():
        hand_overs.record_item_ids(connection, draft.id, read_invoice(reply).lines)
        hand_overs.mark_answered(connection, hand_over.id, session.now())
        _note_refusals(session, draft.id, link)
    session.changes += 1


def _follow_refusal(
    session: Session, draft: StoredInvoice, link: Link, hand_over: HandOver, refusal: str
) -> bool:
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
        hand_overs.mark_refused(connection, hand_over.id, refusal)
        free_lines(connection, draft.id, unstored)
        for id in unstored:
            hand_overs.insert_for_draft(
                connection, link.subscription, draft.id, [id], session.now(), is_second_try=True
            )
        _note_refusals(session, draft.id, link)
    return True


def _note_refusals(session: Session, stripe_invoice: str, link: Link) -> None:
    refusal = hand_over_reads.final_refusal(session.connection, stripe_invoice)
    note_obstacle(session, link.remote.id, refusal)
    if refusal:
        # The amount that is left out has changed, even if the reason has not.
        review(session.connection, session.now(), [link.subscription])
