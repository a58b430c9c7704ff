"""ISO 20022 camt.052, .053 and .054, in any version."""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from decimal import Decimal

from lxml import etree

from onerater.bank.readers.statement import (
    ENTRY_NUMBER,
    Entry,
    Statement,
    check_count,
    compact,
    joined,
    unless_placeholder,
)
from onerater.errors import InvalidInputError, TooLargeError

_FORMATS = {"Rpt": "camt.052", "Stmt": "camt.053", "Ntfctn": "camt.054"}
_AMOUNT = re.compile(r"[-+]?([0-9]{1,18}(\.[0-9]{0,9})?|\.[0-9]{1,9})")
_DETAIL_AMOUNTS = ("Amt", "AmtDtls/TxAmt/Amt", "AmtDtls/CntrValAmt/Amt", "AmtDtls/InstdAmt/Amt")
_RETURN_CODES = {"RRTN", "UPDD"}
_TRANSACTION_IDS = ("AcctSvcrRef", "TxId", "UETR", "InstrId", "ClrSysRef", "PmtInfId", "MsgId")
_CHUNK_BYTES = 1 << 16
# XML takes some fifteen times its size while it is in memory.
_ENTRY_BYTES_MAX = 10_000_000


class _Fields:
    """An element's values by path, without namespaces. One walk is faster than many searches."""

    def __init__(self, element: etree._Element) -> None:
        self.line = element.sourceline
        self.transactions: list[_Fields] = []
        self._values: dict[str, list[str]] = {}
        self._collect(element, "")

    def first(self, *paths: str) -> str:
        for path in paths:
            if path in self._values:
                return self._values[path][0]
        return ""

    def all(self, *paths: str) -> list[str]:
        return [value for path in paths for value in self._values.get(path, ())]

    def has(self, prefix: str) -> bool:
        return any(path.startswith(prefix) for path in self._values)

    def _collect(self, element: etree._Element, prefix: str) -> None:
        for child in element:
            name = child.tag.rpartition("}")[2]
            if name == "TxDtls":
                self.transactions.append(_Fields(child))
            elif len(child):
                # Later versions wrap a party in Pty.
                self._collect(child, prefix if name == "Pty" else f"{prefix}{name}/")
            elif text := (child.text or "").strip():
                self._values.setdefault(prefix + name, []).append(text)
                if name == "Amt":
                    self._values[f"{prefix}Amt/@Ccy"] = [compact(child.get("Ccy", ""))]


def read_camt(data: bytes) -> list[Statement]:
    statements: list[Statement] = []
    entries: list[Entry] = []
    account, not_booked, payments = None, 0, 0
    for element in _finished_elements(data.lstrip()):
        parent = element.getparent()
        if _format(element):
            statements.append(_statement(element, entries, not_booked))
            entries, account, not_booked = [], None, 0
        elif parent is not None and (file_format := _format(parent)):
            account, fields = account or _account_and_currency(parent), _Fields(element)
            status = fields.first("Sts", "Sts/Cd", "Sts/Prtry").upper()
            if status in ("BOOK", "BOOKED") or (not status and file_format == "camt.053"):
                entries.append(_entry(fields, file_format, *account))
                payments += len(entries[-1].payments)
                check_count(payments)
            else:
                not_booked += 1
    if not statements:
        raise InvalidInputError(
            "The XML contains no statement. Download it as camt.052, camt.053 or camt.054."
        )
    return statements


