"""Invoicing usage before its period ends."""

from typing import Annotated

import typer

from onerater.changes.thresholds import SpendThreshold, set_threshold
from onerater.cli.frame import AsJson, Preview, command
from onerater.cli.invoices import print_invoice
from onerater.cli.outcomes import print_subscription
from onerater.cli.output import plain, print_json, print_list, say
from onerater.cli.previews import Confirm, run
from onerater.core.inputs import parse_input
from onerater.core.transactions import Kind
from onerater.early.invoicing import invoice_usage

_FIELDS = ["description", "period_start", "period_end", "quantity", "amount"]


@command("subscriptions invoice-usage")
def invoice_early(
    id: str, preview: Preview = False, confirm: Confirm = None, as_json: AsJson = False
) -> None:
    """Invoice the usage so far. The period's end then bills only the rest."""
    early = run(lambda engine: invoice_usage(engine, id), preview, confirm, Kind.STRIPE)
    if as_json:
        print_json(early)
        return
    print_list(early.lines, _FIELDS, False, right=_FIELDS[-2:], empty="No usage to invoice now.")
    if early.lines:
        say(f"\nIn all: {early.amount} {early.currency}, before tax.")
    for invoice in [] if early.applied else early.invoices:
        say()
        print_invoice(invoice)
    if early.left_to_period_end:
        say("\nLeft to the period's end, as it stands:")
        print_list(early.left_to_period_end, _FIELDS, False, right=_FIELDS[-2:])
    if early.issued:
        say(f"\nIssued {plain(early.issued)}.")
    elif early.waiting or not early.applied:
        say(f"\n{early.waiting or 'This is a preview; nothing was invoiced.'}")


@command("subscriptions spend-threshold")
def spend_threshold(
    id: str,
    amount: Annotated[str, typer.Argument(help="Net of tax, or none to remove the threshold.")],
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Have the worker invoice the usage so far whenever it comes to an amount."""
    request = parse_input(SpendThreshold, {"amount": None if amount.lower() == "none" else amount})
    subscription = run(lambda engine: set_threshold(engine, id, request), preview, confirm)
    print_subscription(subscription, as_json, preview)
