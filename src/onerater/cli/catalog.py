"""`onerater init` and `onerater catalog`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from onerater.catalog.apply import apply_catalog, current_catalog, settings_of
from onerater.catalog.reader import CATALOG_BYTES_MAX, read_catalog
from onerater.cli.frame import AsJson, Preview, command, open_engine, read_file
from onerater.cli.output import print_json, print_list, print_table, say
from onerater.errors import InvalidInputError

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
def apply(file: Path, preview: Preview = False, as_json: AsJson = False) -> None:
    """Show the difference and apply it. Prices apply to periods that start from now on."""
    catalog = read_catalog(read_file(file, CATALOG_BYTES_MAX))
    change = apply_catalog(open_engine(), catalog, dry_run=preview)
    if as_json:
        print_json(change)
        return
    unchanged = f"No difference from version {change.version}."
    print_list(change.differences, ["key", "before", "after"], as_json=False, empty=unchanged)
    if change.differences:
        say(f"\nApplied as version {change.version}." if change.applied else "\nNot applied.")


@command("catalog show")
def show(as_json: AsJson = False) -> None:
    """Show the catalog in force, with its defaults filled in."""
    catalog = current_catalog(open_engine())
    if as_json:
        print_json(catalog)
    else:
        print_table(["Key", "Value"], settings_of(catalog))
