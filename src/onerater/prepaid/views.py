"""Grants, balances and histories as users see them."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.core.engine import Engine
from onerater.core.paging import Page
from onerater.errors import NotFoundError
from onerater.invoices.store.prepaid_invoices import PurchaseInvoice, latest_invoices
from onerater.rating.money import format_money
from onerater.rating.raters import Rater
from onerater.subscriptions.store.customers import load_customer
from onerater.usage.store.prepaid_grants import Grant, GrantKind, find_grant, grants_of

Status = Literal[
    "awaiting_invoice", "scheduled", "active", "used_up", "expiring", "expired", "withdrawn"
]
EntryKind = Literal[GrantKind, "drawn", "returned", "expired", "withdrawn"]

# A draw that was sent again after a void is on the invoice of its last successor.
_HISTORY = """
    SELECT e.kind, e.amount, sum(e.amount) OVER (ORDER BY e.id) AS balance, e.at,
           m.subscription, m.period_start, m.period_end, (
        WITH RECURSIVE sent AS (
            SELECT m.id, m.part, m.invoiced_on
            UNION ALL
            SELECT r.id, r.part, r.invoiced_on
            FROM sent JOIN measurements r ON r.replaces = sent.id)
        SELECT (SELECT number FROM invoices WHERE id = invoiced_on) FROM sent
        ORDER BY part DESC LIMIT 1) AS invoice
    FROM prepaid_entries e LEFT JOIN measurements m ON m.id = e.measurement
    WHERE e.grant_id = %s ORDER BY e.id
"""


class _Entry(NamedTuple):
    kind: EntryKind
    amount: Decimal
    balance: Decimal
    at: datetime
    subscription: str | None
    period_start: datetime | None
    period_end: datetime | None
    invoice: str | None


class GrantView(BaseModel):
    id: str
    customer: str
    kind: GrantKind
    status: Status = Field(
        description="`expiring` is past its date, but still pays for a period that it overlaps."
    )
    currency: str
    amount: str
    remaining: str
    drawn: str = Field(description="Less what corrections have given back.")
    expired: str
    withdrawn: str
    starts_at: datetime
    expires_at: datetime | None
    price: str | None = Field(description="Net of tax.")
    billed_by: Rater | None
    invoice: str | None = Field(description="The number of the latest invoice for its price.")
    invoice_total: str | None
    subscription: str | None = Field(description="The one that grants it each period.")
    note: str | None
    created_at: datetime


class GrantEntryView(BaseModel):
    kind: EntryKind
    amount: str = Field(description="Negative where it takes from the grant.")
    balance: str
    at: datetime
    subscription: str | None
    period_start: datetime | None
    period_end: datetime | None
    invoice: str | None = Field(description="That carries the draw or the return, once one does.")


class GrantHistory(GrantView):
    history: list[GrantEntryView]


class PrepaidBalance(BaseModel):
    currency: str
    remaining: str = Field(description="Before any usage that is not billed yet.")
    next_expiry: datetime | None


class Grants(Page[GrantView]):
    balances: list[PrepaidBalance] = Field(description="Of the grants that have begun.")


def list_grants(engine: Engine, customer_id: str) -> Grants:
    """Returns all of the customer's grants, oldest first, and what they come to."""
    now = engine.now()
    with engine.db.connection() as connection:
        load_customer(connection, customer_id)
        grants = grants_of(connection, customer_id)
        items = view_grants(connection, grants, now)
    return Grants(items=items, next=None, balances=_balances(grants, now))


def get_grant(engine: Engine, grant_id: str) -> GrantHistory:
    now = engine.now()
    with engine.db.connection() as connection:
        grant = load_grant(connection, grant_id)
        [view] = view_grants(connection, [grant], now)
        entries = fetch_all(connection, _Entry, _HISTORY, [grant_id])
    history = [GrantEntryView(**_with_money_as_text(entry, grant.currency)) for entry in entries]
    return GrantHistory(**dict(view), history=history)


def load_grant(connection: Connection, grant_id: str, *, lock: bool = False) -> Grant:
    if (grant := find_grant(connection, grant_id, lock=lock)) is None:
        raise NotFoundError(f"There is no grant {grant_id!r}.")
    return grant


def view_grants(connection: Connection, grants: Sequence[Grant], now: datetime) -> list[GrantView]:
    bought = [grant.id for grant in grants if grant.kind == "bought"]
    invoices = latest_invoices(connection, bought) if bought else {}
    return [_view(grant, invoices.get(grant.id), now) for grant in grants]


def _view(grant: Grant, invoice: PurchaseInvoice | None, now: datetime) -> GrantView:
    return GrantView(
        **_with_money_as_text(grant, grant.currency),
        status=_status(grant, now),
        # An invoice of ours is issued with the grant, so only Stripe's can be awaited.
        billed_by=invoice.issuer if invoice else "stripe" if grant.price else None,
        invoice=invoice.number if invoice else None,
        invoice_total=format_money(invoice.total, grant.currency) if invoice else None,
    )


def _with_money_as_text(row: Grant | _Entry, currency: str) -> dict[str, Any]:
    return {
        name: format_money(value, currency) if isinstance(value, Decimal) else value
        for name, value in row._asdict().items()
    }


def _status(grant: Grant, now: datetime) -> Status:
    if not grant.is_in_force:
        return "withdrawn" if grant.called_back else "awaiting_invoice"
    if not grant.remaining:
        return "expired" if grant.expired else "withdrawn" if grant.withdrawn else "used_up"
    if grant.expires_at and grant.expires_at <= now:
        return "expiring"
    return "scheduled" if now < grant.starts_at else "active"


def _balances(grants: Sequence[Grant], now: datetime) -> list[PrepaidBalance]:
    by_currency: dict[str, list[Grant]] = defaultdict(list)
    for grant in grants:
        if grant.is_in_force and grant.starts_at <= now:
            by_currency[grant.currency].append(grant)
    return [
        PrepaidBalance(
            currency=currency,
            remaining=format_money(sum((g.remaining for g in begun), Decimal(0)), currency),
            next_expiry=min(
                (g.expires_at for g in begun if g.remaining and g.expires_at), default=None
            ),
        )
        for currency, begun in sorted(by_currency.items())
    ]
