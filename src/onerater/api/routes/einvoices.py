"""E-invoices, for the user's access point. We transmit to none."""

from typing import Annotated, Any

from fastapi import Query, Response

from onerater.api.frame import Acting, new_router
from onerater.catalog.identifiers import EinvoiceFormat
from onerater.invoices.einvoice_archive import refuse_unless_downloadable, write_archive
from onerater.invoices.einvoices import EinvoiceStatus, einvoice_status, invoice_einvoice
from onerater.reports.einvoices import EinvoiceQuery
from onerater.web.downloads import download_bytes

router = new_router("e-invoices")


def _file(*media_types: str) -> dict[int | str, dict[str, Any]]:
    binary = {"schema": {"type": "string", "format": "binary"}}
    return {200: {"content": dict.fromkeys(media_types, binary)}}


def _saved_as(file_name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{file_name}"'}


@router.get(
    "/invoices/{number}/einvoice",
    response_class=Response,
    responses=_file("application/xml", "application/pdf"),
)
def get_invoice_einvoice(
    engine: Acting, number: str, format: EinvoiceFormat | None = None
) -> Response:
    """By default in its buyer's format, which `Einvoice-Format` names. Always the same bytes."""
    einvoice = invoice_einvoice(engine, number, format)
    headers = _saved_as(einvoice.file_name) | {"Einvoice-Format": einvoice.format}
    return Response(einvoice.content, headers=headers, media_type=einvoice.media_type)


@router.get("/invoices/{number}/einvoice-status")
def get_invoice_einvoice_status(engine: Acting, number: str) -> EinvoiceStatus:
    """The format that its buyer gets, and what is missing for it."""
    return einvoice_status(engine, number)


@router.get("/einvoices", response_class=Response, responses=_file("application/zip"))
def get_einvoices(engine: Acting, query: Annotated[EinvoiceQuery, Query()]) -> Response:
    """A period's, as a zip. Its `left-out.csv` lists any that cannot be written, and why."""
    which = query.selection(engine)
    refuse_unless_downloadable(engine, which)
    return download_bytes(
        lambda file: write_archive(engine, which, file),
        "application/zip",
        _saved_as(which.file_name),
    )
