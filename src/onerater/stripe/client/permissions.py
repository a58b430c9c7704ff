"""What a restricted key must be allowed, how to ask without changing anything, and its findings."""

from datetime import datetime
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.settings import Settings
from onerater.errors import UnavailableError
from onerater.findings.store.findings import Finding, clear_finding, open_findings, open_subjects
from onerater.stripe.client.gateway import (
    KeyRefusedError,
    NotPermittedError,
    StripeRefusedError,
    call,
)

KEY_REFUSED = "stripe_key_refused"

_WHOLE_KEY = "key"
# No object has this id, so an update of it can change nothing.
_NOTHING = "onerater_permission_probe"


class Permission(NamedTuple):
    resource: str
    path: str
    is_write: bool
    # None if billing itself needs it.
    only_for: str | None = None
    # What a list must expand to need it.
    expand: str | None = None

    @property
    def name(self) -> str:
        return f"{self.resource}: {'write' if self.is_write else 'read'}"


_MOVES, _TAX = "moves between raters", "checking Stripe Tax"
_BALANCE = "fees and payouts"

PERMISSIONS = (
    Permission("Invoices", "/v1/invoices", True),
    Permission("Invoice items", "/v1/invoiceitems", False),
    Permission("Invoice payments", "/v1/invoice_payments", False),
    Permission("Credit notes", "/v1/credit_notes", True),
    Permission("Subscriptions", "/v1/subscriptions", False),
    Permission("Customers", "/v1/customers", False),
    Permission("Prices", "/v1/prices", False),
    Permission("Products", "/v1/products", False),
    Permission("Tax rates", "/v1/tax_rates", False),
    Permission("Refunds", "/v1/refunds", False),
    Permission("Disputes", "/v1/disputes", False),
    Permission("Events", "/v1/events", False),
    Permission("Webhook endpoints", "/v1/webhook_endpoints", False),
    Permission(
        "Balance transaction sources", "/v1/balance_transactions", False, _BALANCE, "data.source"
    ),
    Permission("Balance", "/v1/balance", False, _BALANCE),
    Permission("Payouts", "/v1/payouts", False, _BALANCE),
    Permission("Webhook endpoints", "/v1/webhook_endpoints", True, "onerater stripe setup"),
    Permission("Tax rates", "/v1/tax_rates", True, "moves, and archived tax rates"),
    Permission("Coupons", "/v1/coupons", True, "moves, and coupons on usage-only invoices"),
    Permission("Prices", "/v1/prices", True, _MOVES),
    Permission("Tax settings", "/v1/tax/settings", False, _TAX),
    Permission("Tax registrations", "/v1/tax/registrations", False, _TAX),
    Permission("Subscriptions", "/v1/subscriptions", True, _MOVES),
    Permission("Subscription schedules", "/v1/subscription_schedules", True, _MOVES),
    Permission("Customers", "/v1/customers", True, "moves, and sending VAT ids"),
    Permission("Checkout Sessions", "/v1/checkout/sessions", True, _MOVES),
    Permission("Setup intents", "/v1/setup_intents", False, _MOVES),
    Permission("Test clocks", "/v1/test_helpers/test_clocks", False, "test clocks"),
)


def is_granted(settings: Settings, permission: Permission) -> bool:
    """Asks Stripe whether the key has it. The key is checked first, so other refusals mean yes."""
    try:
        if permission.is_write:
            call(settings, "post", f"{permission.path}/{_NOTHING}", {})
        else:
            wanted = {"expand": [permission.expand]} if permission.expand else {}
            call(settings, "get", permission.path, wanted)
    except NotPermittedError:
        return False
    except StripeRefusedError:
        pass
    return True


def report_refused_key(
    connection: Connection, now: datetime, method: str, path: str, error: KeyRefusedError
) -> None:
    # A plan is a price in its older form.
    own = path.replace("/v1/plans", "/v1/prices")
    fitting = [p for p in PERMISSIONS if own.startswith(p.path) and p.is_write >= (method != "get")]
    subject, remedy = _WHOLE_KEY, "Set ONERATER_STRIPE_API_KEY to a key that Stripe accepts."
    if isinstance(error, NotPermittedError) and fitting:
        subject, remedy = fitting[0].name, f"In Stripe, give the key {fitting[0].name}."
    remedy += " To list all that it lacks: onerater doctor"
    cause = f"Stripe does not let the key {method.upper()} {path}."
    open_findings(connection, now, [Finding(KEY_REFUSED, subject, cause, remedy)])


def review_key(connection: Connection, settings: Settings, now: datetime) -> None:
    """Clears the findings of what Stripe now allows."""
    by_name = {permission.name: permission for permission in PERMISSIONS}
    for subject in open_subjects(connection, KEY_REFUSED):
        try:
            if is_granted(settings, by_name.get(subject, by_name["Subscriptions: read"])):
                clear_finding(connection, now, KEY_REFUSED, subject)
        except UnavailableError:
            return
