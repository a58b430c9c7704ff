"""Creating, changing and reading customers."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Literal, TypedDict, Unpack

from onerater.client import replies
from onerater.client.calls.requests import Requests, path_of
from onerater.client.replies import Customer


class CustomerFields(TypedDict, total=False):
    name: str
    email: str | None
    cc: list[str] | None
    language: Literal["en", "de", "fr", "nl", "es", "it"] | None
    street: str | None
    city: str | None
    postcode: str | None
    country: str | None
    timezone: str
    vat_id: str | None
    tax_category: Literal["standard", "reverse_charge", "exempt", "out_of_scope"] | None
    tax_percent: Decimal | str | None
    tax_exemption_reason: str | None
    payment_terms_days: int | None
    po_number: str | None
    einvoice_format: Literal["factur-x", "factur-x-fr", "xrechnung", "peppol"] | None
    buyer_reference: str | None
    electronic_address: str | None
    legal_id: str | None
    debtor_number: int | None


class CustomerCalls(Requests):
    def create_customer(
        self, id: str, *, idempotency_key: str | None = None, **fields: Unpack[CustomerFields]
    ) -> Customer:
        return self._write(Customer, "POST", "/customers", {"id": id, **fields}, idempotency_key)

    def update_customer(
        self,
        id: str,
        *,
        if_match: str | None = None,
        idempotency_key: str | None = None,
        **fields: Unpack[CustomerFields],
    ) -> Customer:
        path = path_of("customers", id)
        return self._write(Customer, "PATCH", path, fields, idempotency_key, if_match=if_match)

    def get_customer(self, id: str) -> Customer:
        return self._read(Customer, path_of("customers", id))

    def get_customer_for_update(self, id: str) -> tuple[Customer, str]:
        """Returns the customer with its ETag, for `if_match`."""
        return self._read_with_etag(Customer, path_of("customers", id))

    def list_customers(self, *, search: str | None = None) -> Iterator[Customer]:
        return self._every(replies.Page[Customer], "/customers", search=search)
