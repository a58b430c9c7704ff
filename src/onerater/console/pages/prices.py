"""A customer's negotiated prices and one-off invoices."""

from onerater.changes.charges import (
    Charge,
    OneOffInvoice,
    issue_one_off_invoice,
)
from onerater.changes.prices import PriceAgreement, negotiate_price
from onerater.console import queries
from onerater.console.fields import Field, FieldError, Typed, heading
from onerater.console.forms import Done, Form, Panel, form
from onerater.console.frame import Visit
from onerater.console.rendering import address
from onerater.rating.prices import (
    GraduatedPrice,
    PackagePrice,
    Tier,
    UnitPrice,
    UsagePrice,
    VolumePrice,
)
from onerater.subscriptions.customers import get_customer
from onerater.subscriptions.views import list_subscriptions

_TIERS = range(1, 7)
_LINES = range(1, 7)
_MODELS = {
    "unit": "A price for each unit",
    "package": "A price for each package",
    "graduated": "Graduated: each unit costs what its own tier does",
    "volume": "Volume: every unit costs what the total's tier does",
    "catalog": "Back to the catalog's price",
}
_EFFECTIVE_FROM = Field(
    "effective_from",
    "For periods that start from",
    "date",
    hint="If empty: from now, or from the first period if they are not on the plan yet.",
)


@form("/customer/seat-price", "customers")
def seat_price(visit: Visit) -> Form:
    customer = get_customer(visit.engine, visit.argument())
    plans = queries.plans_on_sale(visit.engine)

    def act(typed: Typed) -> Done:
        negotiate_price(visit.engine, customer.id, typed.read(PriceAgreement))
        return Done("The price is agreed.")

    def preview(typed: Typed) -> Panel:
        currency = plans[typed["plan"]].currency
        return Panel("price", {"agreed": typed.read(PriceAgreement), "currency": currency})

    choices = {name: f"{plan.name or name} ({plan.currency})" for name, plan in plans.items()}
    hint = "Net of tax. Leave it empty to go back to the catalog's."
    fields = [
        Field("plan", "Plan", "select", choices=choices, is_required=True, width=3),
        Field("seat_price", "Price for each seat", "number", hint=hint, width=3),
        _EFFECTIVE_FROM,
    ]
    back = address("/customer", id=customer.id)
    return Form(f"Seat price for {customer.name}", "Agree price", back, act, fields, preview)


@form("/customer/usage-price", "customers")
def usage_price(visit: Visit) -> Form:
    customer = get_customer(visit.engine, visit.argument())
    plans = queries.plans_on_sale(visit.engine)
    priced = {repr((name, meter)): (name, meter) for name in plans for meter in plans[name].usage}

    def read(typed: Typed) -> PriceAgreement:
        plan, meter = priced[typed["priced"]]
        return typed.read(PriceAgreement, plan=plan, meter=meter, usage_price=_read_price(typed))

    def act(typed: Typed) -> Done:
        negotiate_price(visit.engine, customer.id, read(typed))
        return Done("The price is agreed.")

    def preview(typed: Typed) -> Panel:
        agreed = read(typed)
        return Panel("price", {"agreed": agreed, "currency": plans[agreed.plan].currency})

    choices = {
        key: f"{meter} on {plans[name].name or name} ({plans[name].currency})"
        for key, (name, meter) in priced.items()
    }
    fields = [
        Field("priced", "Usage", "select", choices=choices, is_required=True),
        Field("model", "Priced by", "radio", "unit", choices=_MODELS, is_required=True),
        Field("included", "Free units", "number", width=2),
        Field("price", "Price", "number", hint="For a unit or a package.", width=2),
        Field("size", "Units in a package", "number", width=2),
        _EFFECTIVE_FROM,
        heading("Tiers", "For graduated and volume prices. The last one has no upper end."),
    ]
    for n in _TIERS:
        fields += [
            Field(f"tier{n}.up_to", f"Tier {n} up to", "number", width=2),
            Field(f"tier{n}.price", f"Tier {n} unit price", "number", width=2),
            Field(f"tier{n}.flat", f"Tier {n} flat fee", "number", width=2),
        ]
    back = address("/customer", id=customer.id)
    return Form(f"Usage price for {customer.name}", "Agree price", back, act, fields, preview)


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
        heading("Lines", "Prices are net of tax. An empty quantity is 1."),
    ]
    for n in _LINES:
        fields += [
            Field(f"line{n}.description", f"Line {n}", width=3),
            Field(f"line{n}.quantity", f"Quantity {n}", "number", width=1),
            Field(f"line{n}.unit_price", f"Unit price {n}", "number", width=2),
        ]
    back = address("/customer", id=customer.id)
    return Form(f"One-off invoice for {customer.name}", "Issue invoice", back, act, fields, preview)


def _read_price(typed: Typed) -> UsagePrice | None:
    model = typed["model"]
    tiers = {n: typed.read(Tier, f"tier{n}.") for n in _TIERS if typed.has_any(f"tier{n}.")}
    # A number that the chosen model has no use for must not be dropped unseen.
    used = {"unit": ("price",), "package": ("price", "size")}.get(model, ())
    unused = [name for name in ("price", "size") if name in typed and name not in used]
    if unused or (tiers and model not in ("graduated", "volume")):
        fault = "This does not fit how the usage is priced; empty it or choose another way."
        raise FieldError({unused[0] if unused else f"tier{min(tiers)}.price": fault})
    match model:
        case "unit":
            return typed.read(UnitPrice)
        case "package":
            return typed.read(PackagePrice)
        case "graduated":
            return typed.read(GraduatedPrice, tiers=list(tiers.values()))
        case "volume":
            return typed.read(VolumePrice, tiers=list(tiers.values()))
    return None
