"""Invoices of both issuers, the sweep that raises ours, and their numbers."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import Query, Response
from pydantic import Field

from onerater.api.frame import Acting, Limit, Performing, Preview, commits, new_router
from onerater.billing.preview import InvoicePreview, as_unnumbered, preview_run
from onerater.billing.sweep import SweepResult, sweep
from onerater.changes.charges import OneOffInvoice, issue_one_off_invoice
from onerater.core.inputs import Input, Text
from onerater.core.paging import PAGE_SIZE_MAX, Page
from onerater.core.transactions import Kind
from onerater.invoices import numbering, views
from onerater.invoices.store.invoices import InvoiceFilter
from onerater.invoices.views import InvoiceView
from onerater.rating.periods import parse_time

router = new_router("invoices")


class InvoiceQuery(InvoiceFilter):
    after: str | None = Field(default=None, description="The `next` of the page before.")
    limit: Limit = 100


class SweepRequest(Input):
    until: Text | None = Field(
        default=None, description="Now, if left out. Only a preview may look ahead."
    )


class SweepReply(SweepResult):
    previews: list[InvoicePreview] = Field(
        description=f"In a preview, the first {PAGE_SIZE_MAX} of the invoices; otherwise empty."
    )


@router.get("/invoices")
def list_invoices(engine: Acting, query: Annotated[InvoiceQuery, Query()]) -> Page[InvoiceView]:
    """Invoices and credit notes, oldest first."""
    return views.list_invoices(engine, query, after=query.after, limit=query.limit)


@router.get("/invoices/{number}")
def get_invoice(engine: Acting, number: str) -> InvoiceView:
    """Finds an invoice by number, or by Stripe's id."""
    return views.get_invoice(engine, number)


@router.post(
    "/invoices",
    status_code=201,
    responses={200: {"model": InvoicePreview, "description": "A preview."}},
    response_model=InvoiceView,
)
def create_one_off_invoice(run: Performing, request: OneOffInvoice) -> InvoiceView | Response:
    """Issues an invoice outside any subscription. Send an Idempotency-Key, so a retry is safe."""
    invoice = run(lambda engine: issue_one_off_invoice(engine, request))
    if run.preview:
        preview = as_unnumbered(invoice, invoice.issued_at)
        return Response(preview.model_dump_json(), media_type="application/json")
    return invoice


@router.post("/sweep")
@commits(Kind.REPEATABLE)
def run_sweep(
    engine: Acting, request: SweepRequest | None = None, preview: Preview = False
) -> SweepReply:
    """Bills every boundary up to and including `until`. The worker does this every minute."""
    until = parse_time(request.until) if request and request.until else None
    previews: list[InvoicePreview] = []

    def keep(drafted: Sequence[InvoicePreview]) -> None:
        previews.extend(drafted[: PAGE_SIZE_MAX - len(previews)])

    result = preview_run(engine, until, on_drafted=keep) if preview else sweep(engine, until)
    return SweepReply(**dict(result), previews=previews)


@router.get("/numbering")
def list_number_series(engine: Acting) -> list[numbering.SeriesView]:
    return numbering.list_series(engine)


@router.post("/numbering", status_code=201)
def start_number_series(engine: Acting, series: numbering.NewSeries) -> list[numbering.SeriesView]:
    """Later documents are numbered from `next`, for instance to continue an old system's."""
    return numbering.start_series(engine, series)
