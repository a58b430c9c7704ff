"""What a route file needs. Every route under /v1 is made with `new_router`, and so gets a body
limit, exact JSON numbers, decoded ids, problem documents, one transaction and Idempotency-Key.
"""

import inspect
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, replace
from functools import wraps
from typing import IO, Annotated, Any, BinaryIO, TypeVar, cast
from urllib.parse import unquote

import msgspec
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from onerater.api.writes import Write, as_reply
from onerater.core.engine import Engine
from onerater.core.paging import PAGE_SIZE_MAX
from onerater.core.transactions import Kind
from onerater.errors import ChangedError, InvalidInputError
from onerater.idempotency.store.idempotency_keys import Reply
from onerater.previews.confirming import VALID_MINUTES, Operation, Result, perform
from onerater.web.admission import ReceivedRequest
from onerater.web.bodies import BODY_BYTES_MAX, check_storable, decode_json
from onerater.web.problems import ProblemError, problem_response

WRITES = frozenset(("POST", "PUT", "PATCH", "DELETE"))

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])
_Handler = Callable[[Request], Coroutine[Any, Any, Response]]


def new_router(topic: str) -> APIRouter:
    """Makes a router whose paths are under /v1, and so behind a key."""
    return APIRouter(prefix="/v1", tags=[topic], route_class=_Route)


def accepts(body_bytes_max: int) -> Callable[[Endpoint], Endpoint]:
    """Sets the limit on a route's body. Put it below the route's decorator."""
    return _marking("body_bytes_max", body_bytes_max)


def commits(kind: Kind) -> Callable[[Endpoint], Endpoint]:
    """Marks a write that is not Kind.ATOMIC. Put it below the route's decorator."""
    return _marking("kind", kind)


def kind_of(endpoint: Callable[..., Any]) -> Kind:
    return getattr(endpoint, "kind", Kind.ATOMIC)


def _marking(name: str, value: object) -> Callable[[Endpoint], Endpoint]:
    def mark(endpoint: Endpoint) -> Endpoint:
        vars(endpoint)[name] = value
        return endpoint

    return mark


def file_body(media_type: str = "application/octet-stream") -> dict[str, Any]:
    """Builds the `openapi_extra` of a route that takes an `Upload`."""
    content = {media_type: {"schema": {"type": "string", "format": "binary"}}}
    return {"requestBody": {"required": True, "content": content}}


def rewound(file: IO[bytes]) -> BinaryIO:
    """Returns the file at its start, since confirming reads an `Upload` twice."""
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


async def _write(request: Request) -> Write:
    write: Write = request.state.write
    return write


_Writing = Annotated[Write, Depends(_write)]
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
    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        if WRITES.intersection(options["methods"]):
            endpoint = self._as_one_operation(endpoint)
        super().__init__(path, endpoint, **options)

    def get_route_handler(self) -> _Handler:
        run = super().get_route_handler()
        body_bytes_max = getattr(self.endpoint, "body_bytes_max", BODY_BYTES_MAX)
        known = set(_query_names(self.dependant))
        body = self.body_field and self.body_field.field_info
        is_json = getattr(body, "media_type", None) == "application/json"

        async def handle(received: Request) -> Response:
            scope, state = received.scope, received.app.state
            async with state.admission.body(body_bytes_max, scope, received.receive) as file:
                request = _SpooledRequest(received, file, is_json=is_json)
                _check_address(request, known)
                write = request.state.write = Write(request, file)
                try:
                    return await run(request)
                except Exception as error:
                    response = _as_problem(error, request)
                is_keyed = request.method in WRITES and "idempotency-key" in request.headers
                if write.has_begun or not is_keyed:
                    return response
                # A request that could not be read uses its key, as any refusal does.
                return await run_in_threadpool(
                    write.run, state.engine, kind_of(self.endpoint), lambda _: as_reply(response)
                )

        return handle

    def _as_one_operation(self, endpoint: Callable[..., Any]) -> Callable[..., Response]:
        """Wraps an endpoint so that its reply is made, and stored, before its work commits."""

        @wraps(endpoint)
        def operation(*, _write: Write, _engine: Engine, **arguments: object) -> Response:
            def work(engine: Engine) -> Reply:
                try:
                    result = endpoint(**{n: _on(engine, each) for n, each in arguments.items()})
                    return as_reply(_with_confirmation(self._serialise(result), _write.request))
                except Exception as error:
                    return as_reply(_as_problem(error, _write.request))

            is_preview = any(isinstance(a, _Performer) and a.preview for a in arguments.values())
            return _write.run(_engine, Kind.REPEATABLE if is_preview else kind_of(endpoint), work)

        signature = inspect.signature(endpoint)
        more = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation)
            for name, annotation in {"_write": _Writing, "_engine": Acting}.items()
        ]
        parameters = [*signature.parameters.values(), *more]
        vars(operation)["__signature__"] = signature.replace(parameters=parameters)
        return operation

    def _serialise(self, result: object) -> Response:
        if isinstance(result, Response):
            return result
        if self.response_field is None:
            return Response(status_code=self.status_code or 200)
        value, faults = self.response_field.validate(result)
        assert not faults, "the result does not fit the route's model"
        body = self.response_field.serialize_json(value)
        return Response(body, self.status_code or 200, media_type="application/json")


def _on(engine: Engine, argument: object) -> object:
    """Returns an endpoint's argument with the operation's engine in place of the server's."""
    if isinstance(argument, _Performer):
        return replace(argument, engine=engine)
    return engine if isinstance(argument, Engine) else argument


def _as_problem(error: Exception, request: Request) -> Response:
    if isinstance(error, ChangedError) and hasattr(request.state, "expected"):
        return problem_response(ProblemError(412, "changed", str(error)))
    return problem_response(error)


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
