"""`onerater subscriptions approval` and `approve`."""

import shlex
from typing import Annotated

import typer

from onerater.changes.approving import ApprovalView, Approving, approve_invoice, get_approval
from onerater.cli.frame import AsJson, Preview, command, open_engine
from onerater.cli.invoices import print_invoice
from onerater.cli.output import plain, print_json, say
from onerater.cli.previews import Confirm, run
from onerater.core.inputs import parse_input


@command("subscriptions approval")
def approval(id: str, as_json: AsJson = False) -> None:
    """Show the invoice that waits for approval, with its lines."""
    view = get_approval(open_engine(), id)
    if as_json:
        print_json(view)
        return
    _print_documents(view)
    say(view.reason)
    say(f"To issue it: onerater subscriptions approve --amount {view.amount} -- {shlex.quote(id)}")


@command("subscriptions approve")
def approve(
    id: str,
    amount: Annotated[str, typer.Option(help="With tax, as it was shown.")],
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Issue the invoice that waits for approval, if it still comes to exactly this amount."""
    request = parse_input(Approving, {"amount": amount})
    view = run(lambda engine: approve_invoice(engine, id, request), preview, confirm)
    if as_json:
        print_json(view)
    elif preview:
        _print_documents(view)
    else:
        say(f"Issued {plain(view.issued) or 'nothing'}: {view.amount} {view.currency}.")


def _print_documents(view: ApprovalView) -> None:
    for document in view.documents:
        print_invoice(document)
        say()
