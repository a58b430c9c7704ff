"""Bringing our record of an invoice into line with Stripe. Callers have the customer's lock."""

from datetime import timedelta

from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.db.pool import Connection
from onerater.errors import InvalidInputError
from onerater.invoices.store.invoice_lines import subscriptions_on
from onerater.stripe.client.gateway import Json
from onerater.stripe.client.session import Session
from onerater.stripe.findings.refresh import review
from onerater.stripe.invoices.closing import (
    close_hand_overs,
    fetch_lines,
    fetch_tags,
    find_freeable,
)
from onerater.stripe.invoices.drafts import adopt_draft_lines, store_draft
from onerater.stripe.invoices.fees import follow_fees
from onerater.stripe.invoices.ledger import mirror_invoice
from onerater.stripe.invoices.recording import record_invoice
from onerater.stripe.invoices.taxes import EXEMPTIONS, fetch_taxes
from onerater.stripe.invoices.unknown import forget_unknown_status, note_unknown
from onerater.stripe.payloads.fields import to_seconds
from onerater.stripe.payloads.invoices import BILLING_REASONS, STAGES, StripeInvoice, read_invoice
from onerater.stripe.payloads.prices import plan_of
from onerater.stripe.store import (
    hand_over_reads,
    stripe_invoices,
    stripe_subscriptions,
    stripe_tags,
)
from onerater.stripe.store.stripe_invoices import Standing, StoredInvoice
from onerater.stripe.store.stripe_subscriptions import Link, load_link
from onerater.stripe.subscriptions.customers import customer_known_as
from onerater.stripe.subscriptions.following import (
    follow_renewal,
    note_sightings,
    refresh_subscription,
)
from onerater.stripe.subscriptions.sightings import invoice_sightings
from onerater.subscriptions.store.subscriptions.locks import lock_row

_CLOCK_SKEW_MAX = timedelta(days=1)


def refresh_invoice(session: Session, stripe_id: str) -> StripeInvoice | None:
    """Reads an invoice afresh and applies it. None means a draft that has been deleted."""
    payload = session.find("/v1/invoices/{id}", stripe_id)
    if payload is None:
        note_deleted(session, stripe_id)
        return None
    invoice = read_invoice(payload)
    apply_invoice(session, invoice, is_fresh=True)
    return invoice


def refresh_invoices_of(session: Session, link: Link) -> None:
    """Finds whatever no webhook has brought, and whatever a restore has made us forget."""
    remote, listed_at = link.remote, session.now()
    since = min(link.invoices_seen_through, link.invoices_listed_at or link.invoices_seen_through)
    created = {"gte": to_seconds(since - _CLOCK_SKEW_MAX)}
    payloads = list(session.each("/v1/invoices", customer=remote.customer, created=created))
    for invoice in map(read_invoice, reversed(payloads)):
        if invoice.subscription in (remote.id, None):
            apply_invoice(session, invoice, is_fresh=True)
    stripe_subscriptions.note_listed(session.connection, remote.id, listed_at)


def apply_invoice(
    session: Session, invoice: StripeInvoice, *, is_fresh: bool, may_take_on: bool = True
) -> None:
    """Brings our record up to a snapshot. One that is older than what we have changes nothing."""
    connection = session.connection
    if invoice.status not in STAGES:
        if not note_unknown(session, invoice, "status") and _is_ours(session, invoice):
            raise InvalidInputError(
                f"Stripe's {invoice.id} has the unknown status {invoice.status!r}."
            )
        return
    stored = stripe_invoices.find(connection, invoice.id)
    if stored and STAGES[stored.status] > STAGES[invoice.status]:
        return
    if stored and stored.status != "draft":
        _follow_status(session, invoice, stored)
        return
    book, link = load_price_book(connection), load_link(connection, invoice.subscription)
    if link is None and may_take_on and invoice.subscription and _may_be_ours(book, invoice):
        link = refresh_subscription(session, invoice.subscription)
    if link is None and customer_known_as(connection, invoice.customer) is None:
        return
    is_closing = invoice.status != "draft" and hand_over_reads.is_any_open(connection, invoice.id)
    # The order matters: it is out of draft, so the lines that we fetch now are final.
    if is_closing or invoice.has_more_lines:
        fetch_lines(session, invoice)
    if is_fresh or invoice.status != "draft":
        fetch_tags(session, invoice)
    if link is None and not _concerns_us(invoice):
        return
    if invoice.reason not in BILLING_REASONS:
        note_unknown(session, invoice, "billing reason")
    elif link and stored is None:
        _learn_of_subscription(session, book, link, invoice)
    if invoice.status == "draft":
        _keep_draft(session, book, invoice, link, is_fresh)
    else:
        _record(session, invoice, link, is_closing)


def note_deleted(session: Session, stripe_id: str) -> None:
    """Closes a deleted draft as one with no lines."""
    connection = session.connection
    stored = stripe_invoices.find(connection, stripe_id)
    if stored is None or stored.status not in ("draft", "deleted"):
        return
    freeable = find_freeable(session, stripe_id, stored.stripe_customer, set())
    with connection.transaction():
        stripe_invoices.mark_deleted(connection, stripe_id)
        stripe_tags.delete_of_invoice(connection, stripe_id)
        close_hand_overs(session, stripe_id, freeable)
        review(connection, session.now(), filter(None, [stored.subscription]))


