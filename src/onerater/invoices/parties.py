"""The seller and buyer of a document, and the e-invoice format that they call for."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import NamedTuple

from onerater.catalog import letterhead
from onerater.catalog.identifiers import EinvoiceFormat, einvoice_format
from onerater.catalog.seller import Seller
from onerater.documents.einvoice_parties import (
    Lack,
    completed,
    format_by_country,
    is_the_same,
    lacks,
)
from onerater.documents.model import Party
from onerater.findings.wording import command
from onerater.subscriptions.customer_details import Customer, buyer_snapshot

_PARTY_FIELDS = [each.name for each in fields(Party) if each.name != "id"]


class Parties(NamedTuple):
    einvoice_format: EinvoiceFormat
    seller: Party
    buyer: Party
    buyer_reference: str | None

    @property
    def lacking(self) -> list[Lack]:
        return lacks(*self)


def parties_of(seller: Seller, customer_id: str, snapshot: Mapping[str, str]) -> Parties:
    """Reads them from a catalog's seller and from what an invoice keeps of its customer."""
    selling = Party(**{name: getattr(seller, name) for name in _PARTY_FIELDS})
    known = {name: snapshot[name] for name in _PARTY_FIELDS if name in snapshot}
    buyer = Party(id=customer_id, **{"name": customer_id} | known)
    reference, chosen = snapshot.get("buyer_reference"), snapshot.get("einvoice_format")
    format = einvoice_format(chosen) if chosen else format_by_country(selling, buyer, reference)
    return Parties(format, selling, buyer, reference)


def with_later_details(
    at_issue: Parties, seller: Seller, customer: Customer, format: EinvoiceFormat | None = None
) -> Parties:
    """Fills their gaps from today's seller and customer.

    The format stays as at issue, unless one is asked for, or it still lacks something and the
    customer has been given another.
    """
    today = parties_of(seller, customer.id, buyer_snapshot(customer))
    later_reference = today.buyer_reference if is_the_same(at_issue.buyer, today.buyer) else None
    parties = Parties(
        format or at_issue.einvoice_format,
        completed(at_issue.seller, today.seller),
        completed(at_issue.buyer, today.buyer),
        at_issue.buyer_reference or later_reference,
    )
    if not format and customer.einvoice_format and parties.lacking:
        return parties._replace(einvoice_format=customer.einvoice_format)
    return parties


def how_to_supply(lacking: Sequence[Lack], customer_id: str) -> str:
    """Words the commands that add these details."""
    steps = []
    if keys := [each.field for each in lacking if each.role == "seller"]:
        apply = command("catalog apply", "FILE")
        other_way = ", or in the console's Letterhead" if {*keys} <= {*letterhead.KEYS} else ""
        steps.append(f"Add {' and '.join(keys)} to the seller: `{apply}`{other_way}.")
    if options := {each.field: each.field.upper() for each in lacking if each.role != "seller"}:
        update = command("customers update", customer_id, **options)
        steps.append(f"Complete the customer: `{update}`.")
    return " ".join(steps)
