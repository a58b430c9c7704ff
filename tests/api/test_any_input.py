"""Schemathesis, briefly, on every route. Paths name things that exist, to get past the 404s."""

import hypothesis
import pytest
import schemathesis
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

_EXISTING = {"id": "acme", "number": "INV-000001", "event_id": "e0001"}
_CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


@pytest.mark.slow
def test_generated_requests_get_documented_replies_and_no_5xx(api, books):
    books.catalog()
    books.subscribe("acme")
    books.use(1, "2026-04-01")
    books.sweep()
    schema = schemathesis.openapi.from_dict(api.get("/openapi.json").json())
    for operation in (result.ok() for result in schema.get_all_operations()):

        @hypothesis.settings(max_examples=3, suppress_health_check=list(hypothesis.HealthCheck))
        @hypothesis.given(operation.as_strategy())
        def ask(case):
            for name in (case.path_parameters or {}).keys() & _EXISTING:
                case.path_parameters[name] = _EXISTING[name]
            sent = case.as_transport_kwargs(base_url=str(api.base_url))
            content = sent.get("data") or None
            reply = api.request(
                case.method,
                sent["url"],
                params=sent["params"],
                json=sent.get("json"),
                content=content,
            )
            case.validate_response(reply, checks=_CHECKS)

        ask()
