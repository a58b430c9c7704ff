"""What can be done about an invoice once it is issued."""

from collections.abc import Callable, Sequence
from decimal import Decimal

from onerater.console import formats
from onerater.console.fields import Field, FieldError, Typed, heading
from onerater.console.forms import Done, Form, Panel, form
from onerater.console.frame import Visit
from onerater.console.pages.documents import key_of
from onerater.console.queries import invoice_setting
from onerater.console.rendering import ROOT, address
from onerater.core.engine import Engine
from onerater.core.transactions import Kind
from onerater.core.unchanged import refuse_if_changed
from onerater.errors import UnavailableError
from onerater.explain.lines import line_standings
from onerater.explain.views import Standing
from onerater.invoices.pdfs import document_shortcomings
from onerater.invoices.views import InvoiceView, get_invoice
from onerater.mail.sending import BacklogRequest, send_backlog, send_invoice
from onerater.receivables import adjustments
from onerater.receivables.adjustments import CreditToApply, Dispute, WriteOff
from onerater.receivables.bank_fees import BankFees, book_bank_fees, undo_bank_fees
from onerater.receivables.credit_notes import (
    LineCredit,
    NewCreditNote,
    as_preview,
    creditable_lines,
    issue_credit_note,
    left_to_give_back,
)
from onerater.receivables.reissuing import Reissue, reissue_invoice, unnumbered
from onerater.subscriptions.customer_details import buyer_snapshot
from onerater.subscriptions.customers import get_customer

_PRIVATE_REASON = Field("reason", "Reason", hint="For your colleagues only.")


@form("/invoice/credit", "invoices")
def credit(visit: Visit) -> Form:
    engine = visit.engine
    invoice = get_invoice(engine, visit.argument())
    key = key_of(invoice)
    lines = [line for line in creditable_lines(engine, key) if Decimal(line.creditable) > 0]
    standings = line_standings(engine, key)
    # The amount typed may be the difference that was offered, and that follows the usage.
    usage_subject, usage = (
        f"the usage on:{invoice.number}",
        _corrections_to_come(invoice, standings),
    )

    def read(typed: Typed) -> NewCreditNote:
        refuse_if_changed(engine, usage_subject, usage)
        credited = [
            typed.read(LineCredit, f"line{line.position}.", position=line.position)
            for line in invoice.lines
            if typed.has_any(f"line{line.position}.")
        ]
        if bool(credited) == ("whole" in typed):
            raise FieldError({"whole": "Either tick this or give amounts for lines."})
        return typed.read(NewCreditNote, lines=credited)

    def act(typed: Typed) -> Done:
        number = issue_credit_note(engine, key, read(typed)).number
        return Done(f"Issued the credit note {number}.", address("/invoice", id=number))

    def preview(typed: Typed) -> Panel:
        note = as_preview(issue_credit_note(engine, key, read(typed)))
        return Panel("credit_note", {"note": note, "zone": invoice_setting(engine, invoice).zone})

    left = {line.position: line.creditable for line in lines}
    fields = [
        Field("reason", "Reason", hint="Printed on the credit note."),
        Field("whole", "Credit all that is left of the invoice", "checkbox"),
        heading("Or credit single lines", f"In {invoice.currency}, net of tax."),
    ]
    # Every line has its field, so that an amount is refused rather than dropped once none is left.
    fields += [
        Field(
            f"line{line.position}.amount",
            f"{line.position}. {line.description}",
            "number",
            _offer(visit, line.position, standings.get(line.position)),
            _room(invoice, line.position, left.get(line.position, "0"), standings),
            width=3,
        )
        for line in invoice.lines
        if Decimal(line.amount) > 0
    ]
    back = address("/invoice", id=key)
    about = "To bill the same again with other details or tax, reissue the invoice instead."
    title, edits = f"Credit {invoice.number}", _edits(engine, invoice) | {usage_subject: usage}
    return Form(title, "Issue credit note", back, act, fields, preview, about, edits=edits)


def _corrections_to_come(invoice: InvoiceView, standings: dict[int, Standing]) -> dict[str, str]:
    return {
        f"the correction to come on line {position}": formats.money(
            standing.correction_to_come, invoice.currency
        )
        for position, standing in standings.items()
    }


def _offer(visit: Visit, position: int, standing: Standing | None) -> str | None:
    """Returns the amount to fill in for the line that led here: its correction's difference."""
    if visit.option("line") != str(position):
        return None
    return standing.to_offer if standing and Decimal(standing.to_offer) else None


def _room(invoice: InvoiceView, position: int, left: str, standings: dict[int, Standing]) -> str:
    given = [
        f"{formats.money(each.amount, invoice.currency)} was given back on {each.document}"
        for each in invoice.given_back
        if each.line == position and Decimal(each.amount) > 0
    ]
    if (standing := standings.get(position)) and Decimal(standing.correction_to_come):
        to_come = formats.money(standing.correction_to_come, invoice.currency)
        given.append(f"this counts towards a correction of {to_come} that is still to come")
    return "; ".join([f"Up to {formats.money(left, invoice.currency)}", *given])


def _edits(engine: Engine, invoice: InvoiceView) -> dict[str, dict[str, str]]:
    return {f"invoice:{invoice.number}": left_to_give_back(engine, key_of(invoice))}


