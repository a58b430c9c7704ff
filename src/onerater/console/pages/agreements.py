"""Agreeing and withdrawing a customer's own prices, and billing usage from before a first price."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple

from onerater.catalog.days import seller_days
from onerater.catalog.plans import Plan
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.console.fields import Field, FieldError, Typed, heading
from onerater.console.formats import day, period
from onerater.console.forms import Done, Form, Panel, form
from onerater.console.frame import Visit
from onerater.console.rate_fields import rates_field, read_rates
from onerater.console.rendering import address
from onerater.errors import NotFoundError, RefusedError
from onerater.findings.wording import counted
from onerater.rating.price_keys import PriceKeys
from onerater.rating.prices import Tier
from onerater.repricing.agreements.deciding import (
    PriceAgreement,
    PriceDecision,
    negotiate_price,
    prices_seen,
    withdraw_price,
)
from onerater.repricing.bill_changes import BillChange
from onerater.repricing.catalog.backdating import Backdating
from onerater.repricing.catalog.changing import BackdatingOutcome, backdate_price
from onerater.repricing.coming_periods import running_usage_period
from onerater.subscriptions.calendar import next_seat_boundary, seat_period_at
from onerater.subscriptions.customers import get_customer
from onerater.subscriptions.loading import load_subscriptions
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.subscriptions.reads import live_ids_of_customer
from onerater.usage.store.parked_events import earliest_parked

_TIERS = range(1, 7)
_MODELS = {
    "same": "As it is now",
    "unit": "A price for each unit",
    "package": "A price for each package",
    "graduated": "Graduated: each unit costs what its own tier does",
    "volume": "Volume: every unit costs what the total's tier does",
    "catalog": "Back to the catalog's price",
}
_EFFECTIVE_FROM = Field(
    "effective_from",
    "Or, for periods that start from",
    "date",
    hint="A date here takes the place of the choice above. Billed periods never change.",
)


class _Offer(NamedTuple):
    """A plan in one currency, and the customer's subscription to it if they have one."""

    name: str
    plan: Plan
    subscription: Subscription | None

    @property
    def label(self) -> str:
        theirs = ", their plan" if self.subscription else ""
        return f"{self.plan.name or self.name} ({self.plan.currency}{theirs})"


@form("/customer/seat-price", "customers")
def seat_price(visit: Visit) -> Form:
    customer, now = get_customer(visit.engine, visit.argument()), visit.engine.now()
    book, offers = _offers(visit, customer.id)
    by_key = {_key(offer): offer for offer in offers}

    def agree(typed: Typed) -> PriceDecision:
        agreement = _read_agreement(typed, by_key[typed["plan"]])
        return negotiate_price(visit.engine, customer.id, agreement)

    running, following = "The running period, unless its seats are billed", "The next period"
    if offers and (s := offers[0].subscription) and not s.stripe_sub_id:
        current = seat_period_at(s, book, max(now, s.started_at))
        state = "billed already, so the next" if s.billed_through > current.start else "unbilled"
        running = f"The running period, {period(*current, s.timezone)} ({state})"
        following += f", from {day(next_seat_boundary(s, book, now), s.timezone)}"
    choices = {key: offer.label for key, offer in by_key.items()}
    hint = "Net of tax. Leave it empty to go back to the catalog's."
    fields = [
        _select("plan", "Plan", choices),
        Field("seat_price", "Price for each seat", "number", hint=hint, width=3),
        _first_period(running, following),
        _EFFECTIVE_FROM,
    ]
    return _price_form(visit, f"Seat price for {customer.name}", customer.id, agree, fields)


