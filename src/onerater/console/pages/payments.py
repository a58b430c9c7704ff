"""Payments and refunds recorded by hand, and where a payment goes."""

from collections.abc import Sequence

from starlette.responses import Response

from onerater.console import formats, queries
from onerater.console.fields import Field, Typed, heading
from onerater.console.forms import Done, Form, Panel, form
from onerater.console.frame import PAGE_SIZE, Visit, page
from onerater.console.pages.documents import key_of
from onerater.console.rendering import address
from onerater.invoices.views import get_invoice
from onerater.receivables import payments
from onerater.receivables.adjustments import balance_seen
from onerater.receivables.allocating import Allocation, Share
from onerater.receivables.payments import NewPayment, NewRefund, PaymentUndo
from onerater.receivables.views import LedgerFilter, PaymentView, get_payment, list_payments
from onerater.subscriptions.customers import get_customer

_SHARES_OFFERED = 4
_SHARES_MAX = 200
_NOTE = Field("note", "Note", hint="For your colleagues only.")
SETTLING_FIELDS = (
    Field(
        "settles",
        "Worth in the invoice's currency",
        "number",
        hint="Only for money in another currency. If empty, the day's exchange rate says.",
    ),
    Field("bank_fees", "Book what it leaves due as bank fees", "checkbox"),
)


@page("/payments", "bank")
def list_(visit: Visit) -> Response:
    which = Typed(visit.options).read(LedgerFilter)
    found = list_payments(visit.engine, which, after=visit.option("after"), limit=PAGE_SIZE)
    customers = (share.customer for each in found.items for share in each.allocations)
    return visit.show(
        "payments", found=found, names=queries.customer_names(visit.engine, customers)
    )


@form("/invoice/pay", "invoices")
def record(visit: Visit) -> Form:
    invoice = get_invoice(visit.engine, visit.argument())

    def act(typed: Typed) -> Done:
        request = typed.read(NewPayment, invoices=[key_of(invoice)])
        return Done(f"Recorded {_amount(payments.record_payment(visit.engine, request))}.")

    fields = [
        Field("amount", "Amount", "number", invoice.amount_due, is_required=True, width=2),
        Field("currency", "Currency", value=invoice.currency, width=2),
        Field("date", "Arrived on", "date", hint="Today, if empty.", width=2),
        *SETTLING_FIELDS,
        _NOTE,
    ]
    return Form(
        f"Record a payment: {invoice.number}",
        "Record payment",
        address("/invoice", id=key_of(invoice)),
        act,
        fields,
        about="Anything beyond what is due becomes the customer's credit. If the payment shows up "
        "on a statement later, that entry is offered for linking to it.",
        above=Panel("invoice", invoice),
        edits=balance_seen(invoice),
    )


@form("/customer/refund", "customers")
def refund(visit: Visit) -> Form:
    customer = get_customer(visit.engine, visit.argument())

    def act(typed: Typed) -> Done:
        request = typed.read(NewRefund, customer=customer.id)
        return Done(f"Recorded {_amount(payments.record_refund(visit.engine, request))}.")

    fields = [
        Field("amount", "Amount", "number", hint="All their credit, if empty.", width=2),
        Field("currency", "Currency", value=visit.option("currency"), width=2),
        Field("date", "Sent on", "date", hint="Today, if empty.", width=2),
        _NOTE,
    ]
    back, title = address("/customer", id=customer.id), f"Refund the credit of {customer.name}"
    about = "This records a transfer that you make at your bank. It sends no money."
    edits = payments.credit_seen(visit.engine, customer.id)
    return Form(title, "Record refund", back, act, fields, about=about, edits=edits)


@form("/payment/undo", "bank")
def undo(visit: Visit) -> Form:
    payment = get_payment(visit.engine, visit.number())

    def act(typed: Typed) -> Done:
        payments.undo_payment(visit.engine, payment.id, typed.read(PaymentUndo))
        return Done(f"Undid {_amount(payment)}.")

    hint = "Leave it empty if the payment was recorded by mistake."
    fields = [Field("returned_on", "The money went back on", "date", hint=hint)]
    title, about = f"Undo {_amount(payment)}", "The invoices that it paid will be open again."
    back, edits = address("/payments"), payments.shares_seen(payment)
    return Form(
        title, "Undo payment", back, act, fields, about=about, is_destructive=True, edits=edits
    )


@form("/payment/move", "bank")
def move(visit: Visit) -> Form:
    payment = get_payment(visit.engine, visit.number())

    def act(typed: Typed) -> Done:
        allocation = typed.read(Allocation, invoices=read_shares(typed))
        payments.reallocate_payment(visit.engine, payment.id, allocation)
        return Done(f"Moved {_amount(payment)}.")

    places = ", ".join(
        f"{share.invoice or f'the credit of {share.customer}'} "
        f"({formats.money(share.amount, payment.currency)})"
        for share in payment.allocations
    )
    return Form(
        f"Move {_amount(payment)}",
        "Move payment",
        address("/payments"),
        act,
        share_fields(visit),
        about=f"All of it is taken off {places}, and goes where you say below." if places else "",
        edits=payments.shares_seen(payment),
    )


def share_fields(visit: Visit, offered: Sequence[str] = ()) -> list[Field]:
    """Makes a row for each offered invoice and some empty ones, or as many as were sent."""
    sent = sum(name.endswith(".invoice") for name in visit.form)
    rows = min(max(sent, len(offered) + _SHARES_OFFERED), _SHARES_MAX)
    filled = [*offered, *[None] * rows][:rows]
    fields = [heading("Invoices", "Paid in this order. An empty amount is as much as it can take.")]
    for n, number in enumerate(filled, 1):
        fields += [
            Field(f"share{n}.invoice", f"Invoice {n}", value=number, width=4),
            Field(f"share{n}.amount", f"Amount {n}", "number", width=2),
        ]
    hint = "Gets the rest as credit. If empty, the invoices' customer does."
    return [*fields, Field("customer", "Customer id", hint=hint)]


def read_shares(typed: Typed) -> list[Share]:
    prefixes = dict.fromkeys(name.partition(".")[0] for name in typed if name.startswith("share"))
    return [typed.read(Share, f"{prefix}.") for prefix in prefixes]


def _amount(payment: PaymentView) -> str:
    amount = formats.money(payment.amount.lstrip("-"), payment.currency)
    if payment.received_amount and payment.received_currency:
        amount = (
            f"{formats.money(payment.received_amount, payment.received_currency)}, worth {amount}"
        )
    return f"a {'refund' if payment.amount.startswith('-') else 'payment'} of {amount}"
