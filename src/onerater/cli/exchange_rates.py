"""`onerater exchange-rates`."""

from pathlib import Path
from typing import Annotated

import typer

from onerater.cli.frame import AsJson, Preview, command, given, open_engine, read_file
from onerater.cli.output import print_json, print_list, say, warn
from onerater.cli.previews import Confirm, run
from onerater.core.inputs import parse_input
from onerater.currencies.ecb import FILE_BYTES_MAX
from onerater.currencies.recording import NewRate, RatesRecorded, enter_rate, import_rates
from onerater.currencies.views import RatesQuery, list_rates

Day = Annotated[str | None, typer.Option(metavar="YYYY-MM-DD", help="Today by default.")]


@command("exchange-rates import")
def import_(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Import the ECB's reference rates: daily or historical, as XML, CSV or ZIP."""
    data = read_file(file, FILE_BYTES_MAX)
    _print_recorded(run(lambda engine: import_rates(engine, data), preview, confirm), as_json)


@command("exchange-rates set")
def set_(
    base: str,
    quote: str,
    rate: str,
    date: Day = None,
    through: Annotated[
        str | None, typer.Option(metavar="YYYY-MM-DD", help="The last day, as for a month's rate.")
    ] = None,
    checked: Annotated[
        bool, typer.Option("--checked", help="Take it though a known rate is far off.")
    ] = False,
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Enter a rate by hand: `EUR USD 1.085` says that 1 EUR is 1.085 USD."""
    fields = given(base=base, quote=quote, rate=rate, date=date, through=through)
    request = parse_input(NewRate, fields | {"is_checked": checked})
    _print_recorded(run(lambda engine: enter_rate(engine, request), preview, confirm), as_json)


@command("exchange-rates list")
def list_(date: Day = None, as_json: AsJson = False) -> None:
    """List the rates that hold on a day, and name any that are missing."""
    found = list_rates(open_engine(), parse_input(RatesQuery, given(date=date)))
    if as_json:
        print_json(found)
        return
    fields, empty = ["base", "quote", "rate", "day", "source"], f"No rates hold on {found.date}."
    print_list(found.rates, fields, False, right=["rate"], empty=empty)
    for missing in found.missing:
        warn(missing.sentence)


def _print_recorded(recorded: RatesRecorded, as_json: bool) -> None:
    if as_json:
        print_json(recorded)
    else:
        say(recorded.summary)
