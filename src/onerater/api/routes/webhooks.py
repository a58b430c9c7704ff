"""Where Stripe posts its events."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from fastapi import APIRouter, BackgroundTasks, Request, Response
from fastapi.responses import JSONResponse
from starlette.concurrency import run_in_threadpool

from onerater.core.engine import Engine
from onerater.errors import UnavailableError
from onerater.moves.cards import use_collected_cards
from onerater.stripe_sync import webhooks
from onerater.web.bodies import BODY_BYTES_MAX
from onerater.web.problems import ProblemError

router = APIRouter()

# Fewer than Stripe's share of the pool, so that people can still use the rest of it.
AT_ONCE_MAX = 8
_TURN_SECONDS_MAX = 15
_CODES = {400: "bad_request", 409: "in_progress", 500: "internal", 503: "unavailable"}

Result = TypeVar("Result")


@router.post("/webhooks/stripe", include_in_schema=False)
async def receive_webhook(request: Request, afterwards: BackgroundTasks) -> Response:
    """Handles an event from Stripe. It needs no API key, since Stripe signs it."""
    engine, signature = request.app.state.engine, request.headers.get("stripe-signature")
    engine, admission = engine.acting_as("stripe"), request.app.state.webhook_admission
    async with admission.body(BODY_BYTES_MAX, request.scope, request.receive) as file:
        status, detail = await _in_its_turn(
            request, lambda: webhooks.receive_webhook(engine, file.read(), signature)
        )
    if status in _CODES:
        raise ProblemError(status, _CODES[status], detail)
    if detail == webhooks.CARD_COLLECTED:
        afterwards.add_task(_use_cards, request, engine)
    return JSONResponse({"detail": detail})


async def _use_cards(request: Request, engine: Engine) -> None:
    # Then the worker does it.
    with suppress(UnavailableError):
        await _in_its_turn(request, lambda: use_collected_cards(engine))


async def _in_its_turn(request: Request, work: Callable[[], Result]) -> Result:
    """Does the work in its turn, and takes no thread or connection while it waits."""
    turns: asyncio.Semaphore = request.app.state.webhook_turns
    try:
        async with asyncio.timeout(_TURN_SECONDS_MAX):
            await turns.acquire()
    except TimeoutError:
        raise UnavailableError("Too many webhooks are waiting; send it again later.") from None
    try:
        return await run_in_threadpool(work)
    finally:
        turns.release()
