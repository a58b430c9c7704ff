"""Contracts, each under the id of its subscription."""

from typing import Annotated

from fastapi import Query, Response

from onerater.api.frame import (
    Acting,
    After,
    Limit,
    Performing,
    Upload,
    accepts,
    file_body,
    new_router,
)
from onerater.catalog.reader import CATALOG_BYTES_MAX
from onerater.changes.contracts import applying
from onerater.changes.contracts.amending import Consent
from onerater.changes.contracts.applying import ContractOutcome
from onerater.changes.contracts.rest_of_term import RestOfTerm
from onerater.core.paging import Page
from onerater.subscriptions import contract_views
from onerater.subscriptions.contract import Contract
from onerater.subscriptions.contract_file import read_contract, write_contract
from onerater.subscriptions.contract_views import ContractView

router = new_router("contracts")
_TOML = "application/toml"

_Correct = Annotated[bool, Query(description=Consent.model_fields["correct"].description)]


@router.post("/contracts")
def apply_contract(
    run: Performing, contract: Contract, correct: _Correct = False, rest_of_term: RestOfTerm = None
) -> ContractOutcome:
    """Creates the subscription or amends it, and is safe to repeat. The keys are the file's."""
    consent = Consent(correct=correct, rest_of_term=rest_of_term)
    return run(lambda engine: applying.apply_contract(engine, contract, consent))


@router.post("/contracts/file", openapi_extra=file_body())
@accepts(CATALOG_BYTES_MAX)
def apply_contract_file(
    run: Performing, file: Upload, correct: _Correct = False, rest_of_term: RestOfTerm = None
) -> ContractOutcome:
    """The same, with the TOML file as the body."""
    return apply_contract(run, read_contract(file.read()), correct, rest_of_term)


@router.get("/contracts")
def list_contracts(
    engine: Acting, customer: str | None = None, after: After = None, limit: Limit = 100
) -> Page[ContractView]:
    return contract_views.list_contracts(engine, customer=customer, after=after, limit=limit)


@router.get("/contracts/{id}")
def get_contract(engine: Acting, id: str) -> ContractView:
    return contract_views.get_contract(engine, id)


@router.get(
    "/contracts/{id}/file", response_class=Response, responses={200: {"content": {_TOML: {}}}}
)
def get_contract_file(engine: Acting, id: str) -> Response:
    return Response(write_contract(contract_views.get_contract(engine, id).file), media_type=_TOML)
