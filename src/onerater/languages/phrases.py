"""Phrases, which have a key in `texts/`, and putting them into a language."""

import tomllib
from datetime import date
from decimal import Decimal
from functools import cache
from importlib.resources import files
from typing import Literal

import msgspec

from onerater.languages.names import Language


class Phrase(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """Something to say, in no language yet. Lines store it, so keys and placeholders must last."""

    key: str
    # By placeholder. A string is a name or a user's text, and is never translated.
    words: "dict[str, str | Phrase]" = {}
    figures: dict[str, Decimal] = {}
    days: dict[str, date] = {}

    def within(self, key: str, **figures: Decimal) -> "Phrase":
        """Returns the phrase of `key`, with this one as its `{line}`."""
        return Phrase(key, {"line": self}, figures)


class Wording:
    """One language's phrases, figures and dates. Get it from `wording_in`."""

    def __init__(self, language: Language) -> None:
        self.language = language
        file = files("onerater.languages") / "texts" / f"{language}.toml"
        self.texts: dict[str, str] = {
            f"{table}.{name}": text
            for table, texts in tomllib.loads(file.read_text("utf-8")).items()
            for name, text in texts.items()
        }

    def say(self, key: str, /, **values: object) -> str:
        return self.texts[key].format_map(values)

    def text_of(self, phrase: str | Phrase) -> str:
        if isinstance(phrase, str):
            return phrase
        values = {name: self.text_of(each) for name, each in phrase.words.items()}
        for name, figure in phrase.figures.items():
            values[name] = self.figure_in_text(figure)
        for name, day in phrase.days.items():
            values[name] = self.day(day)
        return self.texts[phrase.key].format_map(values)

    def figure(self, english: str) -> str:
        """Rewrites a figure such as `1,234.50` with this language's marks. No digit changes."""
        return english.translate(_marks(self.language))

    def figure_in_text(self, number: Decimal) -> str:
        # English also serves readers of other languages, to many of whom 1,234 is not whole.
        return f"{number:f}" if self.language == "en" else self.figure(f"{number:,f}")

    def day(self, day: date, length: Literal["short", "long"] = "short") -> str:
        from babel.dates import format_date  # Slow to import, and most commands never need it.

        return format_date(day, self.texts[f"dates.{length}"], locale=self.language)

    def country(self, code: str) -> str:
        from babel import Locale

        return str(Locale(self.language).territories.get(code, code))


@cache
def wording_in(language: Language) -> Wording:
    return Wording(language)


@cache
def _marks(language: Language) -> dict[int, str]:
    from babel.numbers import get_decimal_symbol, get_group_symbol

    return {ord("."): get_decimal_symbol(language), ord(","): get_group_symbol(language)}


_decoder = msgspec.json.Decoder(Phrase)


def to_stored(wording: str | Phrase) -> str | None:
    """Returns the `wording` column of a line or a charge, which is null for plain text."""
    return None if isinstance(wording, str) else msgspec.json.encode(wording).decode()


def from_stored(wording: str | None, description: str) -> str | Phrase:
    return description if wording is None else _decoder.decode(wording)