@form("/invoice/reissue", "invoices")
def reissue(visit: Visit) -> Form:
    engine = visit.engine
    invoice = get_invoice(engine, visit.argument())
    key = key_of(invoice)

    def act(typed: Typed) -> Done:
        number = reissue_invoice(engine, key, typed.read(Reissue)).invoice.number
        return Done(f"{number} replaces {invoice.number}.", address("/invoice", id=number))

    def preview(typed: Typed) -> Panel:
        reissued = reissue_invoice(engine, key, typed.read(Reissue))
        shown = {
            "reissue": unnumbered(reissued),
            "buyer": buyer_snapshot(get_customer(engine, invoice.customer)),
            "shortcomings": document_shortcomings(engine, reissued.invoice.number).sentences,
            "zone": invoice_setting(engine, invoice).zone,
        }
        return Panel("reissue", shown)

    fields = [
        Field("reason", "Reason", hint="Printed on the credit note."),
        Field("po_number", "PO number", hint="For the replacement; the usual one, if empty."),
    ]
    about = (
        "A credit note cancels it, and a new invoice bills the same with the customer's details "
        "and tax as they are now, so correct those first. What was paid carries over."
    )
    title, back = f"Reissue {invoice.number}", address("/invoice", id=key)
    return Form(title, "Reissue", back, act, fields, preview, about, edits=_edits(engine, invoice))


@form("/invoice/write-off", "invoices")
def write_off(visit: Visit) -> Form:
    return _on_invoice(
        visit,
        "Write off",
        "Written off.",
        lambda engine, key, typed: adjustments.write_off(engine, key, typed.read(WriteOff)),
        "Money that arrives later undoes the write-off by itself.",
        [
            Field("amount", "Amount", "number", hint="All that is due, if empty.", width=3),
            Field("date", "Date", "date", hint="Today, if empty.", width=3),
            _PRIVATE_REASON,
        ],
    )


@form("/invoice/undo-write-off", "invoices")
def undo_write_off(visit: Visit) -> Form:
    return _on_invoice(
        visit,
        "Undo write-off",
        "The amount is due again.",
        lambda engine, key, typed: adjustments.undo_write_off(engine, key),
        "What was written off will be due again.",
    )


@form("/invoice/bank-fees", "invoices")
def bank_fees(visit: Visit) -> Form:
    return _on_invoice(
        visit,
        "Book bank fees",
        "Booked as bank fees.",
        lambda engine, key, typed: book_bank_fees(engine, key, typed.read(BankFees)),
        "What banks kept of the payment is your cost, and no longer due.",
        [Field("amount", "Amount", "number", hint="All that is due, if empty.", width=3)],
    )


@form("/invoice/undo-bank-fees", "invoices")
def undo_fees(visit: Visit) -> Form:
    return _on_invoice(
        visit,
        "Undo bank fees",
        "The amount is due again.",
        lambda engine, key, typed: undo_bank_fees(engine, key),
        "What was booked as bank fees will be due again. The payment stays.",
    )


@form("/invoice/apply-credit", "invoices")
def apply_credit(visit: Visit) -> Form:
    return _on_invoice(
        visit,
        "Apply credit",
        "Credit applied.",
        lambda engine, key, typed: adjustments.apply_credit(engine, key, typed.read(CreditToApply)),
        "The customer's credit reduces what is due.",
        [Field("amount", "Amount", "number", hint="As much as fits, if empty.", width=3)],
    )


@form("/invoice/dispute", "invoices")
def dispute(visit: Visit) -> Form:
    return _on_invoice(
        visit,
        "Mark disputed",
        "Marked as disputed.",
        lambda engine, key, typed: adjustments.dispute(engine, key, typed.read(Dispute)),
        "It stays due, but gets no reminders.",
        [_PRIVATE_REASON],
    )


@form("/invoice/resolve-dispute", "invoices")
def resolve_dispute(visit: Visit) -> Form:
    return _on_invoice(
        visit,
        "Resolve dispute",
        "The dispute is resolved.",
        lambda engine, key, typed: adjustments.resolve_dispute(engine, key),
        "Reminders start again if anything is still due.",
    )


@form("/invoice/send", "invoices", kind=Kind.MAIL)
def send(visit: Visit) -> Form:
    def run(engine: Engine, key: str, typed: Typed) -> None:
        mail = send_invoice(engine, key)
        if mail.state != "sent":
            problem = mail.problem or "it is waiting to be sent"
            raise UnavailableError(f"The mail is not known to have gone: {problem}")

    customer = get_customer(visit.engine, get_invoice(visit.engine, visit.argument()).customer)
    recipients = ", ".join(filter(None, [customer.email, *(customer.cc or ())]))
    about = f"It goes to {recipients}, whether or not it went before."
    about = about if customer.email else "The customer has no email address yet."
    return _on_invoice(visit, "Send by email", "Sent.", run, about)


@form("/invoices/send-backlog", "invoices")
def backlog(visit: Visit) -> Form:
    def act(typed: Typed) -> Done:
        queued = send_backlog(visit.engine, typed.read(BacklogRequest))
        return Done(f"Waiting to be mailed: {queued.count:,}.")

    def preview(typed: Typed) -> Panel:
        return Panel("backlog", send_backlog(visit.engine, typed.read(BacklogRequest)))

    fields = [Field("issued_from", "Issued from", "date", hint="All, if empty.", width=3)]
    about = "Open invoices that were issued while email was off, and have never been sent."
    return Form("Send unsent invoices", "Send them", ROOT, act, fields, preview, about)


def _on_invoice(
    visit: Visit,
    verb: str,
    notice: str,
    run: Callable[[Engine, str, Typed], object],
    about: str,
    fields: Sequence[Field] = (),
) -> Form:
    invoice = get_invoice(visit.engine, visit.argument())

    def act(typed: Typed) -> Done:
        run(visit.engine, key_of(invoice), typed)
        return Done(notice)

    back, above = address("/invoice", id=key_of(invoice)), Panel("invoice", invoice)
    title, edits = f"{verb}: {invoice.number}", adjustments.balance_seen(invoice)
    return Form(title, verb, back, act, fields, about=about, above=above, edits=edits)
