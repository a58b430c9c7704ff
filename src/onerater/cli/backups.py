"""`onerater backup`, `restore from` and `restore verify`."""

from pathlib import Path
from typing import Annotated

import typer

from onerater.cli.audit import print_audit
from onerater.cli.frame import (
    AsJson,
    command,
    current_settings,
    exit_with_findings,
    given_clock,
    open_engine,
    time_on_this_host,
    unwinding_when_stopped,
)
from onerater.cli.output import print_json, progress, say, warn
from onerater.cli.restoring import enter_listed, print_entered, read_list
from onerater.findings.wording import counted
from onerater.pauses.restores import note_restore
from onerater.restore.backups.restoring import Loaded, load_backup
from onerater.restore.backups.verifying import verify_backup
from onerater.restore.backups.writing import write_backup
from onerater.restore.forgotten.invoices import Entered


class _Restored(Loaded):
    invoices: Entered | None


@command("backup")
def back_up(
    target: Annotated[Path, typer.Argument(help="A new file, or a folder to put one in.")],
    as_json: AsJson = False,
) -> None:
    """Write the books to one file, while billing goes on."""
    with unwinding_when_stopped(), progress("Backing up"):
        backup = write_backup(current_settings(), target, time_on_this_host())
    if as_json:
        print_json(backup)
    else:
        say(str(backup.file))


@command("restore from")
def restore(
    file: Path,
    invoices: Annotated[
        Path | None, typer.Option(help="The latest `invoices list --json`, to enter what is newer.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Restore a backup into a database that has no books. Billing stays paused."""
    listed = None if invoices is None else read_list(invoices)
    with unwinding_when_stopped(), progress("Restoring"):
        loaded = load_backup(current_settings(), file)
    note_restore(open_engine(), file.name)
    entered = None if listed is None else enter_listed(listed)
    if as_json:
        print_json(_Restored(**dict(loaded), invoices=entered))
    else:
        say(f"Restored {_contents(loaded)}")
        for grant in loaded.grants_left_out:
            warn(f"Left out, as this server lacks the role or the privilege: {grant}")
        if entered:
            print_entered(entered)
        else:
            say("Billing is paused, as it would bill again whatever was billed since the backup.")
            say("docs/restore.md has the steps up to: onerater restore confirm")
    if entered and entered.refused:
        warn(f"The backup is restored. Go on with: onerater restore enter-invoices {invoices}")
        exit_with_findings()


@command("restore verify")
def verify(file: Path, as_json: AsJson = False) -> None:
    """Restore a backup on a temporary server and audit it there. The books are not touched."""
    with unwinding_when_stopped(), progress("Verifying"):
        verified = verify_backup(file, given_clock())
    if as_json:
        print_json(verified)
    else:
        say(f"It restores {_contents(verified.backup)}")
        print_audit(verified.audit)
    if not verified.passed:
        exit_with_findings()


def _contents(loaded: Loaded) -> str:
    last = f" Our last document is {loaded.last_number}." if loaded.last_number else ""
    return (
        f"{counted(loaded.customers, 'customer')}, {counted(loaded.subscriptions, 'subscription')},"
        f" {counted(loaded.events, 'event')} and {counted(loaded.documents, 'document')}.{last}"
    )
