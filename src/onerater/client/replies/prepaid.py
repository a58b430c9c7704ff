"""Grants of prepaid credit."""

from datetime import datetime
from decimal import Decimal

from msgspec import Struct


class GrantEntry(Struct, frozen=True):
    kind: str
    amount: Decimal
    balance: Decimal
    at: datetime
    subscription: str | None
    period_start: datetime | None
    period_end: datetime | None
    invoice: str | None


class Grant(Struct, frozen=True):
    id: str
    customer: str
    kind: str
    status: str
    currency: str
    amount: Decimal
    remaining: Decimal
    drawn: Decimal
    expired: Decimal
    withdrawn: Decimal
    starts_at: datetime
    expires_at: datetime | None
    price: Decimal | None
    invoice: str | None
    invoice_total: Decimal | None
    subscription: str | None
    note: str | None
    # Each of these comes only from a call that has it to give.
    history: list[GrantEntry] = []
    credit_note: str | None = None
    confirmation: str | None = None


class PrepaidBalance(Struct, frozen=True):
    currency: str
    remaining: Decimal
    next_expiry: datetime | None


class Grants(Struct, frozen=True):
    items: list[Grant]
    balances: list[PrepaidBalance]
