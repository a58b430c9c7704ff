"""Stripe's invoices as we last saw them, drafts included. A status only moves forward."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Literal, NamedTuple

from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_column, fetch_one, find_one, find_value
from onerater.stripe.payloads.fields import dig
from onerater.stripe.payloads.invoices import Purpose, StripeInvoice
from onerater.stripe.store.hand_overs import OPEN_ON_INVOICE

Status = Literal["draft", "open", "uncollectible", "paid", "void", "deleted"]


class StoredInvoice(NamedTuple):
    """The schema explains each column."""

    id: str
    stripe_customer: str
    stripe_sub_id: str | None
    subscription: str | None
    purpose: Purpose
    status: Status
    created_at: datetime
    period_end: datetime
    currency: str
    tax_rates: list[str]
    is_tax_inclusive: bool
    is_tax_automatic: bool | None
    foreign_items: int
    auto_advance: bool
    wants_usage: bool
    invoice: int | None
    paid: Decimal


class Standing(NamedTuple):
    id: str
    status: Status
    paid: Decimal


_BY_ID = f"SELECT {', '.join(StoredInvoice._fields)} FROM stripe_invoices WHERE id = %s"


def find(connection: Connection, id: str) -> StoredInvoice | None:
    return find_one(connection, StoredInvoice, _BY_ID, [id])


def load(connection: Connection, id: str) -> StoredInvoice:
    return fetch_one(connection, StoredInvoice, _BY_ID, [id])


def standings(connection: Connection, ids: Iterable[str]) -> dict[str, Standing]:
    query = "SELECT id, status, paid FROM stripe_invoices WHERE id = ANY(%s::text[])"
    return {row.id: row for row in fetch_all(connection, Standing, query, [text_array(ids)])}


def unfinished_drafts(connection: Connection, subscription: str) -> list[str]:
    """Returns the drafts that still want usage or that we must finalise, oldest first."""
    query = """
        SELECT id FROM stripe_invoices WHERE subscription = %s AND status = 'draft'
           AND (wants_usage OR purpose = 'usage_only') ORDER BY created_at, id
    """
    return fetch_column(connection, str, query, [subscription])


def unsettled(connection: Connection, subscription: str) -> list[str]:
    """Returns the subscription's drafts, and the invoices on which it has an open hand-over."""
    query = """
        SELECT id FROM stripe_invoices WHERE subscription = %(name)s AND status = 'draft'
        UNION SELECT stripe_invoice FROM hand_overs
        WHERE subscription = %(name)s AND state <> 'closed' ORDER BY 1
    """
    return fetch_column(connection, str, query, {"name": subscription})


def uses_stripe_tax(connection: Connection) -> bool:
    query = "SELECT 1 FROM stripe_invoices WHERE is_tax_automatic LIMIT 1"
    return find_value(connection, int, query) is not None


def save_draft(
    connection: Connection,
    invoice: StripeInvoice,
    subscription: str | None,
    *,
    tax_rates: Sequence[str],
    is_tax_inclusive: bool,
    wants_usage: bool,
    due_by: datetime,
    read_at: datetime | None,
    look_at: datetime,
) -> None:
    """Stores a draft. One that is stored already is replaced only if `read_at` is given."""
    connection.execute(
        """
        INSERT INTO stripe_invoices AS i (
            id, stripe_customer, stripe_sub_id, subscription, purpose, status, created_at,
            period_end, currency, tax_rates, is_tax_inclusive, foreign_items, auto_advance,
            wants_usage, due_by, read_at, look_at, finalization_error, is_tax_automatic, fees_from)
        VALUES (%s, %s, %s, %s, %s, 'draft', %s,
                %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s)
        ON CONFLICT (id) DO UPDATE
        SET tax_rates = excluded.tax_rates, is_tax_inclusive = excluded.is_tax_inclusive,
            foreign_items = excluded.foreign_items, auto_advance = excluded.auto_advance,
            due_by = excluded.due_by, read_at = excluded.read_at, look_at = excluded.look_at,
            finalization_error = excluded.finalization_error,
            is_tax_automatic = excluded.is_tax_automatic, fees_from = excluded.fees_from
        WHERE i.status = 'draft' AND excluded.read_at IS NOT NULL
        """,
        [
            *(invoice.id, invoice.customer, invoice.subscription, subscription, invoice.purpose),
            *(invoice.created, invoice.period.end, invoice.currency),
            *(list(tax_rates), is_tax_inclusive),
            sum(line.item is not None and line.measurement is None for line in invoice.lines),
            bool(invoice.payload.get("auto_advance")),
            *(wants_usage, due_by, read_at, look_at),
            dig(invoice.payload, "last_finalization_error", "message"),
            *(invoice.is_tax_automatic, invoice.fees_from),
        ],
    )


