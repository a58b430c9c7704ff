"""`onerater contracts`."""

from pathlib import Path
from typing import Annotated

import typer

from onerater.catalog.reader import CATALOG_BYTES_MAX
from onerater.changes.contracts.amending import Consent
from onerater.changes.contracts.applying import ContractOutcome, apply_contract
from onerater.cli.frame import AsJson, Preview, command, open_engine, read_file
from onerater.cli.outcomes import print_consequences
from onerater.cli.output import every_item, print_fields, print_json, print_list, print_table, say
from onerater.cli.previews import Confirm, run
from onerater.cli.replays import print_replay
from onerater.cli.subscriptions import RestOfTerm
from onerater.core.paging import PAGE_SIZE_MAX
from onerater.subscriptions.contract_file import read_contract, write_contract
from onerater.subscriptions.contract_views import ContractView, get_contract, list_contracts
from onerater.subscriptions.contract_wording import local_time


@command("contracts apply")
def apply(
    file: Path,
    correct: Annotated[
        bool, typer.Option("--correct", help="Reprice time that is billed already.")
    ] = False,
    rest_of_term: RestOfTerm = None,
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Create the subscription that a contract's file names, or amend it. It is safe to repeat."""
    contract = read_contract(read_file(file, CATALOG_BYTES_MAX))
    consent = Consent(correct=correct, rest_of_term=rest_of_term)
    outcome = run(lambda engine: apply_contract(engine, contract, consent), preview, confirm)
    if as_json:
        print_json(outcome)
    else:
        _print_outcome(outcome)


@command("contracts show")
def show(id: str, as_json: AsJson = False) -> None:
    """Print a subscription's contract as its file."""
    view = get_contract(open_engine(), id)
    if as_json:
        print_json(view)
    else:
        print(write_contract(view.file), end="")


@command("contracts timeline")
def timeline(id: str, as_json: AsJson = False) -> None:
    """Show the terms that are in force at each time, with renewals and pauses."""
    view = get_contract(open_engine(), id)
    if as_json:
        print_json(view)
    else:
        _print_timeline(view)


@command("contracts list")
def list_(customer: str | None = None, as_json: AsJson = False) -> None:
    """List the contracts of both raters."""
    engine = open_engine()
    found = every_item(
        lambda after: list_contracts(engine, customer=customer, after=after, limit=PAGE_SIZE_MAX)
    )
    fields = ["subscription", "customer", "rater", "version", "committed_until", "notice_by"]
    print_list(found, [*fields, "ends_at"], as_json, right=["version"], empty="No contracts.")


def _print_outcome(outcome: ContractOutcome) -> None:
    view = outcome.contract
    would = "" if outcome.applied or outcome.effect == "unchanged" else "would be "
    say(f"The contract of {view.subscription}: {would}{outcome.effect}.")
    if outcome.corrects_from:
        since = local_time(outcome.corrects_from, view.timezone)
        say(f"This is a correction: billed time from {since} is repriced on the next invoice.")
    say()
    _print_timeline(view)
    for replay in outcome.replays:
        print_replay(replay, f"the terms of {local_time(replay.terms_at, view.timezone)}")
    if outcome.usage_for_stripe is not None:
        ours = f"{outcome.usage_for_stripe} {view.currency}"
        say(f"\nWith the usage so far, our part of Stripe's next invoice is {ours}, before tax.")
    elif outcome.effect != "unchanged" or not outcome.applied:
        say()
        print_consequences(outcome)


def _print_timeline(view: ContractView) -> None:
    dates = {name: getattr(view, name) for name in ("committed_until", "notice_by", "ends_at")}
    fields = {"customer": view.customer, "version": view.version, "time zone": view.timezone}
    print_fields(
        fields | {name: at and local_time(at, view.timezone) for name, at in dates.items()}
    )
    say()
    rows = (
        [
            local_time(each.start, view.timezone),
            each.end and local_time(each.end, view.timezone),
            f"{each.phase}, renewal {each.renewals}" if each.renewals else each.phase,
            "; ".join(each.terms),
        ]
        for each in view.timeline
    )
    print_table(["From", "Until", "Phase", "Terms"], rows)
    if view.notes:
        say("\n" + "\n".join(view.notes))
