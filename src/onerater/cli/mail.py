"""`onerater mail`, and the commands that render and send an invoice."""

from pathlib import Path
from typing import Annotated

import typer

from onerater.cli.frame import AsJson, Preview, command, open_engine
from onerater.cli.output import print_json, print_list, say, warn
from onerater.cli.previews import Confirm, run
from onerater.core.inputs import parse_input
from onerater.invoices.pdfs import document_shortcomings, invoice_pdf, pdf_file_name
from onerater.mail.sending import BacklogRequest, mail_history, send_backlog, send_invoice


@command("invoices pdf")
def pdf(
    number: str,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="NUMBER.pdf, if left out.")
    ] = None,
) -> None:
    """Save the PDF of an invoice or credit note, and print the file's name."""
    engine = open_engine()
    content = invoice_pdf(engine, number)
    path = output or Path(pdf_file_name(number))
    path.write_bytes(content)
    say(str(path))
    for sentence in document_shortcomings(engine, number).sentences:
        warn(f"Warning about {number}: {sentence}")


@command("invoices send")
def send(number: str, as_json: AsJson = False) -> None:
    """Mail an invoice or credit note now, even if it was sent before."""
    mail = send_invoice(open_engine(), number)
    if as_json:
        print_json(mail)
    elif mail.state == "sent":
        say(f"Sent {number} to {', '.join([str(mail.recipient), *mail.cc])}.")
        if mail.problem:
            warn(f"But {mail.problem}.")
    else:
        say(f"A worker is sending {number}.")


@command("mail history")
def history(number: str, as_json: AsJson = False) -> None:
    """List the mail of an invoice or credit note."""
    fields = ["kind", "reminder_day", "state", "attempted_at", "recipient", "problem"]
    print_list(mail_history(open_engine(), number), fields, as_json, empty="Never mailed.")


@command("mail send-backlog")
def backlog(
    issued_from: Annotated[
        str | None, typer.Option(metavar="DATE", help="Leave out earlier invoices.")
    ] = None,
    dry_run: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Have the worker mail the open invoices that were issued while mail was off."""
    request = parse_input(BacklogRequest, {"issued_from": issued_from})
    result = run(lambda engine: send_backlog(engine, request), dry_run, confirm)
    if as_json:
        print_json(result)
        return
    fields = ["number", "customer", "email", "amount_due", "currency"]
    print_list(result.invoices, fields, False, right=["amount_due"], empty="There is no backlog.")
    if result.count:
        say(f"{'Would be' if dry_run else 'Now'} queued for the worker to send: {result.count}.")
    if result.withheld:
        warn(f"Withheld, as they lack required details: {result.withheld}.")
