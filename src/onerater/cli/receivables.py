"""`onerater payments`, and what `onerater invoices` does to an invoice once it is issued."""

from typing import Annotated

import typer

from onerater.cli.frame import AsJson, Preview, command, given, open_engine
from onerater.cli.invoices import print_invoice
from onerater.cli.output import every_item, print_json, print_list, print_table, say
from onerater.cli.previews import Confirm, run
from onerater.core.inputs import parse_input
from onerater.errors import InvalidInputError
from onerater.findings.wording import command as wording
from onerater.invoices.views import InvoiceView
from onerater.receivables import adjustments, bank_fees, payments, views
from onerater.receivables.allocating import Allocation
from onerater.receivables.credit_notes import NewCreditNote, as_preview, issue_credit_note
from onerater.receivables.reissuing import Reissue, reissue_invoice, unnumbered
from onerater.receivables.views import AllocationView, LedgerFilter, PaymentView

Day = Annotated[str | None, typer.Option(metavar="YYYY-MM-DD", help="Today by default.")]
Invoices = Annotated[
    list[str] | None,
    typer.Argument(metavar="[INVOICE[=AMOUNT]]...", help="Paid in this order."),
]
CreditTo = Annotated[str | None, typer.Option(help="Gets what is left over as credit.")]
Settles = Annotated[
    str | None, typer.Option(help="Its worth in the invoices' currency, if that is another.")
]
BookFees = Annotated[
    bool, typer.Option("--bank-fees", help="Book what it leaves due as bank fees.")
]
AllByDefault = Annotated[str | None, typer.Option(help="By default, all that there is.")]


