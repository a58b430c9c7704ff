"""One file to a topic, each with a `router`."""

from importlib import import_module

from fastapi import APIRouter

_FILES = [
    "health",
    "events",
    "catalog",
    "customers",
    "links",
    "subscriptions",
    "contracts",
    "usage",
    "prepaid",
    "invoices",
    "stripe",
    "stripe_balance",
    "webhooks",
    "receivables",
    "bank",
    "exchange_rates",
    "closings",
    "reports",
    "journal",
    "mail",
    "einvoices",
    "imports",
    "explain",
    "audit",
    "activity",
]


def routers() -> list[APIRouter]:
    return [import_module(f"{__name__}.{name}").router for name in _FILES]
