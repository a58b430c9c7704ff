"""Invoices, lines and invoice items as Stripe shows them. `legacy` means before Basil."""

from collections import Counter
from collections.abc import Sequence

from .common_shapes import (
    EMBEDDED_LINES_MAX,
    PAYMENT_SETTINGS,
    envelope,
    listing,
    plain_shape,
    plan_shape,
)
from .records import Collectable, Invoice, InvoiceItem, Json, Line
from .totals import PricedLine, Tax, price_lines
from .world import World

_INVOICE_CONSTANTS: Json = {
    **dict.fromkeys(("account_tax_ids", "application", "custom_fields", "customer_account")),
    **dict.fromkeys(("default_source", "description", "footer", "from_invoice", "on_behalf_of")),
    **dict.fromkeys(("last_finalization_error", "latest_revision", "receipt_number", "rendering")),
    **dict.fromkeys(("shipping_cost", "shipping_details", "statement_descriptor")),
    "account_country": "DE",
    "account_name": "Simulated account",
    "amount_overpaid": 0,
    "amount_shipping": 0,
    "issuer": {"type": "self"},
    "metadata": {},
    "payment_settings": PAYMENT_SETTINGS,
    "total_pretax_credit_amounts": [],
}


def collection_shape(record: Collectable) -> Json:
    return {
        "automatic_tax": {
            "disabled_reason": record.tax_disabled_reason,
            "enabled": record.automatic_tax,
            "liability": {"type": "self"} if record.automatic_tax else None,
        },
        "collection_method": record.collection_method,
        "currency": record.currency,
        "customer": record.customer.id,
        "default_payment_method": record.default_payment_method,
        "default_tax_rates": [plain_shape(rate) for rate in record.default_tax_rates],
        "discounts": [discount.id for discount in record.discounts],
        "status": record.status,
        "test_clock": record.timeline.test_clock,
    }


def invoice_shape(world: World, invoice: Invoice, legacy: bool) -> Json:
    priced = price_lines(invoice)
    embedded = [line_shape(world, invoice, line, legacy) for line in priced[:EMBEDDED_LINES_MAX]]
    lines = listing(embedded, f"/v1/invoices/{invoice.id}/lines", len(priced) > len(embedded))
    draft = invoice.status == "draft"
    link = None if draft else f"https://invoice.stripe.invalid/i/{invoice.id}"
    details = invoice.customer_details
    shape = {
        **envelope(invoice),
        **_INVOICE_CONSTANTS,
        **collection_shape(invoice),
        **_amounts_shape(invoice, priced, legacy),
        **(_legacy_links(invoice) if legacy else _links(invoice)),
        **{
            f"customer_{name}": details.get(name)
            for name in ("address", "email", "name", "phone", "shipping")
        },
        "attempt_count": invoice.attempt_count,
        "attempted": invoice.attempt_count > 0 or invoice.status == "paid",
        "auto_advance": invoice.auto_advance,
        "automatically_finalizes_at": None,
        "billing_reason": invoice.billing_reason,
        "customer_tax_exempt": details.get("tax_exempt") or "none",
        "customer_tax_ids": [
            {"type": tax_id["type"], "value": tax_id["value"]}
            for tax_id in invoice.customer_tax_ids
        ],
        "due_date": invoice.due_date,
        "effective_at": invoice.finalized_at,
        "hosted_invoice_url": link,
        "invoice_pdf": link and f"{link}/pdf",
        "lines": lines | {"total_count": len(priced)},
        "next_payment_attempt": invoice.next_payment_attempt,
        "number": invoice.number,
        "period_end": invoice.period_end,
        "period_start": invoice.period_start,
        "status_transitions": {
            name: getattr(invoice, name)
            for name in ("finalized_at", "marked_uncollectible_at", "paid_at", "voided_at")
        },
        "webhooks_delivered_at": invoice.webhooks_delivered_at,
        **invoice.fields,
    }
    placed = invoice.assessment and invoice.assessment.rates
    tax_status = "complete" if placed else "requires_location_inputs"
    shape["automatic_tax"] |= {
        "provider": "stripe" if invoice.automatic_tax else None,
        "status": tax_status if invoice.automatic_tax else None,
    }
    if draft and invoice.auto_advance:
        grace_start = invoice.webhooks_delivered_at or invoice.created
        expected = invoice.finalizes_at or grace_start + world.quirks.draft_seconds
        shape["automatically_finalizes_at"] = expected
        shape["next_payment_attempt"] = expected if invoice.charges_card else None
    if not invoice.id:
        del shape["id"]
    return shape


