"""`onerater subscriptions`."""

from typing import Annotated

import typer

from onerater.billing.preview import preview_next_invoice
from onerater.changes.applying import start_subscription
from onerater.changes.cancellation import Cancellation, cancel_subscription, resume_subscription
from onerater.changes.charges import SubscriptionCharge, add_charge
from onerater.changes.contracts.rest_of_term import Choice
from onerater.changes.creation import NewSubscription
from onerater.changes.holds import hold_subscription, release_subscription
from onerater.changes.terms import TermsChange, change_terms
from onerater.cli.frame import AsJson, Preview, command, given, open_engine
from onerater.cli.invoices import print_invoice
from onerater.cli.outcomes import print_outcome, print_subscription
from onerater.cli.output import every_item, print_json, print_list, say
from onerater.cli.previews import Confirm, run
from onerater.core.inputs import parse_input
from onerater.core.paging import PAGE_SIZE_MAX
from onerater.errors import InvalidInputError
from onerater.rating.raters import Rater
from onerater.subscriptions.views import get_subscription, list_subscriptions
from onerater.usage.so_far import usage_so_far

_InvoiceNow = Annotated[
    bool, typer.Option("--invoice-now", help="Do not wait for the next invoice.")
]
_Addons = Annotated[
    list[str] | None,
    typer.Option("--addon", metavar="ID[=COUNT]", help="Once for each; a count of 0 removes it."),
]
RestOfTerm = Annotated[
    Choice | None, typer.Option(help="Needed to end or lower a contract inside its committed term.")
]


