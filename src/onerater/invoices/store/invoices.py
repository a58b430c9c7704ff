"""The invoices table: the invoices and credit notes of both issuers."""

from collections.abc import Iterable, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Literal, NamedTuple

from pydantic import Field

from onerater.catalog.seller import TaxCategory
from onerater.core.db.bulk import copy_rows, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_column, fetch_value, find_one, find_value
from onerater.core.inputs import Input, Text
from onerater.documents.model import DocumentKind
from onerater.errors import NotFoundError
from onerater.rating.raters import Rater

InvoiceStatus = Literal["open", "paid", "void", "uncollectible"]


class Invoice(NamedTuple):
    """A stored invoice or credit note. The schema explains each column."""

    id: int
    number: str
    issuer: Rater
    kind: DocumentKind
    series: int | None
    customer: str
    subscription: str | None
    credits: int | None
    replaces: int | None
    issued_at: datetime
    issue_date: date
    due_date: date | None
    currency: str
    line_count: int
    subtotal: Decimal
    discount: Decimal
    tax: Decimal
    total: Decimal
    tax_category: TaxCategory | None
    tax_percent: Decimal | None
    tax_exemption_reason: str | None
    catalog_version: int | None
    buyer: dict[str, str]
    po_number: str | None
    note: str | None
    reference: str | None
    stripe_id: str | None
    stripe_url: str | None
    amount_due: Decimal
    status: InvoiceStatus
    disputed_at: datetime | None


class NewInvoice(NamedTuple):
    """A document of ours, issued here or imported."""

    id: int
    number: str
    kind: DocumentKind
    customer: str
    # As JSON.
    buyer: str
    # As ISO 8601, so that a run of thousands formats its one time once.
    issued_at: str
    issue_date: date
    due_date: date | None
    currency: str
    line_count: int
    subtotal: Decimal
    tax: Decimal
    total: Decimal
    amount_due: Decimal
    status: InvoiceStatus
    reference: str | None
    po_number: str | None
    note: str | None = None
    series: int | None = None
    sequence: int | None = None
    subscription: str | None = None
    credits: int | None = None
    replaces: int | None = None
    catalog_version: int | None = None
    tax_category: TaxCategory | None = None
    tax_percent: Decimal | None = None
    tax_exemption_reason: str | None = None
    issuer: Literal["onerater"] = "onerater"


class StripeDocument(NamedTuple):
    """Our copy of an invoice or credit note that Stripe issued."""

    stripe_id: str
    number: str
    kind: DocumentKind
    customer: str
    # As JSON.
    buyer: str
    subscription: str | None
    credits: int | None
    issued_at: datetime
    issue_date: date
    due_date: date | None
    currency: str
    line_count: int
    subtotal: Decimal
    discount: Decimal
    tax: Decimal
    total: Decimal
    amount_due: Decimal
    status: InvoiceStatus
    tax_category: str | None
    tax_percent: Decimal | None
    note: str | None
    stripe_url: str | None


class _AmountDue(NamedTuple):
    number: str
    amount_due: Decimal


class InvoiceFilter(Input):
    customer: Text | None = None
    subscription: Text | None = None
    issuer: Rater | None = None
    status: InvoiceStatus | None = None
    kind: DocumentKind | None = None
    overdue: bool = False
    disputed: bool = False
    issued_from: date | None = None
    issued_before: date | None = None
    search: Text | None = Field(
        default=None, description="Part of a number or of a customer's id or name."
    )
    newest_first: bool = False


# The columns of `Invoice`, from `invoices i`.
INVOICE = ", ".join(f"i.{name}" for name in Invoice._fields)
# Ends a query of `invoices i` whose caller goes on to change that invoice.
LOCK_INVOICE = "FOR NO KEY UPDATE OF i"

_SELECT = f"SELECT {INVOICE} FROM invoices i"
_NEW_COLUMNS = ", ".join(NewInvoice._fields)


def find_invoice(connection: Connection, number: str) -> Invoice:
    """Returns the document with that number or Stripe id. If both issuers used it, ours wins."""
    query = f"{_SELECT} WHERE number = %(number)s OR stripe_id = %(number)s ORDER BY issuer LIMIT 1"
    if invoice := find_one(connection, Invoice, query, {"number": number}):
        return invoice
    raise NotFoundError(f"There is no invoice {number!r}.")


def find_our_document(connection: Connection, number: str) -> Invoice | None:
    query = f"{_SELECT} WHERE number = %s AND issuer = 'onerater'"
    return find_one(connection, Invoice, query, [number])


