import re

import pytest

from onerater.bank.importing import import_statement
from onerater.bank.readers import read_statements
from onerater.errors import InvalidInputError, TooLargeError
from tests.bank.readers.files import entries as read
from tests.receivables.desk import ONE, credit, entries, invoice, state

SGML_HEADER = "OFXHEADER:100\r\nDATA:OFXSGML\r\nVERSION:102\r\nCHARSET:1252\r\n\r\n"
XML_HEADER = '<?xml version="1.0"?>\n<?OFX OFXHEADER="200" VERSION="220"?>\n'


def posted(amount="119.00", id="A1", day="20260509", name="Acme", memo=ONE, more="", type="CREDIT"):
    return (
        f"<STMTTRN>\n<TRNTYPE>{type}\n<DTPOSTED>{day}\n<TRNAMT>{amount}\n<FITID>{id}\n"
        f"<NAME>{name}\n<MEMO>{memo}\n{more}</STMTTRN>\n"
    )


def statement(*transactions, account="12345", currency="EUR"):
    return (
        f"<STMTRS>\n<CURDEF>{currency}\n<BANKACCTFROM>\n<ACCTID>{account}\n</BANKACCTFROM>\n"
        f"<BANKTRANLIST>\n{''.join(transactions)}</BANKTRANLIST>\n"
        "<LEDGERBAL>\n<BALAMT>5.00\n</LEDGERBAL>\n</STMTRS>\n"
    )


def sgml(*statements):
    return f"{SGML_HEADER}<OFX>\n<INTU.BID>3000\n{''.join(statements)}</OFX>".encode("cp1252")


def xml(*statements):
    closed = re.sub(r"<(\w+)>(.+)\n", r"<\1>\2</\1>", "".join(statements))
    return f"{XML_HEADER}<OFX>{closed}</OFX>".encode()


@pytest.mark.parametrize("written", [sgml, xml])
def test_both_versions_read_alike(written):
    payee = "<BANKACCTTO>\n<ACCTID>999\n</BANKACCTTO>\n"
    paid = posted(day="20260509233000.000[-5:EST]", name="Müller &amp; Söhne", more=payee)
    fee = posted("-1,50", "A2", name="AT&T", memo="<![CDATA[a <b> c]]>", type="FEE")
    held = posted("-9", "A3", type="HOLD")
    [found] = read_statements(written(statement(paid, fee, held)))
    assert (found.format, found.account, found.not_booked) == ("ofx", "12345", 1)
    assert [(str(e.booking_date), str(e.amount), e.currency, e.text) for e in found.entries] == [
        ("2026-05-09", "119.00", "EUR", f"Müller & Söhne {ONE}"),
        ("2026-05-09", "-1.50", "EUR", "AT&T a <b> c"),
    ]


def test_each_account_is_a_statement_and_an_amount_may_have_its_own_currency():
    own = "<CURRENCY>\n<CURRATE>1.1\n<CURSYM>GBP\n</CURRENCY>\n"
    converted = own.replace("CURRENCY", "ORIGCURRENCY")
    card = statement(posted(more=own), posted(id="A2", more=converted), account="4", currency="USD")
    card = card.replace("STMTRS", "CCSTMTRS").replace("BANKACCTFROM", "CCACCTFROM")
    found = read_statements(sgml(statement(posted()), card))
    assert [(s.account, [e.currency for e in s.entries]) for s in found] == [
        ("12345", ["EUR"]),
        ("4", ["GBP", "USD"]),
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (sgml(statement(posted()))[:-30], "cut short"),
        (sgml(), "no statement"),
        (sgml(statement(posted(), account="")), "ACCTID"),
        (sgml(statement(posted(), currency="")), "CURDEF"),
        (sgml(statement(posted(day="20261345"))), "Line 14: its DTPOSTED '20261345'"),
        (sgml(statement(posted("1,200"))), "ambiguous"),
        (sgml(statement(posted(""))), "not a number"),
        (sgml(statement(posted(type="DEBIT"))), "a debit is positive"),
        (sgml(statement(posted(more="<CORRECTFITID>A0\n"))), "corrects an earlier one"),
        (sgml(statement(posted().removeprefix("<STMTTRN>"))), "no <STMTTRN> of its own"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_for_certain_is_refused(data, message):
    with pytest.raises(InvalidInputError, match=message):
        read(data)


def test_one_payment_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("onerater.bank.readers.statement.PAYMENTS_MAX", 3)
    assert len(read(sgml(statement(*[posted()] * 3)))) == 3
    with pytest.raises(TooLargeError, match="limit of 3 payments"):
        read(sgml(statement(*[posted()] * 4)))


def test_a_payment_is_matched_once_whatever_later_downloads_call_it(books):
    books.catalog()
    invoice(books, "119")
    books.move_to("2026-05-31")
    assert import_statement(books.engine, sgml(statement(posted()))).matched == 1
    later = posted("7.00", "A2", "20260511", memo="Interest")
    overlap = import_statement(books.engine, xml(statement(posted(), later)))
    assert (overlap.added, overlap.known) == (1, 1)
    import_statement(books.engine, xml(statement(posted(id="B1"))))
    assert [each.state for each in entries(books)] == ["matched", "suspected_repeat", "unmatched"]
    assert (state(books), credit(books)) == (("paid", "0.00"), "0.00")
