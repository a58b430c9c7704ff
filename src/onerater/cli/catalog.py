"""`onerater init` and `onerater catalog`."""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from onerater.billing.replay.comparing import REPLAY_SECONDS
from onerater.catalog.reader import CATALOG_BYTES_MAX, read_catalog
from onerater.cli.bills import print_bills
from onerater.cli.frame import (
    AsJson,
    Preview,
    command,
    current_settings,
    open_engine,
    read_file,
    time_on_this_host,
)
from onerater.cli.output import print_json, print_list, print_table, say, warn
from onerater.cli.previews import Confirm, run
from onerater.cli.replays import print_replay
from onerater.core.db.connect import connect_to_books
from onerater.core.inputs import parse_input
from onerater.errors import InvalidInputError, NotFoundError
from onerater.findings.wording import counted
from onerater.repricing.catalog.backdating import Backdating
from onerater.repricing.catalog.changing import (
    CatalogOutcome,
    Reach,
    backdate_price,
    change_catalog,
)
from onerater.repricing.catalog.versions import current_catalog, preview_first_catalog, settings_of

_STARTER = Path(__file__).with_name("starter.toml")


@command("init")
def init(file: Annotated[Path, typer.Argument()] = Path("catalog.toml")) -> None:
    """Write a commented catalog to start from."""
    try:
        with file.open("xb") as written:
            written.write(_STARTER.read_bytes())
    except FileExistsError:
        raise InvalidInputError(f"{file} exists already; name another file.") from None
    say(f"Wrote {file}. Edit it, then run: onerater catalog apply {shlex.quote(str(file))}")


@command("catalog apply")
def apply(
    file: Path,
    keep_prices: Annotated[
        bool, typer.Option("--keep-prices", help="Existing subscriptions stay on their prices.")
    ] = False,
    replay_seconds: Annotated[
        int, typer.Option(min=0, help="How long a preview may spend on replaying past periods.")
    ] = REPLAY_SECONDS,
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Show the difference and whose bills it changes, and apply it."""
    catalog = read_catalog(read_file(file, CATALOG_BYTES_MAX), file.parent)
    if preview and not _are_there_books():
        first = preview_first_catalog(catalog, time_on_this_host())
        change = CatalogOutcome(**dict(first), bills=[], compared=0, not_compared=0)
        warn("There are no books here yet, so all of it is new. Applying it will start them.")
    else:
        seconds = replay_seconds if preview else 0
        change = run(
            partial(
                change_catalog, catalog=catalog, keep_prices=keep_prices, replay_seconds=seconds
            ),
            preview,
            confirm,
        )
    if as_json:
        print_json(change)
        return
    unchanged = f"No difference from version {change.version}."
    print_list(change.differences, ["key", "before", "after"], as_json=False, empty=unchanged)
    if change.compared or change.not_compared:
        say()
        _print_reach(change)
    if change.kept:
        say(f"Kept on their present prices: {counted(change.kept, 'subscription')}.")
    if change.replay:
        print_replay(change.replay)
    if change.differences:
        say(f"\nApplied as version {change.version}." if change.applied else "\nNot applied.")


@command("catalog backdate")
def backdate(
    plan: Annotated[str, typer.Option()],
    meter: Annotated[str, typer.Option()],
    since: Annotated[
        str, typer.Option(metavar="TIME", help="Bill the period running then, and each after it.")
    ],
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Bill a meter's usage from before the plan priced it, at its first price."""
    request = parse_input(Backdating, {"plan": plan, "meter": meter, "since": since})
    outcome = run(lambda engine: backdate_price(engine, request), preview, confirm)
    if as_json:
        print_json(outcome)
        return
    _print_reach(outcome)
    say("\nApplied." if outcome.applied else "\nNot applied.")


def _are_there_books() -> bool:
    try:
        connect_to_books(current_settings()).close()
    except NotFoundError:
        return False
    return True


def _print_reach(reach: Reach) -> None:
    if reach.bills or not reach.not_compared:
        print_bills(reach.bills)
    if reach.not_compared:
        more = counted(reach.not_compared, "more subscription")
        say(f"Compared {reach.compared:,}; {more} may be affected.")


@command("catalog show")
def show(as_json: AsJson = False) -> None:
    """Show the catalog in force, with its defaults filled in."""
    catalog = current_catalog(open_engine())
    if as_json:
        print_json(catalog)
    else:
        print_table(["Key", "Value"], settings_of(catalog))
