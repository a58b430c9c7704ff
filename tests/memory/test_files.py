"""Statements, PDFs and imports at their stated limits."""

import json
import random

import pytest

from tests.memory.peaks import assert_ends_within_limit, assert_server_within_limit, measured

pytestmark = measured

_ENTRY = (
    '<Ntry><Amt Ccy="EUR">{0}.00</Amt><CdtDbtInd>CRDT</CdtDbtInd><Sts>BOOK</Sts>'
    "<BookgDt><Dt>2026-04-01</Dt></BookgDt><AcctSvcrRef>B{0:012}</AcctSvcrRef><NtryDtls><TxDtls>"
    "<RltdPties><Dbtr><Nm>Payer {0} GmbH</Nm></Dbtr>"
    "<DbtrAcct><Id><IBAN>DE{0:020}</IBAN></Id></DbtrAcct></RltdPties>"
    "<RmtInf><Ustrd>Invoice INV-{0:06}{1}</Ustrd></RmtInf></TxDtls></NtryDtls></Ntry>"
)


def full_camt():
    entries = "".join(_ENTRY.format(n, " with thanks" * 9) for n in range(2, 100_002))
    return (
        '<Document xmlns="urn:iso:std:iso:20022:tech:xsd:camt.053.001.02"><BkToCstmrStmt><Stmt>'
        f"<Id>1</Id><Acct><Id><IBAN>DE89370400440532013000</IBAN></Id></Acct>{entries}"
        "</Stmt></BkToCstmrStmt></Document>"
    ).encode()


def full_csv():
    text = "with our thanks " * 26
    rows = (
        f"2026-04-01,{n}.00,EUR,Payer {n} GmbH,DE{n:020},Invoice INV-{n:06} {text}\n"
        for n in range(2, 100_002)
    )
    last = "\N{THUMBS UP SIGN}\n"
    return f"Date,Amount,Currency,Name,IBAN,Description\n{''.join(rows)[:-1]}{last}".encode()


def chinese_invoice(different_characters):
    """The longest that a one-off invoice can be. Some characters are far commoner than others."""
    ranks, draw = range(1, different_characters + 1), random.Random(1)
    letters, frequencies = [chr(0x4DFF + rank) for rank in ranks], [1 / rank for rank in ranks]
    texts = ("".join(draw.choices(letters, frequencies, k=500)) for _ in range(1_000))
    lines = [{"description": text, "unit_price": "1"} for text in texts]
    return {"customer": "acme", "currency": "EUR", "lines": lines}


@pytest.fixture
def server(books, serve):
    books.catalog()
    books.customer()
    return serve("--no-worker")


@pytest.fixture
def http(server, api_key):
    with server.client(api_key) as http:
        http.timeout = 900
        yield http


def import_twice(http, content):
    """Another download of the same days is compared entry by entry."""
    assert len(content) > 48_000_000
    options = {"accept_guess": True, "account": "main"}
    for file, outcome in ((content, "added"), (content + b"\n", "known")):
        reply = http.post("/v1/bank/statements", content=file, params=options)
        assert reply.json().get(outcome) == 100_000, reply.text


def test_a_full_camt_statement_after_a_long_chinese_pdf(server, http):
    number = http.post("/v1/invoices", json=chinese_invoice(3_000)).json()["number"]
    assert http.get(f"/v1/invoices/{number}/pdf").content.startswith(b"%PDF")
    import_twice(http, full_camt())
    assert_server_within_limit(server, "a long Chinese PDF, then 100,000 payments in camt, twice")


def test_a_full_csv_statement(server, http):
    import_twice(http, full_csv())
    assert_server_within_limit(server, "100,000 payments in CSV, twice")


def test_a_pdf_that_would_be_too_large_is_a_finding(books, http):
    number = http.post("/v1/invoices", json=chinese_invoice(20_000)).json()["number"]
    assert "limit of 20 MB" in http.get(f"/v1/invoices/{number}/pdf").text
    [(remedy,)] = books.sql("SELECT remedy FROM findings WHERE kind = 'pdf_failed'")
    assert "several invoices" in remedy


def test_usage_in_the_longest_lines(books, spawn, tmp_path):
    books.catalog()
    event = {"customer": "acme", "meter": "calls", "time": "2026-04-02T00:00:00Z"}
    file = tmp_path / "usage.jsonl"
    with file.open("w") as lines:
        for number in range(1_000):
            print(json.dumps(event | {"id": f"e{number}", "value": [0.1] * 19_000}), file=lines)
    command = spawn("import", "usage", str(file))
    assert_ends_within_limit(command, "import usage, 95 MB in 1,000 lines", code=1)
