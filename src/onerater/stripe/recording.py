"""Our copy of a Stripe invoice that is out of draft. The caller supplies the transaction."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

import msgspec

from onerater.days import load_days
from onerater.db.bulk import as_json, copy_rows, text_array
from onerater.db.pool import Connection
from onerater.stripe.gateway import Json
from onerater.stripe.invoice_payloads import StripeInvoice, StripeLine, read_totals
from onerater.stripe.payloads import dig, optional_time
from onerater.subscriptions.customers import buyer_snapshot, load_customer

_LINE_COLUMNS = """
    invoice, position, kind, rater, subscription, meter, description, quantity, amount,
    period_start, period_end, plan, catalog_version, negotiated_price, measurement, stripe_line_id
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
    if not (ids := [line.measurement for line in lines if line.measurement]):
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
    connection: Connection, invoice: StripeInvoice, customer: str, subscription: str | None
) -> set[str]:
    """Sets both flags from the tagged lines, and returns the subscriptions that they name."""
    measurements = identify_lines(connection, invoice.lines)
    issued_at = invoice.time_of("finalized_at") or invoice.created
    invoice_id = insert_document(
        connection, invoice.payload, customer, subscription, issued_at, len(invoice.lines)
    )
    landing: dict[UUID, StripeLine] = {}
    for line in invoice.lines:
        if line.measurement in measurements and measurements[line.measurement].invoiced_on is None:
            landing.setdefault(line.measurement, line)
    if landing:
        _land(connection, invoice_id, landing)
    rows = []
    for position, line in enumerate(invoice.lines, 1):
        measurement = measurements.get(line.measurement) if line.measurement else None
        is_linked = measurement is not None and landing.get(measurement.id) is line
        details = _line_row(invoice, line, subscription, measurement, is_linked)
        rows.append((invoice_id, position, *details))
    copy_rows(connection, "invoice_lines", _LINE_COLUMNS, rows)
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
        tags.append((*where, line.measurement, name, msgspec.json.encode(line.tag).decode()))
    earlier = connection.execute(
        "DELETE FROM stripe_tags WHERE stripe_invoice = %s RETURNING subscription", [invoice.id]
    ).fetchall()
    copy_rows(
        connection,
        "stripe_tags",
        "stripe_invoice, stripe_line_id, stripe_item_id, invoice, position, measurement,"
        " subscription, tag",
        tags,
    )
    if unknown:
        connection.execute(
            "UPDATE subscriptions SET rating_hold = %s WHERE id = ANY(%s::text[])",
            ["Stripe has usage lines that were lost in a restore", text_array(unknown)],
        )
    return {tag[-2] for tag in tags} | {row.subscription for row in earlier}


def insert_document(
    connection: Connection,
    payload: Json,
    customer: str,
    subscription: str | None,
    issued_at: datetime,
    line_count: int,
    credits: int | None = None,
) -> int:
    """An invoice starts as wholly due; the ledger takes it from there."""
    subtotal, discount, tax, total = (-sum_ if credits else sum_ for sum_ in read_totals(payload))
    due_at = optional_time(payload.get("due_date"))
    days = load_days(connection)
    [(invoice_id,)] = connection.execute(
        """
        INSERT INTO invoices (
            number, issuer, kind, customer, subscription, credits, issued_at, due_date, currency,
            line_count, subtotal, discount, tax, total, buyer, note, stripe_id, stripe_url,
            amount_due, status, issue_date)
        SELECT CASE WHEN 'stripe' = ANY(ARRAY(SELECT issuer FROM invoices WHERE number = n))
                    THEN n || ' ' || stripe_id ELSE n END,
               'stripe', %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s,
               stripe_id, %s, %s, %s, %s
        FROM (SELECT %s::text AS n, %s::text AS stripe_id) document
        RETURNING id
        """,
        [
            *("credit_note" if credits else "invoice", customer, subscription, credits, issued_at),
            *(due_at and days.day_of(due_at), payload["currency"].upper(), line_count),
            *(subtotal, discount, tax, total, _buyer(connection, payload, customer)),
            payload.get("memo"),
            payload.get("hosted_invoice_url") or payload.get("pdf"),
            *((0, "paid") if credits else (total, "open")),
            days.day_of(issued_at),
            *(payload.get("number") or payload["id"], payload["id"]),
        ],
    )
    return int(invoice_id)


def _land(connection: Connection, invoice_id: int, landing: dict[UUID, StripeLine]) -> None:
    ids = list(landing)
    items = [{"id": id, "item": line.item or line.id} for id, line in landing.items()]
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


def _line_row(
    invoice: StripeInvoice,
    line: StripeLine,
    subscription: str | None,
    measurement: Any,
    is_linked: bool,
) -> tuple[object, ...]:
    # A line that we sent has a quantity of one in Stripe; the real one is ours to tell.
    if ours := measurement or line.tag:
        price = [
            getattr(ours, name, None) for name in ("plan", "catalog_version", "negotiated_price")
        ]
        return (
            *("usage", "onerater", ours.subscription, ours.meter, line.description, ours.quantity),
            *(line.amount, ours.period_start, ours.period_end, *price),
            *(line.measurement if is_linked else None, line.id),
        )
    kind = "subscription" if line.is_recurring else "adjustment"
    # What a renewal bills in arrears is a metered price.
    if line.is_recurring and invoice.reason != "subscription_create":
        kind = "usage" if line.period.end <= invoice.period.end else kind
    return (
        *(kind, "stripe", subscription, None, line.description, line.quantity, line.amount),
        *(*line.period, None, None, None, None, line.id),
    )


def _buyer(connection: Connection, payload: Json, customer: str) -> str:
    """What Stripe's document says, over what we know."""
    buyer = buyer_snapshot(load_customer(connection, customer))
    stated = {
        "name": payload.get("customer_name"),
        "email": payload.get("customer_email"),
        "country": dig(payload, "customer_address", "country"),
    }
    return msgspec.json.encode(buyer | {k: v for k, v in stated.items() if v}).decode()
