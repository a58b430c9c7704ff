"""What the REST calls return. Money is `Decimal`, in major units."""

from onerater.client.replies.basics import Page, Rater
from onerater.client.replies.contracts import Contract, ContractOutcome, ContractPhase
from onerater.client.replies.customers import Customer
from onerater.client.replies.invoices import (
    Approval,
    CorrectedLine,
    EinvoiceStatus,
    Invoice,
    InvoicePreview,
    InvoiceStatus,
    Line,
    NextInvoice,
    TaxTotal,
)
from onerater.client.replies.money import (
    AccountingTax,
    Allocation,
    DayRates,
    ExchangeRate,
    MissingRate,
    Payment,
    RatesRecorded,
)
from onerater.client.replies.prepaid import Grant, GrantEntry, Grants, PrepaidBalance
from onerater.client.replies.prices import Replay, Replayed, Repriced
from onerater.client.replies.subscriptions import KeptPrices, MovedUsage, Outcome, Subscription
from onerater.client.replies.usage import (
    EarlyInvoice,
    MeterBreakdown,
    MinimumProgress,
    UsageBreakdown,
    UsageGroup,
    UsageLine,
    UsageSoFar,
)

__all__ = [
    "AccountingTax",
    "Allocation",
    "Approval",
    "Contract",
    "ContractOutcome",
    "ContractPhase",
    "CorrectedLine",
    "Customer",
    "DayRates",
    "EarlyInvoice",
    "EinvoiceStatus",
    "ExchangeRate",
    "Grant",
    "GrantEntry",
    "Grants",
    "Invoice",
    "InvoicePreview",
    "InvoiceStatus",
    "KeptPrices",
    "Line",
    "MeterBreakdown",
    "MinimumProgress",
    "MissingRate",
    "MovedUsage",
    "NextInvoice",
    "Outcome",
    "Page",
    "Payment",
    "PrepaidBalance",
    "Rater",
    "RatesRecorded",
    "Replay",
    "Replayed",
    "Repriced",
    "Subscription",
    "TaxTotal",
    "UsageBreakdown",
    "UsageGroup",
    "UsageLine",
    "UsageSoFar",
]
