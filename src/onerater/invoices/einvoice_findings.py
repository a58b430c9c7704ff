"""Customers whose e-invoices cannot be written, for want of a detail of theirs or the seller's."""

from collections import defaultdict
from typing import NamedTuple

from onerater.catalog.identifiers import FORMAT_NAMES, EinvoiceFormat
from onerater.catalog.pricebook import load_price_book
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.documents.einvoice_parties import Lack
from onerater.findings.store.findings import Finding
from onerater.findings.wording import counted
from onerater.invoices.parties import how_to_supply, parties_of
from onerater.subscriptions.customer_details import buyer_snapshot
from onerater.subscriptions.store.customers import load_customers

# Customers who have the same kinds of detail lack the same, so one stands for them all.
_ALIKE = r"""
    SELECT min(id) AS customer, count(*) AS customers FROM customers c
    WHERE coalesce(einvoice_format <> 'factur-x',
                   (country = 'FR' AND %(home)s = 'FR') OR country = 'BE'
                   OR electronic_address IS NOT NULL OR buyer_reference IS NOT NULL)
      AND EXISTS (SELECT FROM invoices WHERE customer = c.id AND series IS NOT NULL)
    GROUP BY einvoice_format, country, left(vat_id, 2), vat_id LIKE 'FR__000%%',
             left(electronic_address, 4), legal_id IS NULL, email IS NULL, street IS NULL,
             postcode IS NULL, city IS NULL, buyer_reference IS NULL,
             CASE WHEN country = 'DE' AND buyer_reference ~ '^\d+-.*\d\d$' THEN buyer_reference END
    ORDER BY 1
"""


class _Alike(NamedTuple):
    customer: str
    customers: int


def einvoice_findings(connection: Connection, kind: str) -> list[Finding]:
    """Makes one finding for each format and detail, however many customers it touches."""
    book = load_price_book(connection)
    if not book.version:
        return []
    groups = fetch_all(connection, _Alike, _ALIKE, {"home": book.seller.country})
    customers = load_customers(connection, (each.customer for each in groups))
    touched: dict[tuple[EinvoiceFormat, Lack], list[_Alike]] = defaultdict(list)
    for group in groups:
        parties = parties_of(book.seller, group.customer, buyer_snapshot(customers[group.customer]))
        for lack in parties.lacking:
            touched[parties.einvoice_format, lack].append(group)
    return [_finding(kind, format, lack, alike) for (format, lack), alike in touched.items()]


def _finding(kind: str, format: EinvoiceFormat, lack: Lack, alike: list[_Alike]) -> Finding:
    first, count = alike[0].customer, sum(each.customers for each in alike)
    whose = first + (f" and {counted(count - 1, 'more customer')}" if count > 1 else "")
    cause = f"The invoices of {whose} cannot be {FORMAT_NAMES[format]}. {lack.sentence}"
    remedy = how_to_supply([lack], first)
    if lack.role == "seller":
        return Finding(kind, f"{format}:seller.{lack.field}", cause, remedy)
    remedy += " If they need no such file, as a consumer, set their format to factur-x."
    subject = f"{format}:{lack.field}:{first}"
    return Finding(kind, subject, cause, remedy, first, size={"customers": count})
