"""The endpoints, a module for each group. Handlers refuse first and change things afterwards."""

from . import (
    account,
    catalog,
    charges,
    checkout,
    credits,
    customers,
    invoice_items,
    invoices,
    pausing,
    previews,
    prices,
    schedules,
    subscription_updates,
    subscriptions,
    tax_ids,
    test_clocks,
)

__all__ = [
    "account",
    "catalog",
    "charges",
    "checkout",
    "credits",
    "customers",
    "invoice_items",
    "invoices",
    "pausing",
    "previews",
    "prices",
    "schedules",
    "subscription_updates",
    "subscriptions",
    "tax_ids",
    "test_clocks",
]
