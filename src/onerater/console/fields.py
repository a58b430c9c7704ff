"""A form's fields, and what was typed into them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from onerater.console.formats import capitalised
from onerater.core.inputs import PLAIN_NUMBER, Model
from onerater.errors import InvalidInputError

Kind = Literal[
    "text", "lines", "number", "date", "email", "password",
    "select", "radio", "checkbox", "file", "hidden", "heading",
]  # fmt: skip

_WORDING = {
    "missing": "Fill this in.",
    "decimal_parsing": PLAIN_NUMBER,
    "int_parsing": "Write a whole number.",
    "int_type": "Write a whole number.",
    "string_pattern_mismatch": "This is not in the form that is needed.",
    "date_from_datetime_parsing": "Write a date, as in 2026-04-30.",
}
_UNANSWERED = {"checkbox": "Tick this to go on.", "radio": "Choose one.", "select": "Choose one."}


@dataclass(frozen=True)
class Field:
    name: str
    label: str
    kind: Kind = "text"
    value: object = None
    hint: str = ""
    # Labels by value.
    choices: Mapping[str, str] = field(default_factory=dict)
    is_required: bool = False
    # In sixths of the form's width.
    width: Literal[1, 2, 3, 4, 6] = 6


def heading(label: str, hint: str = "") -> Field:
    return Field("", label, "heading", hint=hint)


class FieldError(InvalidInputError):
    """What is wrong, by the name of the field."""

    def __init__(self, faults: Mapping[str, str]) -> None:
        super().__init__(" ".join(faults.values()))
        self.faults = faults

    @classmethod
    def of(cls, error: ValidationError, prefix: str = "") -> "FieldError":
        """Words a model's faults, for the fields that are named as its own are after `prefix`."""
        faults = error.errors()
        return cls({prefix + str(next(iter(f["loc"]), "")): fault_in_words(f) for f in faults})


class Typed(dict[str, str]):
    """The fields that were filled in."""

    def read(self, model: type[Model], prefix: str = "", /, **fixed: object) -> Model:
        """Builds the model from the fields that are named as its own are, after `prefix`."""
        names = (name for name in model.model_fields if prefix + name in self)
        try:
            return model.model_validate({name: self[prefix + name] for name in names} | fixed)
        except ValidationError as error:
            raise FieldError.of(error, prefix) from None

    def has_any(self, prefix: str) -> bool:
        return any(name.startswith(prefix) for name in self)

    def check(self, fields: Sequence[Field]) -> None:
        faults = {}
        for each in fields:
            if each.name not in self:
                if each.is_required and each.kind != "file":
                    faults[each.name] = _UNANSWERED.get(each.kind, _WORDING["missing"])
            elif each.choices and self[each.name] not in each.choices:
                faults[each.name] = "Choose one of those listed."
        if faults:
            raise FieldError(faults)


def fault_in_words(fault: ErrorDetails) -> str:
    """Words one of Pydantic's errors for a form."""
    return _WORDING.get(fault["type"]) or sentence(fault["msg"])


def sentence(message: str) -> str:
    text = message.removeprefix("Value error, ")
    for technical in ("Input should", "String should", "Decimal input should"):
        text = text.replace(technical, "This should")
    return capitalised(text).removesuffix(".") + "."
