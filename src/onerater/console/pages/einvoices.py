"""E-invoices to download: one, or a period's."""

from starlette.responses import Response

from onerater.catalog.identifiers import FORMAT_NAMES, einvoice_format
from onerater.console.fields import Typed
from onerater.console.frame import Visit, attachment, page
from onerater.invoices.einvoice_archive import refuse_unless_downloadable, write_archive
from onerater.invoices.einvoices import invoice_einvoice
from onerater.reports.einvoices import EinvoiceQuery
from onerater.web.downloads import download_bytes


@page("/invoice/einvoice", "invoices")
def one(visit: Visit) -> Response:
    format = visit.option("format")
    file = invoice_einvoice(
        visit.engine, visit.argument(), einvoice_format(format) if format else None
    )
    return Response(file.content, 200, attachment(file.file_name), file.media_type)


@page("/invoices/einvoices", "invoices")
def choose(visit: Visit) -> Response:
    which = Typed(visit.options).read(EinvoiceQuery).selection(visit.engine)
    return visit.show("einvoices", which=which, formats=FORMAT_NAMES)


@page("/invoices/einvoices/zip", "invoices")
def archive(visit: Visit) -> Response:
    engine = visit.engine
    which = Typed(visit.options).read(EinvoiceQuery).selection(engine)
    refuse_unless_downloadable(engine, which)
    return download_bytes(
        lambda file: write_archive(engine, which, file),
        "application/zip",
        attachment(which.file_name),
    )
