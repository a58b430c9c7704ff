"""Every error as an RFC 9457 problem document."""

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus

import psycopg
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from onerater import errors
from onerater.core.db.failures import diagnosis
from onerater.idempotency.once import InProgressError, KeyReusedError, OutcomeUnknownError

MEDIA_TYPE = "application/problem+json"

_FAULTS_SHOWN_MAX = 20
_DETAIL_LENGTH_MAX = 4_000
# A subclass comes before its base.
_EXPECTED = (
    (InProgressError, 409, "in_progress"),
    (OutcomeUnknownError, 409, "outcome_unknown"),
    (KeyReusedError, 422, "idempotency_key_reused"),
    (errors.TooLargeError, 413, "too_large"),
    (errors.InvalidInputError, 422, "invalid_input"),
    (errors.NotFoundError, 404, "not_found"),
    (errors.UnavailableError, 503, "unavailable"),
    (errors.ChangedError, 409, "changed"),
    (errors.OneraterError, 409, "refused"),
)

_log = logging.getLogger(__name__)


class Problem(BaseModel):
    type: str
    title: str
    status: int
    detail: str = Field(description="The cause and, where there is one, the remedy.")
    code: str = Field(description="A stable name for programs, such as not_found.")


class ProblemError(Exception):
    """A refusal that belongs to HTTP rather than to billing."""

    def __init__(
        self, status: int, code: str, detail: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(detail)
        self.status, self.code, self.headers = status, code, dict(headers or {})


def problem_response(error: Exception) -> Response:
    known = as_problem(error)
    problem = Problem.model_construct(
        type="about:blank",
        title=HTTPStatus(known.status).phrase,
        status=known.status,
        detail=str(known)[:_DETAIL_LENGTH_MAX],
        code=known.code,
    )
    headers = known.headers | retry_advice(known.status, known.code)
    # json.dumps escapes what UTF-8 cannot carry, and a detail may quote any input.
    return Response(json.dumps(dict(problem)), known.status, headers, MEDIA_TYPE)


def retry_advice(status: int, code: str = "") -> dict[str, str]:
    return {"Retry-After": "1"} if status == 503 or code == "in_progress" else {}


def as_problem(error: Exception) -> ProblemError:
    for kind, status, code in _EXPECTED:
        if isinstance(error, kind):
            return ProblemError(status, code, str(error))
    if diagnosed := diagnosis(error):
        _log.error("%s", diagnosed)
        return ProblemError(503, "unavailable", diagnosed)
    match error:
        case ProblemError():
            return error
        # FastAPI wraps whatever is raised while it reads a body.
        case HTTPException(__cause__=ProblemError() | errors.OneraterError() as cause):
            return as_problem(cause)
        case HTTPException():
            code = HTTPStatus(error.status_code).name.lower()
            return ProblemError(error.status_code, code, str(error.detail), error.headers)
        case RequestValidationError():
            return ProblemError(422, "invalid_input", _describe(error))
        case ClientDisconnect():
            return ProblemError(400, "bad_request", "The body ended early.")
        case psycopg.OperationalError() | psycopg.InterfaceError():
            _log.warning("The database failed: %s", str(error).partition("\n")[0])
            return ProblemError(503, "unavailable", "The database did not answer; try again.")
    _log.error("A request failed", exc_info=error)
    return ProblemError(500, "internal_error", "This is a bug; the server's log has the cause.")


def _describe(error: RequestValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, fault['loc'][1:] or fault['loc']))}: "
        + fault["msg"].removeprefix("Value error, ")
        for fault in error.errors()[:_FAULTS_SHOWN_MAX]
    )