@form("/customer/usage-price", "customers")
def usage_price(visit: Visit) -> Form:
    customer = get_customer(visit.engine, visit.argument())
    book, offers = _offers(visit, customer.id)
    priced = {
        repr((_key(offer), meter)): (offer, meter) for offer in offers for meter in offer.plan.usage
    }

    def agree(typed: Typed) -> PriceDecision:
        offer, meter = priced[typed["priced"]]
        agreement = _read_agreement(typed, offer, meter=meter, usage_price=_read_keys(typed))
        return negotiate_price(visit.engine, customer.id, agreement)

    running, following = "The running period", "The next period"
    s = next((offer.subscription for offer, _ in priced.values()), None)
    if s and (current := running_usage_period(s, book, visit.engine.now())):
        running += f", {period(*current, s.timezone)}"
        following += f", from {day(current.end, s.timezone)}"
    choices = {key: f"{meter} on {offer.label}" for key, (offer, meter) in priced.items()}
    fields = [
        _select("priced", "Usage", choices),
        _first_period(running, following),
        _EFFECTIVE_FROM,
        heading("Price", "Fill in only what changes. Whatever is left empty stays as it is."),
        Field("model", "Priced by", "radio", "same", choices=_MODELS, is_required=True),
        Field("included", "Free units", "number", width=2),
        Field("price", "Price", "number", hint="For a unit or a package.", width=2),
        Field("size", "Units in a package", "number", width=2),
        Field("included_per_seat", "Free units for each seat", "number", width=2),
        *(
            [rates_field("rates")]
            if any(book.meters[m].dimensions for _, m in priced.values())
            else []
        ),
        heading("Tiers", "For graduated and volume prices. The last one has no upper end."),
    ]
    for n in _TIERS:
        fields += [
            Field(f"tier{n}.up_to", f"Tier {n} up to", "number", width=2),
            Field(f"tier{n}.price", f"Tier {n} unit price", "number", width=2),
            Field(f"tier{n}.flat", f"Tier {n} flat fee", "number", width=2),
        ]
    return _price_form(visit, f"Usage price for {customer.name}", customer.id, agree, fields)


@form("/customer/withdraw-price", "customers")
def withdrawal(visit: Visit) -> Form:
    customer, number = get_customer(visit.engine, visit.argument()), visit.argument("price")
    if not (number.isdecimal() and len(number) < 19):
        raise NotFoundError("There is no such agreed price.")

    def withdraw() -> PriceDecision:
        return withdraw_price(visit.engine, customer.id, int(number))

    return Form(
        f"Withdraw a price of {customer.name}",
        "Withdraw price",
        address("/customer", id=customer.id),
        lambda typed: Done(f"The price is withdrawn. {_first_invoices(withdraw().bills)}"),
        preview=lambda typed: Panel("price", withdraw()),
        about="Periods that are not billed yet are priced as if it had never been agreed.",
        is_destructive=True,
    )


@form("/parked/backdate", "parked")
def backdating(visit: Visit) -> Form:
    meter, customer = visit.argument("meter"), visit.argument("customer")
    book, offers = _offers(visit, customer)
    choices = {
        offer.name: offer.label
        for offer in reversed(offers)
        if meter in offer.plan.usage and meter not in book.meters_always_priced[offer.name]
    }
    if not choices:
        raise RefusedError(f"No plan has been given a price for {meter!r} since it was created.")

    def backdate(typed: Typed) -> BackdatingOutcome:
        return backdate_price(visit.engine, typed.read(Backdating, meter=meter))

    def act(typed: Typed) -> Done:
        return Done(f"The earlier usage will be billed. {_first_invoices(backdate(typed).bills)}")

    earliest = _earliest_parked(visit, customer, meter) or visit.engine.now()
    hint = "The period that was running on this day is billed, and each one after it."
    fields = [
        _select("plan", "Plan", dict(reversed(choices.items()))),
        Field("since", "Since", "date", seller_days(book).day_of(earliest), hint, is_required=True),
    ]
    return Form(
        f"Bill earlier usage of {meter}",
        "Bill earlier usage",
        address("/parked"),
        act,
        fields,
        lambda typed: Panel("backdating", backdate(typed)),
        about="Usage from before the plan priced this meter is billed at its first price, for "
        "every customer on the plan. It goes on their next invoices, and cannot be taken back "
        "except by voiding the events.",
    )


