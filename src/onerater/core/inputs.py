"""Field types and error wording shared by everything a user may type."""

from collections.abc import Callable, Mapping
from typing import Annotated, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, StringConstraints, ValidationError

from onerater.errors import InvalidInputError

ID_LENGTH_MAX = 200

_NO_CONTROL_CHARACTERS = r"^[^\x00-\x1f\x7f]*$"
Id = Annotated[
    str, StringConstraints(min_length=1, max_length=ID_LENGTH_MAX, pattern=_NO_CONTROL_CHARACTERS)
]
Text = Annotated[str, StringConstraints(min_length=1, max_length=500, pattern=r"^[^\x00]*$")]


class Input(BaseModel):
    """A request. Unknown fields are refused, so that a misspelt one is never ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)


Model = TypeVar("Model", bound=BaseModel)


PLAIN_NUMBER = "Write a plain number with a point for decimals, as in 1234.50."


def parse_input(model: type[Model], fields: Mapping[str, object]) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, fault['loc']))}: {_in_words(fault['type'], fault['msg'])}"
            for fault in error.errors()
        )
        raise InvalidInputError("; ".join(fault.removeprefix(": ") for fault in faults)) from None


def _in_words(fault: str, message: str) -> str:
    return PLAIN_NUMBER if fault == "decimal_parsing" else message.removeprefix("Value error, ")


def checked_by(check: Callable[[str], object]) -> BeforeValidator:
    """Lets Pydantic put the field's name in front of the check's own message."""

    def validate(value: object) -> object:
        try:
            return check(value.strip()) if isinstance(value, str) else value
        except InvalidInputError as error:
            raise ValueError(str(error)) from None

    return BeforeValidator(validate)
