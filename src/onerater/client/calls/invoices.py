"""Reading invoices, and approving those that wait."""

from collections.abc import Iterator
from decimal import Decimal

import msgspec

from onerater.client import replies
from onerater.client.calls.requests import Requests, path_of
from onerater.client.replies import Invoice


class InvoiceCalls(Requests):
    def get_invoice(self, number: str) -> Invoice:
        return self._read(Invoice, path_of("invoices", number))

    def list_invoices(
        self,
        *,
        customer: str | None = None,
        subscription: str | None = None,
        status: replies.InvoiceStatus | None = None,
    ) -> Iterator[Invoice]:
        """Yields invoices oldest first, fetching a page at a time."""
        which = {"customer": customer, "subscription": subscription, "status": status}
        return self._every(replies.Page[Invoice], "/invoices", **which)

    def invoice_pdf(self, number: str) -> bytes:
        return self._call("GET", path_of("invoices", number) + "/pdf")

    def next_invoice(self, subscription: str) -> replies.NextInvoice | None:
        content = self._call("GET", path_of("subscriptions", subscription) + "/next-invoice")
        preview: replies.NextInvoice | None = msgspec.json.decode(
            content, type=replies.NextInvoice | None
        )
        return preview

    def get_approval(self, subscription: str) -> replies.Approval:
        """Returns the invoice that waits for approval, as it would be issued now."""
        return self._read(replies.Approval, path_of("subscriptions", subscription) + "/approval")

    def approve_invoice(
        self, subscription: str, *, amount: Decimal | str, idempotency_key: str | None = None
    ) -> replies.Approval:
        """Issues it, unless it no longer comes to exactly `amount`."""
        path = path_of("subscriptions", subscription) + "/approve"
        return self._write(replies.Approval, "POST", path, {"amount": amount}, idempotency_key)
