"""`onerater customers`."""

import inspect
import tomllib
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any

import typer

from onerater.cli.bills import print_bills
from onerater.cli.frame import AsJson, Preview, command, given, open_engine
from onerater.cli.output import every_item, print_fields, print_json, print_list, print_table, say
from onerater.cli.previews import Confirm, run
from onerater.core.inputs import parse_input
from onerater.core.paging import PAGE_SIZE_MAX
from onerater.errors import InvalidInputError
from onerater.rating.prices import PackagePrice
from onerater.repricing.agreements.deciding import (
    PriceAgreement,
    PriceDecision,
    list_negotiated_prices,
    negotiate_price,
    withdraw_price,
)
from onerater.repricing.agreements.listing import NegotiatedPriceView
from onerater.repricing.catalog.versions import current_catalog
from onerater.subscriptions import customers
from onerater.subscriptions.customer_details import Customer, CustomerDetails

_HELP = {
    "cc": "Further addresses that get each mail, separated by commas.",
    "language": "Of documents and mail: en, de, fr, nl, es or it. The seller's by default.",
    "country": "Two letters, as in DE.",
    "timezone": "As in Europe/Berlin. UTC by default.",
    "tax_category": "standard, reverse_charge, exempt or out_of_scope. By default by country.",
    "tax_percent": "By default the seller's at home, and by country and VAT id abroad.",
    "payment_terms_days": "The seller's by default.",
    "einvoice_format": "factur-x, factur-x-fr, xrechnung or peppol. By default by country.",
    "buyer_reference": "What their system routes invoices by, such as a Leitweg-ID.",
    "electronic_address": "Their Peppol id, as in 0208:0123456749.",
    "legal_id": "SIREN or SIRET, KvK number, enterprise number or the like.",
    "debtor_number": "Their account in the books. By default the next free one.",
}


def _with_an_option_for_each_detail(function: Callable[..., None]) -> Callable[..., None]:
    """Stands in for `**details`, so that the model alone lists a customer's fields."""
    *named, _ = inspect.signature(function).parameters.values()
    options = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=typer.Option(None, help=_HELP.get(name)),
            annotation=str | None,
        )
        for name in CustomerDetails.model_fields
    ]
    vars(function)["__signature__"] = inspect.Signature([*named, *options])
    return function


@command("customers create")
@_with_an_option_for_each_detail
def create(id: str, as_json: AsJson = False, **details: str | None) -> None:
    """Create a customer."""
    customer = parse_input(Customer, {"id": id} | {k: v for k, v in details.items() if v})
    _print_customer(customers.create_customer(open_engine(), customer), as_json)


@command("customers update")
@_with_an_option_for_each_detail
def update(id: str, as_json: AsJson = False, **details: str | None) -> None:
    """Change a customer's details; '' clears one. Issued invoices keep the old ones."""
    changes = {name: value or None for name, value in given(**details).items()}
    if not changes:
        raise InvalidInputError("Name a detail to change, as in --email billing@example.com.")
    _print_customer(customers.update_customer(open_engine(), id, changes), as_json)


@command("customers show")
def show(id: str, as_json: AsJson = False) -> None:
    """Show a customer, with any negotiated prices."""
    customer = customers.get_customer(open_engine(), id)
    prices = list_negotiated_prices(open_engine(), id)
    if as_json:
        print_json({**dict(customer), "prices": prices})
        return
    _print_customer(customer, as_json)
    if prices:
        say()
        _print_prices(prices)


@command("customers list")
def list_(
    search: Annotated[str | None, typer.Option(help="Part of an id, name or email.")] = None,
    as_json: AsJson = False,
) -> None:
    """List customers by id."""
    engine = open_engine()
    found = every_item(
        lambda after: customers.list_customers(
            engine, search=search, after=after, limit=PAGE_SIZE_MAX
        )
    )
    print_list(found, ["id", "name", "email", "country"], as_json, empty="No customers.")