def _amounts_shape(invoice: Invoice, priced: Sequence[PricedLine], legacy: bool) -> Json:
    discounts: Counter[str] = Counter()
    taxes: dict[tuple[str, str], Tax] = {}
    for line in priced:
        discounts.update(line.discounts)
        for tax in line.taxes:
            key = tax.rate_id, tax.reason
            so_far = taxes.get(key, Tax(tax.rate_id, tax.inclusive, 0, 0))
            taxes[key] = tax._replace(
                amount=so_far.amount + tax.amount,
                taxable_amount=so_far.taxable_amount + tax.taxable_amount,
            )
    subtotal = sum(
        each.line.amount - sum(each.discounts.get(own.id, 0) for own in each.line.discounts)
        for each in priced
    )
    total = sum(line.total for line in priced)
    all_tax = sum(tax.amount for tax in taxes.values())
    included_tax = sum(tax.amount for tax in taxes.values() if tax.inclusive)
    draft = invoice.status == "draft"
    amount_due = max(0, total + invoice.starting_balance) if draft else invoice.amount_due
    tax_shapes = [tax_shape(tax, legacy) for tax in taxes.values()]
    return {
        "amount_due": amount_due,
        "amount_paid": invoice.amount_paid,
        "amount_remaining": 0 if invoice.status == "paid" else amount_due,
        "ending_balance": invoice.ending_balance,
        "post_payment_credit_notes_amount": invoice.credited_after_payment,
        "pre_payment_credit_notes_amount": invoice.credited_before_payment,
        "starting_balance": invoice.starting_balance,
        "subtotal": subtotal,
        "subtotal_excluding_tax": subtotal - included_tax,
        "total": total,
        "total_discount_amounts": _discount_amounts(discounts),
        "total_excluding_tax": total - all_tax,
        **(
            {"tax": all_tax if taxes else None, "total_tax_amounts": tax_shapes}
            if legacy
            else {"total_taxes": tax_shapes}
        ),
    }


def _links(invoice: Invoice) -> Json:
    if invoice.subscription is None:
        return {"parent": None}
    details = {"metadata": invoice.subscription_metadata, "subscription": invoice.subscription.id}
    kind = "subscription_details"
    return {"parent": {"type": kind, "quote_details": None, kind: details}}


def _legacy_links(invoice: Invoice) -> Json:
    paid = invoice.status == "paid"
    return {
        **dict.fromkeys(("application_fee_amount", "discount", "quote", "transfer_data")),
        "charge": invoice.charge_id,
        "paid": paid,
        "paid_out_of_band": bool(invoice["amount_paid_off_stripe"]),
        "payment_intent": invoice.payment and invoice.payment["payment"]["payment_intent"],
        "subscription": invoice.subscription and invoice.subscription.id,
        "subscription_details": {"metadata": invoice.subscription_metadata},
    }


def all_line_shapes(world: World, invoice: Invoice, legacy: bool = False) -> list[Json]:
    return [line_shape(world, invoice, line, legacy) for line in price_lines(invoice)]


