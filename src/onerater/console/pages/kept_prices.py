"""Bringing a subscription that keeps earlier prices onto the current ones."""

from onerater.console import formats
from onerater.console.fields import Field, Typed
from onerater.console.forms import Done, Form, Panel, form
from onerater.console.frame import Visit
from onerater.console.rendering import address
from onerater.repricing.current_prices import Repriced, Repricing, bring_onto_current_prices
from onerater.subscriptions.views import get_subscription


@form("/subscription/reprice", "subscriptions")
def reprice(visit: Visit) -> Form:
    shown = get_subscription(visit.engine, visit.argument())

    def run(typed: Typed) -> Repriced:
        return bring_onto_current_prices(visit.engine, typed.read(Repricing, subscription=shown.id))

    def act(typed: Typed) -> Done:
        day = formats.day(run(typed).first_start, shown.timezone)
        return Done(f"Periods that start from {day} have the current prices.")

    def preview(typed: Typed) -> Panel:
        return Panel("repriced", {"repriced": run(typed), "zone": shown.timezone})

    fields = [
        Field("start", "For periods from", "date", hint="The next renewal, if empty.", width=3)
    ]
    title, back = f"Current prices for {shown.id}", address("/subscription", id=shown.id)
    about = "Agreed prices and a contract's own prices stay as they are."
    return Form(title, "Use current prices", back, act, fields, preview, about)