def load_invoices(connection: Connection, ids: Iterable[int]) -> list[Invoice]:
    """Returns these documents, in the order of their ids."""
    query = f"{_SELECT} WHERE id = ANY(%s::bigint[]) ORDER BY id"
    return fetch_all(connection, Invoice, query, [text_array(map(str, ids))])


def replacement_of(connection: Connection, invoice_id: int) -> Invoice | None:
    """Returns the last of the invoices that have replaced this one, if it was ever reissued."""
    latest = None
    while later := find_one(connection, Invoice, f"{_SELECT} WHERE replaces = %s", [invoice_id]):
        latest, invoice_id = later, later.id
    return latest


def due_on_our_open_invoices(connection: Connection) -> dict[str, Decimal]:
    """Returns the amounts by number, oldest first."""
    query = (
        "SELECT number, amount_due FROM invoices WHERE issuer = 'onerater' AND status = 'open'"
        " ORDER BY id"
    )
    return dict(fetch_all(connection, _AmountDue, query))


def last_number_in_reach(
    connection: Connection, letters: str, digits: int, first: int
) -> str | None:
    """Returns the highest number of ours that a new series would give out again.

    `letters` is its prefix in capitals and without punctuation, as numbers are compared here.
    """
    return find_value(
        connection,
        str,
        """
        SELECT number FROM invoices,
            LATERAL (SELECT regexp_replace(upper(number), '[^A-Z0-9]', '', 'g') AS bare) n,
            LATERAL (SELECT substring(bare FROM '^' || %(letters)s || '([0-9]+)$') AS digits) d
        WHERE issuer = 'onerater' AND digits::numeric >= %(first)s
          AND (length(digits) = %(digits)s OR (length(digits) > %(digits)s AND digits !~ '^0'
                                               AND length(digits) <= 9))
        ORDER BY digits::numeric DESC LIMIT 1
        """,
        {"letters": letters, "first": first, "digits": digits},
    )


def draw_invoice_ids(connection: Connection, count: int) -> list[int]:
    query = "SELECT nextval('invoices_id_seq') FROM generate_series(1, %s)"
    return fetch_column(connection, int, query, [count])


def store_invoices(connection: Connection, invoices: Sequence[NewInvoice]) -> None:
    copy_rows(connection, "invoices", _NEW_COLUMNS, invoices)


def store_stripe_document(connection: Connection, document: StripeDocument) -> int:
    """Stores it and returns its id. A number that Stripe has used before gets Stripe's id added."""
    others = StripeDocument._fields[2:]
    return fetch_value(
        connection,
        int,
        f"""
        INSERT INTO invoices (number, issuer, stripe_id, {", ".join(others)})
        SELECT CASE WHEN 'stripe' = ANY(ARRAY(SELECT issuer FROM invoices WHERE number = n))
                    THEN n || ' ' || stripe_id ELSE n END,
               'stripe', stripe_id, {", ".join(f"%({name})s" for name in others)}
        FROM (SELECT %(number)s::text AS n, %(stripe_id)s::text AS stripe_id) document
        RETURNING id
        """,
        document._asdict(),
    )


def mirror_stripe_status(
    connection: Connection, invoice_id: int, status: InvoiceStatus, disputed_at: datetime | None
) -> None:
    """Sets the status of one of Stripe's invoices. That of ours follows from the ledger."""
    connection.execute(
        "UPDATE invoices SET status = %s, disputed_at = %s WHERE id = %s",
        [status, disputed_at, invoice_id],
    )


def status_of_stripe_document(connection: Connection, stripe_id: str) -> str | None:
    """Returns the status of our copy, if we have one."""
    query = "SELECT status FROM invoices WHERE stripe_id = %s"
    return find_value(connection, str, query, [stripe_id])


def last_invoice_id(connection: Connection) -> int:
    return fetch_value(connection, int, "SELECT coalesce(max(id), 0) FROM invoices")


def void_stripe_credit_note(connection: Connection, stripe_id: str) -> None:
    connection.execute("UPDATE invoices SET status = 'void' WHERE stripe_id = %s", [stripe_id])


def mark_disputed(connection: Connection, invoice_id: int, now: datetime) -> None:
    """Marks it as disputed from now on, unless it is already."""
    connection.execute(
        "UPDATE invoices SET disputed_at = coalesce(disputed_at, %s) WHERE id = %s",
        [now, invoice_id],
    )


def clear_dispute(connection: Connection, invoice_id: int) -> None:
    connection.execute("UPDATE invoices SET disputed_at = NULL WHERE id = %s", [invoice_id])
