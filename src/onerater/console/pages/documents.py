"""An invoice's PDF, lines and events, as both the console and the customer's page give them."""

from starlette.responses import Response, StreamingResponse

from onerater.console import queries
from onerater.console.frame import Visit, attachment
from onerater.explain.events import events_csv
from onerater.explain.lines import explain_line
from onerater.invoices.pdfs import invoice_pdf, pdf_file_name
from onerater.invoices.views import InvoiceView


def key_of(invoice: InvoiceView) -> str:
    """Returns Stripe's id if there is one, as both issuers may use one number."""
    return invoice.stripe_id or invoice.number


def pdf_response(visit: Visit, invoice: InvoiceView) -> Response:
    headers = attachment(pdf_file_name(invoice.number))
    return Response(invoice_pdf(visit.engine, key_of(invoice)), 200, headers, "application/pdf")


def events_response(visit: Visit, invoice: InvoiceView) -> Response:
    position = visit.number("line")
    headers = attachment(f"{invoice.number}-line-{position}-events.csv")
    chunks = events_csv(visit.engine, key_of(invoice), position)
    return StreamingResponse(chunks, 200, headers, "text/csv")


def line_context(visit: Visit, invoice: InvoiceView) -> dict[str, object]:
    return {
        "invoice": invoice,
        "zone": queries.invoice_setting(visit.engine, invoice).zone,
        "explained": explain_line(visit.engine, key_of(invoice), visit.number("line")),
    }
