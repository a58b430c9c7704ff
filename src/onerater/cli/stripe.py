"""`onerater reconcile`, `stripe`, `restore`, and the two moves of `subscriptions`."""

from itertools import islice
from typing import Annotated

import typer

from onerater.changes import rater
from onerater.changes.rater import CardCollection, Move, MoveToStripe
from onerater.cli.frame import AsJson, Preview, command, exit_with_findings, given, open_engine
from onerater.cli.output import every_item, plain, print_json, print_list, say, warn
from onerater.findings.wording import counted
from onerater.inputs import parse_input
from onerater.paging import PAGE_SIZE_MAX
from onerater.stripe.reconcile import reconcile
from onerater.stripe.reoffer import reoffer_usage
from onerater.stripe.restore import Restored, adopt_tags, release_usage
from onerater.stripe.webhooks import WebhookState, list_webhooks
from onerater.subscriptions.views import get_subscription

_Subscriptions = Annotated[
    list[str] | None, typer.Argument(metavar="[SUBSCRIPTION]...", help="All, if none is named.")
]


@command("reconcile")
def reconcile_with_stripe(
    full: Annotated[
        bool, typer.Option("--full", help="Read everything, not only the new.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Catch up with Stripe, whatever webhooks were lost."""
    result = reconcile(open_engine(), full=full)
    rater.use_collected_cards(open_engine())
    if as_json:
        print_json(result)
    elif not result.is_configured:
        say("Stripe is not set up, so there is nothing to catch up with.")
    elif result.changes:
        say(
            f"Caught up with {counted(result.subscriptions, 'subscription')}, "
            f"{counted(result.invoices, 'invoice')} and {counted(result.credits, 'credit')}, "
            f"and did {counted(result.work_done, 'step')} of work that was owed."
        )
    elif not result.failures:
        say("Nothing was missing.")
    _report(result.failures, as_json)


@command("stripe webhooks")
def webhooks(
    state: WebhookState | None = None,
    limit: Annotated[int, typer.Option(min=1)] = 50,
    as_json: AsJson = False,
) -> None:
    """List the webhooks received, newest first."""
    engine, size = open_engine(), min(limit, PAGE_SIZE_MAX)
    items = every_item(lambda after: list_webhooks(engine, state=state, after=after, limit=size))
    fields = ["received_at", "id", "type", "state", "attempts", "detail"]
    print_list(islice(items, limit), fields, as_json, right=["attempts"])


@command("stripe reoffer")
def reoffer(invoice: str, preview: Preview = False, as_json: AsJson = False) -> None:
    """Bill the usage of a voided Stripe invoice again, on the next invoice."""
    result = reoffer_usage(open_engine(), invoice, preview=preview)
    if as_json:
        print_json(result)
    else:
        verb = "would go" if preview else "will go"
        say(f"{result.amount} {result.currency} from {result.invoice} {verb} on the next invoice.")


@command("restore adopt")
def adopt(subscriptions: _Subscriptions = None, as_json: AsJson = False) -> None:
    """Count the usage lines that only Stripe remembers as billed."""
    result = adopt_tags(open_engine(), subscriptions or ())
    _print_restored(result, f"Adopted {counted(result.measurements, 'line')} of", as_json)


@command("restore release")
def release(
    subscriptions: _Subscriptions = None,
    credit_missing: Annotated[
        bool, typer.Option("--credit-missing", help="Credit usage whose events are lost for good.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Rate usage again, once the lost events have been sent again."""
    result = release_usage(open_engine(), subscriptions or (), credit_missing=credit_missing)
    _print_restored(result, "Released", as_json)


@command("subscriptions move-to-stripe")
def move_to_stripe(
    id: str,
    card_on_file: Annotated[
        bool, typer.Option("--card-on-file", help="Use the Stripe customer's default card.")
    ] = False,
    payment_method: Annotated[str | None, typer.Option(help="Use this card of theirs.")] = None,
    price: Annotated[str | None, typer.Option(help="The plan's first by default.")] = None,
    tax_rate: Annotated[list[str] | None, typer.Option(help="A tax rate's id in Stripe.")] = None,
    automatic_tax: Annotated[bool, typer.Option("--automatic-tax")] = False,
    return_url: Annotated[str | None, typer.Option(help="Where Checkout leads after.")] = None,
    preview: Preview = False,
    as_json: AsJson = False,
) -> None:
    """Print a link that collects a card; Stripe then bills from the billed-through date."""
    engine, terms = (
        open_engine(),
        given(price=price, tax_rates=tax_rate, automatic_tax=automatic_tax),
    )
    if card_on_file or payment_method or get_subscription(engine, id).status == "moving":
        request = parse_input(MoveToStripe, terms | given(payment_method=payment_method))
        move = rater.move_to_stripe(engine, id, request, preview=preview)
    else:
        collection = parse_input(CardCollection, terms | given(return_url=return_url))
        move = rater.start_card_collection(engine, id, collection, preview=preview)
    _print_move(move, as_json)


@command("subscriptions move-from-stripe")
def move_from_stripe(id: str, preview: Preview = False, as_json: AsJson = False) -> None:
    """Cancel in Stripe at the period's end, and bill by bank transfer from then."""
    _print_move(rater.move_from_stripe(open_engine(), id, preview=preview), as_json)


def _print_move(move: Move, as_json: bool) -> None:
    name = move.subscription.id
    if as_json:
        print_json(move)
    else:
        who = "Stripe charges" if move.to == "stripe" else "We charge"
        say(f"{who} for the seats of {name} from {plain(move.takes_effect_at)}.")
        if offer := move.offer:
            each = f" at {offer.seat_price} {offer.currency}" if offer.seat_price else ""
            say(f"On {offer.price}: {counted(offer.seats, 'seat')}{each}, plus Stripe's tax.")
        for invoice in move.invoices:
            say(f"As it moves, we bill what is still ours: {invoice.total} {invoice.currency}.")
        if move.checkout_url:
            say(f"Until the customer gives a card here, we go on billing:\n{move.checkout_url}")
        elif move.state == "pending":
            say("The worker finishes the move once Stripe has confirmed it.")
        elif move.state == "preview":
            say("\nThis is a preview; nothing was changed.")
    _report({name: move.problem} if move.problem else {}, as_json)


def _print_restored(result: Restored, verb: str, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        say(f"{verb} {counted(len(result.subscriptions), 'subscription')}.")
    _report(result.refused, as_json)


def _report(problems: dict[str, str], as_json: bool) -> None:
    for name, problem in () if as_json else problems.items():
        warn(f"{name}: {problem}")
    if problems:
        exit_with_findings()
