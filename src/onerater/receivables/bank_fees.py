"""What banks kept of a payment on its way. It is our cost, and no longer due from the customer."""

from collections.abc import Sequence
from decimal import Decimal

from pydantic import Field

from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Input
from onerater.errors import RefusedError
from onerater.invoices.views import InvoiceView, get_invoice
from onerater.ledger.entries import post_entries
from onerater.ledger.open_items import open_item
from onerater.ledger.store.ledger_entries import (
    LedgerEntry,
    PaidOnInvoice,
    entries_in_force,
    paid_on_invoice,
)
from onerater.receivables.adjustments import record_adjustment, unchanged_invoice
from onerater.receivables.reversing import return_credit_notes
from onerater.receivables.settling import (
    Amount,
    at_most,
    ledger_transaction,
    money_text,
    our_invoice,
)

_IN_STRIPE = "settle it"


class BankFees(Input):
    amount: Amount | None = Field(default=None, description="By default all that is due.")


def book_bank_fees(engine: Engine, number: str, request: BankFees) -> InvoiceView:
    """Books what is still due as bank fees on the invoice's last payment, as of that day."""
    with ledger_transaction(engine) as connection:
        invoice = unchanged_invoice(connection, engine, number, _IN_STRIPE)
        fee = _fee_entry(connection, invoice.id, request.amount)
        post_entries(connection, engine, [fee])
        record_adjustment(connection, engine, "bank fees booked", invoice, amount=-fee.amount)
    return get_invoice(engine, number)


def undo_bank_fees(engine: Engine, number: str) -> InvoiceView:
    """Makes all the invoice's bank fees due again. Its payments stay."""
    with ledger_transaction(engine) as connection:
        invoice = unchanged_invoice(connection, engine, number, _IN_STRIPE)
        if not (fees := paid_on_invoice(connection, invoice.id, "bank_fee")):
            raise RefusedError(f"No bank fees are booked on {invoice.number}.")
        owner = (invoice.customer, invoice.currency)
        reversals = [
            LedgerEntry(
                *owner, "bank_fee", fee.amount, fee.at, invoice.id, None, fee.payment, fee.id
            )
            for fee in fees
        ]
        post_entries(connection, engine, reversals)
        return_credit_notes(connection, engine, invoice.id, max(fee.at for fee in fees))
        record_adjustment(connection, engine, "bank fees undone", invoice, amount=_sum(fees))
    return get_invoice(engine, number)


def book_rest_as_bank_fees(connection: Connection, engine: Engine, payment_id: int) -> None:
    """Books what the payment has left due on the invoices that it paid."""
    paid = {row.invoice for row in entries_in_force(connection, payment_id) if row.invoice}
    short = [invoice for invoice in sorted(paid) if open_item(connection, invoice).due]
    if not short:
        raise RefusedError("The payment leaves nothing due, so there are no bank fees to book.")
    post_entries(connection, engine, [_fee_entry(connection, invoice, None) for invoice in short])


def may_be_bank_fees(engine: Engine, number: str) -> bool:
    """Tells whether `book_bank_fees` would take all that is due on the invoice."""
    with engine.db.connection() as connection:
        try:
            _fee_entry(connection, our_invoice(connection, number, _IN_STRIPE).id, None)
        except RefusedError:
            return False
    return True


def _fee_entry(connection: Connection, invoice: int, wanted: Decimal | None) -> LedgerEntry:
    item = open_item(connection, invoice)
    amount = at_most(wanted, item.due, item.currency, f"due on {item.number}")
    if not (payments := paid_on_invoice(connection, invoice, "payment")):
        raise RefusedError(f"{item.number} has no payment from which a bank could have kept fees.")
    last = payments[-1]
    if amount > (paid := _sum([each for each in payments if each.payment == last.payment])):
        raise RefusedError(
            f"{money_text(amount, item.currency)} is too much for bank fees on a payment of "
            f"{money_text(paid, item.currency)}. Give their amount, or write it off."
        )
    owner = (item.customer, item.currency)
    return LedgerEntry(*owner, "bank_fee", -amount, last.at, invoice, payment=last.payment)


def _sum(entries: Sequence[PaidOnInvoice]) -> Decimal:
    return sum((each.amount for each in entries), Decimal(0))