@command("subscriptions create")
def create(
    id: str,
    customer: Annotated[str, typer.Option()],
    plan: Annotated[str, typer.Option()],
    seats: int = 1,
    addons: _Addons = None,
    start: Annotated[str | None, typer.Option(metavar="TIME", help="Now by default.")] = None,
    trial_days: Annotated[int | None, typer.Option(help="The plan's by default.")] = None,
    billed_through: Annotated[
        str | None, typer.Option(metavar="TIME", help="Seats up to here were billed elsewhere.")
    ] = None,
    usage_from: Annotated[
        str | None, typer.Option(metavar="TIME", help="Earlier events are never billed.")
    ] = None,
    po_number: str | None = None,
    currency: Annotated[str | None, typer.Option(help="The plan's first by default.")] = None,
    bill_on_first_of_month: Annotated[
        bool, typer.Option("--bill-on-first-of-month", help="Prorate the first period up to it.")
    ] = False,
    fees_in_arrears: Annotated[
        bool, typer.Option("--fees-in-arrears", help="Bill fees when their period ends.")
    ] = False,
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Start a subscription that we bill. The next sweep raises its first invoice."""
    fields = given(id=id, customer=customer, plan=plan, seats=seats, start=start)
    fields |= given(trial_days=trial_days, billed_through=billed_through, usage_from=usage_from)
    fields |= given(bill_on_first_of_month=bill_on_first_of_month, fees_in_arrears=fees_in_arrears)
    fields["addons"] = _counts(addons)
    request = parse_input(NewSubscription, fields | given(po_number=po_number, currency=currency))
    outcome = run(lambda engine: start_subscription(engine, request), preview, confirm)
    if preview:
        print_outcome(outcome, as_json)
    else:
        print_subscription(outcome.subscription, as_json)


@command("subscriptions show")
def show(id: str, as_json: AsJson = False) -> None:
    """Show a subscription, and which rater owns which time."""
    subscription = get_subscription(open_engine(), id)
    print_subscription(subscription, as_json)
    if not as_json:
        say()
        fields = ["rater", "starts_at", "ends_at", "stripe_sub_id"]
        print_list(subscription.ownerships, fields, as_json=False)


@command("subscriptions list")
def list_(
    customer: str | None = None,
    rater: Rater | None = None,
    status: str | None = None,
    set_aside: Annotated[
        bool, typer.Option("--set-aside", help="Only those that the sweep passes over.")
    ] = False,
    search: Annotated[str | None, typer.Option(help="Part of an id or customer.")] = None,
    as_json: AsJson = False,
) -> None:
    """List subscriptions of both raters."""
    engine = open_engine()
    which = given(customer=customer, rater=rater, status=status, set_aside=set_aside, search=search)
    found = every_item(
        lambda after: list_subscriptions(engine, **which, after=after, limit=PAGE_SIZE_MAX)
    )
    fields = ["id", "customer", "rater", "status", "plan", "seats", "billed_through", "set_aside"]
    print_list(found, fields, as_json, right=["seats"], empty="No subscriptions.")


@command("subscriptions usage")
def usage(id: str, as_json: AsJson = False) -> None:
    """Show usage that is on no invoice yet, priced."""
    so_far = usage_so_far(open_engine(), id)
    if as_json:
        print_json(so_far)
        return
    fields = ["meter", "period_start", "period_end", "state", "quantity", "amount"]
    if any(line.rate for line in so_far.lines):
        fields.insert(1, "rate")
    if not all(line.meter for line in so_far.lines):
        fields.insert(0, "stage")
    print_list(so_far.lines, fields, False, right=fields[-2:], empty="No usage to bill.")
    say(f"\nSo far: {so_far.amount} {so_far.currency}, before tax.")
    for each in so_far.minimums:
        say(
            f"The {each.per}'s minimum is {each.amount}: {each.spent} is spent, "
            f"and {each.remaining} remains."
        )


@command("subscriptions next-invoice")
def next_invoice(id: str, as_json: AsJson = False) -> None:
    """Preview the next invoice, with the usage known so far."""
    if invoice := preview_next_invoice(open_engine(), id):
        print_invoice(invoice, as_json)
        for other in [] if as_json else invoice.issued_with:
            say("\nIssued with it:")
            print_invoice(other, as_json)
    elif as_json:
        print_json(None)
    else:
        say("The next boundary has nothing to bill so far.")


@command("subscriptions change")
def change(
    id: str,
    plan: str | None = None,
    seats: int | None = None,
    addons: _Addons = None,
    when: Annotated[str, typer.Option(help="now (prorated) or period_end.")] = "now",
    invoice_now: _InvoiceNow = False,
    rest_of_term: RestOfTerm = None,
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Change the plan, the number of seats, or add-ons."""
    fields = given(
        plan=plan, seats=seats, addons=_counts(addons), when=when, invoice_now=invoice_now
    )
    request = parse_input(TermsChange, fields | given(rest_of_term=rest_of_term))
    outcome = run(lambda engine: change_terms(engine, id, request), preview, confirm)
    print_outcome(outcome, as_json)


@command("subscriptions cancel")
def cancel(
    id: str,
    when: Annotated[str, typer.Option(help="period_end, now, or a time.")] = "period_end",
    credit_unused: Annotated[
        bool, typer.Option("--credit-unused", help="Give back the fees' unused time.")
    ] = False,
    rest_of_term: RestOfTerm = None,
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """End a subscription, with a final invoice for its usage."""
    fields = given(when=when, credit_unused=credit_unused, rest_of_term=rest_of_term)
    request = parse_input(Cancellation, fields)
    outcome = run(lambda engine: cancel_subscription(engine, id, request), preview, confirm)
    print_outcome(outcome, as_json)


@command("subscriptions resume")
def resume(
    id: str, preview: Preview = False, confirm: Confirm = None, as_json: AsJson = False
) -> None:
    """Take back a cancellation whose final invoice has not been raised."""
    outcome = run(lambda engine: resume_subscription(engine, id), preview, confirm)
    print_outcome(outcome, as_json)


@command("subscriptions charge")
def charge(
    id: str,
    description: Annotated[str, typer.Option()],
    unit_price: Annotated[str, typer.Option(help="Net of tax.")],
    quantity: str = "1",
    invoice_now: _InvoiceNow = False,
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Add a one-off charge to the next invoice."""
    fields = given(description=description, unit_price=unit_price, quantity=quantity)
    request = parse_input(SubscriptionCharge, fields | {"invoice_now": invoice_now})
    outcome = run(lambda engine: add_charge(engine, id, request), preview, confirm)
    print_outcome(outcome, as_json)


@command("subscriptions hold")
def hold(
    id: str,
    reason: Annotated[str, typer.Option()],
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Keep a subscription out of the sweep. Once released, all that it missed is billed."""
    subscription = run(lambda engine: hold_subscription(engine, id, reason), preview, confirm)
    print_subscription(subscription, as_json, preview)


@command("subscriptions release")
def release(
    id: str, preview: Preview = False, confirm: Confirm = None, as_json: AsJson = False
) -> None:
    """Return a subscription to the sweep, however far behind it is."""
    subscription = run(lambda engine: release_subscription(engine, id), preview, confirm)
    print_subscription(subscription, as_json, preview)


def _counts(addons: list[str] | None) -> dict[str, str]:
    named = (text.partition("=") for text in addons or ())
    counts = {name: count if has_count else "1" for name, has_count, count in named}
    if len(counts) < len(addons or ()):
        raise InvalidInputError("Name each add-on once, with its count, as in --addon sso=2.")
    return counts
