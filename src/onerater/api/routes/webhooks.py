"""Where Stripe posts its events."""

from fastapi import APIRouter, BackgroundTasks, Request, Response
from fastapi.responses import JSONResponse
from starlette.concurrency import run_in_threadpool

from onerater.api.bodies import BODY_BYTES_MAX
from onerater.api.problems import ProblemError
from onerater.changes import rater
from onerater.stripe import webhooks

router = APIRouter()

_CODES = {400: "bad_request", 409: "in_progress", 500: "internal", 503: "unavailable"}


@router.post("/webhooks/stripe", include_in_schema=False)
async def receive_webhook(request: Request, afterwards: BackgroundTasks) -> Response:
    """Open, since Stripe's signature is its key."""
    engine, signature = request.app.state.engine, request.headers.get("stripe-signature")
    engine, admission = engine.acting_as("stripe"), request.app.state.webhook_admission
    async with admission.body(BODY_BYTES_MAX, request.scope, request.receive) as file:
        status, detail = await run_in_threadpool(
            webhooks.receive_webhook, engine, file.read(), signature
        )
    if status in _CODES:
        raise ProblemError(status, _CODES[status], detail)
    if detail == webhooks.CARD_COLLECTED:
        afterwards.add_task(rater.use_collected_cards, engine)
    return JSONResponse({"detail": detail})
