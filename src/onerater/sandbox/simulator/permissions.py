"""Restricted keys: which permission each endpoint needs, and the refusal without it."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Literal, NamedTuple

from .errors import Refusal

Access = Literal["none", "read", "write"]

# A path's first segment after `/v1/`, to the name in Stripe's error: `rak_invoice_write`.
RESOURCES = {
    "account": "accounts_kyc_basic",
    "balance": "balance",
    "balance_transactions": "balance",
    "billing_portal": "customer_portal",
    "charges": "charge",
    "checkout": "checkout_session",
    "coupons": "coupon",
    "credit_notes": "credit_note",
    "customers": "customer",
    "disputes": "dispute",
    "events": "event",
    "invoice_payments": "invoice",
    "invoiceitems": "invoice",
    "invoices": "invoice",
    "payment_intents": "payment_intent",
    "payment_methods": "payment_method",
    "payouts": "payout",
    "plans": "plan",
    "prices": "plan",
    "products": "product",
    "refunds": "charge",
    "setup_attempts": "setup_intent",
    "setup_intents": "setup_intent",
    "subscription_schedules": "subscription",
    "subscriptions": "subscription",
    "tax": "tax_settings",
    "tax_ids": "customer",
    "tax_rates": "tax_rate",
    "test_helpers": "billing_clock",
    "webhook_endpoints": "webhook",
}
# The expansions that reach into another resource.
EXPANDED = {
    **{name: name for name in ("charge", "coupon", "customer", "payment_intent", "product")},
    **{name: name for name in ("invoice", "payment_method", "setup_intent", "subscription")},
    "default_payment_method": "payment_method",
    "generated_sepa_debit": "payment_method",
    "latest_charge": "charge",
    "latest_invoice": "invoice",
    "schedule": "subscription",
    "source": "balance_transaction_source",
    "test_clock": "billing_clock",
}


class Key(NamedTuple):
    """What a key may do. Writing includes reading."""

    default: Access = "write"
    exceptions: Mapping[str, Access] = {}

    def check_request(self, method: str, path: str) -> None:
        reads = method == "GET" or path.endswith("/create_preview")
        self._check(RESOURCES[path.split("/")[2]], "read" if reads else "write")

    def check_expansions(self, expansions: list[list[str]]) -> None:
        for names in expansions:
            for parent, name in pairwise(["", *names]):
                # A discount's source is a part of it, unlike a balance transaction's.
                if name in EXPANDED and not (name == "source" and parent.startswith("discount")):
                    self._check(EXPANDED[name], "read")

    def _check(self, resource: str, needed: Access) -> None:
        if self.exceptions.get(resource, self.default) not in (needed, "write"):
            raise Refusal(
                "The provided key does not have the required permissions for this endpoint. "
                f"Having the 'rak_{resource}_{needed}' permission would allow this request to "
                "continue.",
                status=403,
            )
