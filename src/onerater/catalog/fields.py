"""Kinds of value that all parts of the catalog share."""

import re
from typing import Annotated

from pydantic import (
    AfterValidator,
    Field,
)

from onerater.core.inputs import checked_by
from onerater.rating.money import places


def _currency(text: str) -> str:
    places(text)
    return text.upper()


def _printable(text: str) -> str:
    # Neither PostgreSQL nor an invoice's XML can contain these.
    if re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", text):
        raise ValueError("remove the control characters")
    return text


Label = Annotated[str, Field(min_length=1, max_length=500), AfterValidator(_printable)]
Key = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_printable)]
Days = Annotated[int, Field(strict=True, ge=0, le=3650)]
Currency = Annotated[str, checked_by(_currency)]
