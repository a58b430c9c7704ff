"""Payments, ledger entries and customers' balances, as users see them."""

import datetime as dt
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_column, fetch_pairs
from onerater.core.engine import Engine
from onerater.core.inputs import Input, Text
from onerater.core.paging import Page, id_after
from onerater.invoices.store.invoices import find_invoice
from onerater.ledger.store.ledger_entries import IN_FORCE, EntryKind
from onerater.rating.money import format_money
from onerater.rating.raters import Rater
from onerater.receivables.store.payments import PAYMENT, Payment, PaymentSource, load_payment
from onerater.subscriptions.store.customers import load_customer


class AllocationView(BaseModel):
    customer: str
    invoice: str | None = Field(description="Null: the customer's credit.")
    amount: str
    currency: str


class PaymentView(BaseModel):
    id: int
    date: dt.date
    amount: str = Field(description="Negative for a refund.")
    currency: str
    received_amount: str | None = Field(description="What arrived, if in another currency.")
    received_currency: str | None
    bank_fees: str | None = Field(description="What banks kept of it, beyond `amount`.")
    source: PaymentSource
    status: Literal["allocated", "undone"]
    note: str | None
    bank_entry: int | None
    allocations: list[AllocationView]


class LedgerFilter(Input):
    customer: Text | None = None
    invoice: Text | None = None


class LedgerEntryView(BaseModel):
    id: int
    kind: EntryKind
    amount: str = Field(description="Positive means that the customer owes more.")
    currency: str
    holder: Rater
    customer: str
    invoice: str | None = Field(description="Null: the customer's credit.")
    credit_note: str | None
    payment: int | None
    reverses: int | None
    effective_at: dt.datetime
    effective_date: dt.date
    actor: str
    note: str | None


class Balance(BaseModel):
    currency: str
    holder: Rater
    due: str
    credit: str


class _Entry(NamedTuple):
    id: int
    kind: EntryKind
    amount: Decimal
    currency: str
    holder: Rater
    customer: str
    payment: int | None
    reverses: int | None
    effective_at: dt.datetime
    effective_date: dt.date
    actor: str
    note: str | None
    invoice: str | None
    credit_note: str | None


class _Balance(NamedTuple):
    currency: str
    holder: Rater
    due: Decimal
    credit: Decimal


class _Beside(NamedTuple):
    bank_entry: int | None
    bank_fees: Decimal | None


class _Allocation(NamedTuple):
    payment: int
    customer: str
    currency: str
    amount: Decimal
    number: str | None


def get_payment(engine: Engine, payment_id: int) -> PaymentView:
    with engine.db.connection() as connection:
        return view_payments(connection, [load_payment(connection, payment_id).id])[0]


def list_payments(
    engine: Engine, which: LedgerFilter | None = None, *, after: str | None = None, limit: int = 100
) -> Page[PaymentView]:
    """Lists a page of payments, the latest recorded first."""
    with engine.db.connection() as connection:
        conditions, parameters = _conditions(connection, which)
        chosen = f"AND id IN (SELECT payment FROM ledger_entries e WHERE true {conditions})"
        ids = fetch_column(
            connection,
            int,
            f"SELECT id FROM payments WHERE id < %(after)s {conditions and chosen}"
            " ORDER BY id DESC LIMIT %(limit)s + 1",
            parameters | {"after": id_cursor(after), "limit": limit},
        )
        items = view_payments(connection, ids[:limit])
    return Page[PaymentView](items=items, next=str(items[-1].id) if len(ids) > limit else None)


def list_ledger(
    engine: Engine, which: LedgerFilter | None = None, *, after: str | None = None, limit: int = 100
) -> Page[LedgerEntryView]:
    """Lists what changed the amounts owed after invoices were issued, the latest first."""
    with engine.db.connection() as connection:
        conditions, parameters = _conditions(connection, which)
        rows = fetch_all(
            connection,
            _Entry,
            f"""
            SELECT id, kind, amount, currency, holder, customer, payment, reverses, effective_at,
                   effective_date, actor, note,
                   (SELECT number FROM invoices WHERE id = e.invoice) AS invoice,
                   (SELECT number FROM invoices WHERE id = e.credit_note) AS credit_note
            FROM ledger_entries e WHERE id < %(after)s {conditions}
            ORDER BY id DESC LIMIT %(limit)s + 1
            """,
            parameters | {"after": id_cursor(after), "limit": limit},
        )
    items = [
        LedgerEntryView.model_validate(
            row._asdict() | {"amount": format_money(row.amount, row.currency)}
        )
        for row in rows[:limit]
    ]
    return Page[LedgerEntryView](items=items, next=str(items[-1].id) if len(rows) > limit else None)


