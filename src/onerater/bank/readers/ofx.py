"""OFX: version 1 in SGML, version 2 in XML, and Quicken's QFX, which adds only tags of its own.

SGML leaves the tags of values unclosed, and banks mix the two forms, so both are read as one
stream of tags. Only the end tags of aggregates matter, which every version requires.
"""

import html
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date

from onerater.bank.readers.csv.words import CURRENCIES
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
from onerater.spreadsheets import NumberReader

_STATEMENTS = {"STMTRS", "CCSTMTRS"}
# Aggregates whose values have the same names as others'.
_GROUPS = {"BANKACCTFROM", "CCACCTFROM", "BANKACCTTO", "CCACCTTO", "CURRENCY", "ORIGCURRENCY"}
_KEPT = {
    *("CURDEF", "BANKACCTFROM/ACCTID", "CCACCTFROM/ACCTID", "CURRENCY/CURSYM", "CORRECTFITID"),
    *("TRNTYPE", "DTPOSTED", "TRNAMT", "FITID", "NAME", "EXTDNAME", "MEMO", "REFNUM", "CHECKNUM"),
}
_TAG = re.compile(r"<!--.{0,2000}?-->|<!\[CDATA\[.{0,2000}?\]\]>|<(/?[\w.]{1,40}) ?/?>", re.DOTALL)
_MARKUP = re.compile(r"<!--.{0,2000}?-->|<!\[CDATA\[(.{0,2000}?)\]\]>|&#?\w{1,8};", re.DOTALL)
_AMOUNT_MAX = 10**15


@dataclass(slots=True)
class _Aggregate:
    line: int
    values: dict[str, str] = field(default_factory=dict)

    def __getitem__(self, name: str) -> str:
        return self.values.get(name, "")


def read_ofx(data: bytes) -> Iterator[Statement]:
    heading = transaction = None
    transactions: list[_Aggregate] = []
    group, pending, count, statements = "", 0, 0, 0
    for line, tag, value in _tags(decode(data)):
        if tag in _STATEMENTS and heading is None:
            heading, transactions, pending = _Aggregate(line), [], 0
        elif heading is None:
            continue
        elif tag in _STATEMENTS:
            break
        elif tag in ("STMTTRN", "STMTTRNP"):
            transaction, group = _Aggregate(line), ""
            transactions += [transaction] if tag == "STMTTRN" else []
            pending += tag == "STMTTRNP"
            check_count(count := count + 1)
        elif tag in ("/STMTTRN", "/STMTTRNP", "/BANKTRANLIST"):
            transaction = None
        elif tag.removeprefix("/") in _GROUPS:
            group = "" if tag.startswith("/") else f"{tag}/"
        elif tag.removeprefix("/") in _STATEMENTS:
            yield _statement(heading, transactions, pending)
            heading, statements = None, statements + 1
        elif value and group + tag in _KEPT:
            _keep(transaction or heading, group + tag, value, line)
    if heading:
        raise InvalidInputError(
            f"The statement at line {heading.line} has no end, so it may be cut short."
            " Download it again."
        )
    if not statements:
        raise InvalidInputError("The OFX file contains no statement of a bank account or a card.")


def _tags(text: str) -> Iterator[tuple[int, str, str]]:
    """Yields each tag with its line and the text that follows it."""
    line, tag, start = 1, "", 0
    for match in _TAG.finditer(text):
        if match[1]:
            between = text[start : match.start()]
            yield line, tag, _MARKUP.sub(_unescaped, between).strip()
            line, tag, start = line + between.count("\n"), match[1].upper(), match.end()
    yield line, tag, ""


def _unescaped(match: re.Match[str]) -> str:
    return html.unescape(match[0]) if match[0].startswith("&") else match[1] or ""


def _keep(aggregate: _Aggregate, name: str, value: str, line: int) -> None:
    if name == "TRNAMT" and (aggregate[name] or aggregate["CURDEF"]):
        raise InvalidInputError(
            f"Line {line}: the amount has no <STMTTRN> of its own. Download the statement again."
        )
    aggregate.values.setdefault(name, value)


def _statement(heading: _Aggregate, transactions: list[_Aggregate], pending: int) -> Statement:
    account = compact(heading["BANKACCTFROM/ACCTID"] or heading["CCACCTFROM/ACCTID"])
    if not account:
        raise _damaged(heading, "ACCTID", "an account number")
    booked = [each for each in transactions if each["TRNTYPE"].upper() != "HOLD"]
    numbers = NumberReader(
        lambda: ((each.line, each["TRNAMT"]) for each in booked), point_is_usual=True
    )
    entries = tuple(_entry(each, heading, numbers) for each in booked)
    if all(entry.amount >= 0 for entry in entries):
        for each, entry in zip(booked, entries, strict=True):
            if entry.amount and each["TRNTYPE"].upper() == "DEBIT":
                raise InvalidInputError(
                    f"Line {each.line}: a debit is positive, and no amount has a minus, so money"
                    " out cannot be told from money in. Download the statement as camt or CSV."
                )
    # The file's only balance is that of the download's day, which may be long after its entries.
    return Statement(
        format="ofx",
        account=account,
        currency=compact(heading["CURDEF"]) or None,
        opening=None,
        closing=None,
        entries=entries,
        not_booked=pending + len(transactions) - len(booked),
    )


def _entry(transaction: _Aggregate, heading: _Aggregate, numbers: NumberReader) -> Entry:
    if transaction["CORRECTFITID"]:
        raise InvalidInputError(
            f"Line {transaction.line}: the entry corrects an earlier one (CORRECTFITID). Take that"
            " one's import back, and download the whole period afresh."
        )
    currency = compact(transaction["CURRENCY/CURSYM"] or heading["CURDEF"])
    if currency not in CURRENCIES:
        raise _damaged(heading, "CURDEF", "a currency code like EUR")
    amount = numbers.read(transaction["TRNAMT"], transaction.line)
    if abs(amount) >= _AMOUNT_MAX:
        raise _damaged(transaction, "TRNAMT", "an amount")
    name, reference = transaction["EXTDNAME"] or transaction["NAME"], transaction["FITID"]
    numbered = (transaction[tag] for tag in ("REFNUM", "CHECKNUM") if transaction[tag].strip("0"))
    return Entry(
        booking_date=_day(transaction),
        amount=amount,
        currency=currency,
        counterparty=joined(name),
        # Many banks begin the payer's words in the name, and go on in the memo.
        text=joined(name, transaction["MEMO"]),
        bank_reference=unless_placeholder(reference),
        identifiers=(("ofx", number),) if (number := next(numbered, "")) else (),
    )


def _day(transaction: _Aggregate) -> date:
    """Reads the day as the bank wrote it, whatever time and zone follow."""
    if found := re.match(r"(\d{4})-?(\d\d)-?(\d\d)", transaction["DTPOSTED"]):
        with suppress(ValueError):
            return date(*map(int, found.groups()))
    raise _damaged(transaction, "DTPOSTED", "a date like 20260131")


def _damaged(aggregate: _Aggregate, tag: str, expected: str) -> InvalidInputError:
    return InvalidInputError(
        f"Line {aggregate.line}: its {tag} {aggregate[tag][:60]!r} is not {expected}."
        " Download the statement again."
    )
