"""Everything that `serve` answers."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from onerater.api import openapi
from onerater.api.gate import Gate
from onerater.api.intake import Intake
from onerater.api.metrics import Metrics
from onerater.api.routes import routers, webhooks
from onerater.console.rendering import warm_up
from onerater.console.site import console_routes
from onerater.core.engine import Engine
from onerater.idempotency.locks import LocksApart
from onerater.web.admission import Admission
from onerater.web.problems import problem_response


def create_app(engine: Engine) -> FastAPI:
    app = _Api(
        title="onerater",
        version=version("onerater"),
        lifespan=_lifespan,
        # FastAPI's own pages load their scripts from other hosts.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers={HTTPException: _as_problem, RequestValidationError: _as_problem},
    )
    metrics = app.state.metrics = Metrics(engine)
    admission = app.state.admission = Admission()
    # Apart, since anyone may post there, and a webhook may wait for Stripe.
    app.state.webhook_admission = Admission()
    app.state.webhook_turns = asyncio.Semaphore(webhooks.AT_ONCE_MAX)
    intake = app.state.intake = Intake(engine, metrics, admission)
    app.state.engine, app.state.key_locks = engine, LocksApart(engine.db)
    app.add_middleware(Gate, engine=engine, intake=intake, metrics=metrics)
    for router in routers():
        app.include_router(router)
    # Pages for browsers are mounted here, after the API. Outside /v1 they guard themselves.
    app.router.routes.extend(console_routes())
    return app


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        if "Problem" not in document["components"]["schemas"]:
            openapi.complete(document)
        return document


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    warm_up()
    yield
    app.state.intake.close()
    app.state.key_locks.close()


async def _as_problem(request: Request, error: Exception) -> Response:
    return problem_response(error)