def _offers(visit: Visit, customer_id: str) -> tuple[PriceBook, list[_Offer]]:
    """Lists the plans, the customer's own first, and the one in force before any scheduled."""
    now = visit.engine.now()
    with visit.engine.db.connection() as connection:
        book = load_price_book(connection)
        subscriptions = load_subscriptions(
            connection, live_ids_of_customer(connection, customer_id)
        )
    sold: list[tuple[str, str, Subscription | None]] = [
        (name, s.currency, s)
        for s in subscriptions
        for term in (s.term_at(now), s.terms[-1])
        for name in term.plans
    ]
    for name, plan in book.catalog.plans.items():
        sold += [(name, currency, None) for currency in (plan.currency, *plan.currencies)]
    offers: dict[tuple[str, str], _Offer] = {}
    for name, currency, subscription in sold:
        if versions := book.priced_versions.get((name, currency)):
            offers.setdefault((name, currency), _Offer(name, versions[-1].plan, subscription))
    return book, list(offers.values())


def _earliest_parked(visit: Visit, customer_id: str, meter: str) -> datetime | None:
    with visit.engine.db.connection() as connection:
        return earliest_parked(connection, customer_id, meter)


def _key(offer: _Offer) -> str:
    return f"{offer.name} {offer.plan.currency}"


def _select(name: str, label: str, choices: dict[str, str]) -> Field:
    first = next(iter(choices), None)
    return Field(name, label, "select", first, choices=choices, is_required=True)


def _first_period(running: str, following: str) -> Field:
    choices = {"running": running, "next": following}
    label = "The first period at this price"
    return Field("first_period", label, "radio", "running", choices=choices, is_required=True)


def _price_form(
    visit: Visit,
    title: str,
    customer_id: str,
    agree: Callable[[Typed], PriceDecision],
    fields: Sequence[Field],
) -> Form:
    with visit.engine.db.connection() as connection:
        edits = prices_seen(connection, customer_id)
    return Form(
        title,
        "Agree price",
        address("/customer", id=customer_id),
        lambda typed: Done(f"The price is agreed. {_first_invoices(agree(typed).bills)}"),
        fields,
        lambda typed: Panel("price", agree(typed)),
        edits=edits,
    )


def _first_invoices(bills: Sequence[BillChange]) -> str:
    if not bills:
        return "No invoice in sight is affected."
    first = min(bills, key=lambda bill: bill.first_invoice_at)
    when = day(first.first_invoice_at, first.timezone)
    others = f" It also affects {counted(len(bills) - 1, 'other subscription')}." * (len(bills) > 1)
    return f"The first invoice affected is that of {first.subscription} on {when}.{others}"


def _read_agreement(typed: Typed, offer: _Offer, **fixed: object) -> PriceAgreement:
    if "effective_from" in typed:
        fixed["first_period"] = "running"
    return typed.read(PriceAgreement, plan=offer.name, currency=offer.plan.currency, **fixed)


def _read_keys(typed: Typed) -> PriceKeys | None:
    model = typed["model"]
    tiers = {n: typed.read(Tier, f"tier{n}.") for n in _TIERS if typed.has_any(f"tier{n}.")}
    filled = [
        name
        for name in ("included", "included_per_seat", "price", "size", "rates")
        if name in typed
    ]
    filled += [f"tier{n}.price" for n in tiers]
    # A number that the chosen model has no use for must not be dropped unseen.
    used = {
        "same": ("",),
        "unit": ("included", "rates", "price"),
        "package": ("included", "rates", "price", "size"),
        "catalog": (),
    }.get(model, ("included", "rates", "tier"))
    if unused := [name for name in filled if not name.startswith(used)]:
        fault = "This does not fit how the usage is priced; empty it or choose another way."
        raise FieldError({unused[0]: fault})
    if model == "catalog":
        return None
    if not filled:
        raise FieldError({"price": "Fill in what changes: a price, the free units or the tiers."})
    return typed.read(
        PriceKeys,
        model=None if model == "same" else model,
        tiers=list(tiers.values()) or None,
        rates=read_rates(typed, "rates"),
    )