@command("customers price")
def price(
    id: str,
    plan: Annotated[str, typer.Option()],
    seat_price: str | None = None,
    meter: str | None = None,
    usage_price: Annotated[
        str | None,
        typer.Option(
            help="A price for each unit, or the keys to change, as in the catalog: "
            'included=500, or model="package", size=10, price=1'
        ),
    ] = None,
    standard: Annotated[
        bool, typer.Option("--standard", help="Go back to the catalog's price.")
    ] = False,
    first_period: Annotated[
        str | None, typer.Option(metavar="running|next", help="The running one by default.")
    ] = None,
    effective_from: Annotated[
        str | None, typer.Option(metavar="TIME", help="Or: for periods that start then or later.")
    ] = None,
    currency: Annotated[str | None, typer.Option(help="Their subscription's by default.")] = None,
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Agree a price with one customer, for a plan's seats or for one of its meters."""
    if standard == (seat_price is not None or usage_price is not None):
        raise InvalidInputError("Give one of --seat-price, --usage-price and --standard.")
    fields = given(plan=plan, meter=meter, seat_price=seat_price, currency=currency)
    fields |= given(first_period=first_period, effective_from=effective_from)
    if usage_price is not None:
        fields["usage_price"] = _read_usage_price(usage_price, plan, meter)
    agreement = parse_input(PriceAgreement, fields)
    decision = run(lambda engine: negotiate_price(engine, id, agreement), preview, confirm)
    if as_json:
        print_json(decision if preview else decision.as_list())
    else:
        _print_decision(decision)


@command("customers withdraw-price")
def withdraw(
    id: str,
    price: Annotated[int, typer.Argument(help="Its number, from `customers show`.")],
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Take an agreed price back, for every period that is not billed yet."""
    decision = run(lambda engine: withdraw_price(engine, id, price), preview, confirm)
    (print_json if as_json else _print_decision)(decision)


def _read_usage_price(text: str, plan: str, meter: str | None) -> Any:
    if "=" not in text:
        listed = current_catalog(open_engine()).plans.get(plan)
        if listed and isinstance(listed.usage.get(meter or ""), PackagePrice):
            raise InvalidInputError(
                f"The plan sells {meter} in packages, so say what the price is for: "
                f"""'price="{text}"' for a package, or 'model="unit", price="{text}"'."""
            )
        return {"model": "unit", "price": text}
    try:
        return tomllib.loads(f"price = {{ {text} }}", parse_float=Decimal)["price"]
    except (ValueError, ArithmeticError, RecursionError):
        raise InvalidInputError(
            'Write --usage-price as 0.01, or as in the catalog: model="unit", price="0.01".'
        ) from None


def _print_customer(customer: Customer, as_json: bool) -> None:
    fields = {"id": customer.id, **dict(customer)}
    if as_json:
        print_json(fields)
    else:
        print_fields(fields | {"cc": customer.cc and ", ".join(customer.cc)})


def _print_decision(decision: PriceDecision) -> None:
    # A preview draws a number that the real thing will not get.
    is_unnumbered = not decision.applied and decision.agreement.status != "withdrawn"
    _print_prices(decision.prices, decision.agreement.id if is_unnumbered else None)
    say()
    print_bills(decision.bills)
    if not decision.applied:
        say("\nNot applied.")


def _print_prices(prices: list[NegotiatedPriceView], new: int | None = None) -> None:
    def describe(price: NegotiatedPriceView) -> object:
        if price.usage_price:
            keys = set(price.named_keys) if price.named_keys else None
            return price.usage_price.model_dump_json(include=keys, exclude_none=True)
        return "the catalog's" if price.seat_price is None else price.seat_price

    print_table(
        ["Number", "Plan", "Meter", "From", "Price", "Currency", "Status"],
        [
            (
                "new" if p.id == new else p.id,
                p.plan,
                p.meter or "(seats)",
                p.effective_from,
                describe(p),
                p.currency,
                p.status,
            )
            for p in prices
        ],
    )
