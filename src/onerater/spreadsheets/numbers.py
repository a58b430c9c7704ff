"""Numbers in the spellings that spreadsheets and banks use."""

import re
import unicodedata
from decimal import Decimal
from typing import Literal

from iso4217 import Currency

from onerater.errors import InvalidInputError
from onerater.spreadsheets.evidence import AmbiguousError, Column, Evidence

DecimalMark = Literal[".", ","]

_CURRENCY_CODES = "|".join(sorted({currency.code for currency in Currency}))
_CURRENCY = re.compile(rf"[A-Z]{{0,2}}\$|[€£¥₹₩₪₺₽₴₦฿]|{_CURRENCY_CODES}|[Kk]r\.?|Fr\.|zł|Kč|Ft")
_PUNCTUATION = str.maketrans({"−": "-", "–": "-", "’": "'", "．": ".", "，": ",", "－": "-"})
_AROUND_DIGITS = re.compile(r"(\D*?)([.,]?\d(?:[\d.,' ]*\d)?(?:[eE][-+]?\d\d?)?)(\D*)")
_SIGNS = {"#": "", "+#": "", "#+": "", "-#": "-", "#-": "-", "(#)": "-"}
_PLAIN = re.compile(r"-?[0-9]{1,30}(\.(?:[0-9]{1,2}|[0-9]{4,30}))?")
_CHARACTERS_MAX = 80
_DIGITS: dict[DecimalMark, re.Pattern[str]] = {
    # The second way of grouping is the Indian one: 12,34,567.
    ".": re.compile(
        r"([1-9]\d{0,2}(?:[,' ]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}|\d*)(?:\.(\d+))?([eE].+)?"
    ),
    ",": re.compile(r"([1-9]\d{0,2}(?:[.' ]\d{3})+|\d*)(?:,(\d+))?([eE].+)?"),
}


class NumberReader:
    """Reads a column of numbers. Only a value like 1.234 or 1,234 needs the rest of the column."""

    def __init__(
        self, column: Column, decimal_mark: DecimalMark | None = None, point_is_usual: bool = False
    ) -> None:
        self._decimal_mark = decimal_mark
        self._point_is_usual = point_is_usual
        self._evidence = Evidence(column, _mark_shown_by, "Use one decimal mark throughout.")

    def decimal_mark(self) -> DecimalMark | None:
        """Returns the mark that was given, or else the one the column shows."""
        return self._decimal_mark or self._evidence.style()

    def read(self, text: str, line: int) -> Decimal:
        """Reads a finite number, exactly as written."""
        if self._decimal_mark != "," and _PLAIN.fullmatch(text):
            return Decimal(text)
        readings = _readings(text)
        if not readings:
            raise InvalidInputError(
                f"Line {line}: {text[:60]!r} is not a number. Write it like 1234.50."
            )
        if self._decimal_mark is None and len(set(readings.values())) == 1:
            return readings.popitem()[1]
        mark = self.decimal_mark() or ("." if self._point_is_usual and "." in text else None)
        if mark is None:
            raise AmbiguousError(
                f"Line {line}: the number {text!r} is ambiguous, as it could be {readings['.']} or"
                f" {readings[',']}. Set the decimal mark, or write it without thousands separators"
                " and with other than three decimals."
            )
        if mark not in readings:
            raise InvalidInputError(
                f"Line {line}: {text!r} is not a number with the decimal mark {mark!r}."
                " Correct the value or the decimal mark."
            )
        return readings[mark]


def looks_like_number(text: str) -> bool:
    return bool(_readings(text))


def _mark_shown_by(text: str) -> DecimalMark | None:
    readings = _readings(text)
    return next(iter(readings)) if len(readings) == 1 else None


def _readings(text: str) -> dict[DecimalMark, Decimal]:
    """Returns the value under each decimal mark with which the text is well formed."""
    if len(text) > _CHARACTERS_MAX:
        return {}
    if not text.isascii():
        text = "".join(
            " " if unicodedata.category(character) == "Zs" else character
            for character in text.translate(_PUNCTUATION)
        )
    match = _AROUND_DIGITS.fullmatch(_CURRENCY.sub(" ", text, count=1))
    sign = _SIGNS.get(f"{match[1]}#{match[3]}".replace(" ", "")) if match else None
    if match is None or sign is None:
        return {}
    readings = {}
    for mark, pattern in _DIGITS.items():
        if digits := pattern.fullmatch(match[2]):
            whole, fraction, exponent = digits.groups("")
            whole = "".join(filter(str.isdecimal, whole))
            readings[mark] = Decimal(f"{sign}{whole}.{fraction}{exponent}")
    return readings
