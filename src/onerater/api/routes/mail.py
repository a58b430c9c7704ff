"""PDFs, and the mail that carries them."""

from dataclasses import replace

from fastapi import Response
from pydantic import Field

from onerater.api.frame import Acting, Performing, commits, new_router
from onerater.core.transactions import Kind
from onerater.invoices.pdfs import Shortcomings, document_shortcomings, invoice_pdf, pdf_file_name
from onerater.mail import sending
from onerater.mail.sending import Backlog, BacklogRequest, MailView

router = new_router("documents and mail")

_PDF = {"content": {"application/pdf": {"schema": {"type": "string", "format": "binary"}}}}


class BacklogCall(BacklogRequest):
    dry_run: bool = Field(default=False, description="The same as `?preview=true`.")


@router.get("/invoices/{number}/pdf", response_class=Response, responses={200: _PDF})
def get_invoice_pdf(engine: Acting, number: str) -> Response:
    """The same bytes every time. Stripe's invoices and imported ones have none here."""
    content = invoice_pdf(engine, number)
    headers = {"Content-Disposition": f'inline; filename="{pdf_file_name(number)}"'}
    return Response(content, headers=headers, media_type="application/pdf")


@router.get("/invoices/{number}/shortcomings")
def get_invoice_shortcomings(engine: Acting, number: str) -> Shortcomings:
    """The required details that the document lacks, and why its PDF has no XML, if it has none."""
    return document_shortcomings(engine, number)


@router.post("/invoices/{number}/send")
@commits(Kind.MAIL)
def send_invoice(engine: Acting, number: str) -> MailView:
    """Mails the document now, even if it was sent before."""
    return sending.send_invoice(engine, number)


@router.get("/invoices/{number}/mail")
def list_invoice_mail(engine: Acting, number: str) -> list[MailView]:
    return sending.mail_history(engine, number)


@router.post("/mail/send-backlog")
def send_backlog(run: Performing, request: BacklogCall) -> Backlog:
    """Has the worker mail the open invoices that were issued while mail was off."""
    run = replace(run, preview=run.preview or request.dry_run)
    return run(lambda engine: sending.send_backlog(engine, request))
