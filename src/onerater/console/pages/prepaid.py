"""Prepaid credit: a customer's grants, the history of one, and the forms that change them."""

from starlette.responses import Response

from onerater.console import formats, queries
from onerater.console.fields import Field, Typed
from onerater.console.forms import Done, Form, Panel, form
from onerater.console.frame import Visit, page
from onerater.console.rendering import address
from onerater.core.transactions import Kind
from onerater.prepaid.granting import NewGrant, grant_credit, grants_seen
from onerater.prepaid.views import GrantView, get_grant, list_grants
from onerater.prepaid.withdrawing import Withdrawal, Withdrawn, withdraw_grant
from onerater.subscriptions.customers import get_customer
from onerater.subscriptions.views import list_subscriptions


@page("/customer/grants", "customers")
def grants(visit: Visit) -> Response:
    customer = get_customer(visit.engine, visit.argument())
    return visit.show("grants", customer=customer, grants=list_grants(visit.engine, customer.id))


@page("/grant", "customers")
def grant(visit: Visit) -> Response:
    shown = get_grant(visit.engine, visit.argument())
    return visit.show("grant", grant=shown, customer=get_customer(visit.engine, shown.customer))


@form("/customer/grant", "customers", kind=Kind.STRIPE)
def new_grant(visit: Visit) -> Form:
    engine = visit.engine
    customer = get_customer(engine, visit.argument())

    def granted(typed: Typed) -> GrantView:
        return grant_credit(engine, typed.read(NewGrant, customer=customer.id))

    def act(typed: Typed) -> Done:
        new = granted(typed)
        notice = f"Granted {formats.money(new.amount, new.currency)}."
        if new.status == "awaiting_invoice":
            notice = "Stripe could not be reached. The credit counts once it has been invoiced."
        return Done(notice, address("/grant", id=new.id))

    def preview(typed: Typed) -> Panel:
        return Panel("grant", {"grant": granted(typed), "zone": customer.timezone})

    usual = [each.currency for each in list_subscriptions(engine, customer=customer.id).items]
    usual += [plan.currency for plan in queries.plans_on_sale(engine).values()]
    fields = [
        Field("amount", "Credit", "number", is_required=True, width=2),
        Field("currency", "Currency", value=next(iter(usual), None), is_required=True, width=2),
        Field("price", "Price", "number", hint="Net of tax. Empty for a gift.", width=2),
        Field("starts_at", "Valid from", "date", hint="Now, if empty.", width=3),
        Field(
            "expires_at", "Expires", "date", hint="As that day begins. Never, if empty.", width=3
        ),
        Field("note", "Note", hint="The customer does not see it.", width=4),
        Field("po_number", "PO number", width=2),
    ]
    return Form(
        f"Prepaid credit for {customer.name}",
        "Grant credit",
        address("/customer", id=customer.id),
        act,
        fields,
        preview,
        about="It pays for usage and shortfalls, before tax, and never for fees.",
        edits=grants_seen(engine, customer.id),
    )


@form("/grant/withdraw", "customers")
def withdraw(visit: Visit) -> Form:
    shown = get_grant(visit.engine, visit.argument())

    def withdrawn(typed: Typed) -> Withdrawn:
        return withdraw_grant(visit.engine, shown.id, typed.read(Withdrawal))

    def act(typed: Typed) -> Done:
        note = withdrawn(typed).credit_note
        return Done(f"Withdrawn, with the credit note {note}." if note else "Withdrawn.")

    fields = [Field("reason", "Reason")]
    if shown.price:
        fields.append(Field("keep_invoice", "Credit nothing of its price", "checkbox"))
    return Form(
        "Withdraw prepaid credit",
        "Withdraw",
        address("/grant", id=shown.id),
        act,
        fields,
        lambda typed: Panel("withdrawal", withdrawn(typed)),
        about="What is left is taken back. Usage that it has paid for stays paid.",
        is_destructive=True,
    )
