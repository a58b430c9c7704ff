"""Keeping back the mail of a document that lacks what the law requires."""

from collections.abc import Iterable, Sequence
from typing import Any

from onerater.catalog.pricebook import load_price_book
from onerater.core.db.bulk import as_json, text_array
from onerater.core.db.pool import Connection
from onerater.documents.requirements import OWN_IBAN, in_words, missing_details
from onerater.findings.store.findings import THE_REST, Finding
from onerater.findings.wording import command, counted

_CUSTOMERS_LISTED_MAX = 200

_DOCUMENTS = """
    SELECT id, customer, buyer, tax, catalog_version,
           (SELECT bool_or(state IN ('sent', 'unknown')) FROM mails WHERE invoice = i.id) AS went
    FROM invoices i WHERE id = ANY(%s::bigint[])
"""

# A fault in the catalog is one finding, however many customers it touches.
_WITHHELD = """
    SELECT CASE WHEN NOT EXISTS (SELECT FROM unnest(m.missing) field WHERE field ^@ 'seller.')
                THEN i.customer END AS customer,
           count(DISTINCT i.id) AS count, array_agg(DISTINCT field) AS missing,
           min(i.customer) FILTER (WHERE field ^@ 'customer.') AS to_complete,
           min(i.number) FILTER (WHERE i.kind = 'invoice') AS invoice, min(i.number) AS document
    FROM mails m JOIN invoices i ON i.id = m.invoice, unnest(m.missing) field
    WHERE m.state = 'withheld' AND i.status <> 'void'
      AND NOT EXISTS (SELECT FROM invoices later WHERE later.replaces = i.id)
    GROUP BY 1 ORDER BY 1 NULLS FIRST
"""


def reasons_to_withhold(connection: Connection, invoice_ids: Iterable[int]) -> dict[int, list[str]]:
    """The missing fields of each of these documents that must not be mailed."""
    book, reasons = load_price_book(connection), {}
    for document in connection.execute(_DOCUMENTS, [text_array(map(str, invoice_ids))]):
        missing = missing_details(book.versions[document.catalog_version].catalog.seller, document)
        # Reminding of what a customer has already does no harm, unless it misdirects their money.
        if missing and (not document.went or OWN_IBAN in missing):
            reasons[document.id] = missing
    return reasons


def withhold_incomplete(connection: Connection, mails: Sequence[Any]) -> list[int]:
    """Of `mails`, rows with an id and an invoice, withholds some for good and returns the rest."""
    reasons = reasons_to_withhold(connection, (mail.invoice for mail in mails)) if mails else {}
    withhold(connection, mails, reasons)
    return [mail.id for mail in mails if mail.invoice not in reasons]


def withhold(connection: Connection, mails: Sequence[Any], reasons: dict[int, list[str]]) -> None:
    """Withholds those of `mails` whose document has an entry in `reasons`."""
    withheld = [
        {"id": mail.id, "missing": missing, "problem": f"it lacks {in_words(missing)}"}
        for mail in mails
        if (missing := reasons.get(mail.invoice))
    ]
    if withheld:
        connection.execute(
            "UPDATE mails m SET state = 'withheld', missing = w.missing, problem = w.problem"
            " FROM json_to_recordset(%s) AS w (id bigint, missing text[], problem text)"
            " WHERE m.id = w.id AND m.id = ANY(%s::bigint[]) AND m.state = 'waiting'",
            [as_json(withheld), text_array(str(mail["id"]) for mail in withheld)],
        )


def withheld_findings(connection: Connection, kind: str) -> list[Finding]:
    findings, rows = [], connection.execute(_WITHHELD).fetchall()
    for row in rows[:_CUSTOMERS_LISTED_MAX]:
        what = (row.invoice or row.document) + (f" and {row.count - 1:,} more" * (row.count > 1))
        cause = f"{what} cannot be mailed without {in_words(row.missing)}."
        remedy = how_to_mend(row.missing, row.to_complete, row.invoice)
        subject = f"customer:{row.customer}" if row.customer else "seller"
        size = {"documents": row.count}
        findings.append(Finding(kind, subject, cause, remedy, row.customer, size=size))
    if more := sum(row.count for row in rows[_CUSTOMERS_LISTED_MAX:]):
        cause = f"Also withheld as incomplete: {counted(more, 'more document')}."
        remedy = "They are listed as the others are mended."
        findings.append(Finding(kind, THE_REST, cause, remedy, size={"documents": more}))
    return findings


def how_to_mend(missing: Sequence[str], customer: str, invoice: str | None) -> str:
    """`invoice` is None where only credit notes are at fault, which cannot be reissued."""
    steps = []
    if any(field.startswith("seller.") for field in missing):
        steps.append(f"Mend the seller's details: `{command('catalog apply', 'FILE')}`.")
    if fields := [f.removeprefix("customer.") for f in missing if f.startswith("customer.")]:
        options = {field: field.upper() for field in fields}
        update = command("customers update", customer, **options)
        steps.append(f"Complete the customer: `{update}`.")
    if invoice is None:
        return " ".join([*steps, "A credit note is final: send its PDF by hand, with the details."])
    return " ".join([*steps, f"Then replace each invoice: {command('invoices reissue', invoice)}"])
