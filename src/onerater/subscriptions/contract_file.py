"""Reads a contract's file."""

from pydantic import ValidationError

from onerater.catalog.reader import read_toml
from onerater.rating.fields import invalid_input
from onerater.subscriptions.contract import Contract


def read_contract(data: bytes) -> Contract:
    return parse_contract(read_toml(data, "contract"))


def parse_contract(document: object) -> Contract:
    try:
        return Contract.model_validate(document)
    except ValidationError as error:
        raise invalid_input("The contract", error) from None