def line_shape(world: World, invoice: Invoice, priced: PricedLine, legacy: bool) -> Json:
    line = priced.line
    taxes = [tax_shape(tax, legacy) for tax in priced.taxes]
    shape = _charge_shape(line, invoice.currency, legacy) | {
        "id": line.id,
        "object": "line_item",
        "discount_amounts": _discount_amounts(priced.discounts),
        "invoice": invoice.id or None,
    }
    if line.item_id and not world.quirks.item_metadata_on_lines:
        shape["metadata"] = {}
    details = {
        "invoice_item": line.item_id,
        "proration": line.proration,
        "proration_details": {"credited_items": line.credited},
        "subscription": line.subscription_id,
    }
    if line.subscription_item_id:
        details["subscription_item"] = line.subscription_item_id
    if legacy:
        if line.item_id is None:
            del details["invoice_item"]
        return {
            **shape,
            **details,
            "tax_amounts": taxes,
            "tax_rates": [plain_shape(rate) for rate in line.tax_rates],
            "type": "invoiceitem" if line.item_id else "subscription",
        }
    kind = "subscription_item_details" if line.subscription_item_id else "invoice_item_details"
    parent = {"invoice_item_details": None, "subscription_item_details": None}
    return shape | {
        "parent": {**parent, "type": kind, kind: details},
        "pretax_credit_amounts": [],
        "subtotal": line.amount,
        "taxes": taxes,
    }


def item_shape(item: InvoiceItem, legacy: bool) -> Json:
    line = item.line
    shape = _charge_shape(line, item.currency, legacy) | {
        "id": item.id,
        "object": "invoiceitem",
        "customer": item.customer.id,
        "customer_account": None,
        "date": item.created,
        "invoice": item.invoice_id,
        "proration": line.proration,
        "tax_rates": [plain_shape(rate) for rate in line.tax_rates],
        "test_clock": item.customer.timeline.test_clock,
    }
    details = {"subscription": line.subscription_id, "subscription_item": line.subscription_item_id}
    if legacy:
        whole = line.unit_amount is not None and line.unit_amount % 1 == 0
        return {
            **shape,
            **details,
            "unit_amount": line.unit_amount if whole else None,
            "unit_amount_decimal": _unit_amount_text(line),
        }
    parent = {"type": "subscription_details", "subscription_details": details}
    return shape | {"parent": parent if line.subscription_id else None}


def _charge_shape(line: Line, currency: str, legacy: bool) -> Json:
    shape = {
        "amount": line.amount,
        "currency": currency,
        "description": line.description,
        "discountable": line.discountable,
        "discounts": [discount.id for discount in line.discounts],
        "livemode": False,
        "metadata": line.metadata,
        "period": {"start": line.start, "end": line.end},
        "quantity": int(line.quantity),
    }
    price = line.price
    if legacy:
        return shape | {"plan": price and plan_shape(price), "price": price and plain_shape(price)}
    # Stripe makes a one-off price for an item that was given only an amount.
    details = {
        "price": price.id if price else f"price_{line.id[3:]}",
        "product": price["product"] if price else f"prod_{line.id[3:]}",
    }
    pricing = {
        "type": "price_details",
        "price_details": details,
        "unit_amount_decimal": _unit_amount_text(line),
    }
    return shape | {"pricing": pricing, "quantity_decimal": f"{line.quantity:f}"}


def _unit_amount_text(line: Line) -> str | None:
    return None if line.unit_amount is None else f"{line.unit_amount:f}"


def _discount_amounts(amounts: dict[str, int]) -> list[Json]:
    return [{"discount": discount, "amount": amount} for discount, amount in amounts.items()]


def tax_shape(tax: Tax, legacy: bool = False) -> Json:
    shape = {
        "amount": tax.amount,
        "taxability_reason": tax.reason,
        "taxable_amount": tax.taxable_amount,
    }
    if legacy:
        return shape | {"inclusive": tax.inclusive, "tax_rate": tax.rate_id}
    return shape | {
        "tax_behavior": "inclusive" if tax.inclusive else "exclusive",
        "tax_rate_details": {"tax_rate": tax.rate_id},
        "type": "tax_rate_details",
    }