def settle_invoice(session: Session, stripe_id: str) -> None:
    """Does whatever a read of the invoice, or of the items taken off it, allows."""
    connection = session.connection
    stored = stripe_invoices.load(connection, stripe_id)
    if stored.status == "draft":
        refresh_invoice(session, stripe_id)
        return
    freeable = find_freeable(session, stripe_id, stored.stripe_customer, set())
    with connection.transaction():
        close_hand_overs(session, stripe_id, freeable)
        review(connection, session.now(), filter(None, [stored.subscription]))


def look_at_unknown_status(session: Session, stripe_id: str) -> None:
    invoice = refresh_invoice(session, stripe_id)
    if invoice is None or invoice.status in STAGES:
        forget_unknown_status(session, stripe_id)


def _is_ours(session: Session, invoice: StripeInvoice) -> bool:
    connection = session.connection
    is_known = customer_known_as(connection, invoice.customer) is not None
    return is_known or _may_be_ours(load_price_book(connection), invoice)


def _may_be_ours(book: PriceBook, invoice: StripeInvoice) -> bool:
    is_on_a_plan = plan_of(book, (line.price for line in invoice.lines))
    return bool(is_on_a_plan or invoice.subscription_tag or invoice.has_more_lines)


def _concerns_us(invoice: StripeInvoice) -> bool:
    """Says whether to record one that is our customer's, but of no subscription that we follow."""
    is_one_off = invoice.subscription is None and invoice.status != "draft"
    return is_one_off or any(line.measurement for line in invoice.lines)


def _learn_of_subscription(
    session: Session, book: PriceBook, link: Link, invoice: StripeInvoice
) -> None:
    note_sightings(session, book, link.remote.id, invoice_sightings(book, invoice))
    if invoice.purpose == "renewal" and link.is_current:
        follow_renewal(session, book, link, invoice)


def _note_renewal_seen(connection: Connection, invoice: StripeInvoice) -> None:
    if invoice.purpose == "renewal":
        stripe_subscriptions.note_renewal_seen(connection, invoice.subscription, invoice.period)


def _keep_draft(
    session: Session, book: PriceBook, invoice: StripeInvoice, link: Link | None, is_fresh: bool
) -> None:
    connection, now = session.connection, session.now()
    with connection.transaction():
        store_draft(connection, book, invoice, link, now, is_fresh=is_fresh)
        if is_fresh:
            names = adopt_draft_lines(connection, invoice, now)
            review(connection, now, names | {link.subscription} if link else names)
        _note_renewal_seen(connection, invoice)


def _record(session: Session, invoice: StripeInvoice, link: Link | None, is_closing: bool) -> None:
    connection = session.connection
    if invoice.revises:
        # The original is voided by now, and its lines come first.
        refresh_invoice(session, invoice.revises)
    seen = {line.measurement for line in invoice.lines}
    freeable = find_freeable(session, invoice.id, invoice.customer, seen) if is_closing else []
    name = link.subscription if link else None
    exemption = EXEMPTIONS.get(invoice.payload.get("customer_tax_exempt"))
    shown = invoice.payload.get("default_tax_rates") or ()
    taxed = fetch_taxes(session, invoice.lines, exemption, shown)
    with connection.transaction():
        owner = lock_row(connection, name)
        customer = owner.customer if owner else customer_known_as(connection, invoice.customer)
        stripe_invoices.save_issued(connection, invoice, name)
        names = record_invoice(connection, invoice, taxed, str(customer), name)
        close_hand_overs(session, invoice.id, freeable)
        if name and owner and owner.contract:
            follow_fees(connection, name, invoice)
        _mirror(session, invoice)
        _note_renewal_seen(connection, invoice)
        review(connection, session.now(), names | {name} if name else names)
    session.changes += 1


def _follow_status(session: Session, invoice: StripeInvoice, stored: StoredInvoice) -> None:
    is_final = STAGES[stored.status] == STAGES["paid"]
    if is_final or (stored.status == invoice.status and stored.paid >= invoice.paid):
        return
    connection = session.connection
    with connection.transaction():
        if stored.subscription and invoice.status == "void":
            lock_row(connection, stored.subscription)
            follow_fees(connection, stored.subscription, invoice)
        stripe_invoices.save_issued(connection, invoice, stored.subscription)
        _mirror(session, invoice)
        if stored.invoice and invoice.status in ("void", "uncollectible"):
            review(connection, session.now(), subscriptions_on(connection, stored.invoice))
    session.changes += 1


def is_news(stored: Standing | None, payload: Json) -> bool:
    """Says whether the payload may show more than we have. It needs no lock and no query."""
    if stored is None or stored.status == "draft":
        return True
    invoice = read_invoice(payload)
    if invoice.status not in STAGES:
        return True
    return STAGES[invoice.status] > STAGES[stored.status] or invoice.paid > stored.paid


def _mirror(session: Session, invoice: StripeInvoice) -> None:
    voided_at, paid_at = invoice.time_of("voided_at"), invoice.time_of("paid_at")
    when = {
        "credit_applied": voided_at or invoice.time_of("finalized_at"),
        "payment": paid_at,
        "credit_note": voided_at,
        "write_off": voided_at or paid_at or invoice.time_of("marked_uncollectible_at"),
    }
    mirror_invoice(session.connection, session.engine, invoice.id, when)
