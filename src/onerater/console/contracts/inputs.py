"""A row's fields, filled in from its draft."""

import re
from collections.abc import Mapping
from typing import Any

from onerater.console.fields import Field, Kind
from onerater.console.rows import Row

_DAY = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)


def entry(row: Row, leaf: str, label: str, kind: Kind = "number", **more: Any) -> Field:
    value = row.get(leaf)
    # A browser would drop a time from a date's field, and a line break from any other.
    if value and kind == "date" and not _DAY.fullmatch(value):
        kind = "text"
    if value and "\n" in value:
        kind = "lines"
    more.setdefault("width", 2)
    return Field(row.place + leaf, label, kind, value, **more)


def select(row: Row, leaf: str, label: str, choices: Mapping[str, str], **more: Any) -> Field:
    """What is chosen stays on offer, even if the catalog no longer has it."""
    chosen = row.get(leaf)
    kept = {chosen: chosen} if chosen and chosen not in choices else {}
    return entry(row, leaf, label, "select", choices={**choices, **kept}, **more)


def tick(row: Row, leaf: str, label: str, **more: Any) -> Field:
    more.setdefault("width", 6)
    return entry(row, leaf, label, "checkbox", **more)
