"""Small bank files for tests."""

from onerater.bank.readers import read_statements
from onerater.bank.readers.repeats import appearance_of

ACCOUNT = "DE02120300000000202051"


def entries(data, mapping=None):
    return [entry for statement in read_statements(data, mapping) for entry in statement.entries]


def appearances(data):
    days = [entry.booking_date for entry in entries(data)]
    return {
        appearance_of(entry, statement.format, min(days), max(days)): entry
        for statement in read_statements(data)
        for entry in statement.entries
    }


def camt(*statements, kind="053"):
    wrapper, tag = {
        "052": ("BkToCstmrAcctRpt", "Rpt"),
        "053": ("BkToCstmrStmt", "Stmt"),
        "054": ("BkToCstmrDbtCdtNtfctn", "Ntfctn"),
    }[kind]
    body = "".join(f"<{tag}>{statement}</{tag}>" for statement in statements)
    return (
        f'<Document xmlns="urn:iso:std:iso:20022:tech:xsd:camt.{kind}.001.08">'
        f"<{wrapper}>{body}</{wrapper}></Document>"
    ).encode()


def statement(*bookings, name="1", balances=(), account=ACCOUNT):
    written = "".join(
        f'<Bal><Tp><CdOrPrtry><Cd>{code}</Cd></CdOrPrtry></Tp><Amt Ccy="EUR">{abs(amount)}</Amt>'
        f"<CdtDbtInd>{'DBIT' if amount < 0 else 'CRDT'}</CdtDbtInd></Bal>"
        for code, amount in zip(("OPBD", "CLBD"), balances, strict=False)
    )
    element = f"<Acct><Id><IBAN>{account}</IBAN></Id></Acct>"
    return f"<Id>{name}</Id>{element}{written}{''.join(bookings)}"


def booking(amount, *transactions, direction="CRDT", status="<Cd>BOOK</Cd>", reference="", more=""):
    return (
        f'<Ntry><Amt Ccy="EUR">{amount}</Amt><CdtDbtInd>{direction}</CdtDbtInd><Sts>{status}</Sts>'
        f"<BookgDt><Dt>2026-05-09</Dt></BookgDt><AcctSvcrRef>{reference}</AcctSvcrRef>{more}"
        f"<NtryDtls>{''.join(transactions)}</NtryDtls></Ntry>"
    )


def transaction(payer="Acme", text="INV-1", amount="", currency="EUR", more=""):
    money = f'<Amt Ccy="{currency}">{amount}</Amt>' if amount else ""
    return (
        f"<TxDtls>{money}<RltdPties><Dbtr><Pty><Nm>{payer}</Nm></Pty></Dbtr>"
        f"<Cdtr><Pty><Nm>Payee</Nm></Pty></Cdtr></RltdPties>"
        f"<RmtInf><Ustrd>{text}</Ustrd></RmtInf>{more}</TxDtls>"
    )


def mt940(body, opening="0,", closing="119,", after=""):
    return (
        f":20:STARTUMS\n:25:{ACCOUNT}\n:28C:1/1\n:60F:C260508EUR{opening}\n{body}\n"
        f":62F:C260509EUR{closing}\n{after}-\n"
    ).encode()
