"""A meter's rates in a form: one to a line, each with a price for a unit."""

from urllib.parse import unquote

from onerater.console.fields import Field, FieldError, Typed
from onerater.errors import InvalidInputError
from onerater.usage.properties import read_pairs

_EXAMPLE = "country=DE, route=premium: 0.12"


def rates_field(name: str) -> Field:
    hint = f"One to a line, as in {_EXAMPLE}. They replace all of the plan's rates."
    return Field(name, "Rates", "lines", hint=hint)


def read_where(text: str) -> dict[str, str]:
    """Reads a rate's properties. As in its key, a comma in one is `%2C`."""
    return {unquote(name): unquote(value) for name, value in read_pairs(text.split(",")).items()}


def read_rates(typed: Typed, name: str) -> list[dict[str, object]] | None:
    """Returns the rates as a price's keys have them, or None if the field is empty."""
    rates: list[dict[str, object]] = []
    for line in filter(str.strip, typed.get(name, "").split("\n")):
        pairs, _, price = line.rpartition(":")
        try:
            where = read_where(pairs)
        except InvalidInputError:
            raise FieldError({name: f"Write {line.strip()!r:.60} as in {_EXAMPLE}."}) from None
        rates.append({"where": where, "model": "unit", "price": price.strip()})
    return rates or None
