"""`onerater reconcile`, `stripe` and `restore`."""

from itertools import islice
from typing import Annotated

import typer

from onerater.cli.frame import AsJson, Preview, command, exit_with_findings, open_engine
from onerater.cli.output import every_item, print_json, print_list, say, warn
from onerater.cli.previews import Confirm, run
from onerater.core.paging import PAGE_SIZE_MAX
from onerater.core.transactions import Kind
from onerater.findings.wording import counted
from onerater.moves.cards import use_collected_cards
from onerater.restore.stripe_usage import Restored, adopt_tags, release_usage
from onerater.stripe.handover.reoffer import reoffer_usage
from onerater.stripe.store.stripe_webhooks import WebhookState
from onerater.stripe_sync.reconcile import reconcile
from onerater.stripe_sync.webhooks import list_webhooks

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
    use_collected_cards(open_engine())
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
    elif not (result.failures or result.balance_transactions):
        say("Nothing was missing.")
    if result.balance_transactions and not as_json:
        say(f"Recorded {counted(result.balance_transactions, 'transaction')} of Stripe's balance.")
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
def reoffer(
    invoice: str, preview: Preview = False, confirm: Confirm = None, as_json: AsJson = False
) -> None:
    """Send the usage of a voided Stripe invoice again, or a credit note that got no answer."""
    result = run(lambda engine: reoffer_usage(engine, invoice), preview, confirm, Kind.STRIPE)
    if as_json:
        print_json(result)
    else:
        verb = "would go" if preview else "will go"
        where = "on a credit note" if result.amount.startswith("-") else "on the next invoice"
        say(f"{result.amount} {result.currency} from {result.invoice} {verb} {where}.")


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
