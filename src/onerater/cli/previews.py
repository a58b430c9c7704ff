"""`--preview` and `--confirm`, for any command that changes the books."""

from typing import Annotated

import typer

from onerater.cli.frame import note_confirmation, open_engine
from onerater.core.transactions import Kind, transaction_for
from onerater.previews.confirming import VALID_MINUTES, Operation, Result, perform

Confirm = Annotated[
    str | None,
    typer.Option(
        metavar="CODE",
        help=f"Do what a preview of the last {VALID_MINUTES} minutes showed, or else nothing.",
    ),
]


def run(
    operation: Operation[Result], preview: bool, confirm: str | None, kind: Kind = Kind.ATOMIC
) -> Result:
    """Runs, previews or confirms the operation.

    A preview's code goes into the command's JSON, and last of all to standard error.
    """
    with transaction_for(kind, open_engine()) as engine:
        result, confirmation = perform(engine, operation, is_preview=preview, confirmation=confirm)
    if confirmation:
        note_confirmation(
            confirmation,
            f"To do exactly this, run it again within {VALID_MINUTES} minutes "
            f"with --confirm {confirmation} in place of --preview.",
        )
    return result
