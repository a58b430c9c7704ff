"""`onerater activity`."""

from itertools import islice
from typing import Annotated

import typer

from onerater.cli.frame import AsJson, command, open_engine
from onerater.cli.output import every_item, print_json, print_table
from onerater.core.activity import list_activity


@command("activity")
def activity(
    subject: Annotated[str | None, typer.Option(help="As in customer:acme.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9)] = 100,
    as_json: AsJson = False,
) -> None:
    """List who changed what, newest first."""
    engine = open_engine()
    changes = every_item(lambda after: list_activity(engine, subject=subject, after=after))
    shown = islice(changes, limit)
    if as_json:
        print_json(shown)
        return
    rows = ([a.at, a.actor, a.action, a.subject, "; ".join(a.summary())] for a in shown)
    print_table(["At", "Actor", "Action", "Subject", "Detail"], rows)
