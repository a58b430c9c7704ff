"""What a person decides about an entry: match it, link it, ignore it, or undo any of these."""

from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from onerater.activity import record_activity
from onerater.bank.states import Outcome, close_entry, load_entry, save_outcomes
from onerater.bank.views import EntryView, view_entries
from onerater.db.pool import Connection
from onerater.engine import Engine
from onerater.errors import RefusedError
from onerater.inputs import Input, Text
from onerater.paging import PAGE_SIZE_MAX
from onerater.receivables.allocating import (
    Allocation,
    Payment,
    add_payment,
    load_payment,
)
from onerater.receivables.reversing import restore, take_back
from onerater.receivables.settling import RowId, ledger_transaction, money_text
from onerater.receivables.views import load_allocations


class Match(Allocation):
    """For money going out, `customer` alone records a refund from their credit."""

    payment: RowId | None = Field(
        default=None,
        description="A payment recorded by hand that this entry shows, or one that it takes back.",
    )

    @model_validator(mode="after")
    def _is_one_way(self) -> Self:
        if bool(self.payment) == bool(self.invoices or self.customer):
            raise ValueError("name either invoices and a customer, or a payment")
        return self


class Ignore(Input):
    entries: Annotated[list[RowId], Field(min_length=1, max_length=PAGE_SIZE_MAX)]
    reason: Text | None = Field(default=None, description="Such as: Stripe payout, bank fee.")


def match_entry(engine: Engine, entry_id: int, match: Match) -> EntryView:
    with ledger_transaction(engine) as connection:
        entry = _undecided(connection, entry_id)
        if not entry.amount:
            raise RefusedError(f"Entry {entry.id} moves no money; ignore it.")
        if match.payment:
            payment = load_payment(connection, match.payment)
            _link(connection, engine, entry, payment)
        else:
            payment = Payment(0, entry.date, entry.amount, entry.currency, "bank")
            payment = add_payment(connection, engine, payment, match)
        close_entry(connection, engine, Outcome(entry.id, "matched", payment.id))
        subject = f"bank_entry:{entry.id}"
        record_activity(connection, engine, "entry matched", subject, **match.model_dump())
        return view_entries(connection, [load_entry(connection, entry.id)])[0]


def ignore_entries(engine: Engine, request: Ignore) -> list[EntryView]:
    """For what is no customer's payment: Stripe's payouts, fees, our own bills, repeats."""
    with ledger_transaction(engine) as connection:
        ids = list(dict.fromkeys(request.entries))
        for entry_id in ids:
            _undecided(connection, entry_id)
            close_entry(connection, engine, Outcome(entry_id, "ignored", note=request.reason))
            subject = f"bank_entry:{entry_id}"
            record_activity(connection, engine, "entry ignored", subject, reason=request.reason)
        return view_entries(connection, [load_entry(connection, entry_id) for entry_id in ids])


def undo_entry(engine: Engine, entry_id: int) -> EntryView:
    """The entry is unmatched again. A payment recorded by hand stays, and is only unlinked."""
    with ledger_transaction(engine) as connection:
        entry = load_entry(connection, entry_id)
        if entry.state not in ("matched", "ignored"):
            raise RefusedError(f"Entry {entry.id} is neither matched nor ignored.")
        if entry.payment:
            payment = load_payment(connection, entry.payment)
            if _takes_back(entry, payment):
                restore(connection, engine, payment)
            elif reversal := _entry_of(connection, payment, -entry.amount):
                raise RefusedError(f"Entry {reversal} reverses this one; undo that first.")
            elif payment.source == "bank":
                take_back(connection, engine, payment)
        save_outcomes(connection, [Outcome(entry.id, "unmatched")])
        record_activity(connection, engine, "entry undone", f"bank_entry:{entry.id}")
        return view_entries(connection, [load_entry(connection, entry.id)])[0]


def _undecided(connection: Connection, entry_id: int) -> Any:
    entry = load_entry(connection, entry_id)
    if entry.state in ("matched", "ignored"):
        raise RefusedError(f"Entry {entry.id} is {entry.state} already; undo that first.")
    return entry


def _link(connection: Connection, engine: Engine, entry: Any, payment: Payment) -> None:
    if (abs(entry.amount), entry.currency) != (abs(payment.amount), payment.currency):
        raise RefusedError(
            f"Payment {payment.id} is {money_text(payment.amount, payment.currency)} and the entry "
            f"{money_text(entry.amount, entry.currency)}. Undo the payment, then match or ignore "
            "the entry."
        )
    if other := _entry_of(connection, payment, entry.amount):
        raise RefusedError(f"Entry {other} is linked to payment {payment.id} already.")
    if not load_allocations(connection, [payment.id]):
        raise RefusedError(f"Payment {payment.id} is undone or reversed already.")
    if _takes_back(entry, payment):
        take_back(connection, engine, payment, entry.date)


def _takes_back(entry: Any, payment: Payment) -> bool:
    return bool((entry.amount > 0) != (payment.amount > 0))


def _entry_of(connection: Connection, payment: Payment, amount: Decimal) -> int | None:
    """The payment's entry that has the sign of `amount`."""
    row = connection.execute(
        "SELECT id FROM bank_entries WHERE payment = %s AND sign(amount) = sign(%s)",
        [payment.id, amount],
    ).fetchone()
    return row.id if row else None
