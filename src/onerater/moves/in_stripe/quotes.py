"""What Stripe says that it would charge for a period, with its tiers, coupons and tax."""

from collections.abc import Container
from decimal import Decimal
from typing import NamedTuple

from onerater.rating.money import from_stripe, round_money
from onerater.stripe.client.gateway import Caller, Json
from onerater.stripe.payloads.invoices import read_lines


class QuoteLine(NamedTuple):
    price: str | None
    description: str
    quantity: int
    # Before the discount, and without tax.
    amount: Decimal
    discount: Decimal
    tax: Decimal
    # What our invoices call it, if we know.
    item: str | None = None


def quote(session: Caller, metered_prices: Container[str] = (), **about: object) -> list[QuoteLine]:
    """Returns the next invoice's recurring lines: no prorations, added items or metered usage."""
    invoice = session.post("/v1/invoices/create_preview", **about)
    payloads, currency = invoice["lines"]["data"], invoice["currency"].upper()
    if invoice["lines"]["has_more"]:
        payloads = list(session.each("/v1/invoices/{id}/lines", invoice["id"]))

    def total(entries: list[Json]) -> Decimal:
        return from_stripe(sum(entry["amount"] for entry in entries), currency)

    lines = []
    for line, payload in zip(read_lines(payloads, currency), payloads, strict=True):
        if line.is_recurring and line.price not in metered_prices:
            taxes = payload.get("taxes") or []
            included = total([tax for tax in taxes if tax["tax_behavior"] == "inclusive"])
            discount = total(payload.get("discount_amounts") or [])
            amounts = _without_tax(line.amount, discount, included, currency)
            lines.append(
                QuoteLine(line.price, line.description, int(line.quantity), *amounts, total(taxes))
            )
    return lines


def _without_tax(
    amount: Decimal, discount: Decimal, included: Decimal, currency: str
) -> tuple[Decimal, Decimal]:
    """Takes included tax out of an amount and its discount. Stripe taxes what is left to pay."""
    if not included:
        return amount, discount
    left = amount - discount
    net = round_money(amount * (left - included) / left, currency)
    return net, net - (left - included)
