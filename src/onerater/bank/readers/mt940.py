"""SWIFT MT940.

The mt-940 library reads each :61: line. The file is divided into fields here, as the library
gives a statement's closing :86: to its last entry and takes a wrapped time of day for a tag.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from decimal import Decimal
from typing import Any

import mt940

from onerater.bank.readers.mt940_text import describe
from onerater.bank.readers.statement import (
    Entry,
    Statement,
    check_count,
    compact,
    joined,
    unless_placeholder,
)
from onerater.bank.readers.text import decode
from onerater.errors import InvalidInputError

_TAG = re.compile(r"(?:.{0,300}\{4:)?\s{0,9}:(\d\d|NS)[A-Z]?:")
_BALANCE = re.compile(r"([CD]) ?\d{6} ?([A-Z]{3})? ?(\d{1,18}(?:[,.]\d{0,9})?)(?![\d,.])", re.I)
_AMOUNT_WITH_POINT = re.compile(r"^([\d ]{6,10}R?[CD][A-Z]?\d+)\.", re.IGNORECASE)
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_TAGS_BETWEEN_BALANCES = {"60", "61", "62", "86", "NS"}

# This variant takes references of any length.
_STATEMENT_LINE = mt940.tags.StatementGLS()
_CONTEXT = mt940.models.Transactions(options=mt940.Options.all())


@dataclass(slots=True)
class _Field:
    tag: str
    line: int
    lines: list[str]


@dataclass
class _Page:
    account: str
    identifier: str
    opening: _Field
    entries: list[Entry] = field(default_factory=list)
    # The latest :61: and the fields that have followed it.
    movement: list[_Field] = field(default_factory=list)

    def end_movement(self) -> None:
        if self.movement:
            first, *notes = self.movement
            self.entries.append(_entry(first, notes, _balance(self.opening)[0]))
            self.movement = []


def read_mt940(data: bytes) -> Iterator[Statement]:
    heading = {"20": "", "25": "", "28": ""}
    page, pages, movements = None, 0, 0
    for each in _fields(decode(data)):
        if each.tag in heading:
            heading[each.tag] = next(filter(str.strip, each.lines), "")
        elif each.tag == "60" and page is None:
            page = _Page(heading["25"], joined(heading["20"], heading["28"]), each)
        elif page is None:
            if each.tag in ("61", "62"):
                raise InvalidInputError(
                    f"Line {each.line}: no opening balance (:60F:) comes before it."
                    " Download the whole MT940 statement; an MT942 interim report is not read."
                )
        elif each.tag == "60":
            break
        elif each.tag == "61":
            page.end_movement()
            page.movement.append(each)
            movements += 1
            check_count(movements)
        elif each.tag == "62":
            page.end_movement()
            yield _statement(page, each)
            page, pages = None, pages + 1
        elif page.movement:
            page.movement.append(each)
    if page is not None or not pages:
        raise InvalidInputError(
            f"The statement at line {page.opening.line if page else 1} has no closing balance"
            " (:62F:), so it may be cut short. Download it again."
        )


def _fields(text: str) -> Iterator[_Field]:
    current = _Field("", 0, [])
    between_balances = False
    for number, line in enumerate(_lines(text), 1):
        match = _TAG.match(line) if not between_balances or line.lstrip()[:1] == ":" else None
        if match and (not between_balances or match[1] in _TAGS_BETWEEN_BALANCES):
            yield current
            current = _Field(match[1], number, [line[match.end() :]])
            between_balances = match[1] == "60" or (between_balances and match[1] != "62")
        elif line.strip():
            current.lines.append(line)
    yield current


def _lines(text: str) -> Iterator[str]:
    # Older German software ends lines with @@.
    line_end = "@@" if "@@:60" in text else r"\r{0,2}\n|\r"
    text, start = _CONTROL_CHARACTERS.sub("", text), 0
    for end in re.finditer(line_end, text):
        yield text[start : end.start()]
        start = end.end()
    yield text[start:]


def _statement(page: _Page, closing_field: _Field) -> Statement:
    currency, opening = _balance(page.opening)
    closing_currency, closing = _balance(closing_field)
    currency = currency or closing_currency
    # Some banks write the currency after the account number.
    account = compact(page.account).removesuffix(currency).strip("/")
    if not account or not currency:
        raise _damaged(page.opening, "a balance with a currency, below an account (:25:)")
    return Statement(
        format="mt940",
        account=account,
        currency=currency,
        opening=opening,
        closing=closing,
        entries=tuple(e if e.currency else replace(e, currency=currency) for e in page.entries),
        identifier=page.identifier,
    )


def _balance(balance: _Field) -> tuple[str, Decimal]:
    match = _BALANCE.match(balance.lines[0].strip())
    if match is None:
        raise _damaged(balance, "a balance")
    amount = Decimal(match[3].replace(",", "."))
    return (match[2] or "").upper(), -amount if match[1].upper() == "D" else amount


def _entry(movement: _Field, notes: list[_Field], currency: str) -> Entry:
    parsed = _parse(movement)
    day = parsed.get("entry_date") or parsed["date"]
    description = describe([note.lines for note in notes], parsed["extra_details"] or "")
    own_reference = unless_placeholder(parsed["customer_reference"] or "")
    if own_reference.rstrip("+") in ("EREF", "KREF", "MARF", "PREF"):
        own_reference = ""  # It only points to a code word in :86:.
    return Entry(
        booking_date=date(day.year, day.month, day.day),
        amount=parsed["amount"].amount,
        currency=currency,
        counterparty=joined(description.counterparty),
        counterparty_iban=description.iban,
        text=joined(description.remittance, description.notes, own_reference),
        remittance=joined(description.remittance),
        references=description.references,
        end_to_end_id=unless_placeholder(description.end_to_end_id),
        bank_reference=unless_placeholder(parsed["bank_reference"] or ""),
        identifiers=(("mt940", own_reference),) if own_reference else (),
        is_reversal=parsed["status"].upper().startswith("R"),
        is_return=description.is_return or parsed["id"] == "NRTI",
    )


def _parse(movement: _Field) -> dict[str, Any]:
    first = _AMOUNT_WITH_POINT.sub(r"\1,", movement.lines[0].strip())
    match = _STATEMENT_LINE.re.match(f"{first}\n{joined(*movement.lines[1:])}".strip())
    # Without a type code after it, the amount may have been matched only in part.
    if match is None or (match["id"] is None and match["customer_reference"]):
        raise _damaged(movement, "an entry")
    try:
        parts = mt940.processors.date_fixup_pre_processor(
            _CONTEXT, _STATEMENT_LINE, match.groupdict()
        )
        return _STATEMENT_LINE(_CONTEXT, parts)
    except (ValueError, ArithmeticError) as error:
        raise _damaged(movement, "an entry") from error


def _damaged(damaged: _Field, expected: str) -> InvalidInputError:
    return InvalidInputError(
        f"Line {damaged.line}: {damaged.lines[0][:60]!r} is not {expected}."
        " Download the statement again."
    )
