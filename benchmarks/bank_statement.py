"""`onerater bank import` of a camt.053 statement of 10,000 entries, on 100,000 open invoices."""

from collections.abc import Iterator
from typing import Any

from benchmarks.harness.large_books import large_books
from benchmarks.harness.results import Figure, check
from benchmarks.harness.stage import Stage

_ENTRIES = 10_000

# What payers write. The last names no invoice, so it waits for a person.
_TEXTS = (
    "{reference}",
    "Invoice {number} customer {customer}",
    "Thank you {reference}",
    "{number}",
    "Monthly subscription",
)
_INVOICES = """
    SELECT number, reference, customer, amount_due, issued_at::date AS day FROM invoices
    WHERE status = 'open' AND starts_with(customer, 'customer-') ORDER BY md5(number) LIMIT %s
"""
_STATEMENT = (
    '<Document xmlns="urn:iso:std:iso:20022:tech:xsd:camt.053.001.08"><BkToCstmrStmt><Stmt>'
    "<Id>1</Id><Acct><Id><IBAN>DE02120300000000202051</IBAN></Id></Acct>{}"
    "</Stmt></BkToCstmrStmt></Document>"
)
_ENTRY = (
    '<Ntry><Amt Ccy="EUR">{amount_due:.2f}</Amt><CdtDbtInd>CRDT</CdtDbtInd><Sts><Cd>BOOK</Cd></Sts>'
    "<BookgDt><Dt>{day}</Dt></BookgDt><AcctSvcrRef>B{index}</AcctSvcrRef><NtryDtls><TxDtls>"
    "<RltdPties><Dbtr><Pty><Nm>{customer} GmbH</Nm></Pty></Dbtr>"
    "<DbtrAcct><Id><IBAN>DE{index:020}</IBAN></Id></DbtrAcct></RltdPties>"
    "<RmtInf><Ustrd>{text}</Ustrd></RmtInf></TxDtls></NtryDtls></Ntry>"
)


def run(stage: Stage) -> Iterator[Figure]:
    large_books(stage)
    invoices = stage.sql(_INVOICES, [stage.scaled(_ENTRIES)])
    file = stage.server.home / "statement.xml"
    file.write_text(_STATEMENT.format("".join(_entry(*pair) for pair in enumerate(invoices))))
    named = len(invoices) - len(invoices) // len(_TEXTS)
    for name in ("import", "the same file again"):
        command = stage.start("bank", "import", str(file))
        command.finish(exit_codes=(0, 1))
        [(paid,)] = stage.sql("SELECT count(*) FROM invoices WHERE status = 'paid'")
        check(paid, named, "Invoices paid")
        yield Figure(name, command.seconds, "s", at_most=10 * max(stage.scale, 1))


def _entry(index: int, invoice: Any) -> str:
    fields = invoice._asdict()
    text = _TEXTS[index % len(_TEXTS)].format_map(fields)
    return _ENTRY.format(index=index, text=text, **fields)
