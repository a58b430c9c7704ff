"""What we keep of a Stripe invoice while it is a draft."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from uuid import UUID, uuid4

from onerater.catalog.pricebook import PriceBook
from onerater.core.db.bulk import as_json
from onerater.core.db.pool import Connection
from onerater.stripe.invoices.recording import identify_lines, store_tags
from onerater.stripe.payloads.fields import dig, id_of, optional_time
from onerater.stripe.payloads.invoices import StripeInvoice, StripeLine
from onerater.stripe.payloads.subscriptions import plan_of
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
    """A webhook's snapshot may be old, so only a fresh read replaces what is stored."""
    finalizes_at = optional_time(invoice.payload.get("automatically_finalizes_at"))
    finalizes_at = finalizes_at or invoice.created + _DRAFT_TIME
    look_at = finalizes_at + _LOOK_INTERVAL_MIN
    if invoice.purpose == "usage_only" and not is_fresh:
        look_at = now
    elif is_fresh and (look_at <= now or invoice.purpose == "usage_only"):
        age = now - invoice.created
        look_at = now + min(max(age / 4, _LOOK_INTERVAL_MIN), _LOOK_INTERVAL_MAX)
    tax_rates, is_tax_inclusive = _tax_for_usage(book, invoice, link)
    connection.execute(
        """
        INSERT INTO stripe_invoices AS i (
            id, stripe_customer, stripe_sub_id, subscription, purpose, status, created_at,
            period_end, currency, tax_rates, is_tax_inclusive, foreign_items, auto_advance,
            wants_usage, due_by, read_at, look_at, finalization_error, is_tax_automatic)
        VALUES (%s, %s, %s, %s, %s, 'draft', %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s)
        ON CONFLICT (id) DO UPDATE
        SET tax_rates = excluded.tax_rates, is_tax_inclusive = excluded.is_tax_inclusive,
            foreign_items = excluded.foreign_items, auto_advance = excluded.auto_advance,
            due_by = excluded.due_by, read_at = excluded.read_at, look_at = excluded.look_at,
            finalization_error = excluded.finalization_error,
            is_tax_automatic = excluded.is_tax_automatic
        WHERE i.status = 'draft' AND excluded.read_at IS NOT NULL
        """,
        [
            *(invoice.id, invoice.customer, invoice.subscription, link and link.subscription),
            *(invoice.purpose, invoice.created, invoice.period.end, invoice.currency),
            *(list(tax_rates), is_tax_inclusive),
            sum(line.item is not None and line.measurement is None for line in invoice.lines),
            bool(invoice.payload.get("auto_advance")),
            invoice.purpose == "renewal" and link is not None and link.is_holder,
            *(finalizes_at + _DRAFT_TIME, now if is_fresh else None, look_at),
            dig(invoice.payload, "last_finalization_error", "message"),
            invoice.is_tax_automatic,
        ],
    )


def adopt_draft_lines(connection: Connection, invoice: StripeInvoice, now: datetime) -> set[str]:
    """Takes note of the tagged lines that a read has shown, and returns their subscriptions."""
    measurements = identify_lines(connection, invoice.lines)
    for row in measurements.values():
        if row.invoiced_on is None:
            presume_handed_over(connection, invoice.id, row.subscription, row.id, now)
    connection.execute(
        """
        UPDATE hand_overs h SET state = 'answered', sent_at = coalesce(sent_at, %s)
        WHERE stripe_invoice = %s AND (state = 'sent' OR state = 'ready' AND EXISTS (
            SELECT FROM hand_over_lines WHERE hand_over = h.id AND measurement = ANY(%s)))
        """,
        [now, invoice.id, list(measurements)],
    )
    record_item_ids(connection, invoice.id, invoice.lines)
    return store_tags(connection, invoice, None, measurements)


def presume_handed_over(
    connection: Connection, stripe_invoice: str, subscription: str, measurement: UUID, now: datetime
) -> None:
    """For a line on a draft whose hand-over a restore has lost."""
    connection.execute(
        """
        WITH made AS (
            INSERT INTO hand_overs (id, subscription, stripe_invoice, state, created_at, sent_at)
            SELECT %(id)s, %(subscription)s, id, 'answered', created_at, %(now)s
            FROM stripe_invoices WHERE id = %(invoice)s AND NOT EXISTS (
                SELECT FROM hand_over_lines
                WHERE measurement = %(measurement)s AND outcome <> 'freed')
            RETURNING id)
        INSERT INTO hand_over_lines (hand_over, measurement) SELECT id, %(measurement)s FROM made
        """,
        {
            "id": uuid4(),
            "subscription": subscription,
            "invoice": stripe_invoice,
            "measurement": measurement,
            "now": now,
        },
    )


def record_item_ids(
    connection: Connection, stripe_invoice: str, lines: Sequence[StripeLine]
) -> None:
    """Only while the hand-over is open: a slow writer must not flag what has been freed."""
    items = [{"id": line.measurement, "item": line.item} for line in lines if line.measurement]
    if not items:
        return
    # With IS NULL, the planner may read the whole index of waiting measurements: a burst's worth.
    connection.execute(
        """
        UPDATE measurements m SET stripe_item_id = seen.item
        FROM json_to_recordset(%s) AS seen (id uuid, item text), LATERAL (
            SELECT FROM hand_over_lines l WHERE l.measurement = seen.id AND l.outcome = 'open'
               AND (SELECT stripe_invoice FROM hand_overs WHERE id = l.hand_over) = %s
            FOR SHARE) still_open
        WHERE m.id = seen.id AND m.id = ANY(%s)
          AND num_nonnulls(m.stripe_item_id, m.invoiced_on) = 0
        """,
        [as_json(items), stripe_invoice, [item["id"] for item in items]],
    )


def _tax_for_usage(
    book: PriceBook, invoice: StripeInvoice, link: Link | None
) -> tuple[Sequence[str], bool]:
    """The seat line's own tax rates, and whether a line taxed like it would include its tax."""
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
