"""Turns an operation's result into labelled texts, so that two runs of it can be compared."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from onerater.core.unchanged import Facts, as_text, refuse_differences

# A preview's document number, or the payment reference made from it.
_DRAWN_NUMBER = re.compile(r"(RF\d\d)?PREVIEW-?\d+")
_AMOUNT = re.compile(r"\b(total|amount)$")


def figures_of(result: object, previewed_at: datetime, now: datetime) -> Facts:
    """Returns all of a result but what differs each time: drawn ids, numbers and the present.

    A model that shows usage still arriving defines `firm_figures(previewed_at)`, which returns
    the part of it that confirming must reproduce.
    """
    figures: Facts = {}
    for label, value in _leaves(result, "", previewed_at):
        if isinstance(value, datetime) and previewed_at.replace(microsecond=0) <= value <= now:
            value = "now"
        figures[_unnumbered(label.strip() or "result")] = _unnumbered(as_text(value))
    return figures


def refuse_other_figures(previewed: Facts, present: Facts) -> None:
    """Refuses a result that differs from its preview.

    Where totals or amounts differ it names only those, as the rest follows from them.
    """
    refuse_differences("The result", _amounts(previewed), _amounts(present), since="the preview")
    refuse_differences("The result", previewed, present, since="the preview")


def _amounts(figures: Facts) -> Facts:
    return {label: text for label, text in figures.items() if _AMOUNT.search(label)}


def _leaves(value: Any, label: str, previewed_at: datetime) -> Iterator[tuple[str, object]]:
    while hasattr(value, "firm_figures"):
        value = value.firm_figures(previewed_at)
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "_asdict"):
        value = value._asdict()

    if isinstance(value, Mapping):
        if description := value.get("description"):
            label += f" ({description})"
        for name, part in value.items():
            if not _is_drawn_id(str(name), part):
                yield from _leaves(part, f"{label} {str(name).replace('_', ' ')}", previewed_at)
    elif isinstance(value, list | tuple):
        for position, part in enumerate(value, 1):
            yield from _leaves(part, f"{label.removesuffix('s')} {position}", previewed_at)
    else:
        yield label, value


def _unnumbered(text: str) -> str:
    return _DRAWN_NUMBER.sub("a new number", text)


def _is_drawn_id(name: str, value: object) -> bool:
    is_named_id = name == "id" or name.endswith("_id")
    return isinstance(value, UUID) or (is_named_id and isinstance(value, int))
