"""Stripe's invoices and credit notes, from before or after API version Basil."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Literal, NamedTuple
from uuid import UUID

from onerater.rating.money import from_stripe
from onerater.rating.periods import Period
from onerater.stripe.client.gateway import Json
from onerater.stripe.payloads.fields import (
    dig,
    id_of,
    is_tax_automatic,
    optional_time,
    reader,
    to_time,
)
from onerater.stripe.payloads.subscriptions import SUBSCRIPTION_KEY, read_metadata
from onerater.stripe.payloads.tags import REST_KEY, Tag, measurement_named_in, read_tag

Purpose = Literal["renewal", "usage_only", "other"]

# On a usage-only invoice: the Stripe subscription whose usage it carries.
USAGE_INVOICE_KEY = "onerater_usage_of"
# On the invoice for prepaid credit: the grant that it bills.
GRANT_KEY = "onerater_grant"

# An invoice only ever moves to a later stage.
STAGES = {"draft": 0, "open": 1, "uncollectible": 2, "paid": 3, "void": 3, "deleted": 3}

# Only a renewal carries usage. The rest are recorded as they are.
BILLING_REASONS = {
    *(f"subscription_{name}" for name in ("create", "cycle", "update", "threshold")),
    *("subscription", "manual", "quote_accept", "automatic_pending_invoice_item_invoice", None),
}


class LineTax(NamedTuple):
    # Empty where Stripe gives none.
    rate: str
    reason: str
    amount: Decimal
    is_inclusive: bool


def included_tax(taxes: Iterable[LineTax]) -> Decimal:
    return sum((tax.amount for tax in taxes if tax.is_inclusive), Decimal(0))


@dataclass(slots=True)
class StripeLine:
    id: str
    item: str | None
    subscription: str | None
    is_of_subscription_item: bool
    is_proration: bool
    price: str | None
    description: str
    quantity: Decimal
    amount: Decimal
    period: Period
    tax_rates: tuple[str, ...]
    taxes: tuple[LineTax, ...]
    # After discounts, and without tax.
    net: Decimal
    measurement: UUID | None
    tag: Tag | None

    @property
    def is_tax_inclusive(self) -> bool:
        return any(tax.is_inclusive for tax in self.taxes)

    @property
    def is_recurring(self) -> bool:
        """Stripe's charge for a period, as against a proration or an added item."""
        return self.is_of_subscription_item and self.item is None

    @property
    def is_added(self) -> bool:
        return self.item is not None and not self.is_of_subscription_item


@dataclass(slots=True)
class StripeInvoice:
    id: str
    customer: str
    subscription: str | None
    subscription_tag: str | None
    purpose: Purpose
    reason: str | None
    status: str
    currency: str
    created: datetime
    period: Period
    revises: str | None
    lines: list[StripeLine]
    has_more_lines: bool
    payload: Json

    def amount(self, field: str) -> Decimal:
        return from_stripe(self.payload.get(field) or 0, self.currency)

    def time_of(self, transition: str) -> datetime | None:
        return optional_time(dig(self.payload, "status_transitions", transition))

    @property
    def is_tax_automatic(self) -> bool:
        return is_tax_automatic(self.payload)

    @property
    def grant(self) -> str | None:
        return read_metadata(self.payload, GRANT_KEY)

    @property
    def fees_from(self) -> datetime | None:
        """Where the earliest of its fees and prorations begins."""
        return min((x.period.start for x in self.lines if x.is_of_subscription_item), default=None)

    @property
    def paid(self) -> Decimal:
        # Older versions leave amount_paid at zero when the money came outside Stripe.
        in_full = self.amount("amount_due") if self.status == "paid" else None
        return in_full or self.amount("amount_paid")


@dataclass(frozen=True, slots=True)
class CreditLine:
    id: str
    credits_line: str | None
    description: str
    quantity: Decimal
    amount: Decimal
    taxes: tuple[LineTax, ...]
    net: Decimal


@dataclass(frozen=True, slots=True)
class StripeCreditNote:
    id: str
    customer: str
    invoice: str
    is_void: bool
    currency: str
    created: datetime
    to_balance: Decimal
    refunded: Decimal
    out_of_band: Decimal
    lines: list[CreditLine]
    # False where only a read in our own API version tells all.
    is_complete: bool
    # On one of ours: its measurement's tag or, on each further one for it, only the id.
    tag: Tag | None
    rest_of: UUID | None
    payload: Json


@reader
def read_invoice(payload: Json) -> StripeInvoice:
    details = dig(payload, "parent", "subscription_details") or payload.get("subscription_details")
    subscription = id_of(dig(details, "subscription") or payload.get("subscription"))
    reason, revises = payload.get("billing_reason"), id_of(dig(payload, "from_invoice", "invoice"))
    usage_of = read_metadata(payload, USAGE_INVOICE_KEY)
    purpose: Purpose = "renewal" if subscription and reason == "subscription_cycle" else "other"
    return StripeInvoice(
        id=payload["id"],
        customer=id_of(payload["customer"]),
        subscription=subscription or usage_of,
        subscription_tag=read_metadata(details or payload, SUBSCRIPTION_KEY),
        purpose="other" if revises else "usage_only" if usage_of else purpose,
        reason=reason,
        status=payload["status"],
        currency=payload["currency"].upper(),
        created=to_time(payload["created"]),
        period=Period(to_time(payload["period_start"]), to_time(payload["period_end"])),
        revises=revises,
        lines=read_lines(payload["lines"]["data"], payload["currency"]),
        has_more_lines=payload["lines"]["has_more"],
        payload=payload,
    )


