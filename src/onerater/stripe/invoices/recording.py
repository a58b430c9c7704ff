"""Our copy of a Stripe invoice that is out of draft. The caller supplies the transaction."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from uuid import UUID

import msgspec

from onerater.catalog.days import load_days
from onerater.catalog.items import addon_item
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.db.pool import Connection
from onerater.invoices.line_types import LineKind, LineType
from onerater.invoices.store.invoice_lines import StoredLine
from onerater.invoices.store.invoice_taxes import store_taxes
from onerater.invoices.store.invoices import Invoice, StripeDocument, store_stripe_document
from onerater.invoices.store.line_corrections import store_corrections
from onerater.invoices.store.prepaid_invoices import link_stripe_invoice
from onerater.journal.store.journal import post_stripe_document
from onerater.stripe.client.gateway import Json
from onerater.stripe.invoices.line_rows import corrections_within, store_taxed_lines, usage_row
from onerater.stripe.invoices.taxes import Taxed, only_rate, taxes_by_rate
from onerater.stripe.payloads.fields import dig, optional_time
from onerater.stripe.payloads.invoices import StripeInvoice, StripeLine, read_totals
from onerater.stripe.payloads.prices import addon_for, plan_of
from onerater.stripe.store import hand_overs, stripe_invoices, stripe_line_reductions, stripe_tags
from onerater.stripe.store.stripe_tags import TaggedLine
from onerater.subscriptions.customer_details import buyer_snapshot
from onerater.subscriptions.store.customers import load_customer
from onerater.subscriptions.store.subscriptions.dates import set_blocked_reason
from onerater.subscriptions.store.subscriptions.locks import lock_rows_of_measurements
from onerater.usage.measurements import Measurement
from onerater.usage.store.measurements import (
    find_measurements,
    land_measurements,
    measurement_ids_by_item,
)


def identify_lines(connection: Connection, lines: Sequence[StripeLine]) -> dict[UUID, Measurement]:
    """Returns the measurements that the lines carry, by tag or else by item, and locks them."""
    untagged = [line for line in lines if line.is_added and line.measurement is None]
    if untagged:
        by_item = measurement_ids_by_item(connection, (str(line.item) for line in untagged))
        for line in untagged:
            line.measurement = by_item.get(str(line.item))
    return lock_measurements(connection, [line.measurement for line in lines if line.measurement])


def lock_measurements(connection: Connection, ids: list[UUID]) -> dict[UUID, Measurement]:
    """Locks the measurements' subscriptions, and returns the measurements that we know."""
    if not ids:
        return {}
    lock_rows_of_measurements(connection, ids)
    return find_measurements(connection, ids)


def record_invoice(
    connection: Connection,
    invoice: StripeInvoice,
    taxed: Sequence[Taxed],
    customer: str,
    subscription: str | None,
) -> set[str]:
    """Sets both flags from the tagged lines, and returns the subscriptions that they name."""
    measurements = identify_lines(connection, invoice.lines)
    issued_at = invoice.time_of("finalized_at") or invoice.created
    invoice_id = insert_document(
        connection, invoice.payload, customer, subscription, issued_at, taxed
    )
    landing: dict[UUID, StripeLine] = {}
    for line in invoice.lines:
        if line.measurement in measurements and measurements[line.measurement].invoiced_on is None:
            landing.setdefault(line.measurement, line)
    if landing:
        land(connection, invoice_id, {id: line.item or line.id for id, line in landing.items()})
    rows, book = [], load_price_book(connection)
    for position, line in enumerate(invoice.lines, 1):
        measurement = measurements.get(line.measurement) if line.measurement else None
        is_linked = measurement is not None and landing.get(measurement.id) is line
        if ours := measurement or line.tag:
            rows.append(
                usage_row(
                    invoice_id, position, ours, line.id, line.description, line.amount, is_linked
                )
            )
        else:
            rows.append(_stripes_row(book, invoice_id, position, invoice, line, subscription))
    store_taxed_lines(connection, rows, taxed)
    stripe_line_reductions.insert(connection, invoice_id, invoice.lines)
    store_corrections(connection, corrections_within(rows))
    post_stripe_document(connection, invoice_id)
    stripe_invoices.link_to_copy(connection, invoice.id, invoice_id)
    if invoice.grant or invoice.revises:
        link_stripe_invoice(connection, invoice_id, invoice.grant, invoice.revises)
    return store_tags(connection, invoice, invoice_id, measurements)


