"""For load balancers and monitoring."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel

from onerater.core.db.migrate import pending
from onerater.errors import UnavailableError
from onerater.web.problems import MEDIA_TYPE

router = APIRouter(tags=["operations"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


@router.get("/healthz")
async def health() -> Health:
    """The process is up."""
    return Health()


@router.get("/readyz", responses={503: {"description": "Not ready.", "content": {MEDIA_TYPE: {}}}})
def readiness(request: Request) -> Health:
    """The database answers, and its schema matches this version."""
    try:
        with request.app.state.engine.db.connection() as connection:
            if not pending(connection):
                return Health()
    except UnavailableError:
        pass
    # This route is open, so it names no host or role.
    raise UnavailableError("The database is not ready; onerater doctor says why.")


@router.get("/metrics", include_in_schema=False)
def metrics(request: Request) -> Response:
    text = generate_latest(request.app.state.metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_LATEST)
