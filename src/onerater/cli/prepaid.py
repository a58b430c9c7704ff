"""`onerater prepaid`."""

from typing import Annotated

import typer

from onerater.cli.frame import AsJson, Preview, command, given, open_engine
from onerater.cli.output import print_fields, print_json, print_list, say, warn
from onerater.cli.previews import Confirm, run
from onerater.core.inputs import parse_input
from onerater.core.transactions import Kind
from onerater.prepaid.granting import NewGrant, grant_credit
from onerater.prepaid.views import GrantView, get_grant, list_grants
from onerater.prepaid.withdrawing import Withdrawal, withdraw_grant

_AWAITED = "Stripe could not be reached. The worker raises the invoice; do not grant it again."


@command("prepaid grant")
def grant(
    customer: str,
    amount: Annotated[str, typer.Option(help="The credit that the customer gets.")],
    currency: Annotated[str, typer.Option(help="As in EUR.")],
    price: Annotated[
        str | None, typer.Option(help="Net of tax, and invoiced at once. Without it, a gift.")
    ] = None,
    starts_at: Annotated[str | None, typer.Option("--from", help="Now by default.")] = None,
    expires_at: Annotated[
        str | None, typer.Option("--expires", help="As that day begins. Never by default.")
    ] = None,
    id: Annotated[str | None, typer.Option(help="With one, it is safe to repeat.")] = None,
    note: Annotated[str | None, typer.Option(help="For your own records.")] = None,
    po_number: Annotated[str | None, typer.Option(help="For an invoice of ours.")] = None,
    invoice: Annotated[
        str | None, typer.Option(help="After a restore: the invoice that bills the price already.")
    ] = None,
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Give or sell credit that pays for usage and shortfalls, before tax."""
    fields = given(customer=customer, amount=amount, currency=currency, price=price, id=id)
    fields |= given(starts_at=starts_at, expires_at=expires_at, note=note)
    request = parse_input(NewGrant, fields | given(po_number=po_number, invoice=invoice))
    granted = run(lambda engine: grant_credit(engine, request), preview, confirm, Kind.STRIPE)
    _print_grant(granted, as_json)
    if granted.status == "awaiting_invoice":
        warn("Stripe will add its tax to the price." if preview else _AWAITED)


@command("prepaid list")
def list_of_customer(customer: str, as_json: AsJson = False) -> None:
    """List a customer's grants, oldest first, with what remains of each."""
    grants, amounts = list_grants(open_engine(), customer), ["amount", "remaining"]
    fields = ["id", "kind", "status", *amounts, "currency", "starts_at", "expires_at", "invoice"]
    print_list(grants.items, fields, as_json, right=amounts, empty="No prepaid credit.")
    for balance in () if as_json else grants.balances:
        say(f"Balance: {balance.remaining} {balance.currency}")


@command("prepaid show")
def show(id: str, as_json: AsJson = False) -> None:
    """Show a grant and its history."""
    shown = get_grant(open_engine(), id)
    _print_grant(shown, as_json)
    if not as_json:
        say()
        fields = ["at", "kind", "amount", "balance", "subscription", "period_start", "invoice"]
        print_list(shown.history, fields, False, right=["amount", "balance"], empty="No entries.")


@command("prepaid withdraw")
def withdraw(
    id: str,
    reason: Annotated[str | None, typer.Option(help="Printed on the credit note.")] = None,
    keep_invoice: Annotated[
        bool, typer.Option("--keep-invoice", help="Credit nothing of its price.")
    ] = False,
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Take back what is left of a grant, and credit the same share of its price."""
    request = parse_input(Withdrawal, given(reason=reason, keep_invoice=keep_invoice))
    _print_grant(run(lambda engine: withdraw_grant(engine, id, request), preview, confirm), as_json)


def _print_grant(shown: GrantView, as_json: bool) -> None:
    if as_json:
        print_json(shown)
    else:
        print_fields({name: value for name, value in shown if name != "history"})