def store_tags(
    connection: Connection,
    invoice: StripeInvoice,
    invoice_id: int | None,
    measurements: dict[UUID, Measurement],
) -> set[str]:
    """Replaces the invoice's tags, and returns the subscriptions that they name or named.

    A tag that we do not know may be usage billed already, so it blocks all further rating.
    """
    tags, unknown = [], set()
    for position, line in enumerate(invoice.lines, 1):
        if line.measurement is None:
            continue
        if line.measurement in measurements:
            if invoice_id is None:
                continue
            name = measurements[line.measurement].subscription
        elif line.tag:
            unknown.add(name := line.tag.subscription)
        else:
            continue
        where = (invoice.id, line.id, line.item or line.id, invoice_id, invoice_id and position)
        tags.append(TaggedLine(*where, line.measurement, name, stripe_tags.as_stored(line.tag)))
    earlier = stripe_tags.delete_of_invoice(connection, invoice.id)
    stripe_tags.insert(connection, tags)
    block_for_unknown_tags(connection, unknown)
    return {*(tag.subscription for tag in tags), *earlier}


def block_for_unknown_tags(connection: Connection, subscriptions: set[str]) -> None:
    if subscriptions:
        reason = "Stripe has usage lines that were lost in a restore"
        set_blocked_reason(connection, subscriptions, reason)


def insert_document(
    connection: Connection,
    payload: Json,
    customer: str,
    subscription: str | None,
    issued_at: datetime,
    taxed: Sequence[Taxed],
    credits: Invoice | None = None,
) -> int:
    """Inserts our copy, and returns its id. An invoice starts as wholly due."""
    sign = -1 if credits else 1
    subtotal, discount, tax, total = (sign * sum_ for sum_ in read_totals(payload))
    due_at = optional_time(payload.get("due_date"))
    days, rate = load_days(connection), only_rate(taxed)
    document = StripeDocument(
        stripe_id=payload["id"],
        number=payload.get("number") or payload["id"],
        kind="credit_note" if credits else "invoice",
        customer=customer,
        # Stripe's credit note does not say who the buyer is.
        buyer=msgspec.json.encode(
            credits.buyer if credits else _buyer(connection, payload, customer)
        ).decode(),
        subscription=subscription,
        credits=credits.id if credits else None,
        issued_at=issued_at,
        issue_date=days.day_of(issued_at),
        due_date=days.day_of(due_at) if due_at else None,
        currency=payload["currency"].upper(),
        line_count=len(taxed),
        subtotal=subtotal,
        discount=discount,
        tax=tax,
        total=total,
        amount_due=Decimal(0) if credits else total,
        status="paid" if credits else "open",
        tax_category=rate.category,
        tax_percent=rate.percent,
        note=payload.get("memo"),
        stripe_url=payload.get("hosted_invoice_url") or payload.get("pdf"),
    )
    invoice_id = store_stripe_document(connection, document)
    store_taxes(connection, taxes_by_rate(invoice_id, taxed, total - tax, tax, sign))
    return invoice_id


def land(connection: Connection, invoice_id: int, landing: dict[UUID, str]) -> None:
    """Sets both flags of each measurement, given the id of its item or line in Stripe."""
    land_measurements(connection, invoice_id, landing)
    hand_overs.land_lines(connection, list(landing))


def _stripes_row(
    book: PriceBook,
    invoice_id: int,
    position: int,
    invoice: StripeInvoice,
    line: StripeLine,
    subscription: str | None,
) -> StoredLine:
    kind: LineKind = "adjustment"
    line_type: LineType = "proration" if line.is_of_subscription_item else "other"
    if invoice.grant and line.is_added:
        line_type = "prepaid_purchase"
    if line.is_recurring:
        # What a renewal bills in arrears is a metered price.
        is_metered = (
            invoice.reason != "subscription_create" and line.period.end <= invoice.period.end
        )
        kind, line_type = ("usage", "usage") if is_metered else ("subscription", "seats")
    addon = addon_for(book, line.price)
    return StoredLine(
        *(invoice_id, position, kind, line_type, "stripe"),
        *(line.description, line.quantity, line.amount),
        subscription=subscription,
        period_start=line.period.start,
        period_end=line.period.end,
        plan=plan_of(book, [line.price]),
        item=addon_item(addon) if addon else None,
        stripe_line_id=line.id,
    )


def _buyer(connection: Connection, payload: Json, customer: str) -> Json:
    """Returns the buyer's details: what Stripe's document says, over what we know."""
    buyer = buyer_snapshot(load_customer(connection, customer))
    tax_ids = payload.get("customer_tax_ids") or ()
    vat_ids = [each["value"] for each in tax_ids if each["type"] == "eu_vat"]
    stated = {
        "name": payload.get("customer_name"),
        "email": payload.get("customer_email"),
        "country": dig(payload, "customer_address", "country"),
        "vat_id": next(iter(vat_ids), None),
    }
    return buyer | {k: v for k, v in stated.items() if v}