@command("invoices credit")
def credit(
    number: str,
    line: Annotated[
        list[str] | None,
        typer.Option(metavar="POSITION[=AMOUNT]", help="Net of tax; repeat it for each line."),
    ] = None,
    amount: Annotated[str | None, typer.Option(help="Net, unless --includes-tax.")] = None,
    includes_tax: Annotated[bool, typer.Option("--includes-tax")] = False,
    reason: Annotated[str | None, typer.Option(help="Printed on the credit note.")] = None,
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Issue a credit note: for the whole invoice, some lines, or an amount.

    To bill the same again with other details or tax, use `invoices reissue` instead.
    """
    fields = given(amount=amount, includes_tax=includes_tax, reason=reason)
    request = parse_input(NewCreditNote, fields | {"lines": with_amounts("position", line)})
    note = run(lambda engine: issue_credit_note(engine, number, request), preview, confirm)
    print_invoice(as_preview(note) if preview else note, as_json)
    if preview and not (as_json or line or amount):
        say(f"\nTo bill it again with other details or tax: {wording('invoices reissue', number)}")


@command("invoices reissue")
def reissue(
    number: str,
    reason: Annotated[str | None, typer.Option(help="Printed on the credit note.")] = None,
    po_number: Annotated[str | None, typer.Option(help="For the replacement.")] = None,
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Cancel an invoice and replace it, with the customer's details and tax as they are now."""
    request = parse_input(Reissue, given(reason=reason, po_number=po_number))
    done = run(lambda engine: reissue_invoice(engine, number, request), preview, confirm)
    shown = unnumbered(done) if preview else done
    if as_json:
        print_json(shown)
        return
    print_invoice(shown.credit_note)
    say()
    print_invoice(shown.invoice)


@command("invoices write-off")
def write_off(
    number: str,
    amount: AllByDefault = None,
    date: Day = None,
    reason: str | None = None,
    undo: Annotated[bool, typer.Option("--undo", help="Make it all due again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Give up on what is due. Money that arrives later undoes it."""
    fields = given(amount=amount, date=date, reason=reason)
    if undo and fields:
        raise InvalidInputError("--undo takes back the whole write-off, and no other option.")
    if undo:
        invoice = adjustments.undo_write_off(open_engine(), number)
    else:
        request = parse_input(adjustments.WriteOff, fields)
        invoice = adjustments.write_off(open_engine(), number, request)
    _print_standing(invoice, as_json)


@command("invoices bank-fees")
def book_bank_fees(
    number: str,
    amount: AllByDefault = None,
    undo: Annotated[bool, typer.Option("--undo", help="Make them due again.")] = False,
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Book what a short payment has left due as bank fees."""
    if undo and amount:
        raise InvalidInputError("--undo takes back all the invoice's bank fees, and no amount.")
    request = parse_input(bank_fees.BankFees, given(amount=amount))
    if undo:
        invoice = run(lambda engine: bank_fees.undo_bank_fees(engine, number), preview, confirm)
    else:
        invoice = run(
            lambda engine: bank_fees.book_bank_fees(engine, number, request), preview, confirm
        )
    _print_standing(invoice, as_json)


@command("invoices apply-credit")
def apply_credit(number: str, amount: AllByDefault = None, as_json: AsJson = False) -> None:
    """Spend the customer's credit on an open invoice."""
    request = parse_input(adjustments.CreditToApply, given(amount=amount))
    _print_standing(adjustments.apply_credit(open_engine(), number, request), as_json)


@command("invoices dispute")
def dispute(number: str, reason: str | None = None, as_json: AsJson = False) -> None:
    """Mark an invoice as disputed, which stops its reminders."""
    request = parse_input(adjustments.Dispute, given(reason=reason))
    _print_standing(adjustments.dispute(open_engine(), number, request), as_json)


@command("invoices resolve-dispute")
def resolve_dispute(number: str, as_json: AsJson = False) -> None:
    """End a dispute."""
    _print_standing(adjustments.resolve_dispute(open_engine(), number), as_json)


@command("payments record")
def record(
    amount: str,
    invoices: Invoices = None,
    customer: CreditTo = None,
    currency: Annotated[str | None, typer.Option(help="In which it arrived.")] = None,
    settles: Settles = None,
    bank_fees: BookFees = False,
    date: Day = None,
    note: str | None = None,
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Record a payment that no imported statement shows."""
    fields = given(amount=amount, customer=customer, currency=currency, date=date, note=note)
    fields["invoices"] = with_amounts("invoice", invoices)
    request = parse_input(payments.NewPayment, fields | given(settles=settles, bank_fees=bank_fees))
    payment = run(lambda engine: payments.record_payment(engine, request), preview, confirm)
    _print_payment(payment, as_json)


@command("payments list")
def list_(customer: str | None = None, invoice: str | None = None, as_json: AsJson = False) -> None:
    """List payments and refunds, the latest first."""
    which = parse_input(LedgerFilter, given(customer=customer, invoice=invoice))
    found = every_item(lambda after: views.list_payments(open_engine(), which, after=after))
    if as_json:
        print_json(found)
        return
    print_table(
        ["Id", "Date", "Amount", "Currency", "Source", "Went to"],
        ((p.id, p.date, p.amount, p.currency, p.source, went_to(p.allocations)) for p in found),
        right=["Id", "Amount"],
        empty="No payments.",
    )


@command("payments allocate")
def allocate(
    payment: int, invoices: Invoices = None, customer: CreditTo = None, as_json: AsJson = False
) -> None:
    """Move a whole payment to other invoices, or split it anew."""
    fields = given(customer=customer, invoices=with_amounts("invoice", invoices))
    allocation = parse_input(Allocation, fields)
    _print_payment(payments.reallocate_payment(open_engine(), payment, allocation), as_json)


@command("payments undo")
def undo(
    payment: int,
    returned_on: Annotated[
        str | None, typer.Option(metavar="YYYY-MM-DD", help="Leave it out for a mistake.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Take back a payment or refund; its invoices are open again."""
    request = parse_input(payments.PaymentUndo, given(returned_on=returned_on))
    _print_payment(payments.undo_payment(open_engine(), payment, request), as_json)


@command("payments refund")
def refund(
    customer: str,
    amount: AllByDefault = None,
    currency: str | None = None,
    date: Day = None,
    note: str | None = None,
    as_json: AsJson = False,
) -> None:
    """Record that a customer's credit was paid back. It sends no money."""
    fields = given(customer=customer, amount=amount, currency=currency, date=date, note=note)
    request = parse_input(payments.NewRefund, fields)
    _print_payment(payments.record_refund(open_engine(), request), as_json)


@command("payments balance")
def balance(customer: str, as_json: AsJson = False) -> None:
    """Show what a customer owes, and their credit."""
    balances = views.customer_balances(open_engine(), customer)
    print_list(balances, ["currency", "holder", "due", "credit"], as_json, right=["due", "credit"])


@command("payments ledger")
def ledger(
    customer: str | None = None, invoice: str | None = None, as_json: AsJson = False
) -> None:
    """List everything that changed what is owed, the latest first."""
    which = parse_input(LedgerFilter, given(customer=customer, invoice=invoice))
    found = every_item(lambda after: views.list_ledger(open_engine(), which, after=after))
    fields = ["effective_date", "kind", "customer", "invoice", "amount", "currency", "payment"]
    print_list(found, fields, as_json, right=["amount"])


def with_amounts(name: str, texts: list[str] | None) -> list[dict[str, str]]:
    """Reads `INV-1` and `INV-1=40.00`."""
    return [dict(zip((name, "amount"), text.rsplit("=", 1), strict=False)) for text in texts or ()]


def went_to(allocations: list[AllocationView]) -> str:
    shares = (f"{a.invoice or f'credit of {a.customer}'} {a.amount}" for a in allocations)
    return ", ".join(shares) or "nothing"


def _print_payment(payment: PaymentView, as_json: bool) -> None:
    if as_json:
        print_json(payment)
        return
    outcome = went_to(payment.allocations) if payment.allocations else "undone"
    amount = f"{payment.amount} {payment.currency}"
    if payment.received_currency:
        amount = f"{payment.received_amount} {payment.received_currency}, worth {amount}"
    fees = f" Bank fees: {payment.bank_fees} {payment.currency}." if payment.bank_fees else ""
    say(f"Payment {payment.id} of {amount}: {outcome}.{fees}")


def _print_standing(invoice: InvoiceView, as_json: bool) -> None:
    if as_json:
        print_json(invoice)
        return
    status = f"{invoice.status} and disputed" if invoice.disputed_at else invoice.status
    say(f"{invoice.number} is {status}; {invoice.amount_due} {invoice.currency} is due.")
