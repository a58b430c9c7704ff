"""Our copy of a Stripe invoice that is out of draft. The caller supplies the transaction."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

import msgspec

from onerater.catalog.days import load_days
from onerater.core.db.bulk import as_json, copy_rows, text_array
from onerater.core.db.pool import Connection
from onerater.stripe.client.gateway import Json
from onerater.stripe.invoices.line_rows import (
    LineRow,
    corrections_within,
    store_corrections,
    store_lines,
    usage_row,
)
from onerater.stripe.invoices.taxes import Taxed, only_rate, store_taxes
from onerater.stripe.payloads.fields import dig, optional_time
from onerater.stripe.payloads.invoices import StripeInvoice, StripeLine, read_totals
from onerater.stripe.payloads.tags import Tag
from onerater.subscriptions.customer_details import buyer_snapshot
from onerater.subscriptions.store.customers import load_customer

TAG_COLUMNS = """
    stripe_invoice, stripe_line_id, stripe_item_id, invoice, position, measurement,
    subscription, tag
"""


def identify_lines(connection: Connection, lines: Sequence[StripeLine]) -> dict[UUID, Any]:
    """The measurements that the lines carry, by tag or else by item, with their rows locked."""
    untagged = [line for line in lines if line.is_added and line.measurement is None]
    if untagged:
        rows = connection.execute(
            "SELECT stripe_item_id, id FROM measurements WHERE stripe_item_id = ANY(%s::text[])",
            [text_array(str(line.item) for line in untagged)],
        )
        by_item = dict(rows.fetchall())
        for line in untagged:
            line.measurement = by_item.get(line.item)
    return lock_measurements(connection, [line.measurement for line in lines if line.measurement])


def lock_measurements(connection: Connection, ids: list[UUID]) -> dict[UUID, Any]:
    """Those that we know, with their subscriptions' rows locked."""
    if not ids:
        return {}
    connection.execute(
        "SELECT FROM subscriptions WHERE id = ANY(ARRAY(SELECT subscription FROM measurements"
        " WHERE id = ANY(%s))) ORDER BY id FOR NO KEY UPDATE",
        [ids],
    )
    return {
        row.id: row
        for row in connection.execute("SELECT * FROM measurements WHERE id = ANY(%s)", [ids])
    }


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
    rows = []
    for line in invoice.lines:
        measurement = measurements.get(line.measurement) if line.measurement else None
        is_linked = measurement is not None and landing.get(measurement.id) is line
        if ours := measurement or line.tag:
            rows.append(usage_row(ours, line.id, line.description, line.amount, is_linked))
        else:
            rows.append(_stripes_row(invoice, line, subscription))
    store_lines(connection, invoice_id, rows, taxed)
    store_corrections(connection, corrections_within(invoice_id, rows))
    connection.execute(
        "UPDATE stripe_invoices SET invoice = %s WHERE id = %s", [invoice_id, invoice.id]
    )
    return store_tags(connection, invoice, invoice_id, measurements)


def store_tags(
    connection: Connection,
    invoice: StripeInvoice,
    invoice_id: int | None,
    measurements: dict[UUID, Any],
) -> set[str]:
    """A tag that we do not know may be usage billed already, so it holds all further rating."""
    tags, unknown = [], set()
    for position, line in enumerate(invoice.lines, 1):
        if line.measurement in measurements:
            if invoice_id is None:
                continue
            name = measurements[line.measurement].subscription
        elif line.tag:
            unknown.add(name := line.tag.subscription)
        else:
            continue
        where = (invoice.id, line.id, line.item or line.id, invoice_id, invoice_id and position)
        tags.append((*where, line.measurement, name, tag_as_json(line.tag)))
    earlier = connection.execute(
        "DELETE FROM stripe_tags WHERE stripe_invoice = %s RETURNING subscription", [invoice.id]
    ).fetchall()
    copy_rows(connection, "stripe_tags", TAG_COLUMNS, tags)
    hold_for_unknown_tags(connection, unknown)
    return {tag[-2] for tag in tags} | {row.subscription for row in earlier}


def tag_as_json(tag: Tag | None) -> str:
    return msgspec.json.encode(tag).decode()


