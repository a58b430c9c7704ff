"""Invoicing a subscription's usage early, and its spend threshold."""

from onerater.changes.thresholds import SpendThreshold, set_threshold
from onerater.console.fields import Field, Typed
from onerater.console.forms import Done, Form, Panel, form
from onerater.console.frame import Visit
from onerater.console.rendering import address
from onerater.core.transactions import Kind
from onerater.early.invoicing import invoice_usage
from onerater.subscriptions.views import agreed_terms, get_subscription

_THE_PERIOD_GOES_ON = "The period goes on, and its end bills only the rest."


@form("/subscription/invoice-usage", "subscriptions", kind=Kind.STRIPE)
def invoice_early(visit: Visit) -> Form:
    name = get_subscription(visit.engine, visit.argument()).id

    def act(typed: Typed) -> Done:
        early = invoice_usage(visit.engine, name)
        issued = f"Issued {', '.join(early.issued)}." if early.issued else None
        return Done(issued or early.waiting or "There was no usage to invoice.")

    def preview(typed: Typed) -> Panel:
        return Panel("early", invoice_usage(visit.engine, name))

    title, back = f"Invoice the usage of {name} now", address("/subscription", id=name)
    return Form(title, "Invoice usage", back, act, [], preview, _THE_PERIOD_GOES_ON)


@form("/subscription/spend-threshold", "subscriptions")
def spend_threshold(visit: Visit) -> Form:
    shown = get_subscription(visit.engine, visit.argument())

    def act(typed: Typed) -> Done:
        request = typed.read(SpendThreshold) if typed.get("amount") else SpendThreshold(amount=None)
        set_threshold(visit.engine, shown.id, request)
        return Done(
            "Saved the spend threshold." if request.amount else "It has no spend threshold."
        )

    hint = "After discounts and prepaid credit, before tax. Empty for none."
    fields = [
        Field(
            "amount",
            f"Amount in {shown.currency}",
            "number",
            shown.spend_threshold,
            hint=hint,
            width=3,
        )
    ]
    about = f"Its usage is invoiced whenever it comes to this amount. {_THE_PERIOD_GOES_ON}"
    title, back = f"Spend threshold of {shown.id}", address("/subscription", id=shown.id)
    edits = {f"subscription:{shown.id}": agreed_terms(shown)}
    return Form(title, "Save threshold", back, act, fields, about=about, edits=edits)
