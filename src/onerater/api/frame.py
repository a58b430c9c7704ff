"""What a route file needs. Every route under /v1 is made with `new_router`, and so gets a body
limit, exact JSON numbers, decoded ids, problem documents and Idempotency-Key.
"""

import hashlib
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass
from typing import IO, Annotated, Any, BinaryIO, TypeVar, cast
from urllib.parse import unquote

import msgspec
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute
from pydantic import BaseModel

from onerater.core.engine import Engine
from onerater.core.paging import PAGE_SIZE_MAX
from onerater.errors import ChangedError, InvalidInputError
from onerater.previews.confirming import VALID_MINUTES, Operation, Result, perform
from onerater.web.admission import ReceivedRequest
from onerater.web.bodies import BODY_BYTES_MAX, check_storable, decode_json
from onerater.web.idempotency import Attempt
from onerater.web.problems import ProblemError, problem_response

WRITES = frozenset(("POST", "PUT", "PATCH", "DELETE"))

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])
_Handler = Callable[[Request], Coroutine[Any, Any, Response]]


def new_router(topic: str) -> APIRouter:
    """Its paths are under /v1, and so behind a key."""
    return APIRouter(prefix="/v1", tags=[topic], route_class=_Route)


@dataclass(frozen=True)
class _Rules:
    body_bytes_max: int = BODY_BYTES_MAX
    is_repeatable: bool = False


def accepts(body_bytes_max: int, *, is_repeatable: bool = False) -> Callable[[Endpoint], Endpoint]:
    """Put it below the route's decorator. A repeatable route ignores repeats by itself, so a
    retry may run it again after a crash.
    """

    def mark(endpoint: Endpoint) -> Endpoint:
        vars(endpoint)["rules"] = _Rules(body_bytes_max, is_repeatable)
        return endpoint

    return mark


def file_body(media_type: str = "application/octet-stream") -> dict[str, Any]:
    """The `openapi_extra` of a route that takes an `Upload`."""
    content = {media_type: {"schema": {"type": "string", "format": "binary"}}}
    return {"requestBody": {"required": True, "content": content}}


def rewound(file: IO[bytes]) -> BinaryIO:
    """Confirming reads an `Upload` twice."""
    file.seek(0)
    return cast(BinaryIO, file)


async def _acting_engine(request: Request) -> Engine:
    engine: Engine = request.app.state.engine
    engine = engine.acting_as(f"key:{request.scope['caller'].name}")
    expected = getattr(request.state, "expected", None)
    return engine.having_seen(expected) if expected else engine


async def _upload(request: Request) -> IO[bytes]:
    assert isinstance(request, _SpooledRequest)
    request.file.seek(0)
    return request.file


Acting = Annotated[Engine, Depends(_acting_engine)]
# The request's whole body, as a file.
Upload = Annotated[IO[bytes], Depends(_upload)]
Preview = Annotated[bool, Query(description="Show what would happen, and change nothing.")]
Confirm = Annotated[
    str | None,
    Query(
        description=f"The `confirmation` in the reply to a preview of the last {VALID_MINUTES} "
        "minutes. The same request then gives the same amounts, or is refused with `changed`."
    ),
]
After = Annotated[str | None, Query(description="The `next` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=PAGE_SIZE_MAX)]


@dataclass(frozen=True)
class _Performer:
    request: Request
    engine: Acting
    preview: Preview = False
    confirm: Confirm = None

    def __call__(self, operation: Operation[Result]) -> Result:
        result, self.request.state.confirmation = perform(
            self.engine, operation, is_preview=self.preview, confirmation=self.confirm
        )
        return result


# Gives a route `?preview=` and `?confirm=`: `return run(lambda engine: operation(engine, ...))`.
Performing = Annotated[_Performer, Depends()]


class _SpooledRequest(ReceivedRequest):
    def __init__(self, request: Request, file: IO[bytes], *, is_json: bool) -> None:
        scope = request.scope
        scope["path_params"] = {
            name: unquote(value, errors="surrogateescape") if isinstance(value, str) else value
            for name, value in request.path_params.items()
        }
        # curl calls everything a form unless told otherwise.
        if is_json:
            scope["headers"] = [(b"content-type", b"application/json"), *scope["headers"]]
        super().__init__(request, file)

    async def json(self) -> Any:
        document = decode_json(await self.body())
        check_storable(document)
        return document


class _Route(APIRoute):
    def get_route_handler(self) -> _Handler:
        run = super().get_route_handler()
        rules: _Rules = getattr(self.endpoint, "rules", _Rules())
        known = set(_query_names(self.dependant))
        body = self.body_field and self.body_field.field_info
        is_json = getattr(body, "media_type", None) == "application/json"

        async def answer(request: Request) -> Response:
            try:
                return _with_confirmation(await run(request), request)
            except Exception as error:
                if isinstance(error, ChangedError) and hasattr(request.state, "expected"):
                    return problem_response(ProblemError(412, "changed", str(error)))
                return problem_response(error)

        async def handle(received: Request) -> Response:
            scope = received.scope
            admission = received.app.state.admission
            async with admission.body(rules.body_bytes_max, scope, received.receive) as file:
                request = _SpooledRequest(received, file, is_json=is_json)
                _check_address(request, known)
                key = request.headers.get("idempotency-key")
                if key is None or request.method not in WRITES:
                    return await answer(request)
                digest = hashlib.sha256(
                    repr((request.method, scope["path"], scope["query_string"])).encode()
                )
                async for chunk in request.stream():
                    digest.update(chunk)
                attempt = Attempt(scope["caller"].scope, key, digest.digest(), rules.is_repeatable)
                replies = request.app.state.replies
                response: Response = await replies.once(attempt, lambda: answer(request))
                return response

        return handle


def _with_confirmation(response: Response, request: Request) -> Response:
    """Adds to a preview's reply what confirming it takes."""
    if not (confirmation := getattr(request.state, "confirmation", None)):
        return response
    fields = msgspec.json.decode(response.body, type=dict[str, msgspec.Raw])
    body = msgspec.json.encode({**fields, "confirmation": confirmation})
    return Response(body, media_type="application/json")


def _check_address(request: Request, known: set[str]) -> None:
    check_storable(
        [request.path_params, [value for _, value in request.query_params.multi_items()]]
    )
    # A misspelt ?preview=true must not make the change for real.
    if unknown := sorted(request.query_params.keys() - known):
        raise InvalidInputError(
            f"Unknown query parameter {unknown[0]!r:.60}; "
            f"this route takes {', '.join(sorted(known)) or 'none'}."
        )


def _query_names(dependant: Dependant) -> Iterator[str]:
    for field in dependant.query_params:
        model = field.field_info.annotation
        if isinstance(model, type) and issubclass(model, BaseModel):
            yield from (info.alias or name for name, info in model.model_fields.items())
        else:
            yield field.alias
    for dependency in dependant.dependencies:
        yield from _query_names(dependency)
