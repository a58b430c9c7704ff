"""A contract is refused by a key of its file. Here that becomes a field, and the form's words."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from onerater.console.fields import FieldError, fault_in_words, sentence
from onerater.errors import (
    ChangedError,
    InvalidInputError,
    NotFoundError,
    OneraterError,
    RefusedError,
)

_OPENING = "The contract is not valid:\n  "
_IN_PRICE = re.compile(r": The price is not valid:\n  \w+(\S*)(?: = [^:]*)?(: .*)(?:\n.*)*")
# In a fault's key, a price's model stands between the price and its own keys.
_MODEL = re.compile(r"(rates\[\d+\])\.(?:unit|package|graduated|volume)\b")
_CONSENTS = {"--correct": "correct", "--rest-of-term": "rest_of_term"}
_WORDS = {
    r'add --correct \("correct"\)': "tick this",
    r", with --rest-of-term bill or --rest-of-term waive": ", by choosing here",
    r'waive it with --rest-of-term waive \("rest_of_term"\)': "waive it here",
    r"(?:[Aa]dd |with )?--rest-of-term (\w+)": r'choose "\1 the rest"',
    r' \("rest_of_term"\)': "",
    r"(?:add |end it with )clear = \[.*?\]": "tick it under Carried over",
    r"add committed_until,": "fill in Committed until,",
    r"a later committed_until": "commit to a later day",
    r"^fees up to billed_through": "fees up to the first day not billed elsewhere",
    r"at billed_through": "from that day",
    r'use counts = "usage"': "count only usage",
    r'on = "(\w+)"': r"on \1",
    r"an amount on all": "an amount on fees and usage",
    r"as the file holds": "as the contract holds",
    r"with subscriptions change": "with Change, on the subscription's page",
    r"Leave the key out": "Leave it out",
    r"correct the name,": "choose another,",
    r"^is missing; (?:add it$)?": "fill this in; ",
    r"^name at least one of .*": "fill in what changes: a price, free units, tiers or rates",
    r'a free tier has price = "0"': "a free tier has the price 0",
    r"a tier that has no up_to": "a tier that has no upper end",
    r"(an|each) up_to": r"\1 upper end",
    r"The price is of the model (\w+), which has no (\w+): name the model that is meant": (
        r"It is a \1 price, which has no \2. Choose how it is priced"
    ),
    r"^must ": "this must ",
    r"; $": "",
}


class Blame:
    """Which field, or group of fields, gave each key."""

    def __init__(self) -> None:
        self._names: dict[str, tuple[str, str]] = {}

    def note(self, key: str, name: str, opening: str = "") -> None:
        self._names.setdefault(key, (name, opening))

    def invalid(self, error: ValidationError) -> dict[str, str]:
        faults: dict[str, str] = {}
        for fault in error.errors():
            parts = (f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in fault["loc"])
            key = self._nearest(_MODEL.sub(r"\1", "".join(parts).removeprefix(".")))
            name, opening = self._names.get(key, ("", ""))
            fault["msg"] = in_forms_words(fault["msg"].removeprefix("Value error, "))
            faults.setdefault(name, opening + fault_in_words(fault))
        return faults

    @contextmanager
    def placing_refusals(self) -> Iterator[None]:
        """Puts what the block refuses beside its field, if it names a key or needs a consent."""
        try:
            yield
        except (ChangedError, FieldError):
            raise
        except (InvalidInputError, NotFoundError, RefusedError) as error:
            raise self._placed(error) from None

    def _placed(self, error: OneraterError) -> OneraterError:
        text = _IN_PRICE.sub(r"\1\2", str(error).removeprefix(_OPENING))
        key = self._nearest(text)
        name, opening = self._names.get(key, ("", ""))
        if key:
            text = text.removeprefix(key).partition(": ")[2]
        name = next((field for flag, field in _CONSENTS.items() if flag in text), name)
        return FieldError({name: opening + sentence(in_forms_words(text))}) if name else error

    def _nearest(self, text: str) -> str:
        """Returns the longest key that the text begins with."""
        keys = (k for k in self._names if text.startswith(k) and text[len(k) :][:1] in ".[:")
        return max(keys, key=len, default="")


def in_forms_words(text: str) -> str:
    for pattern, words in _WORDS.items():
        text = re.sub(pattern, words, text)
    return text
