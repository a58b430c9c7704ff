"""A customer's one-off invoices."""

from onerater.changes.charges import (
    Charge,
    OneOffInvoice,
    issue_one_off_invoice,
    one_offs_seen,
)
from onerater.console import queries
from onerater.console.fields import Field, Typed, heading
from onerater.console.forms import Done, Form, Panel, form
from onerater.console.frame import Visit
from onerater.console.rendering import address
from onerater.subscriptions.customers import get_customer
from onerater.subscriptions.views import list_subscriptions

_LINES = range(1, 7)


@form("/customer/invoice", "customers")
def one_off_invoice(visit: Visit) -> Form:
    engine = visit.engine
    customer = get_customer(engine, visit.argument())

    def read(typed: Typed) -> OneOffInvoice:
        filled = [n for n in _LINES if typed.has_any(f"line{n}.")] or [1]
        lines = [typed.read(Charge, f"line{n}.") for n in filled]
        return typed.read(OneOffInvoice, customer=customer.id, lines=lines)

    def act(typed: Typed) -> Done:
        number = issue_one_off_invoice(engine, read(typed)).number
        return Done(f"Issued {number}.", address("/invoice", id=number))

    def preview(typed: Typed) -> Panel:
        return Panel("one_off", issue_one_off_invoice(engine, read(typed)))

    usual = [each.currency for each in list_subscriptions(engine, customer=customer.id).items]
    usual += [plan.currency for plan in queries.plans_on_sale(engine).values()]
    fields = [
        Field("currency", "Currency", value=next(iter(usual), None), is_required=True, width=2),
        Field("po_number", "PO number", width=4),
        Field("note", "Note on the invoice"),
        Field("separate", "Separate from a credited invoice of the same amount", "checkbox"),
        heading("Lines", "Prices are net of tax. An empty quantity is 1."),
    ]
    for n in _LINES:
        fields += [
            Field(f"line{n}.description", f"Line {n}", width=3),
            Field(f"line{n}.quantity", f"Quantity {n}", "number", width=1),
            Field(f"line{n}.unit_price", f"Unit price {n}", "number", width=2),
        ]
    back = address("/customer", id=customer.id)
    title, edits = f"One-off invoice for {customer.name}", one_offs_seen(engine, customer.id)
    return Form(title, "Issue invoice", back, act, fields, preview, edits=edits)