def customer_balances(engine: Engine, customer: str) -> list[Balance]:
    with engine.db.connection() as connection:
        load_customer(connection, customer)
        rows = fetch_all(
            connection,
            _Balance,
            """
            SELECT currency, holder, sum(due) AS due, sum(credit) AS credit FROM (
                SELECT currency, issuer AS holder, amount_due AS due, 0 AS credit
                FROM invoices WHERE customer = %(id)s
                UNION ALL
                SELECT currency, holder, 0, balance FROM customer_credits WHERE customer = %(id)s) b
            GROUP BY 1, 2 ORDER BY 1, 2
            """,
            {"id": customer},
        )
        return [
            Balance(
                currency=currency,
                holder=holder,
                due=format_money(due, currency),
                credit=format_money(credit, currency),
            )
            for currency, holder, due, credit in rows
        ]


def view_payments(connection: Connection, ids: Sequence[int]) -> list[PaymentView]:
    """Returns the views of these payments, in the order of `ids`."""
    allocations = load_allocations(connection, ids)
    rows = fetch_pairs(
        connection,
        Payment,
        _Beside,
        f"""
        SELECT {PAYMENT},
               (SELECT id FROM bank_entries b
                WHERE b.payment = p.id AND sign(b.amount) = sign(p.amount)) AS bank_entry,
               (SELECT nullif(-sum(amount), 0) FROM ledger_entries
                WHERE payment = p.id AND kind = 'bank_fee') AS bank_fees
        FROM unnest(%s::bigint[]) WITH ORDINALITY AS wanted (id, n) JOIN payments p USING (id)
        ORDER BY n
        """,
        [list(ids)],
    )
    return [
        PaymentView(
            id=row.id,
            date=row.date,
            amount=format_money(row.amount, row.currency),
            currency=row.currency,
            received_amount=format_money(*row.received) if row.received_currency else None,
            received_currency=row.received_currency,
            bank_fees=None if bank_fees is None else format_money(bank_fees, row.currency),
            source=row.source,
            note=row.note,
            bank_entry=bank_entry,
            status="allocated" if allocations[row.id] else "undone",
            allocations=allocations[row.id],
        )
        for row, (bank_entry, bank_fees) in rows
    ]


def load_allocations(connection: Connection, ids: Sequence[int]) -> dict[int, list[AllocationView]]:
    """Returns where the money of each payment is now."""
    allocations = defaultdict(list)
    for row in fetch_all(
        connection,
        _Allocation,
        f"""
        SELECT payment, customer, currency, amount,
               (SELECT number FROM invoices WHERE id = e.invoice) AS number
        FROM ledger_entries e
        WHERE payment = ANY(%s::bigint[]) AND kind IN ('payment', 'refund') AND {IN_FORCE}
        ORDER BY id
        """,
        [list(ids)],
    ):
        amount = format_money(-row.amount, row.currency)
        allocations[row.payment].append(
            AllocationView(
                customer=row.customer, invoice=row.number, amount=amount, currency=row.currency
            )
        )
    return allocations


def id_cursor(after: str | None) -> int:
    """Returns the id at which a page ended, or one past all ids."""
    last = id_after(after)
    return 2**63 - 1 if last is None else last


def _conditions(
    connection: Connection, which: LedgerFilter | None
) -> tuple[str, dict[str, object]]:
    parameters: dict[str, object] = {}
    if which and which.customer:
        parameters["customer"] = which.customer
    if which and which.invoice:
        parameters["invoice"] = find_invoice(connection, which.invoice).id
    return "".join(f" AND e.{name} = %({name})s" for name in parameters), parameters
