"""Granting, reading and withdrawing prepaid credit."""

from datetime import date, datetime
from decimal import Decimal
from typing import TypedDict, Unpack

from onerater.client import replies
from onerater.client.calls.requests import Requests, path_of


class GrantFields(TypedDict, total=False):
    # Net of tax, and invoiced at once. Without one it is a gift.
    price: Decimal | str
    starts_at: datetime | date | str
    expires_at: datetime | date | str
    id: str
    note: str
    po_number: str


class PrepaidCalls(Requests):
    def grant_prepaid(
        self,
        customer: str,
        *,
        amount: Decimal | str,
        currency: str,
        preview: bool = False,
        confirm: str | None = None,
        idempotency_key: str | None = None,
        **fields: Unpack[GrantFields],
    ) -> replies.Grant:
        body = {"customer": customer, "amount": amount, "currency": currency, **fields}
        return self._preview_or_write(
            replies.Grant, "/prepaid", body, preview, confirm, idempotency_key
        )

    def list_prepaid(self, customer: str) -> replies.Grants:
        """Returns the customer's grants, oldest first, and the balance in each currency."""
        return self._read(replies.Grants, path_of("customers", customer) + "/prepaid")

    def get_prepaid(self, id: str) -> replies.Grant:
        """Returns the grant with its history."""
        return self._read(replies.Grant, path_of("prepaid", id))

    def withdraw_prepaid(
        self,
        id: str,
        *,
        reason: str | None = None,
        keep_invoice: bool = False,
        preview: bool = False,
        confirm: str | None = None,
        idempotency_key: str | None = None,
    ) -> replies.Grant:
        """Takes back what is left, and credits the same share of its price."""
        path, body = path_of("prepaid", id), {"reason": reason, "keep_invoice": keep_invoice}
        return self._preview_or_write(
            replies.Grant, f"{path}/withdraw", body, preview, confirm, idempotency_key
        )
