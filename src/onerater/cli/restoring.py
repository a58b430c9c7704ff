"""`onerater restore begin`, `enter-invoices` and `confirm`."""

from pathlib import Path

from onerater.cli.frame import AsJson, Preview, command, exit_with_findings, open_engine, read_file
from onerater.cli.output import print_json, progress, say, warn
from onerater.findings.wording import counted
from onerater.pauses.restores import begin_restore, confirm_restore
from onerater.restore.forgotten.invoice_list import FILE_BYTES_MAX, IssuedFile
from onerater.restore.forgotten.invoices import Entered, enter_invoices

_NAMED_MAX = 10


@command("restore begin")
def begin() -> None:
    """Pause billing and mail until the restore is confirmed."""
    begin_restore(open_engine())
    say("Billing and mail are paused until: onerater restore confirm")


@command("restore enter-invoices")
def enter(file: Path, dry_run: Preview = False, as_json: AsJson = False) -> None:
    """Enter our invoices since the backup, from the JSON of `invoices list --json`."""
    result = enter_listed(read_list(file), dry_run=dry_run)
    (print_json if as_json else print_entered)(result)
    if result.refused:
        exit_with_findings()


@command("restore confirm")
def confirm(as_json: AsJson = False) -> None:
    """Say that the books are whole, so that billing and mail go on."""
    was_paused = confirm_restore(open_engine())
    if as_json:
        print_json({"was_paused": was_paused})
    else:
        say("Billing and mail go on." if was_paused else "Billing was not paused.")


def read_list(file: Path) -> IssuedFile:
    return IssuedFile(read_file(file, FILE_BYTES_MAX))


def enter_listed(documents: IssuedFile, *, dry_run: bool = False) -> Entered:
    with progress("Entering", len(documents)) as advance:
        return enter_invoices(open_engine(), documents, dry_run=dry_run, on_progress=advance)


def print_entered(result: Entered) -> None:
    verb = "Would enter" if result.dry_run else "Entered"
    say(f"{verb} {counted(len(result.entered), 'document')}; {result.known} known already.")
    for note in result.notes:
        say(note)
    if paid := result.paid_since:
        more = f" and {len(paid) - _NAMED_MAX} more" if len(paid) > _NAMED_MAX else ""
        say(f"Settled since the backup, in whole or part: {', '.join(paid[:_NAMED_MAX])}{more}.")
        say("Import those bank statements again, and repeat any write-off or manual payment.")
    if refusal := result.refused:
        warn(f"Stopped at {refusal.number}. {refusal.reason} Then run this again.")
    elif not result.dry_run:
        say("Billing is paused. docs/restore.md has the steps up to: onerater restore confirm")