def read_lines(lines: Iterable[Json], currency: str) -> list[StripeLine]:
    return [read_line({"object": "line_item", "currency": currency} | line) for line in lines]


@reader
def read_line(line: Json) -> StripeLine:
    parent = line.get("parent")
    kind = (parent or line).get("type")
    details = (parent.get(kind) or {}) if parent else line
    taxes, net = _taxes_and_net(line, line["currency"])
    rates = [tax.rate for tax in taxes]
    price = dig(line, "pricing", "price_details", "price") or line.get("price") or line.get("plan")
    quantity = line.get("quantity_decimal") or line.get("quantity")
    return StripeLine(
        id=line["id"],
        item=id_of(details.get("invoice_item")),
        subscription=id_of(details.get("subscription")),
        is_of_subscription_item=kind in ("subscription", "subscription_item_details")
        or bool(details.get("subscription_item") or details.get("proration")),
        is_proration=bool(details.get("proration")),
        price=id_of(price),
        description=line.get("description") or "",
        quantity=Decimal(1 if quantity is None else quantity),
        amount=from_stripe(line["amount"], line["currency"]),
        period=Period(to_time(line["period"]["start"]), to_time(line["period"]["end"])),
        tax_rates=tuple(id_of(rate) for rate in line.get("tax_rates") or rates if rate),
        taxes=taxes,
        net=net,
        measurement=measurement_named_in(line.get("metadata")),
        tag=read_tag(line.get("metadata")),
    )


@reader
def read_credit_note(payload: Json) -> StripeCreditNote:
    currency = payload["currency"].upper()
    is_before_payment = payload["type"] == "pre_payment"
    after_payment: int = 0 if is_before_payment else payload["total"]
    after_payment = payload.get("post_payment_amount", after_payment)
    refunded = sum(refund["amount_refunded"] for refund in payload.get("refunds") or ())
    out_of_band = payload.get("out_of_band_amount") or 0
    return StripeCreditNote(
        id=payload["id"],
        customer=id_of(payload["customer"]),
        invoice=id_of(payload["invoice"]),
        is_void=payload["status"] == "void",
        currency=currency,
        created=to_time(payload["created"]),
        to_balance=from_stripe(after_payment - refunded - out_of_band, currency),
        refunded=from_stripe(refunded, currency),
        out_of_band=from_stripe(out_of_band, currency),
        lines=[read_credit_line(line, currency) for line in payload["lines"]["data"]],
        tag=read_tag(payload.get("metadata")),
        rest_of=measurement_named_in(payload.get("metadata"), REST_KEY),
        is_complete=is_before_payment or {"refunds", "post_payment_amount"} <= payload.keys(),
        payload=payload,
    )


def read_credit_line(line: Json, currency: str) -> CreditLine:
    taxes, net = _taxes_and_net(line, currency)
    return CreditLine(
        id=line["id"],
        credits_line=line.get("invoice_line_item"),
        description=line.get("description") or "",
        quantity=Decimal(line.get("quantity") or 1),
        amount=from_stripe(line["amount"], currency),
        taxes=taxes,
        net=net,
    )


def _taxes_and_net(line: Json, currency: str) -> tuple[tuple[LineTax, ...], Decimal]:
    taxes = tuple(
        LineTax(
            id_of(dig(tax, "tax_rate_details", "tax_rate") or tax.get("tax_rate") or ""),
            tax.get("taxability_reason") or "",
            from_stripe(tax["amount"], currency),
            bool(tax.get("inclusive") or tax.get("tax_behavior") == "inclusive"),
        )
        for tax in line.get("taxes") or line.get("tax_amounts") or ()
    )
    discounts = sum(entry["amount"] for entry in line.get("discount_amounts") or ())
    gross = from_stripe(line["amount"] - (discounts or line.get("discount_amount") or 0), currency)
    return taxes, gross - included_tax(taxes)


def read_totals(payload: Json) -> tuple[Decimal, Decimal, Decimal, Decimal]:
    """Returns subtotal, discount, tax and total, such that subtotal - discount + tax = total."""
    taxes = next(
        filter(None, map(payload.get, ("total_taxes", "total_tax_amounts", "tax_amounts"))), ()
    )
    discounts = payload.get("total_discount_amounts") or ()
    discount = payload.get("discount_amount") or sum(entry["amount"] for entry in discounts)
    tax, total = sum(entry["amount"] for entry in taxes), payload["total"]
    currency = payload["currency"]
    return (
        from_stripe(total - tax + discount, currency),
        from_stripe(discount, currency),
        from_stripe(tax, currency),
        from_stripe(total, currency),
    )
