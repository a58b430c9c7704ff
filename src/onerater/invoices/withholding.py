"""Queueing the mail of new documents, and keeping back those that lack what the law requires."""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.pricebook import load_price_book
from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.core.engine import Engine
from onerater.documents.requirements import OWN_IBAN, in_words, missing_details
from onerater.findings.store.findings import THE_REST, Finding
from onerater.findings.wording import command, counted
from onerater.invoices.store.mails import Queued, Withheld, mark_withheld, queue_documents

PULSE_AGE_MAX = timedelta(minutes=15)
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
           count(DISTINCT i.id) AS documents, array_agg(DISTINCT field) AS missing,
           min(i.customer) FILTER (WHERE field ^@ 'customer.') AS to_complete,
           min(i.number) FILTER (WHERE i.kind = 'invoice') AS invoice, min(i.number) AS document
    FROM mails m JOIN invoices i ON i.id = m.invoice, unnest(m.missing) field
    WHERE m.state = 'withheld' AND i.status <> 'void'
      AND NOT EXISTS (SELECT FROM invoices later WHERE later.replaces = i.id)
    GROUP BY 1 ORDER BY 1 NULLS FIRST
"""


class _Document(NamedTuple):
    id: int
    customer: str
    buyer: dict[str, str]
    tax: Decimal
    catalog_version: int
    went: bool | None


class _WithheldGroup(NamedTuple):
    customer: str | None
    documents: int
    missing: list[str]
    to_complete: str | None
    invoice: str | None
    document: str


def queue_issued(connection: Connection, engine: Engine, invoice_ids: Sequence[int]) -> None:
    """Queues the mail of documents as they are issued, the only time we can tell if mail is on.

    It is on if this process has SMTP configured, or a worker that has is running. An incomplete
    document is withheld either way, since its finding also concerns whoever sends it by hand.
    """
    reasons, now = reasons_to_withhold(connection, invoice_ids), engine.now()
    queued = queue_documents(
        connection,
        invoice_ids,
        now,
        is_mail_on=engine.settings.smtp_url is not None,
        pulse_since=now - PULSE_AGE_MAX,
        in_any_case=reasons,
    )
    _withhold(connection, queued, reasons)


def reasons_to_withhold(connection: Connection, invoice_ids: Iterable[int]) -> dict[int, list[str]]:
    """Returns the missing fields of each of these documents that must not be mailed."""
    book, reasons = load_price_book(connection), {}
    for each in fetch_all(connection, _Document, _DOCUMENTS, [text_array(map(str, invoice_ids))]):
        seller = book.versions[each.catalog_version].catalog.seller
        missing = missing_details(seller, each.customer, each.buyer, each.tax)
        # Reminding of what a customer has already does no harm, unless it misdirects their money.
        if missing and (not each.went or OWN_IBAN in missing):
            reasons[each.id] = missing
    return reasons


def withhold_incomplete(connection: Connection, mails: Sequence[Queued]) -> list[int]:
    """Withholds for good the mails of incomplete documents, and returns the others' ids."""
    reasons = reasons_to_withhold(connection, (mail.invoice for mail in mails)) if mails else {}
    _withhold(connection, mails, reasons)
    return [mail.id for mail in mails if mail.invoice not in reasons]


def _withhold(
    connection: Connection, mails: Sequence[Queued], reasons: dict[int, list[str]]
) -> None:
    withheld = [
        Withheld(mail.id, missing, f"it lacks {in_words(missing)}")
        for mail in mails
        if (missing := reasons.get(mail.invoice))
    ]
    mark_withheld(connection, withheld)


def withheld_findings(connection: Connection, kind: str) -> list[Finding]:
    findings, rows = [], fetch_all(connection, _WithheldGroup, _WITHHELD)
    for row in rows[:_CUSTOMERS_LISTED_MAX]:
        what = row.invoice or row.document
        if row.documents > 1:
            what += f" and {row.documents - 1:,} more"
        cause = f"{what} cannot be mailed without {in_words(row.missing)}."
        remedy = how_to_mend(row.missing, row.to_complete, row.invoice)
        subject = f"customer:{row.customer}" if row.customer else "seller"
        size = {"documents": row.documents}
        findings.append(Finding(kind, subject, cause, remedy, row.customer, size=size))
    if more := sum(row.documents for row in rows[_CUSTOMERS_LISTED_MAX:]):
        cause = f"Also withheld as incomplete: {counted(more, 'more document')}."
        remedy = "They are listed as the others are mended."
        findings.append(Finding(kind, THE_REST, cause, remedy, size={"documents": more}))
    return findings


def how_to_mend(missing: Sequence[str], customer: str | None, invoice: str | None) -> str:
    """Words the remedy. `invoice` is None if only credit notes, which are final, are at fault."""
    steps = []
    if any(field.startswith("seller.") for field in missing):
        steps.append(f"Mend the seller's details: `{command('catalog apply', 'FILE')}`.")
    fields = [f.removeprefix("customer.") for f in missing if f.startswith("customer.")]
    if customer and fields:
        options = {field: field.upper() for field in fields}
        update = command("customers update", customer, **options)
        steps.append(f"Complete the customer: `{update}`.")
    if invoice is None:
        return " ".join([*steps, "A credit note is final: send its PDF by hand, with the details."])
    return " ".join([*steps, f"Then replace each invoice: {command('invoices reissue', invoice)}"])