def _finished_elements(data: bytes) -> Iterator[etree._Element]:
    """Yields each entry and then its statement, and empties each afterwards."""
    parser = etree.XMLPullParser(
        tag=[f"{{*}}{name}" for name in ("Ntry", *_FORMATS)],
        resolve_entities=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    emptied_at = 0
    try:
        for start in range(0, len(data), _CHUNK_BYTES):
            if start - emptied_at > _ENTRY_BYTES_MAX:
                raise TooLargeError(
                    f"No entry ends within {_ENTRY_BYTES_MAX // 1_000_000} MB of the XML, which is"
                    " the limit for one batch. Download a statement with smaller batches."
                )
            parser.feed(data[start : start + _CHUNK_BYTES])
            # An unknown entity stops the parser without raising, and the next chunk would start it.
            for fault in parser.feed_error_log.filter_from_fatals():
                raise _malformed(f"{fault.message}, line {fault.line}, column {fault.column}")
            for _, element in parser.read_events():
                assert isinstance(element, etree._Element)
                _refuse_doctype(element)
                yield element
                element.clear(keep_tail=True)  # type: ignore[call-arg]
                emptied_at = start
        _refuse_doctype(parser.close())
    except etree.XMLSyntaxError as error:
        raise _malformed(error.msg) from error


def _malformed(why: str) -> InvalidInputError:
    return InvalidInputError(f"The XML is damaged: {why}. Download the statement again.")


def _refuse_doctype(element: etree._Element) -> None:
    if element.getroottree().docinfo.internalDTD is not None:
        raise InvalidInputError("The XML has a DOCTYPE, which no camt statement has.")


def _format(element: etree._Element) -> str:
    """Names the statement's format, or returns "" if it is no statement."""
    return _FORMATS.get(element.tag.rpartition("}")[2], "")


def _account_and_currency(statement: etree._Element) -> tuple[str, str]:
    element = next(map(_Fields, statement.iterfind("{*}Acct")), None)
    account = _account(element, "") if element else ""
    if element is None or not account:
        raise _damaged(statement.sourceline, "the statement names no account")
    balances = map(_Fields, statement.iterfind("{*}Bal"))
    return account, compact(element.first("Ccy")).replace("XXX", "") or next(
        (balance.first("Amt/@Ccy") for balance in balances), ""
    )


def _statement(element: etree._Element, entries: list[Entry], not_booked: int) -> Statement:
    account, currency = _account_and_currency(element)
    balances = [_Fields(balance) for balance in element.iterfind("{*}Bal")]
    return Statement(
        format=_format(element),
        account=account,
        currency=currency or None,
        opening=next(_balances(balances, currency, "OPBD", "PRCD"), None),
        closing=next(_balances(balances[::-1], currency, "CLBD"), None),
        entries=tuple(entries),
        identifier=joined(element.findtext("{*}Id") or ""),
        not_booked=not_booked,
    )


def _balances(balances: list[_Fields], currency: str, *codes: str) -> Iterator[Decimal]:
    for code in codes:
        for balance in balances:
            kind = balance.first("Tp/CdOrPrtry/Cd", "Tp/Cd", "Tp/CdOrPrtry/Prtry")
            if kind == code and balance.first("Amt/@Ccy") in (currency, ""):
                yield _signed(balance, "Amt")


def _entry(fields: _Fields, file_format: str, account: str, account_currency: str) -> Entry:
    currency = fields.first("Amt/@Ccy") or account_currency
    if not currency:
        raise _damaged(fields.line, "the entry has no currency")
    entry = Entry(
        booking_date=_booking_date(fields),
        amount=_signed(fields, "Amt"),
        currency=currency,
        text=joined(fields.first("AddtlNtryInf")),
        bank_reference=unless_placeholder(fields.first("AcctSvcrRef")),
        identifiers=_identifiers(fields, file_format),
        is_reversal=fields.first("RvslInd").lower() in ("true", "1"),
        is_return=_is_return(fields),
    )
    transactions = fields.transactions
    if len(transactions) <= 1:
        return _described(entry, transactions[0], account) if transactions else entry
    blank = replace(entry, text="")
    if amounts := _amounts_that_add_up(fields, entry):
        details = tuple(
            _described(replace(blank, amount=amount), transaction, account)
            for amount, transaction in zip(amounts, transactions, strict=True)
        )
        return replace(entry, details=details)
    return _merged(entry, [_described(blank, each, account) for each in transactions])


def _identifiers(fields: _Fields, file_format: str) -> tuple[tuple[str, str], ...]:
    # Each kind of message numbers its entries in its own way.
    found = {f"{ENTRY_NUMBER} {file_format}": [fields.first("NtryRef")]}
    for name in _TRANSACTION_IDS:
        found[name] = sorted(each.first(f"Refs/{name}") for each in fields.transactions)
    given = {name: joined(*map(unless_placeholder, ids)) for name, ids in found.items()}
    return tuple((name, ids) for name, ids in given.items() if ids)


def _amounts_that_add_up(fields: _Fields, entry: Entry) -> list[Decimal]:
    amounts = []
    for transaction in fields.transactions:
        for path in _DETAIL_AMOUNTS:
            if transaction.first(f"{path}/@Ccy") == entry.currency:
                amounts.append(_signed(transaction, path, fields.first("CdtDbtInd")))
                break
        else:
            return []
    return amounts if sum(amounts) == entry.amount else []


def _merged(entry: Entry, parts: list[Entry]) -> Entry:
    """Gives a batch that cannot be split all that its parts say."""
    payers = {(part.counterparty, part.counterparty_iban) for part in parts}
    name, iban = payers.pop() if len(payers) == 1 else ("", "")
    return replace(
        entry,
        counterparty=name,
        counterparty_iban=iban,
        text=joined(*(part.text for part in parts), entry.text),
        remittance=joined(*(part.remittance for part in parts)),
        references=tuple(dict.fromkeys(each for part in parts for each in part.references)),
        is_return=all(part.is_return for part in parts),
    )


def _described(entry: Entry, transaction: _Fields, account: str) -> Entry:
    is_return = entry.is_return or _is_return(transaction)
    undoes = entry.is_reversal or is_return
    name, iban = _counterparty(transaction, account, entry.amount >= 0, undoes)
    remittance = joined(*transaction.all("RmtInf/Ustrd", "RmtInf/Strd/AddtlRmtInf"))
    notes = (remittance, *transaction.all("AddtlTxInf", "RtrInf/AddtlInf"), entry.text)
    references = transaction.all(
        "RmtInf/Strd/CdtrRefInf/Ref", "RmtInf/Strd/CdtrRefInf/CdtrRef", "RmtInf/Strd/RfrdDocInf/Nb"
    )
    return replace(
        entry,
        counterparty=name,
        counterparty_iban=iban,
        text=joined(*dict.fromkeys(notes)),
        remittance=remittance,
        references=tuple(dict.fromkeys(filter(unless_placeholder, references))),
        end_to_end_id=unless_placeholder(transaction.first("Refs/EndToEndId")),
        bank_reference=entry.bank_reference
        or unless_placeholder(transaction.first("Refs/AcctSvcrRef")),
        is_return=is_return,
    )


def _counterparty(fields: _Fields, account: str, money_in: bool, undoes: bool) -> tuple[str, str]:
    # A reversal or return keeps the roles of the payment it undoes, though not at every bank.
    roles = ("Dbtr", "Cdtr") if money_in != undoes else ("Cdtr", "Dbtr")
    for role in roles if undoes else roles[:1]:
        if undoes and _account(fields, f"RltdPties/{role}Acct/") == account:
            continue
        name = unless_placeholder(fields.first(f"RltdPties/{role}/Nm")) or fields.first(
            f"RltdPties/Ultmt{role}/Nm", f"RltdPties/{role}/Agt/FinInstnId/Nm"
        )
        iban = fields.first(f"RltdPties/{role}Acct/Id/IBAN")
        if name or iban:
            return joined(name), compact(iban)
    return "", ""


def _account(fields: _Fields, prefix: str) -> str:
    paths = ("Id/IBAN", "Id/Othr/Id", "Id/BBAN", "Id/PrtryAcct/Id", "Prxy/Id")
    return compact(fields.first(*(prefix + path for path in paths)))


def _is_return(fields: _Fields) -> bool:
    return fields.has("RtrInf/") or fields.first("BkTxCd/Domn/Fmly/SubFmlyCd") in _RETURN_CODES


def _booking_date(fields: _Fields) -> date:
    text = fields.first("BookgDt/Dt", "BookgDt/DtTm", "ValDt/Dt", "ValDt/DtTm")
    try:
        return date.fromisoformat(text[:10])
    except ValueError as error:
        raise _damaged(fields.line, f"{text[:40]!r} is not a booking date") from error


def _signed(fields: _Fields, path: str, usual_direction: str = "") -> Decimal:
    text, direction = fields.first(path), fields.first("CdtDbtInd") or usual_direction
    if direction not in ("CRDT", "DBIT"):
        raise _damaged(fields.line, f"the direction {direction[:40]!r} is neither CRDT nor DBIT")
    # Some banks sign a debit as well as marking it. A negative credit could mean either.
    if not _AMOUNT.fullmatch(text) or (text.startswith("-") and direction == "CRDT"):
        raise _damaged(fields.line, f"{text[:40]!r} is not an amount")
    return -abs(Decimal(text)) if direction == "DBIT" else Decimal(text)


def _damaged(line: object, problem: str) -> InvalidInputError:
    return InvalidInputError(f"Line {line}: {problem}. Download the statement again.")
