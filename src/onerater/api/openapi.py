"""Adds to the generated OpenAPI document what the gate and the frame do for every route."""

from typing import Any

from onerater.api.frame import WRITES
from onerater.api.writes import KEY_LENGTH_MAX
from onerater.web.problems import MEDIA_TYPE, Problem

_PROBLEM = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
_ERRORS = {
    "400": "The body is not JSON.",
    "401": "The key is missing, unknown or revoked.",
    "403": "The key may only send usage.",
    "404": "Something that the request names does not exist.",
    "409": "The state of the books, or of the Idempotency-Key, forbids it.",
    "413": "The request is past a limit.",
    "422": "The request is not valid.",
    "503": "The database or another service did not answer.",
}
_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "With it, a retry gets the first reply and does not run again.",
    "schema": {"type": "string", "minLength": 1, "maxLength": KEY_LENGTH_MAX},
}


def complete(document: dict[str, Any]) -> None:
    components = document["components"]
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    components["schemas"]["Problem"] = Problem.model_json_schema()
    for unused in ("HTTPValidationError", "ValidationError"):
        components["schemas"].pop(unused, None)
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            responses = operation["responses"]
            if "HTTPValidationError" in str(responses.get("422")):
                responses["422"] = {"description": _ERRORS["422"], "content": dict(_PROBLEM)}
            if not path.startswith("/v1"):
                continue
            operation["security"] = [{"key": []}]
            for status, meaning in _ERRORS.items():
                response = responses.setdefault(status, {"description": meaning})
                response["content"] = response.get("content", {}) | _PROBLEM
            if method.upper() in WRITES:
                operation.setdefault("parameters", []).append(_IDEMPOTENCY_KEY)
