"""Sending usage. Only requests with an Idempotency-Key come this way; the gate takes the rest."""

from anyio import from_thread
from fastapi import Request, Response

from onerater.api.frame import Upload, accepts, commits, new_router
from onerater.core.inputs import ID_LENGTH_MAX
from onerater.core.transactions import Kind
from onerater.usage.ingest import BATCH_SIZE_MAX, Receipt
from onerater.usage.properties import PROPERTIES_MAX
from onerater.web.bodies import EVENTS_BYTES_MAX

router = new_router("usage")

_ID = {"type": ["string", "integer"], "minLength": 1, "maxLength": ID_LENGTH_MAX}
_EVENT = {
    "title": "Event",
    "type": "object",
    "required": ["id", "customer", "meter", "time"],
    "additionalProperties": False,
    "properties": {
        "id": _ID | {"description": "Unique for this customer, for ever."},
        "customer": _ID,
        "meter": _ID,
        "time": {"type": ["string", "number"], "description": "RFC 3339, or seconds since 1970."},
        "value": {
            "type": ["number", "string", "null"],
            "description": "A number or decimal string; any string for unique; absent for count.",
        },
        "subscription": _ID
        | {
            "type": ["string", "integer", "null"],
            "description": "Needed only where two of the customer's subscriptions price the meter.",
        },
        "properties": {
            "type": ["object", "null"],
            "maxProperties": PROPERTIES_MAX,
            "additionalProperties": {"type": ["string", "number", "boolean", "null"]},
            "description": "Kept as text. Those that are the meter's dimensions choose its rate.",
        },
    },
}
_SCHEMA = {"oneOf": [_EVENT, {"type": "array", "items": _EVENT, "maxItems": BATCH_SIZE_MAX}]}
_BODY = {"required": True, "content": {"application/json": {"schema": _SCHEMA}}}


@router.post(
    "/events",
    response_model=Receipt,
    responses={422: {"model": Receipt, "description": "Some were rejected; the rest are stored."}},
    openapi_extra={"requestBody": _BODY},
)
@accepts(EVENTS_BYTES_MAX)
@commits(Kind.REPEATABLE)
def send_events(request: Request, file: Upload) -> Response:
    """Takes one event or an array. The reply comes after commit, and resending is always safe."""
    status, body = from_thread.run(request.app.state.intake.answer, file.read())
    return Response(body, status, media_type="application/json")
