"""Moving a subscription from one rater to the other."""

from starlette.responses import Response

from onerater.access.links import LINK_ROOT
from onerater.changes import rater
from onerater.changes.rater import CardCollection, Move, MoveToStripe
from onerater.console import formats, queries
from onerater.console.fields import Field, FieldError, Typed
from onerater.console.forms import Done, Form, Panel, form
from onerater.console.frame import Visit, route
from onerater.console.rendering import address
from onerater.subscriptions.views import get_subscription

_CARDS = {
    "link": "Ask the customer for a card, with a Stripe Checkout link",
    "on_file": "Use the card that Stripe has for them",
}
_TAXES = {
    "automatic": "Stripe Tax works it out",
    "rates": "These tax rates of Stripe's:",
    "none": "Charge no tax",
}


@form("/subscription/move-to-stripe", "subscriptions")
def move_to_stripe(visit: Visit) -> Form:
    engine = visit.engine
    shown = get_subscription(engine, visit.argument())

    def run(typed: Typed, *, preview: bool) -> Move:
        if shown.status == "moving":
            return rater.move_to_stripe(engine, shown.id, preview=preview)
        rates = typed.get("tax_rates", "").replace(",", " ").split()
        if bool(rates) != (typed["tax"] == "rates"):
            raise FieldError({"tax_rates": "Give rates if you chose them, and otherwise none."})
        tax = {"tax_rates": rates, "automatic_tax": typed["tax"] == "automatic"}
        if typed["card"] == "on_file":
            request = typed.read(MoveToStripe, **tax)
            return rater.move_to_stripe(engine, shown.id, request, preview=preview)
        asking = typed.read(
            CardCollection, return_url=engine.settings.public_url + LINK_ROOT, **tax
        )
        return rater.start_card_collection(engine, shown.id, asking, preview=preview)

    plan = queries.plans_on_sale(engine).get(shown.plan or "")
    prices = {price: price for price in plan.stripe_prices} if plan else {}
    fields = [
        Field("card", "Card", "radio", "link", choices=_CARDS, is_required=True),
        Field("price", "Seat price in Stripe", "select", choices=prices, width=3),
        Field("tax", "Tax", "radio", None, "Stripe alone taxes its invoices.", _TAXES, True),
        Field("tax_rates", "Tax rate ids", hint="As in txr_123.", width=3),
    ]
    return Form(
        f"Move {shown.id} to card",
        "Move to card",
        address("/subscription", id=shown.id),
        lambda typed: _done(run(typed, preview=False)),
        [] if shown.status == "moving" else fields,
        lambda typed: Panel("move", run(typed, preview=True)),
        "Stripe takes over the seats where our billing of them ends. We go on rating the usage.",
    )


@form("/subscription/move-from-stripe", "subscriptions")
def move_from_stripe(visit: Visit) -> Form:
    shown = get_subscription(visit.engine, visit.argument())
    title, submit = f"Call off the move of {shown.id}", "Call it off"
    about = "We go on billing it."
    if shown.stripe_sub_id:
        title, submit = f"Move {shown.id} to bank transfer", "Move to bank transfer"
        about = "It is cancelled in Stripe at the end of the period, and we bill it from then."
    return Form(
        title,
        submit,
        address("/subscription", id=shown.id),
        lambda typed: _done(rater.move_from_stripe(visit.engine, shown.id)),
        [],
        lambda typed: Panel("move", rater.move_from_stripe(visit.engine, shown.id, preview=True)),
        about,
    )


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
    return Done(f"{'Stripe bills' if move.to == 'stripe' else 'We bill'} the seats from {day}.")
