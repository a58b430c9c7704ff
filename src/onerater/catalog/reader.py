"""Reads a catalog file."""

import re
import tomllib
from decimal import Decimal, InvalidOperation
from pathlib import Path

from pydantic import ValidationError

from onerater.catalog.logo import DIGEST, read_logo
from onerater.catalog.model import Catalog
from onerater.errors import InvalidInputError, TooLargeError
from onerater.rating.fields import invalid_input

CATALOG_BYTES_MAX = 1_000_000
# The TOML parser's memory grows with the square of a dotted key's depth.
_DOTS_PER_LINE_MAX = 500


def read_catalog(data: bytes, folder: Path | None = None) -> Catalog:
    """Reads it with its logo, which can be a file only if the catalog's `folder` is given."""
    tables, logo = read_toml(data, "catalog"), None
    if isinstance(seller := tables.get("seller"), dict):
        source = seller.get("logo")
        if isinstance(source, str) and not re.match(DIGEST, source):
            logo = read_logo(source, folder)
            seller["logo"] = logo.digest
    try:
        return Catalog.model_validate(tables).with_logo(logo)
    except ValidationError as error:
        raise invalid_input("The catalog", error) from None


def read_toml(data: bytes, noun: str) -> dict[str, object]:
    """Parses a file within limits. `noun` names it in a refusal."""
    if len(data) > CATALOG_BYTES_MAX:
        raise TooLargeError(f"The {noun} is larger than the limit of {CATALOG_BYTES_MAX:,} bytes.")
    if any(line.count(b".") > _DOTS_PER_LINE_MAX for line in data.split(b"\n")):
        raise TooLargeError(f"A line of the {noun} has over {_DOTS_PER_LINE_MAX} dots: split it.")
    try:
        return tomllib.loads(data.decode("utf-8-sig"), parse_float=Decimal)
    except UnicodeDecodeError:
        raise InvalidInputError(f"The {noun} is not UTF-8 text: save it as UTF-8.") from None
    except (RecursionError, InvalidOperation):
        raise InvalidInputError(f"The {noun} nests too deeply or has an absurd number.") from None
    except ValueError as error:
        raise InvalidInputError(f"The {noun} is not valid TOML: {error}") from None
