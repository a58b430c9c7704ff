"""The commands of `onerater subscriptions` that change its rater."""

from typing import Annotated

import typer

from onerater.cli.frame import AsJson, Preview, command, exit_with_findings, given
from onerater.cli.output import plain, print_json, say, warn
from onerater.cli.previews import Confirm, run
from onerater.core.engine import Engine
from onerater.core.inputs import parse_input
from onerater.core.transactions import Kind
from onerater.findings.wording import counted
from onerater.moves import calling_off, from_stripe, to_stripe
from onerater.moves.cards import start_card_collection
from onerater.moves.requests import (
    DIFFERENCES,
    Bill,
    CardCollection,
    Move,
    MoveFromStripe,
    MoveToStripe,
)
from onerater.subscriptions.views import get_subscription

_Accept = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help=f"Accept a difference: {', '.join(DIFFERENCES)}."),
]


@command("subscriptions move-to-stripe")
def move_to_stripe(
    id: str,
    card_on_file: Annotated[
        bool, typer.Option("--card-on-file", help="Use the Stripe customer's default card.")
    ] = False,
    payment_method: Annotated[str | None, typer.Option(help="Use this card of theirs.")] = None,
    price: Annotated[str | None, typer.Option(help="By default, the one like ours.")] = None,
    tax_rate: Annotated[list[str] | None, typer.Option(help="A tax rate's id in Stripe.")] = None,
    automatic_tax: Annotated[bool, typer.Option("--automatic-tax")] = False,
    no_tax: Annotated[bool, typer.Option("--no-tax", help="Do not keep the tax rate.")] = False,
    accept: _Accept = None,
    return_url: Annotated[str | None, typer.Option(help="Where Checkout leads after.")] = None,
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Print a link that collects a card; Stripe then bills from the billed-through date."""
    terms = given(
        price=price, tax_rates=tax_rate, automatic_tax=automatic_tax, no_tax=no_tax, accept=accept
    )

    def move(engine: Engine) -> Move:
        if card_on_file or payment_method or get_subscription(engine, id).status == "moving":
            request = parse_input(MoveToStripe, terms | given(payment_method=payment_method))
            return to_stripe.move_to_stripe(engine, id, request)
        collection = parse_input(CardCollection, terms | given(return_url=return_url))
        return start_card_collection(engine, id, collection)

    _print_move(run(move, preview, confirm, Kind.STRIPE), as_json)


@command("subscriptions move-from-stripe")
def move_from_stripe(
    id: str,
    accept: _Accept = None,
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Cancel in Stripe at the period's end, and bill by bank transfer from then."""
    request = parse_input(MoveFromStripe, given(accept=accept))
    move = run(
        lambda engine: from_stripe.move_from_stripe(engine, id, request),
        preview,
        confirm,
        Kind.STRIPE,
    )
    _print_move(move, as_json)


@command("subscriptions call-off-move")
def call_off_move(
    id: str, preview: Preview = False, confirm: Confirm = None, as_json: AsJson = False
) -> None:
    """Call off a move that has not taken effect; whoever bills it now goes on."""
    _print_move(
        run(lambda engine: calling_off.call_off_move(engine, id), preview, confirm, Kind.STRIPE),
        as_json,
    )


def _print_move(move: Move, as_json: bool) -> None:
    if as_json:
        print_json(move)
    else:
        _say_move(move)
    if move.problem:
        if not as_json:
            warn(f"{move.subscription.id}: {move.problem}")
        exit_with_findings()


def _say_move(move: Move) -> None:
    who = "Stripe" if move.to == "stripe" else "We"
    verb = "charges" if move.to == "stripe" else "charge"
    verb = verb if move.state != "preview" and not move.problem else "would charge"
    if move.state == "called_off":
        say("The move is called off.")
    say(f"{who} {verb} for the seats of {move.subscription.id} from {plain(move.takes_effect_at)}.")
    for label, bill in (("Before", move.before), ("After", move.after)):
        if bill:
            _say_bill(label, bill)
    for each in move.differences:
        how = "accepted" if each.is_accepted else f"needs --accept {each.name}"
        say(f"Difference ({how}): {each.description}")
    if credit := move.credit_left_behind:
        keeper = "us" if move.to == "stripe" else "Stripe"
        say(f"Their credit of {credit} {move.subscription.currency} stays with {keeper}.")
    for invoice in move.invoices:
        say(f"As it moves, we bill what is still ours: {invoice.total} {invoice.currency}.")
    if move.checkout_url:
        say(f"Until the customer gives a card here, we go on billing:\n{move.checkout_url}")
    elif move.state == "preview":
        say("\nThis is a preview; nothing was changed.")


def _say_bill(label: str, bill: Bill) -> None:
    dates = ", ".join(map(str, bill.billing_dates))
    say(
        f"{label}: {bill.total} {bill.currency} with tax, plus usage, every "
        f"{counted(bill.months, 'month')} on day {bill.billing_day} ({dates})."
    )
    for line in bill.lines:
        say(f"  {line.description}: {line.amount}")
    say(f"  Discount: {bill.discount}; tax: {bill.tax}")
