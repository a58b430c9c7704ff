"""What a person decides about an entry: match it, link it, ignore it, or undo any of these."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from onerater.bank.automatic import close_entry, reverse_payment
from onerater.bank.doubts import recorded_by_hand
from onerater.bank.evidence import unlinked_payments
from onerater.bank.views import EntryView, view_entries
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Id, Input, Text
from onerater.core.paging import PAGE_SIZE_MAX
from onerater.errors import RefusedError
from onerater.invoices.store.invoices import find_invoice
from onerater.ledger.open_items import open_item
from onerater.ledger.store.ledger_entries import is_in_force
from onerater.receivables.allocating import Settling
from onerater.receivables.payments import receive
from onerater.receivables.reversing import restore, take_back
from onerater.receivables.settling import RowId, ledger_transaction, money_text
from onerater.receivables.store.bank_entries import (
    BankEntry,
    Outcome,
    entry_of_payment,
    load_entry,
    save_outcomes,
)
from onerater.receivables.store.payments import Payment, load_payment
from onerater.stripe_balance.matching import UNDONE, link_payout

_DECIDED = ("matched", "returned", "ignored")


class Match(Settling):
    """For money going out, `customer` alone records a refund from their credit."""

    payment: RowId | None = Field(
        default=None,
        description="A payment recorded by hand that this entry shows, or one that it takes back.",
    )

    payout: Id | None = Field(
        default=None,
        description="Stripe's payout that this entry shows, or whose return it is. It may be in "
        "another currency or, with `bank_fees`, have been more.",
    )

    is_separate: bool = Field(
        default=False, description="It is other money than a like payment recorded by hand."
    )

    @model_validator(mode="after")
    def _is_one_way(self) -> Self:
        if sum(map(bool, (self.payment, self.payout, self.invoices or self.customer))) != 1:
            raise ValueError("name either invoices and a customer, or a payment, or a payout")
        if (self.payment and self.bank_fees) or ((self.payment or self.payout) and self.settles):
            raise ValueError("a linked payment or payout stays as it was recorded")
        return self


class Ignore(Input):
    entries: Annotated[list[RowId], Field(min_length=1, max_length=PAGE_SIZE_MAX)]
    reason: Text | None = Field(default=None, description="Such as: bank fee, rent.")


def match_entry(engine: Engine, entry_id: int, match: Match) -> EntryView:
    with ledger_transaction(engine) as connection:
        entry = _undecided(connection, entry_id)
        if not entry.amount:
            raise RefusedError(f"Entry {entry.id} moves no money; ignore it.")
        if match.payout:
            outcome = link_payout(connection, entry, match.payout, with_fees=match.bank_fees)
        elif match.payment:
            outcome = _link(connection, engine, entry, load_payment(connection, match.payment))
        else:
            if not match.is_separate:
                _refuse_if_recorded_by_hand(connection, entry, match)
            note = "Separate from those recorded by hand." if match.is_separate else None
            payment = Payment(0, entry.date, entry.amount, entry.currency, "bank", note)
            payment = receive(connection, engine, payment, match)
            outcome = Outcome(entry.id, "matched", payment.id)
        close_entry(connection, engine, outcome)
        subject = f"bank_entry:{entry.id}"
        record_activity(connection, engine, "entry matched", subject, **match.model_dump())
        return view_entries(connection, [load_entry(connection, entry.id)])[0]


def ignore_entries(engine: Engine, request: Ignore) -> list[EntryView]:
    """Ignores what is no customer's payment: fees, our own bills, repeats."""
    with ledger_transaction(engine) as connection:
        ids = list(dict.fromkeys(request.entries))
        for entry_id in ids:
            _undecided(connection, entry_id)
            close_entry(connection, engine, Outcome(entry_id, "ignored", note=request.reason))
            subject = f"bank_entry:{entry_id}"
            record_activity(connection, engine, "entry ignored", subject, reason=request.reason)
        return view_entries(connection, [load_entry(connection, entry_id) for entry_id in ids])


def undo_entry(engine: Engine, entry_id: int) -> EntryView:
    """Makes the entry unmatched again.

    A payment or a return that was recorded by hand stays, and is only unlinked.
    """
    with ledger_transaction(engine) as connection:
        entry = load_entry(connection, entry_id)
        if entry.state not in _DECIDED:
            raise RefusedError(f"Entry {entry.id} is neither matched nor ignored.")
        if entry.payment:
            payment = load_payment(connection, entry.payment)
            if payment.is_reversed_by(entry.amount):
                if not entry.only_shows:
                    restore(connection, engine, payment)
            elif reversal := entry_of_payment(connection, payment.id, -entry.amount):
                raise RefusedError(f"Entry {reversal} reverses this one; undo that first.")
            elif payment.source == "bank" and entry.state == "matched":
                take_back(connection, engine, payment)
        save_outcomes(connection, [Outcome(entry.id, "unmatched", note=entry.payout and UNDONE)])
        record_activity(connection, engine, "entry undone", f"bank_entry:{entry.id}")
        return view_entries(connection, [load_entry(connection, entry.id)])[0]


def _undecided(connection: Connection, entry_id: int) -> BankEntry:
    entry = load_entry(connection, entry_id)
    if entry.state in _DECIDED:
        raise RefusedError(f"Entry {entry.id} is {entry.state} already; undo that first.")
    return entry


def _refuse_if_recorded_by_hand(connection: Connection, entry: BankEntry, match: Match) -> None:
    """Refuses a match whose money may be on the books already.

    It may have been recorded since the suggestion was made, or by a colleague.
    """
    invoices = [
        open_item(connection, find_invoice(connection, share.invoice).id)
        for share in match.invoices
    ]
    customers = {each.customer for each in invoices} | (
        {match.customer} if match.customer else set()
    )
    by_hand = unlinked_payments(connection, customers)
    if payment := recorded_by_hand(entry, invoices, customers, by_hand):
        raise RefusedError(
            f"Payment {payment.id} of {money_text(payment.amount, payment.currency)} on "
            f"{payment.date} was recorded by hand, and may be this very money. If it is, link the "
            "entry to it, as the suggestions now offer, or undo it if its amount is wrong. If not, "
            "match the entry as a separate payment."
        )


def _link(connection: Connection, engine: Engine, entry: BankEntry, payment: Payment) -> Outcome:
    amount, currency = payment.received
    if (abs(entry.amount), entry.currency) != (abs(amount), currency):
        raise RefusedError(
            f"Payment {payment.id} is {money_text(amount, currency)} and the entry "
            f"{money_text(entry.amount, entry.currency)}. Undo the payment, then match or ignore "
            "the entry."
        )
    if other := entry_of_payment(connection, payment.id, entry.amount):
        raise RefusedError(f"Entry {other} is linked to payment {payment.id} already.")
    if payment.is_reversed_by(entry.amount):
        return reverse_payment(connection, engine, entry, payment)
    if is_in_force(connection, payment.id):
        return Outcome(entry.id, "matched", payment.id)
    if entry_of_payment(connection, payment.id, -entry.amount):
        return Outcome(entry.id, "returned", payment.id)
    raise RefusedError(f"Payment {payment.id} is undone or reversed already.")
