"""The main REST calls, and the types of their keyword arguments."""

from onerater.client.calls.contracts import ContractCalls
from onerater.client.calls.customers import CustomerCalls, CustomerFields
from onerater.client.calls.invoices import InvoiceCalls
from onerater.client.calls.money import MoneyCalls
from onerater.client.calls.prepaid import GrantFields, PrepaidCalls
from onerater.client.calls.subscriptions import (
    ChangeOptions,
    RestOfTerm,
    SubscriptionCalls,
    SubscriptionFields,
)
from onerater.client.calls.usage import UsageCalls

__all__ = [
    "Calls",
    "ChangeOptions",
    "CustomerFields",
    "GrantFields",
    "RestOfTerm",
    "SubscriptionFields",
]


class Calls(
    CustomerCalls,
    SubscriptionCalls,
    ContractCalls,
    UsageCalls,
    PrepaidCalls,
    InvoiceCalls,
    MoneyCalls,
):
    """The API's calls other than sending usage.

    Give `idempotency_key` where your own code may repeat a call, as a retried job does.
    """
