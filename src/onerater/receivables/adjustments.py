"""What a person does to an open invoice without money moving."""

import datetime as dt

from pydantic import Field

from onerater.activity import record_activity
from onerater.days import load_days
from onerater.engine import Engine
from onerater.errors import RefusedError
from onerater.inputs import Input, Text
from onerater.invoicing.views import InvoiceView, get_invoice
from onerater.receivables.ledger import LedgerEntry, post_entries
from onerater.receivables.settling import (
    Amount,
    at_most,
    credit_of,
    ledger_transaction,
    open_item,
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
    """Money that arrives later undoes the write-off by itself."""
    with ledger_transaction(engine) as connection:
        invoice = our_invoice(connection, number, "mark it uncollectible")
        owner = (invoice.customer, invoice.currency)
        amount = at_most(request.amount, invoice.amount_due, owner[1], f"due on {invoice.number}")
        day = past_day(connection, engine, request.date)
        if day < invoice.issue_date:
            raise RefusedError(f"{invoice.number} was issued after {day}; give a later date.")
        start = load_days(connection).start_of(day)
        at = max(start, invoice.issued_at) if request.date else engine.now()
        entry = LedgerEntry(*owner, "write_off", -amount, at, invoice.id, note=request.reason)
        post_entries(connection, engine, [entry])
        subject = f"invoice:{invoice.number}"
        record_activity(connection, engine, "invoice written off", subject, amount=amount)
    return get_invoice(engine, number)


def undo_write_off(engine: Engine, number: str) -> InvoiceView:
    with ledger_transaction(engine) as connection:
        item = open_item(connection, our_invoice(connection, number, "change its status").id)
        amount = at_most(None, item.written_off, item.currency, f"written off on {item.number}")
        entry = LedgerEntry(
            item.customer, item.currency, "write_off", amount, engine.now(), item.id
        )
        post_entries(connection, engine, [entry])
        subject = f"invoice:{item.number}"
        record_activity(connection, engine, "write-off undone", subject, amount=amount)
    return get_invoice(engine, number)


def apply_credit(engine: Engine, number: str, request: CreditToApply) -> InvoiceView:
    """New invoices take the customer's credit by themselves; this is for one that is open."""
    with ledger_transaction(engine) as connection:
        item = open_item(connection, our_invoice(connection, number, "apply the balance").id)
        owner, currency, now = (item.customer, item.currency), item.currency, engine.now()
        due = at_most(request.amount, item.unpaid, currency, f"due on {item.number}")
        credit = credit_of(connection, *owner)
        what = f"in the {currency} credit of {item.customer}"
        amount = min(due, at_most(request.amount, credit, currency, what))
        spent = LedgerEntry(*owner, "credit_applied", amount, now)
        post_entries(connection, engine, [spent, *item.settle("credit_applied", amount, now)])
        subject = f"invoice:{item.number}"
        record_activity(connection, engine, "credit applied", subject, amount=amount)
    return get_invoice(engine, number)


def dispute(engine: Engine, number: str, request: Dispute) -> InvoiceView:
    """A disputed invoice stays due, but gets no reminders."""
    with ledger_transaction(engine) as connection:
        invoice = our_invoice(connection, number, "handle the dispute")
        if invoice.status != "open":
            raise RefusedError(f"{invoice.number} is {invoice.status}, so nothing is in dispute.")
        connection.execute(
            "UPDATE invoices SET disputed_at = coalesce(disputed_at, %s) WHERE id = %s",
            [engine.now(), invoice.id],
        )
        subject = f"invoice:{invoice.number}"
        record_activity(connection, engine, "invoice disputed", subject, reason=request.reason)
    return get_invoice(engine, number)


def resolve_dispute(engine: Engine, number: str) -> InvoiceView:
    with ledger_transaction(engine) as connection:
        invoice = our_invoice(connection, number, "handle the dispute")
        if invoice.disputed_at is None:
            raise RefusedError(f"{invoice.number} is not disputed.")
        connection.execute("UPDATE invoices SET disputed_at = NULL WHERE id = %s", [invoice.id])
        record_activity(connection, engine, "dispute resolved", f"invoice:{invoice.number}")
    return get_invoice(engine, number)
