"""`onerater stripe balance`, `payouts` and `transactions`."""

from itertools import islice
from typing import Annotated

import typer

from onerater.cli.frame import AsJson, command, given, open_engine
from onerater.cli.output import every_item, print_json, print_list, say
from onerater.core.inputs import parse_input
from onerater.core.paging import PAGE_SIZE_MAX
from onerater.rating.periods import format_time
from onerater.stripe_balance import views
from onerater.stripe_balance.store.stripe_transactions import TransactionKind

_Limit = Annotated[int, typer.Option(min=1)]


@command("stripe balance")
def balance(as_json: AsJson = False) -> None:
    """Show where the money that Stripe collected is: its balance, fees and payouts under way."""
    found = views.get_stripe_balance(open_engine())
    if as_json:
        print_json(found)
        return
    fields = list(views.CurrencyBalance.model_fields)
    print_list(found.currencies, fields, as_json, right=fields[1:], empty="Nothing was collected.")
    if found.read_at:
        say(f"As of {format_time(found.read_at)}.")
    else:
        say("Stripe's balance has not been read in full yet. Run: onerater reconcile")


@command("stripe payouts")
def payouts(limit: _Limit = 50, as_json: AsJson = False) -> None:
    """List payouts, newest first, each with the bank entry that shows it."""
    engine, size = open_engine(), min(limit, PAGE_SIZE_MAX)
    items = every_item(lambda after: views.list_payouts(engine, after=after, limit=size))
    fields = ["id", "arrival_date", "amount", "currency", "status", "entry", "failure"]
    print_list(islice(items, limit), fields, as_json, right=["amount", "entry"])


@command("stripe transactions")
def transactions(
    kind: TransactionKind | None = None,
    invoice: Annotated[str | None, typer.Option(metavar="NUMBER")] = None,
    without_invoice: Annotated[
        bool, typer.Option("--without-invoice", help="Collected for no invoice that we have.")
    ] = False,
    limit: _Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List the transactions of Stripe's balance with their fees, newest first."""
    engine, size = open_engine(), min(limit, PAGE_SIZE_MAX)
    wanted = given(kind=kind, invoice=invoice, without_invoice=without_invoice)
    which = parse_input(views.TransactionFilter, wanted)
    items = every_item(
        lambda after: views.list_transactions(engine, which, after=after, limit=size)
    )
    fields = ["date", "id", "category", "amount", "fee", "currency", "invoice"]
    print_list(islice(items, limit), fields, as_json, right=["amount", "fee"])
