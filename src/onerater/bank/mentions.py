"""Whether a payer's text names an invoice. Nothing here touches the database."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from enum import IntEnum

from onerater.ledger.open_items import OpenItem

_TEXT_LENGTH_MAX = 20_000
_DIGITS_MAX = 30
_PIECES_MAX = 12
_GAP_LENGTH_MAX = 10
# A number without letters must be this long, or follow a word for "invoice", to mean anything.
_BARE_DIGITS_MIN = 8
_LABELLED_DIGITS_MIN = 4
_CHARACTERS_MIN = 5
# Fewer letters than this, stuck to a number, may be part of it; more are a neighbouring word.
_WORD_LENGTH_MIN = 3

_DIGITS = re.compile("[0-9]+")
_CHARACTER = re.compile("[A-Z0-9]")
_NOT_CHARACTERS = re.compile("[^A-Z0-9]+")
_RF_HEAD = re.compile(r"R\W*F\W*[0-9]\W*[0-9]")
_ENDS_IN_RF_HEAD = re.compile("RF[0-9]{2}$")
_LABEL = re.compile(
    r"(INVOICES?|\bINV|RECHNUNG(EN|S)?|\bRE?C?H?N?G|\bRE|FA[CK]TU[A-Z]{1,4}|FATTURA|LASKU)"
    r"\W*(NO|NR|NUMBER|NUMMER|N)?\W*$"
)
_DATE_LIKE = re.compile(r"20\d\d(0\d|1[0-2])[0-3]\d|[0-3]\d[0-3]\d20\d\d")
_CONTINUES_AFTER = re.compile(r"[0-9]|[-./_][0-9]")
_CONTINUES_BEFORE = re.compile(r"([0-9]|[A-Z0-9][-./_])$")
_STUCK_AFTER = re.compile(f"[A-Z]{{1,{_WORD_LENGTH_MIN - 1}}}(?![A-Z])")
_STUCK_BEFORE = re.compile(f"(?<![A-Z])[A-Z]{{1,{_WORD_LENGTH_MIN - 1}}}$")
_CONTEXT_LENGTH = 24
# What follows the first number in "INV-000041, 42 and 43".
_LISTED_AFTER = re.compile(r"(\s*([,;+&/]|AND|UND|ET|EN)\s*[0-9]+|\s+[0-9]{4,})*")


class Strength(IntEnum):
    # Only the digits appear, or a number too short to tell from any other.
    FAINT = 1
    # The whole number appears, but perhaps as part of something else.
    DOUBTFUL = 2
    CERTAIN = 3


@dataclass(slots=True)
class Candidate(OpenItem):
    issuer: str
    reference: str | None
    total: Decimal
    replaced_by: str | None = None
    digit_key: str = field(default="", compare=False)
    """The digits by which it was looked up, if it was."""


@dataclass(frozen=True, slots=True)
class Mention:
    invoice: Candidate
    strength: Strength
    start: int = 0
    end: int = 0


class PayerText:
    def __init__(self, text: str) -> None:
        self._text = unicodedata.normalize("NFKC", text[:_TEXT_LENGTH_MAX]).upper()
        self._bare = _NOT_CHARACTERS.sub("", self._text)
        self._positions: list[int] = []
        self.runs = {run.lstrip("0") for run in _DIGITS.findall(self._text)}

    def digit_keys(self) -> set[str]:
        """Returns the significant digits of every number that the text could contain."""
        spellings = {self._text, _RF_HEAD.sub(" ", self._text)}
        return {key for text in spellings for key in _joined_digits(text)} - {""}

    def mentions(self, invoices: Iterable[Candidate]) -> list[Mention]:
        """Finds the invoices that the text names, in the order in which the payer wrote them."""
        found = [mention for invoice in invoices if (mention := self._mention(invoice))]
        whole = [mention for mention in found if mention.strength > Strength.FAINT]
        weighed = [self._among_others(mention, whole) for mention in whole]
        weighed.sort(key=lambda mention: mention.start)
        faint = [mention for mention in found if mention.strength == Strength.FAINT]
        return weighed + [self._perhaps_listed(mention, whole) for mention in faint]

    def has_checked_reference(self, invoice: Candidate) -> bool:
        """Says whether the text has the RF reference, whose check digits rule out a slip."""
        reference = _NOT_CHARACTERS.sub("", invoice.reference or "")
        return reference.startswith("RF") and reference in self._bare

    def has_digits_near(self, number: str) -> bool:
        """Says whether the text has the number with one digit wrong, or two neighbours swapped."""
        digits = "".join(_DIGITS.findall(number))
        for run in _DIGITS.findall(self._text) if len(digits) >= _LABELLED_DIGITS_MIN else ():
            if len(run) == len(digits):
                wrong = [at for at, digit in enumerate(run) if digit != digits[at]]
                is_swap = (
                    len(wrong) == 2 and wrong[1] == wrong[0] + 1 and sorted(run) == sorted(digits)
                )
                if len(wrong) == 1 or is_swap:
                    return True
        return False

    def _mention(self, invoice: Candidate) -> Mention | None:
        best = None
        for name in (invoice.reference or "", invoice.number):
            key = _NOT_CHARACTERS.sub("", name.upper())
            start = self._bare.find(key) if key else -1
            while start >= 0:
                strength = self._strength(key, start)
                if best is None or strength > best.strength:
                    best = Mention(invoice, strength, start, start + len(key))
                start = self._bare.find(key, start + 1)
        if best is None and _significant_digits(invoice.number) in self.runs:
            return Mention(invoice, Strength.FAINT)
        return best

    def _strength(self, key: str, start: int) -> Strength:
        before, written, after = self._around(start, start + len(key))
        if key.isdigit() and (len(key) < _BARE_DIGITS_MIN or _DATE_LIKE.fullmatch(key)):
            if len(key) < _LABELLED_DIGITS_MIN or not _LABEL.search(before):
                return Strength.FAINT
        elif len(key) < _CHARACTERS_MIN and sum(map(str.isalpha, key)) < _WORD_LENGTH_MIN:
            return Strength.FAINT
        if _CONTINUES_AFTER.match(after) and not (key.startswith("RF") and not after[0].isdigit()):
            return Strength.DOUBTFUL
        if _RF_HEAD.match(key):
            return Strength.CERTAIN
        # Check digits that do not fit say that the number after them was mistyped.
        if _ENDS_IN_RF_HEAD.search(self._bare[max(start - 4, 0) : start]):
            return Strength.DOUBTFUL
        if _STUCK_AFTER.match(after):
            return Strength.DOUBTFUL
        if not _LABEL.search(before) or key[0].isalpha():
            if _STUCK_BEFORE.search(before) or (
                key[0].isdigit() and _CONTINUES_BEFORE.search(before)
            ):
                return Strength.DOUBTFUL
            if before[-1:].isalpha() and not key[:_WORD_LENGTH_MIN].isalpha():
                return Strength.DOUBTFUL
        # Groups of digits, as in an IBAN or a telephone number.
        is_among_digits = before.rstrip()[-1:].isdigit() or after.lstrip()[:1].isdigit()
        if key.isdigit() and " " in written and is_among_digits:
            return Strength.DOUBTFUL
        return Strength.CERTAIN

    def _among_others(self, mention: Mention, others: list[Mention]) -> Mention:
        """Weakens a mention that overlaps another: the same characters cannot name two invoices."""
        for other in others:
            if other is mention or other.end <= mention.start or mention.end <= other.start:
                continue
            if self._outweighs(other, mention):
                return replace(mention, strength=Strength.FAINT)
            if not self._outweighs(mention, other):
                mention = replace(mention, strength=Strength.DOUBTFUL)
        return mention

    def _perhaps_listed(self, faint: Mention, whole: list[Mention]) -> Mention:
        """Strengthens bare digits that follow a whole number, as in a list of invoices."""
        invoice = faint.invoice
        for first in whole if invoice.unpaid else ():
            listed = _LISTED_AFTER.match(self._text, self._positions[first.end - 1] + 1)
            if listed and first.invoice.customer == invoice.customer:
                numbers = map(_significant_digits, _DIGITS.findall(listed[0]))
                if _significant_digits(invoice.number) in numbers:
                    return replace(faint, strength=Strength.DOUBTFUL)
        return faint

    def _outweighs(self, long: Mention, short: Mention) -> bool:
        if long.start <= short.start and short.end <= long.end:
            is_longer = long.end - long.start > short.end - short.start
            # "INV-100 1 May" contains INV-100 as much as INV-1001.
            may_end_early = short.end < long.end and short.strength == Strength.CERTAIN
            return is_longer and not may_end_early
        return False

    def _around(self, start: int, end: int) -> tuple[str, str, str]:
        """Returns the text before, of and after a stretch of the letters and digits."""
        if not self._positions:
            self._positions = [found.start() for found in _CHARACTER.finditer(self._text)]
        first, last = self._positions[start], self._positions[end - 1] + 1
        text = self._text
        before = text[max(first - _CONTEXT_LENGTH, 0) : first]
        return before, text[first:last], text[last : last + _CONTEXT_LENGTH]


def _significant_digits(number: str) -> str:
    return "".join(_DIGITS.findall(number)).lstrip("0")


def _joined_digits(text: str) -> Iterator[str]:
    runs = list(_DIGITS.finditer(text))
    for at, first in enumerate(runs):
        digits, end = "", first.start()
        for run in runs[at : at + _PIECES_MAX]:
            digits += run[0]
            if run.start() - end > _GAP_LENGTH_MAX or len(digits) > _DIGITS_MAX:
                break
            end = run.end()
            yield digits.lstrip("0")
