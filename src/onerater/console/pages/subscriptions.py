"""Subscriptions: listed, shown with their timeline, and changed through a preview."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from starlette.responses import Response

from onerater.billing.preview import preview_next_invoice
from onerater.changes.applying import start_subscription
from onerater.changes.cancellation import Cancellation, cancel_subscription, resume_subscription
from onerater.changes.charges import SubscriptionCharge, add_charge, one_offs_seen
from onerater.changes.creation import NewSubscription, create_subscription
from onerater.changes.outcome import Outcome
from onerater.changes.terms import TermsChange, change_terms
from onerater.console import charts, formats, queries
from onerater.console.contracts.faults import Blame
from onerater.console.fields import Field, FieldError, Typed, heading
from onerater.console.forms import Done, Form, Panel, form
from onerater.console.frame import PAGE_SIZE, Visit, page
from onerater.console.pages.item_fields import addon_fields, plan_choices, typed_addons
from onerater.console.rendering import address
from onerater.core.engine import Engine
from onerater.errors import OneraterError
from onerater.invoices.store.invoices import InvoiceFilter
from onerater.invoices.views import list_invoices
from onerater.prepaid.views import list_grants
from onerater.subscriptions.contract_views import find_contract
from onerater.subscriptions.customers import get_customer
from onerater.subscriptions.views import (
    SubscriptionView,
    agreed_terms,
    get_subscription,
    list_subscriptions,
)
from onerater.usage.so_far import usage_so_far

_INVOICES_SHOWN = 24
_VIEWS: dict[str, dict[str, Any]] = {
    "All": {},
    "Ours": {"rater": "onerater"},
    "Stripe's": {"rater": "stripe"},
    "In trial": {"status": "trialing"},
    "Set aside": {"set_aside": True},
    "Ended": {"status": "canceled"},
}
_INVOICE_NOW = Field("invoice_now", "Invoice it now, not with the next invoice", "checkbox")


@page("/subscriptions", "subscriptions")
def subscriptions(visit: Visit) -> Response:
    found = list_subscriptions(
        visit.engine,
        customer=visit.option("customer"),
        after=visit.option("after"),
        limit=PAGE_SIZE,
        **visit.choice("view", _VIEWS),
    )
    names = queries.customer_names(visit.engine, (each.customer for each in found.items))
    return visit.show("subscriptions", found=found, names=names, views=_VIEWS)


@page("/subscription", "subscriptions")
def subscription(visit: Visit) -> Response:
    engine = visit.engine
    shown = get_subscription(engine, visit.argument())
    is_ours = shown.rater == "onerater" and shown.status != "moving"
    usage = next_invoice = problem = None
    try:
        usage = usage_so_far(engine, shown.id)
        next_invoice = preview_next_invoice(engine, shown.id) if is_ours else None
    except OneraterError as error:
        # The page is how a person gets to mend a subscription that cannot be billed.
        problem = str(error)
    balances = list_grants(engine, shown.customer).balances
    which = InvoiceFilter(subscription=shown.id, newest_first=True)
    return visit.show(
        "subscription",
        subscription=shown,
        customer=get_customer(engine, shown.customer),
        is_ours=is_ours,
        move=queries.move_under_way(engine, shown.id),
        timeline=charts.timeline(shown, engine.now()),
        usage=usage,
        next_invoice=next_invoice,
        problem=problem,
        contract=find_contract(engine, shown.id),
        prepaid=[each for each in balances if each.currency == shown.currency],
        invoices=list_invoices(engine, which, limit=_INVOICES_SHOWN),
    )


@form("/subscription/new", "subscriptions")
def new_subscription(visit: Visit) -> Form:
    engine = visit.engine
    customer = get_customer(engine, visit.argument("customer"))

    def read(typed: Typed) -> NewSubscription:
        return typed.read(NewSubscription, customer=customer.id, addons=typed_addons(typed))

    def act(typed: Typed) -> Done:
        created = create_subscription(engine, read(typed))
        notice = f"Created {created.id}. Its invoices are raised as they fall due."
        return Done(notice, address("/subscription", id=created.id))

    def preview(typed: Typed) -> Panel:
        request = read(typed)
        return Panel("outcome", start_subscription(engine, request))

    fields = [
        Field("id", "Subscription id", hint="Yours to choose. It cannot change.", is_required=True),
        Field("plan", "Plan", "select", choices=plan_choices(engine), is_required=True, width=4),
        Field("seats", "Seats", "number", 1, is_required=True, width=2),
        Field("start", "Starts on", "date", hint="Now, if empty.", width=2),
        Field("trial_days", "Days of trial", "number", hint="The plan's, if empty.", width=2),
        Field("po_number", "PO number", width=2),
        Field("bill_on_first_of_month", "Bill on the first of the month", "checkbox", width=3),
        Field("fees_in_arrears", "Bill fees when their period ends", "checkbox", width=3),
        *addon_fields(engine),
        heading("Taking over from another system", "Leave these empty for a new contract."),
        Field("billed_through", "First day not billed there", "date", width=3),
        Field("usage_from", "Bill usage from", "date", width=3),
    ]
    if any(plan.currencies for plan in queries.plans_on_sale(engine).values()):
        fields.append(Field("currency", "Currency", hint="If empty, the one shown.", width=2))
    title, back = f"New subscription for {customer.name}", address("/customer", id=customer.id)
    about = "It is paid by bank transfer. To collect by card, move it to Stripe afterwards."
    return Form(title, "Create subscription", back, act, fields, preview, about)


@form("/subscription/change", "subscriptions")
def change(visit: Visit) -> Form:
    shown = get_subscription(visit.engine, visit.argument())
    plans = {"": "No change", str(shown.plan): str(shown.plan)}
    plans |= plan_choices(visit.engine, shown.currency)
    plan_hint, seats_hint = f"Now {shown.plan}.", f"Now {shown.seats}."
    if later := shown.scheduled:
        day = formats.day(later.starts_at, shown.timezone)
        plan_hint += f" From {day}: {later.plan}."
        seats_hint += f" From {day}: {later.seats}."
    when = {"now": "Now, prorated", "period_end": "At the end of the period"}
    fields = [
        # Empty, since today's values, sent for the period's end, would undo a scheduled change.
        Field("plan", "Plan", "select", hint=plan_hint, choices=plans, width=3),
        Field("seats", "Seats", "number", hint=f"{seats_hint} No change, if empty.", width=3),
        Field("when", "From", "radio", "now", choices=when),
        *([] if shown.fees_in_arrears else [_INVOICE_NOW]),
        *addon_fields(visit.engine, shown.currency, shown.addons),
        *rest_of_term_field(visit.engine, shown.id),
    ]

    def run(typed: Typed) -> Outcome:
        return change_terms(
            visit.engine, shown.id, typed.read(TermsChange, addons=typed_addons(typed))
        )

    return _previewed(shown, "Change", "Change subscription", "Changed.", run, fields)


@form("/subscription/charge", "subscriptions")
def charge(visit: Visit) -> Form:
    shown = get_subscription(visit.engine, visit.argument())
    price = f"Unit price, net, {shown.currency}"
    fields = [
        Field("description", "Description", is_required=True),
        Field("quantity", "Quantity", "number", 1, width=2),
        Field("unit_price", price, "number", is_required=True, width=4),
        _INVOICE_NOW,
    ]

    def run(typed: Typed) -> Outcome:
        return add_charge(visit.engine, shown.id, typed.read(SubscriptionCharge))

    built = _previewed(shown, "One-off charge on", "Add charge", "Charge added.", run, fields)
    return replace(built, edits={**built.edits, **one_offs_seen(visit.engine, shown.customer)})


@form("/subscription/cancel", "subscriptions")
def cancel(visit: Visit) -> Form:
    shown = get_subscription(visit.engine, visit.argument())
    credits_unused = "true" if shown.credit_unused else None
    ends = {"period_end": "At the end of the period", "now": "Now", "day": "As this day begins:"}
    fields = [
        Field("ends", "Ends", "radio", "period_end", choices=ends, is_required=True),
        Field("day", "First day without service", "date", width=3),
        Field("credit_unused", "Credit the seats' unused time", "checkbox", credits_unused),
        *rest_of_term_field(visit.engine, shown.id),
    ]

    def run(typed: Typed) -> Outcome:
        if (typed["ends"] == "day") != ("day" in typed):
            raise FieldError({"day": "Give a day if it ends on one, and otherwise none."})
        request = typed.read(Cancellation, when=typed.get("day", typed["ends"]))
        return cancel_subscription(visit.engine, shown.id, request)

    return _previewed(shown, "Cancel", "Cancel subscription", "Cancelled.", run, fields)


@form("/subscription/resume", "subscriptions")
def resume(visit: Visit) -> Form:
    shown = get_subscription(visit.engine, visit.argument())

    def run(typed: Typed) -> Outcome:
        return resume_subscription(visit.engine, shown.id)

    return _previewed(shown, "Resume", "Resume subscription", "It no longer ends.", run, [])


def rest_of_term_field(engine: Engine, subscription_id: str) -> list[Field]:
    """Returns the choice that ending or lowering a committed term needs, if there is one."""
    contract = find_contract(engine, subscription_id)
    if contract is None or contract.committed_until is None:
        return []
    day = formats.day(contract.committed_until, contract.timezone)
    hint = f"It is committed until {day}. Choose only if this ends or lowers it before then."
    choices = {"": "Do not go ahead", "bill": "Bill the rest", "waive": "Waive the rest"}
    return [Field("rest_of_term", "Rest of the term", "select", hint=hint, choices=choices)]


def _previewed(
    shown: SubscriptionView,
    verb: str,
    submit: str,
    notice: str,
    run: Callable[[Typed], Outcome],
    fields: Sequence[Field],
) -> Form:
    def act(typed: Typed) -> Done:
        outcome = run(typed)
        issued = f"Issued {', '.join(outcome.issued)}." if outcome.issued else None
        return Done(" ".join(filter(None, [notice, issued])))

    def preview(typed: Typed) -> Panel:
        with Blame().placing_refusals():
            return Panel("outcome", run(typed))

    back = address("/subscription", id=shown.id)
    edits = {f"subscription:{shown.id}": agreed_terms(shown)}
    return Form(f"{verb} {shown.id}", submit, back, act, fields, preview, edits=edits)
