"""What a person does to an open invoice without money moving."""

import datetime as dt
from decimal import Decimal

from pydantic import Field

from onerater.catalog.days import load_days
from onerater.core.activity import record_change
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Input, Text
from onerater.core.unchanged import refuse_if_changed
from onerater.errors import RefusedError
from onerater.invoices.store.invoices import Invoice, clear_dispute, find_invoice, mark_disputed
from onerater.invoices.views import InvoiceView, get_invoice
from onerater.ledger.entries import post_entries
from onerater.ledger.open_items import open_item
from onerater.ledger.store.ledger_entries import LedgerEntry
from onerater.rating.money import format_money
from onerater.receivables.settling import (
    Amount,
    at_most,
    credit_of,
    ledger_transaction,
    our_invoice,
    past_day,
)


class WriteOff(Input):
    amount: Amount | None = Field(default=None, description="By default all that is due.")
    date: dt.date | None = Field(default=None, description="Today by default.")
    reason: Text | None = None


class Dispute(Input):
    reason: Text | None = None


class CreditToApply(Input):
    amount: Amount | None = Field(default=None, description="By default as much as fits.")


def write_off(engine: Engine, number: str, request: WriteOff) -> InvoiceView:
    """Gives up what is due, or part of it. Money that arrives later undoes that by itself."""
    with ledger_transaction(engine) as connection:
        invoice = unchanged_invoice(connection, engine, number, "mark it uncollectible")
        owner = (invoice.customer, invoice.currency)
        amount = at_most(request.amount, invoice.amount_due, owner[1], f"due on {invoice.number}")
        day = past_day(connection, engine, request.date)
        if day < invoice.issue_date:
            raise RefusedError(f"{invoice.number} was issued after {day}; give a later date.")
        start = load_days(connection).start_of(day)
        at = max(start, invoice.issued_at) if request.date else engine.now()
        entry = LedgerEntry(*owner, "write_off", -amount, at, invoice.id, note=request.reason)
        post_entries(connection, engine, [entry])
        record_adjustment(connection, engine, "invoice written off", invoice, amount=amount)
    return get_invoice(engine, number)


def undo_write_off(engine: Engine, number: str) -> InvoiceView:
    with ledger_transaction(engine) as connection:
        invoice = unchanged_invoice(connection, engine, number, "change its status")
        item = open_item(connection, invoice.id)
        amount = at_most(None, item.written_off, item.currency, f"written off on {item.number}")
        entry = LedgerEntry(
            item.customer, item.currency, "write_off", amount, engine.now(), item.id
        )
        post_entries(connection, engine, [entry])
        record_adjustment(connection, engine, "write-off undone", invoice, amount=amount)
    return get_invoice(engine, number)


def apply_credit(engine: Engine, number: str, request: CreditToApply) -> InvoiceView:
    """Pays an open invoice from the customer's credit. New invoices take it by themselves."""
    with ledger_transaction(engine) as connection:
        invoice = unchanged_invoice(connection, engine, number, "apply the balance")
        item = open_item(connection, invoice.id)
        owner, currency, now = (item.customer, item.currency), item.currency, engine.now()
        due = at_most(request.amount, item.unpaid, currency, f"due on {item.number}")
        credit = credit_of(connection, *owner)
        what = f"in the {currency} credit of {item.customer}"
        amount = min(due, at_most(request.amount, credit, currency, what))
        spent = LedgerEntry(*owner, "credit_applied", amount, now)
        post_entries(connection, engine, [spent, *item.settle("credit_applied", amount, now)])
        record_adjustment(connection, engine, "credit applied", invoice, amount=amount)
    return get_invoice(engine, number)


def dispute(engine: Engine, number: str, request: Dispute) -> InvoiceView:
    """Marks the invoice as disputed: it stays due, but gets no reminders."""
    with ledger_transaction(engine) as connection:
        invoice = unchanged_invoice(connection, engine, number, "handle the dispute")
        if invoice.status != "open":
            raise RefusedError(f"{invoice.number} is {invoice.status}, so nothing is in dispute.")
        mark_disputed(connection, invoice.id, engine.now())
        record_adjustment(connection, engine, "invoice disputed", invoice, reason=request.reason)
    return get_invoice(engine, number)


def resolve_dispute(engine: Engine, number: str) -> InvoiceView:
    with ledger_transaction(engine) as connection:
        invoice = unchanged_invoice(connection, engine, number, "handle the dispute")
        if invoice.disputed_at is None:
            raise RefusedError(f"{invoice.number} is not disputed.")
        clear_dispute(connection, invoice.id)
        record_adjustment(connection, engine, "dispute resolved", invoice)
    return get_invoice(engine, number)


def balance_seen(invoice: Invoice | InvoiceView) -> dict[str, dict[str, object]]:
    """Returns the `edits` of a form that settles or disputes an invoice."""
    return {f"the balance of:{invoice.number}": _balance(invoice)}


def unchanged_invoice(
    connection: Connection, engine: Engine, number: str, in_stripe: str
) -> Invoice:
    """Returns `our_invoice`, unless its balance differs from the form's. Call it under the lock."""
    invoice = our_invoice(connection, number, in_stripe)
    for subject, values in balance_seen(invoice).items():
        refuse_if_changed(engine, subject, values)
    return invoice


def _balance(invoice: Invoice | InvoiceView) -> dict[str, object]:
    return {
        "amount_due": format_money(Decimal(invoice.amount_due), invoice.currency),
        "disputed": invoice.disputed_at is not None,
    }


def record_adjustment(
    connection: Connection, engine: Engine, action: str, before: Invoice, **detail: object
) -> None:
    subject, after = f"invoice:{before.number}", find_invoice(connection, before.number)
    record_change(connection, engine, action, subject, _balance(before), _balance(after), **detail)
