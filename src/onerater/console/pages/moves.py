"""Moving a subscription from one rater to the other."""

from collections.abc import Callable, Sequence

from starlette.responses import Response

from onerater.access.links import LINK_ROOT
from onerater.console import formats, queries
from onerater.console.fields import Field, FieldError, Typed
from onerater.console.forms import Done, Form, Panel, form
from onerater.console.frame import Visit, route
from onerater.console.rendering import address
from onerater.core.transactions import Kind
from onerater.moves import calling_off, from_stripe, to_stripe
from onerater.moves.cards import start_card_collection
from onerater.moves.requests import (
    DIFFERENCES,
    CardCollection,
    DifferenceName,
    Move,
    MoveFromStripe,
    MoveToStripe,
)
from onerater.subscriptions.views import get_subscription

_CARDS = {
    "link": "Ask the customer for a card, with a Stripe Checkout link",
    "on_file": "Use the card that Stripe has for them",
}
_TAXES = {
    "same": "Keep the customer's present rate",
    "automatic": "Stripe Tax works it out",
    "rates": "These tax rates of Stripe's:",
    "none": "Charge no tax",
}


@form("/subscription/move-to-stripe", "subscriptions", kind=Kind.STRIPE)
def move_to_stripe(visit: Visit) -> Form:
    engine = visit.engine
    shown = get_subscription(engine, visit.argument())

    def run(typed: Typed) -> Move:
        if shown.status == "moving":
            return to_stripe.move_to_stripe(engine, shown.id)
        rates = typed.get("tax_rates", "").replace(",", " ").split()
        if bool(rates) != (typed["tax"] == "rates"):
            raise FieldError({"tax_rates": "Give rates if you chose them, and otherwise none."})
        terms = {
            "tax_rates": rates,
            "automatic_tax": typed["tax"] == "automatic",
            "no_tax": typed["tax"] == "none",
            "accept": _accepted(visit),
        }
        if typed["card"] == "on_file":
            return to_stripe.move_to_stripe(engine, shown.id, typed.read(MoveToStripe, **terms))
        asking = typed.read(
            CardCollection, return_url=engine.settings.public_url + LINK_ROOT, **terms
        )
        return start_card_collection(engine, shown.id, asking)

    plan = queries.plans_on_sale(engine).get(shown.plan or "")
    prices = (
        {"": "The one like ours"} | {price: price for price in plan.stripe_prices} if plan else {}
    )
    fields = [
        Field("card", "Card", "radio", "link", choices=_CARDS, is_required=True),
        Field("price", "Seat price in Stripe", "select", choices=prices, width=3),
        Field("tax", "Tax", "radio", "same", "Stripe alone taxes its invoices.", _TAXES, True),
        Field("tax_rates", "Tax rate ids", hint="As in txr_123.", width=3),
    ]
    return _move_form(
        shown.id,
        f"Move {shown.id} to card",
        "Move to card",
        "Stripe takes over the seats where our billing of them ends. We go on rating the usage.",
        run,
        [] if shown.status == "moving" else fields,
    )


@form("/subscription/move-from-stripe", "subscriptions", kind=Kind.STRIPE)
def move_from_stripe(visit: Visit) -> Form:
    shown = get_subscription(visit.engine, visit.argument())
    if not shown.stripe_sub_id:
        return call_off_move(visit)
    request = MoveFromStripe(accept=_accepted(visit))
    return _move_form(
        shown.id,
        f"Move {shown.id} to bank transfer",
        "Move to bank transfer",
        "It is cancelled in Stripe at the end of the period, and we bill it from then.",
        lambda typed: from_stripe.move_from_stripe(visit.engine, shown.id, request),
    )


@form("/subscription/call-off-move", "subscriptions", kind=Kind.STRIPE)
def call_off_move(visit: Visit) -> Form:
    shown = get_subscription(visit.engine, visit.argument())
    return _move_form(
        shown.id,
        f"Call off the move of {shown.id}",
        "Call it off",
        "Stripe goes on billing it." if shown.stripe_sub_id else "We go on billing it.",
        lambda typed: calling_off.call_off_move(visit.engine, shown.id),
    )


def _move_form(
    name: str,
    title: str,
    submit: str,
    about: str,
    run: Callable[[Typed], Move],
    fields: Sequence[Field] = (),
) -> Form:
    def preview(typed: Typed) -> Panel:
        move = run(typed)
        boxes = [
            Field(f"accept_{each.name}", f"Accept: {each.description}", "checkbox")
            for each in move.differences
        ]
        return Panel("move", move, boxes)

    back = address("/subscription", id=name)
    return Form(title, submit, back, lambda typed: _done(run(typed)), fields, preview, about)


def _accepted(visit: Visit) -> list[DifferenceName]:
    return [name for name in DIFFERENCES if visit.form.get(f"accept_{name}")]


@route(LINK_ROOT, "portal", "anyone")
def after_checkout(visit: Visit) -> Response:
    return visit.show("after_checkout")


def _done(move: Move) -> Done:
    if move.checkout_url and move.checkout_expires_at:
        until = formats.moment(move.checkout_expires_at)
        return Done(
            f"Send this link to the customer; it works until {until}. The move begins once they "
            "have given a card, and until then we go on billing.",
            secret=move.checkout_url,
        )
    if move.problem:
        return Done(f"The move is recorded, but Stripe has not taken it yet: {move.problem}")
    day = formats.day(move.takes_effect_at, move.subscription.timezone)
    called_off = "The move is called off. " if move.state == "called_off" else ""
    who = "Stripe bills" if move.to == "stripe" else "We bill"
    return Done(f"{called_off}{who} the seats from {day}.")