def hold_for_unknown_tags(connection: Connection, subscriptions: set[str]) -> None:
    if subscriptions:
        connection.execute(
            "UPDATE subscriptions SET rating_hold = %s WHERE id = ANY(%s::text[])",
            ["Stripe has usage lines that were lost in a restore", text_array(subscriptions)],
        )


def insert_document(
    connection: Connection,
    payload: Json,
    customer: str,
    subscription: str | None,
    issued_at: datetime,
    taxed: Sequence[Taxed],
    credits: int | None = None,
) -> int:
    """An invoice starts as wholly due; the ledger takes it from there."""
    sign = -1 if credits else 1
    subtotal, discount, tax, total = (sign * sum_ for sum_ in read_totals(payload))
    due_at = optional_time(payload.get("due_date"))
    days = load_days(connection)
    [(invoice_id,)] = connection.execute(
        """
        INSERT INTO invoices (
            number, issuer, kind, customer, subscription, credits, issued_at, due_date, currency,
            line_count, subtotal, discount, tax, total, buyer, note, stripe_id, stripe_url,
            amount_due, status, issue_date, tax_category, tax_percent)
        SELECT CASE WHEN 'stripe' = ANY(ARRAY(SELECT issuer FROM invoices WHERE number = n))
                    THEN n || ' ' || stripe_id ELSE n END,
               'stripe', %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s,
               stripe_id, %s, %s, %s, %s, %s, %s
        FROM (SELECT %s::text AS n, %s::text AS stripe_id) document
        RETURNING id
        """,
        [
            *("credit_note" if credits else "invoice", customer, subscription, credits, issued_at),
            *(due_at and days.day_of(due_at), payload["currency"].upper(), len(taxed)),
            *(subtotal, discount, tax, total, _buyer(connection, payload, customer)),
            payload.get("memo"),
            payload.get("hosted_invoice_url") or payload.get("pdf"),
            *((0, "paid") if credits else (total, "open")),
            *(days.day_of(issued_at), *only_rate(taxed)),
            *(payload.get("number") or payload["id"], payload["id"]),
        ],
    )
    store_taxes(connection, invoice_id, taxed, total - tax, tax, sign)
    return int(invoice_id)


def land(connection: Connection, invoice_id: int, landing: dict[UUID, str]) -> None:
    """Sets both flags of each measurement, given the id of its item or line in Stripe."""
    ids = list(landing)
    items = [{"id": id, "item": item} for id, item in landing.items()]
    connection.execute(
        """
        UPDATE measurements m SET invoiced_on = %s, stripe_item_id = coalesce(stripe_item_id, item)
        FROM json_to_recordset(%s) AS l (id uuid, item text) WHERE m.id = l.id AND m.id = ANY(%s)
        """,
        [invoice_id, as_json(items), ids],
    )
    connection.execute(
        "UPDATE hand_over_lines SET outcome = 'landed'"
        " WHERE measurement = ANY(%s) AND outcome = 'open'",
        [ids],
    )


def _stripes_row(invoice: StripeInvoice, line: StripeLine, subscription: str | None) -> LineRow:
    kind, line_type = "adjustment", "proration" if line.is_of_subscription_item else "other"
    if line.is_recurring:
        # What a renewal bills in arrears is a metered price.
        is_metered = (
            invoice.reason != "subscription_create" and line.period.end <= invoice.period.end
        )
        kind, line_type = ("usage", "usage") if is_metered else ("subscription", "seats")
    row = LineRow(kind, line_type, "stripe", line.id, line.description, line.quantity, line.amount)
    row.subscription, (row.period_start, row.period_end) = subscription, line.period
    return row


def _buyer(connection: Connection, payload: Json, customer: str) -> str:
    """What Stripe's document says, over what we know."""
    buyer = buyer_snapshot(load_customer(connection, customer))
    stated = {
        "name": payload.get("customer_name"),
        "email": payload.get("customer_email"),
        "country": dig(payload, "customer_address", "country"),
    }
    return msgspec.json.encode(buyer | {k: v for k, v in stated.items() if v}).decode()
