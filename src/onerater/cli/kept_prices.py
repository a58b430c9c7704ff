"""`onerater subscriptions reprice`."""

from typing import Annotated

import typer

from onerater.cli.frame import AsJson, Preview, command, given
from onerater.cli.output import plain, print_json, say
from onerater.cli.previews import Confirm, run
from onerater.cli.replays import print_replay
from onerater.core.inputs import parse_input
from onerater.findings.wording import counted
from onerater.repricing.current_prices import Repricing, bring_onto_current_prices


@command("subscriptions reprice")
def reprice(
    id: Annotated[str | None, typer.Argument()] = None,
    plan: Annotated[
        str | None, typer.Option(help="Only this plan, or addon:ID. Without an id, for everyone.")
    ] = None,
    start: Annotated[
        str | None, typer.Option(metavar="TIME", help="The next renewal by default.")
    ] = None,
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Bring subscriptions that keep earlier prices onto the current ones, from a coming period."""
    request = parse_input(Repricing, given(subscription=id, plan=plan, start=start))
    done = run(lambda engine: bring_onto_current_prices(engine, request), preview, confirm)
    if as_json:
        print_json(done)
        return
    when = plain(done.first_start)
    if done.last_start != done.first_start:
        when = f"between {when} and {plain(done.last_start)}"
    who, verb = counted(done.subscriptions, "subscription"), "will" if done.applied else "would"
    say(f"{who} {verb} have the current prices for periods that start from {when}.")
    if done.replay:
        print_replay(done.replay, "the current prices")
