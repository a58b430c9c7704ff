"""What we keep of a Stripe invoice while it is a draft."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.stripe.invoices.recording import identify_lines, store_tags
from onerater.stripe.payloads.fields import dig, id_of, optional_time
from onerater.stripe.payloads.invoices import StripeInvoice
from onerater.stripe.payloads.prices import plan_of
from onerater.stripe.store import hand_overs, stripe_invoices
from onerater.stripe.store.stripe_subscriptions import Link

_DRAFT_TIME = timedelta(hours=1)
_LOOK_INTERVAL_MIN = timedelta(minutes=15)
_LOOK_INTERVAL_MAX = timedelta(days=1)


def store_draft(
    connection: Connection,
    book: PriceBook,
    invoice: StripeInvoice,
    link: Link | None,
    now: datetime,
    *,
    is_fresh: bool,
) -> None:
    """Stores a draft. Only a fresh read replaces what is stored: a webhook's may be old."""
    finalizes_at = optional_time(invoice.payload.get("automatically_finalizes_at"))
    finalizes_at = finalizes_at or invoice.created + _DRAFT_TIME
    look_at = finalizes_at + _LOOK_INTERVAL_MIN
    if invoice.purpose == "usage_only" and not is_fresh:
        look_at = now
    elif is_fresh and (look_at <= now or invoice.purpose == "usage_only"):
        age = now - invoice.created
        look_at = now + min(max(age / 4, _LOOK_INTERVAL_MIN), _LOOK_INTERVAL_MAX)
    tax_rates, is_tax_inclusive = _tax_for_usage(book, invoice, link)
    stripe_invoices.save_draft(
        connection,
        invoice,
        link.subscription if link else None,
        tax_rates=tax_rates,
        is_tax_inclusive=is_tax_inclusive,
        wants_usage=invoice.purpose == "renewal" and link is not None and link.is_current,
        due_by=finalizes_at + _DRAFT_TIME,
        read_at=now if is_fresh else None,
        look_at=look_at,
    )


def adopt_draft_lines(connection: Connection, invoice: StripeInvoice, now: datetime) -> set[str]:
    """Takes note of the tagged lines that a read has shown, and returns their subscriptions."""
    measurements = identify_lines(connection, invoice.lines)
    for m in measurements.values():
        if m.invoiced_on is None:
            hand_overs.presume_handed_over(connection, invoice.id, m.subscription, m.id, now)
    hand_overs.mark_read(connection, invoice.id, list(measurements), now)
    hand_overs.record_item_ids(connection, invoice.id, invoice.lines)
    return store_tags(connection, invoice, None, measurements)


def _tax_for_usage(
    book: PriceBook, invoice: StripeInvoice, link: Link | None
) -> tuple[Sequence[str], bool]:
    """Returns the seat line's own tax rates, and whether a line taxed like it includes tax."""
    defaults = invoice.payload.get("default_tax_rates") or ()
    # A renewal of an add-on with a shorter interval has no line for the plan.
    seat = next((x for x in invoice.lines if x.is_recurring and plan_of(book, [x.price])), None)
    source = seat or (link.remote.main_item(book) if link else None)
    # Under Stripe Tax our lines state that they are net, whatever the seats are.
    if source is None or invoice.is_tax_automatic:
        return (), False
    if set(source.tax_rates) in (set(), set(map(id_of, defaults))):
        return (), source.is_tax_inclusive or any(dig(rate, "inclusive") for rate in defaults)
    return source.tax_rates, source.is_tax_inclusive
