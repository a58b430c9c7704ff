"""Reading usage, and invoicing it early."""

from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal

from onerater.client import replies
from onerater.client.calls.requests import Requests, path_of
from onerater.client.replies import Subscription


class UsageCalls(Requests):
    def usage_so_far(self, subscription: str) -> replies.UsageSoFar:
        """Returns the usage that is on no invoice yet, priced.

        Events still in this client's buffer are not in it; `flush()` first.
        """
        return self._read(replies.UsageSoFar, path_of("subscriptions", subscription) + "/usage")

    def usage_breakdown(
        self,
        subscription: str,
        *,
        meter: str | None = None,
        by: Sequence[str] = (),
        at: datetime | date | str | None = None,
    ) -> replies.UsageBreakdown:
        """Returns a period's quantities by properties; by default the latest's, by dimensions."""
        query = {"meter": meter, "by": [by] if isinstance(by, str) else list(by)}
        query["at"] = at.isoformat() if isinstance(at, date) else at
        path = path_of("subscriptions", subscription) + "/usage/breakdown"
        return self._read(replies.UsageBreakdown, path, {k: v for k, v in query.items() if v})

    def invoice_usage(
        self,
        subscription: str,
        *,
        preview: bool = False,
        confirm: str | None = None,
        idempotency_key: str | None = None,
    ) -> replies.EarlyInvoice:
        """Invoices the usage so far. `flush()` first, for the events in this client's buffer."""
        path = path_of("subscriptions", subscription) + "/invoice-usage"
        return self._preview_or_write(
            replies.EarlyInvoice, path, None, preview, confirm, idempotency_key
        )

    def set_spend_threshold(self, subscription: str, amount: Decimal | str | None) -> Subscription:
        """Has the usage invoiced whenever it comes to `amount`. None removes the threshold."""
        path = path_of("subscriptions", subscription) + "/spend-threshold"
        return self._write(Subscription, "POST", path, {"amount": amount}, None)
