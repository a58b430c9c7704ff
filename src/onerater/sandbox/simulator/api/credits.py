"""Credit notes."""

from copy import copy
from decimal import Decimal

from .. import collection
from ..balances import change_balance
from ..common_shapes import plain_shape
from ..errors import Refusal
from ..invoice_shapes import tax_shape
from ..records import Invoice, Json, Line, Plain
from ..routing import (
    PAGING,
    Call,
    Page,
    listable,
    page_of_lines,
    pick,
    retrievable,
    route,
    updatable,
)
from ..totals import PricedLine, invoice_total, nearest, price_lines, taxes_at
from ..world import World
from .charges import refund_charge

retrievable("/v1/credit_notes", "credit_note")
updatable("/v1/credit_notes", "credit_note", "memo metadata")
listable("/v1/credit_notes", "credit_note", indexed="invoice customer", others="created")


CREDIT_PARAMETERS = """invoice! amount credit_amount email_type memo metadata out_of_band_amount
    reason refund_amount lines[type! amount description invoice_line_item metadata quantity
    tax_rates[] unit_amount]"""


@route("GET /v1/credit_notes/preview", CREDIT_PARAMETERS)
def preview_credit_note(call: Call) -> Plain:
    world = call.world
    invoice, credits = _checked_credits(world, call.params)
    fields = _credit_note_fields(world, invoice, credits, call.params)
    return Plain(id=world.new_id("cn"), object="credit_note", created=0, fields=fields)


def _checked_credits(world: World, params: Json) -> tuple[Invoice, list[PricedLine]]:
    invoice = world.get(Invoice, params["invoice"])
    if invoice.status not in ("open", "paid", "uncollectible"):
        raise Refusal(f"An invoice that is {invoice.status} cannot have a credit note.")
    if invoice.processing:
        raise Refusal("An invoice cannot have a credit note while a payment for it is processing.")
    credits = _credits(world, invoice, params)
    total = sum(credit.total for credit in credits)
    credited = invoice.credited_before_payment + invoice.credited_after_payment
    if not 0 < total <= invoice_total(invoice) - credited:
        raise Refusal("The credit must be positive, and no more than is left of the invoice.")
    return invoice, credits


def _split(invoice: Invoice, credits: list[PricedLine]) -> tuple[int, int]:
    """Return how much of the credit cuts what is owed, and how much has been paid already."""
    total = sum(credit.total for credit in credits)
    before_payment = 0 if invoice.status == "paid" else min(total, invoice.amount_due)
    return before_payment, total - before_payment


@route("POST /v1/credit_notes", CREDIT_PARAMETERS)
def create_credit_note(call: Call) -> Plain:
    world, params = call.world, call.params
    invoice, credits = _checked_credits(world, params)
    before_payment, after_payment = _split(invoice, credits)
    ways = pick(params, ("refund_amount", "credit_amount", "out_of_band_amount"))
    if sum(ways.values()) != after_payment or min(ways.values(), default=0) < 0:
        raise Refusal(
            f"refund_amount, credit_amount and out_of_band_amount must add up to {after_payment}."
        )
    refunds = []
    if amount := ways.get("refund_amount"):
        refund = refund_charge(
            world, world.plain("charge", invoice.charge_id or ""), {"amount": amount}
        )
        refunds.append({"refund": refund.id, "amount_refunded": amount, "type": "refund"})
    previous = copy(invoice)
    fields = _credit_note_fields(world, invoice, credits, params) | {"refunds": refunds}
    invoice.amount_due -= before_payment
    invoice.credited_before_payment += before_payment
    invoice.credited_after_payment += after_payment
    note = world.add_plain("credit_note", "cn", fields, invoice.id, invoice.customer.id)
    change, links = -ways.get("credit_amount", 0), {"credit_note": note.id, "invoice": invoice.id}
    if made := change_balance(
        world, invoice.customer, invoice.currency, change, "credit_note", **links
    ):
        note.update(customer_balance_transaction=made.id)
    world.emit("credit_note.created", note)
    world.emit("invoice.updated", invoice, previous)
    if before_payment and not invoice.amount_due:
        collection.mark_paid(world, invoice)
    return note


def _credits(world: World, invoice: Invoice, params: Json) -> list[PricedLine]:
    """Return what is credited.

    A credit for an invoice's line has that line's id; others have none.
    """
    if bool(params.get("lines")) == (params.get("amount") is not None):
        raise Refusal("Pass either amount or lines.")
    if params.get("amount") is not None:
        return [PricedLine(Line(id="", amount=params["amount"], start=0, end=0), {}, [])]
    billed = {priced.line.id: priced for priced in price_lines(invoice)}
    credited = [
        (line["invoice_line_item"], line["amount"])
        for note in world.filed("credit_note", invoice.id)
        for line in (note["lines"] if note["status"] == "issued" else ())
    ]
    credits = []
    for entry in params["lines"]:
        quantity = entry.get("quantity") or 1
        if entry["type"] == "custom_line_item":
            credits.append(_custom_credit(world, invoice, entry, quantity))
            continue
        source = billed.get(entry.get("invoice_line_item") or "")
        if source is None:
            raise Refusal("No such invoice line item.", code="resource_missing", param="lines")
        whole = source.line
        amount = entry.get("amount") or nearest(
            whole.amount * quantity / (whole.quantity or Decimal(1))
        )
        if invoice.automatic_tax and entry.get("amount"):
            amount = _with_included_tax(source, amount)
        left = whole.amount - sum(part for line_id, part in credited if line_id == whole.id)
        if not 0 < amount <= left:
            raise Refusal(f"The credit for {whole.id} must be between 1 and {left}.", param="lines")
        credited.append((whole.id, amount))
        credits.append(_share_of(source, amount, entry.get("metadata") or {}))
    return credits


