"""Credit notes, write-offs, disputes, payments and refunds. Send an Idempotency-Key with each."""

from typing import Annotated

from fastapi import Query, Response
from pydantic import BaseModel

from onerater.api.frame import Acting, After, Limit, Performing, new_router
from onerater.core.paging import Page
from onerater.invoices.views import InvoiceView
from onerater.receivables import adjustments, bank_fees, credit_notes, payments, reissuing, views
from onerater.receivables.adjustments import CreditToApply, Dispute, WriteOff
from onerater.receivables.allocating import Allocation
from onerater.receivables.bank_fees import BankFees
from onerater.receivables.credit_notes import (
    CreditableLine,
    CreditNotePreview,
    IssuedCreditNote,
    NewCreditNote,
)
from onerater.receivables.payments import NewPayment, NewRefund, PaymentUndo
from onerater.receivables.reissuing import Reissue, Reissued, ReissuePreview
from onerater.receivables.views import Balance, LedgerEntryView, LedgerFilter, PaymentView

router = new_router("receivables")


class LedgerQuery(LedgerFilter):
    after: After = None
    limit: Limit = 100


@router.post(
    "/invoices/{number}/credit-notes",
    status_code=201,
    responses={200: {"model": CreditNotePreview, "description": "A preview."}},
    response_model=IssuedCreditNote,
)
def issue_credit_note(
    run: Performing, number: str, request: NewCreditNote
) -> IssuedCreditNote | Response:
    """Issues a credit note. An empty object credits all that is left of the invoice."""
    note = run(lambda engine: credit_notes.issue_credit_note(engine, number, request))
    return _previewed(credit_notes.as_preview(note)) if run.preview else note


@router.post(
    "/invoices/{number}/reissue",
    status_code=201,
    responses={200: {"model": ReissuePreview, "description": "A preview."}},
    response_model=Reissued,
)
def reissue_invoice(
    run: Performing, number: str, request: Reissue | None = None
) -> Reissued | Response:
    """Cancels the invoice and replaces it, with the customer's details and tax as they are now."""
    done = run(lambda engine: reissuing.reissue_invoice(engine, number, request or Reissue()))
    return _previewed(reissuing.unnumbered(done)) if run.preview else done


def _previewed(preview: BaseModel) -> Response:
    return Response(preview.model_dump_json(), media_type="application/json")


@router.get("/invoices/{number}/creditable")
def list_creditable_lines(engine: Acting, number: str) -> list[CreditableLine]:
    return credit_notes.creditable_lines(engine, number)


@router.post("/invoices/{number}/write-off")
def write_off(engine: Acting, number: str, request: WriteOff | None = None) -> InvoiceView:
    return adjustments.write_off(engine, number, request or WriteOff())


@router.delete("/invoices/{number}/write-off")
def undo_write_off(engine: Acting, number: str) -> InvoiceView:
    return adjustments.undo_write_off(engine, number)


@router.post("/invoices/{number}/bank-fees")
def book_bank_fees(run: Performing, number: str, request: BankFees | None = None) -> InvoiceView:
    """Books what a payment has left due as bank fees."""
    return run(lambda engine: bank_fees.book_bank_fees(engine, number, request or BankFees()))


@router.delete("/invoices/{number}/bank-fees")
def undo_bank_fees(engine: Acting, number: str) -> InvoiceView:
    return bank_fees.undo_bank_fees(engine, number)


@router.post("/invoices/{number}/apply-credit")
def apply_credit(engine: Acting, number: str, request: CreditToApply | None = None) -> InvoiceView:
    return adjustments.apply_credit(engine, number, request or CreditToApply())


@router.post("/invoices/{number}/dispute")
def dispute_invoice(engine: Acting, number: str, request: Dispute | None = None) -> InvoiceView:
    return adjustments.dispute(engine, number, request or Dispute())


@router.delete("/invoices/{number}/dispute")
def resolve_dispute(engine: Acting, number: str) -> InvoiceView:
    return adjustments.resolve_dispute(engine, number)


@router.post("/payments", status_code=201)
def record_payment(run: Performing, request: NewPayment) -> PaymentView:
    return run(lambda engine: payments.record_payment(engine, request))


@router.get("/payments")
def list_payments(engine: Acting, query: Annotated[LedgerQuery, Query()]) -> Page[PaymentView]:
    """Payments and refunds, the latest first."""
    return views.list_payments(engine, query, after=query.after, limit=query.limit)


@router.get("/payments/{payment_id}")
def get_payment(engine: Acting, payment_id: int) -> PaymentView:
    return views.get_payment(engine, payment_id)


@router.put("/payments/{payment_id}/allocation")
def reallocate_payment(engine: Acting, payment_id: int, allocation: Allocation) -> PaymentView:
    return payments.reallocate_payment(engine, payment_id, allocation)


@router.post("/payments/{payment_id}/undo")
def undo_payment(
    engine: Acting, payment_id: int, request: PaymentUndo | None = None
) -> PaymentView:
    return payments.undo_payment(engine, payment_id, request or PaymentUndo())


@router.post("/refunds", status_code=201)
def record_refund(engine: Acting, request: NewRefund) -> PaymentView:
    """Records money paid back out of a customer's credit; it sends none."""
    return payments.record_refund(engine, request)


@router.get("/ledger")
def list_ledger(engine: Acting, query: Annotated[LedgerQuery, Query()]) -> Page[LedgerEntryView]:
    return views.list_ledger(engine, query, after=query.after, limit=query.limit)


@router.get("/customers/{customer_id}/balances")
def get_customer_balances(engine: Acting, customer_id: str) -> list[Balance]:
    return views.customer_balances(engine, customer_id)
