"""Each line of an invoice, traced to its rater, price and events."""

from fastapi.responses import StreamingResponse

from onerater import explain
from onerater.api.frame import Acting, new_router
from onerater.explain.views import InvoiceExplanation, LineExplanation

router = new_router("explain")


class _Csv(StreamingResponse):
    media_type = "text/csv"


@router.get("/invoices/{number}/explanation")
def explain_invoice(engine: Acting, number: str) -> InvoiceExplanation:
    return explain.explain_invoice(engine, number)


@router.get("/invoices/{number}/lines/{position}/explanation")
def explain_line(engine: Acting, number: str, position: int) -> LineExplanation:
    return explain.explain_line(engine, number, position)


@router.get("/invoices/{number}/lines/{position}/events", response_class=_Csv)
def list_events_of_line(engine: Acting, number: str, position: int) -> _Csv:
    """The events that the line was rated on, whatever has been corrected since."""
    chunks = explain.events_csv(engine, number, position)
    return _Csv(chunks, headers={"Content-Disposition": 'attachment; filename="events.csv"'})