def _custom_credit(world: World, invoice: Invoice, entry: Json, quantity: int) -> PricedLine:
    if invoice.automatic_tax:
        raise Refusal("A custom_line_item is not valid on an invoice with automatic_tax.")
    amount = (entry.get("unit_amount") or 0) * quantity
    line = Line(id="", amount=amount, start=0, end=0, description=entry.get("description"))
    line.metadata = entry.get("metadata") or {}
    line.tax_rates = tuple(world.plain("tax_rate", each) for each in entry.get("tax_rates") or ())
    return PricedLine(line, {}, taxes_at(line.tax_rates, amount))


def _with_included_tax(source: PricedLine, net: int) -> int:
    gross = source.line.amount - sum(source.discounts.values())
    included = sum(tax.amount for tax in source.taxes if tax.inclusive)
    return nearest(Decimal(net * gross) / (gross - included)) if included else net


def _share_of(source: PricedLine, amount: int, metadata: Json) -> PricedLine:
    def share(whole: int) -> int:
        return nearest(Decimal(whole * amount) / source.line.amount)

    line = copy(source.line)
    line.amount, line.metadata = amount, metadata
    return PricedLine(
        line,
        {discount: share(part) for discount, part in source.discounts.items()},
        [
            tax._replace(amount=share(tax.amount), taxable_amount=share(tax.taxable_amount))
            for tax in source.taxes
        ],
        share(source.spared),
    )


def _credit_note_fields(
    world: World, invoice: Invoice, credits: list[PricedLine], params: Json
) -> Json:
    taxes = [tax for credit in credits for tax in credit.taxes]
    total = sum(credit.total for credit in credits)
    subtotal = sum(credit.line.amount for credit in credits)
    before_payment, after_payment = _split(invoice, credits)
    number = len(world.filed("credit_note", invoice.id)) + 1
    return {
        **{name: params.get(name) for name in ("memo", "out_of_band_amount", "reason")},
        "amount": total,
        "amount_shipping": 0,
        "created": invoice.timeline.now,
        "currency": invoice.currency,
        "customer": invoice.customer.id,
        "customer_balance_transaction": None,
        "discount_amount": sum(sum(credit.discounts.values()) for credit in credits),
        "discount_amounts": [],
        "effective_at": invoice.timeline.now,
        "invoice": invoice.id,
        "lines": [_credit_line_shape(world, credit) for credit in credits],
        "metadata": params.get("metadata") or {},
        "number": f"{invoice.number}-CN-{number:02}",
        "pdf": f"https://invoice.stripe.invalid/credit_notes/{invoice.id}/{number}",
        "post_payment_amount": after_payment,
        "pre_payment_amount": before_payment,
        "refunds": [],
        "shipping_cost": None,
        "status": "issued",
        "subtotal": subtotal,
        "subtotal_excluding_tax": subtotal - sum(tax.amount for tax in taxes if tax.inclusive),
        "total": total,
        "total_excluding_tax": total - sum(tax.amount for tax in taxes),
        "total_taxes": [tax_shape(tax) for tax in taxes],
        "type": ("mixed" if after_payment else "pre_payment") if before_payment else "post_payment",
        "voided_at": None,
    }


def _credit_line_shape(world: World, credit: PricedLine) -> Json:
    line = credit.line
    return {
        **dict.fromkeys(("quantity", "unit_amount", "unit_amount_decimal")),
        "id": world.new_id("cnli"),
        "object": "credit_note_line_item",
        "amount": line.amount,
        "description": line.description,
        "discount_amount": sum(credit.discounts.values()),
        "discount_amounts": [],
        "invoice_line_item": line.id or None,
        "livemode": False,
        "metadata": line.metadata,
        "tax_rates": [plain_shape(rate) for rate in line.tax_rates],
        "taxes": [tax_shape(tax) for tax in credit.taxes],
        "type": "invoice_line_item" if line.id else "custom_line_item",
    }


@route("GET /v1/credit_notes/{id}/lines", PAGING)
def list_credit_note_lines(call: Call) -> Page:
    return page_of_lines(call, call.world.plain("credit_note", call.id)["lines"])


@route("POST /v1/credit_notes/{id}/void")
def void_credit_note(call: Call) -> Plain:
    world = call.world
    note = world.plain("credit_note", call.id)
    invoice = world.get(Invoice, note["invoice"])
    if note["status"] != "issued" or invoice.status != "open":
        raise Refusal("Only an issued credit note on an open invoice can be voided.")
    previous = copy(invoice)
    invoice.amount_due += note["pre_payment_amount"]
    invoice.credited_before_payment -= note["pre_payment_amount"]
    note.update(status="void", voided_at=invoice.timeline.now)
    world.emit("credit_note.voided", note)
    world.emit("invoice.updated", invoice, previous)
    return note