def save_issued(connection: Connection, invoice: StripeInvoice, subscription: str | None) -> None:
    """Stores the status of an invoice that is out of draft, and what has been paid on it."""
    connection.execute(
        """
        INSERT INTO stripe_invoices AS i (
            id, stripe_customer, stripe_sub_id, subscription, purpose, status, created_at,
            period_end, currency, balance_applied, paid)
        VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s)
        ON CONFLICT (id) DO UPDATE
        SET status = excluded.status, paid = greatest(i.paid, excluded.paid),
            balance_applied = excluded.balance_applied, finalization_error = NULL
        """,
        [
            *(invoice.id, invoice.customer, invoice.subscription, subscription, invoice.purpose),
            *(invoice.status, invoice.created, invoice.period.end, invoice.currency),
            invoice.amount("starting_balance") - invoice.amount("ending_balance"),
            invoice.paid,
        ],
    )


def link_to_copy(connection: Connection, id: str, invoice_id: int) -> None:
    connection.execute("UPDATE stripe_invoices SET invoice = %s WHERE id = %s", [invoice_id, id])


def mark_deleted(connection: Connection, id: str) -> None:
    connection.execute("UPDATE stripe_invoices SET status = 'deleted' WHERE id = %s", [id])


def mark_settled(connection: Connection, id: str, now: datetime, look_at: datetime) -> None:
    """Notes that it takes no more usage. `look_at` applies only if a hand-over is still open."""
    connection.execute(
        f"""
        UPDATE stripe_invoices SET read_at = %(now)s, wants_usage = false,
            look_at = (SELECT %(later)s FROM hand_overs WHERE {OPEN_ON_INVOICE} LIMIT 1)
        WHERE id = %(invoice)s
        """,
        {"invoice": id, "now": now, "later": look_at},
    )


def set_wants_usage(connection: Connection, id: str, wants_usage: bool) -> None:
    connection.execute(
        "UPDATE stripe_invoices SET wants_usage = %s WHERE id = %s", [wants_usage, id]
    )


def open_for_usage(connection: Connection, id: str) -> None:
    """Makes the invoice want usage, unless it has left draft."""
    connection.execute(
        "UPDATE stripe_invoices SET wants_usage = true WHERE id = %s AND status = 'draft'", [id]
    )


def reopen_renewals(connection: Connection, subscription: str, stripe_sub_id: str) -> None:
    """Makes the subscription's renewal drafts want usage again."""
    connection.execute(
        "UPDATE stripe_invoices SET wants_usage = true WHERE subscription = %s"
        " AND stripe_sub_id = %s AND status = 'draft' AND purpose = 'renewal'",
        [subscription, stripe_sub_id],
    )


def mark_filled(connection: Connection, id: str, now: datetime) -> None:
    """Notes that a usage-only draft has all its usage, and is due to be finalised."""
    connection.execute(
        "UPDATE stripe_invoices SET wants_usage = false, look_at = %s WHERE id = %s", [now, id]
    )


def stop_looking(connection: Connection, id: str) -> None:
    connection.execute("UPDATE stripe_invoices SET look_at = NULL WHERE id = %s", [id])


def bring_retries_forward(connection: Connection, now: datetime) -> None:
    """Makes every planned look due now, except at drafts that Stripe will finalise itself."""
    connection.execute(
        "UPDATE stripe_invoices SET look_at = %(now)s WHERE look_at > %(now)s"
        " AND (status <> 'draft' OR purpose = 'usage_only')",
        {"now": now},
    )
