"""Reading invoices, and approving those that wait."""

from collections.abc import Iterator
from datetime import date
from decimal import Decimal

import msgspec

from onerater.client import replies
from onerater.client.calls.requests import Requests, given, path_of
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

    def invoice_einvoice(self, number: str, *, format: str | None = None) -> bytes:
        """Returns its e-invoice, by default in its buyer's format: XML, or a PDF for Factur-X."""
        path = path_of("invoices", number) + "/einvoice"
        return self._call("GET", path, query=given(format=format))

    def einvoice_status(self, number: str) -> replies.EinvoiceStatus:
        return self._read(replies.EinvoiceStatus, path_of("invoices", number) + "/einvoice-status")

    def einvoices(
        self,
        *,
        first_day: date | str | None = None,
        last_day: date | str | None = None,
        format: str | None = None,
        customer: str | None = None,
    ) -> bytes:
        """Returns a period's e-invoices as a zip. Its `left-out.csv`, if any, lists the others."""
        which = given(first_day=first_day, last_day=last_day, format=format, customer=customer)
        return self._call("GET", "/einvoices", query=which)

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
