"""The company's bank statements, as camt.053."""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from lxml import etree
from lxml.builder import ElementMaker  # type: ignore[import-not-found]
from stdnum import iban

from onerater.sandbox.demo.company import ACCOUNTS, Account

_NAMESPACE = "urn:iso:std:iso:20022:tech:xsd:camt.053.001.08"
_X = ElementMaker(namespace=_NAMESPACE, nsmap={None: _NAMESPACE})


class Transfer(NamedTuple):
    payer: Account
    amount: Decimal
    text: str


def write_statement(
    account: str, day: date, opening: Decimal, transfers: Sequence[Transfer]
) -> bytes:
    closing = opening + sum(transfer.amount for transfer in transfers)
    statement = _X.Stmt(
        _X.Id(day.isoformat()),
        _X.Acct(_X.Id(_X.IBAN(account))),
        _balance("OPBD", day, opening),
        _balance("CLBD", day, closing),
        *(_entry(day, transfer) for transfer in transfers),
    )
    header = _X.GrpHdr(_X.MsgId(day.isoformat()), _X.CreDtTm(f"{day}T00:00:00"))
    document = _X.Document(_X.BkToCstmrStmt(header, statement))
    return etree.tostring(document, xml_declaration=True, encoding="UTF-8", pretty_print=True)


def _balance(code: str, day: date, amount: Decimal) -> object:
    kind = _X.Tp(_X.CdOrPrtry(_X.Cd(code)))
    return _X.Bal(kind, _X.Amt(str(amount), Ccy="EUR"), _X.CdtDbtInd("CRDT"), _X.Dt(_day(day)))


def _entry(day: date, transfer: Transfer) -> object:
    # No bank has this code.
    number = f"99999999{ACCOUNTS.index(transfer.payer):010}"
    parties = _X.RltdPties(
        _X.Dbtr(_X.Pty(_X.Nm(transfer.payer.name))),
        _X.DbtrAcct(_X.Id(_X.IBAN(f"DE{iban.calc_check_digits(f'DE00{number}')}{number}"))),
    )
    return _X.Ntry(
        _X.Amt(str(transfer.amount), Ccy="EUR"),
        _X.CdtDbtInd("CRDT"),
        _X.Sts(_X.Cd("BOOK")),
        _X.BookgDt(_day(day)),
        _X.AcctSvcrRef(f"{day:%Y%m%d}-{transfer.payer.id}"),
        _X.BkTxCd(),
        _X.NtryDtls(_X.TxDtls(parties, _X.RmtInf(_X.Ustrd(transfer.text)))),
    )


def _day(day: date) -> object:
    return _X.Dt(day.isoformat())
