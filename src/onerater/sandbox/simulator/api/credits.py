"""Money after an invoice is final: payments, charges, refunds and credit notes."""

from copy import copy
from decimal import Decimal

from .. import collection
from ..errors import Refusal, missing_parameter
from ..invoice_shapes import tax_shape
from ..records import Invoice, Json, Line, Plain
from ..routing import PAGING, Call, Page, listable, page, page_of_lines, pick, retrievable, route
from ..totals import PricedLine, Tax, invoice_total, nearest, price_lines
from ..world import World

retrievable("/v1/invoice_payments", "invoice_payment")
retrievable("/v1/payment_intents", "payment_intent")
retrievable("/v1/charges", "charge")
listable("/v1/charges", "charge", indexed="payment_intent customer", others="created")
retrievable("/v1/refunds", "refund")
listable("/v1/refunds", "refund", indexed="charge payment_intent", others="created")
retrievable("/v1/credit_notes", "credit_note")
listable("/v1/credit_notes", "credit_note", indexed="invoice customer", others="created")


@route(
    "GET /v1/invoice_payments", f"{PAGING} created invoice payment{{type! payment_intent}} status"
)
def list_invoice_payments(call: Call) -> Page:
    get = call.params.get
    intent_id = (get("payment") or {}).get("payment_intent")

    def keep(payment: Plain) -> bool:
        return get("invoice") in (None, payment["invoice"]) and (
            get("status") in (None, payment["status"])
        )

    return page(call, call.world.filed("invoice_payment", intent_id or get("invoice")), keep)


@route("POST /v1/refunds", "amount charge metadata payment_intent reason")
def create_refund(call: Call) -> Plain:
    world, params = call.world, call.params
    charge_id = params.get("charge")
    if params.get("payment_intent"):
        charge_id = world.plain("payment_intent", params["payment_intent"])["latest_charge"]
    if not charge_id:
        raise missing_parameter("charge")
    return _refund(world, world.plain("charge", charge_id), params)


def _refund(world: World, charge: Plain, params: Json) -> Plain:
    left = charge["amount_captured"] - charge["amount_refunded"]
    amount = left if params.get("amount") is None else params["amount"]
    if not left:
        raise Refusal(f"{charge.id} has nothing left to refund.", code="charge_already_refunded")
    if not 0 < amount <= left:
        raise Refusal(f"The refund must be between 1 and {left}.", param="amount")
    fields = {
        "amount": amount,
        "charge": charge.id,
        "metadata": params.get("metadata") or {},
        "reason": params.get("reason"),
        "status": "succeeded",
        **pick(charge.fields, ("currency", "customer", "payment_intent", "payment_method")),
    }
    refund = world.add_plain("refund", "re", fields, charge.id, charge["payment_intent"])
    previous = copy(charge)
    charge.update(amount_refunded=charge["amount_refunded"] + amount, refunded=amount == left)
    world.emit("refund.created", refund)
    world.emit("charge.refunded", charge, previous)
    return refund


@route(
    "POST /v1/credit_notes",
    """invoice! amount credit_amount email_type memo metadata out_of_band_amount reason
    refund_amount lines[type! amount description invoice_line_item quantity unit_amount]""",
)
def create_credit_note(call: Call) -> Plain:
    world, params = call.world, call.params
    invoice = world.get(Invoice, params["invoice"])
    if invoice.status not in ("open", "paid", "uncollectible"):
        raise Refusal(f"An invoice that is {invoice.status} cannot have a credit note.")
    credits = _credits(world, invoice, params)
    total = sum(credit.total for credit in credits)
    credited = invoice.credited_before_payment + invoice.credited_after_payment
    if not 0 < total <= invoice_total(world.quirks, invoice) - credited:
        raise Refusal("The credit must be positive, and no more than is left of the invoice.")
    before_payment = 0 if invoice.status == "paid" else min(total, invoice.amount_due)
    after_payment = total - before_payment
    ways = pick(params, ("refund_amount", "credit_amount", "out_of_band_amount"))
    if sum(ways.values()) != after_payment or min(ways.values(), default=0) < 0:
        raise Refusal(
            f"refund_amount, credit_amount and out_of_band_amount must add up to {after_payment}."
        )
    refunds = []
    if amount := ways.get("refund_amount"):
        refund = _refund(world, world.plain("charge", invoice.charge_id or ""), {"amount": amount})
        refunds.append({"refund": refund.id, "amount_refunded": amount, "type": "refund"})
    previous = copy(invoice)
    invoice.customer.balance -= ways.get("credit_amount", 0)
    invoice.amount_due -= before_payment
    invoice.credited_before_payment += before_payment
    invoice.credited_after_payment += after_payment
    fields = _credit_note_fields(world, invoice, credits, params) | {
        "post_payment_amount": after_payment,
        "pre_payment_amount": before_payment,
        "refunds": refunds,
        "type": ("mixed" if after_payment else "pre_payment") if before_payment else "post_payment",
    }
    note = world.add_plain("credit_note", "cn", fields, invoice.id, invoice.customer.id)
    world.emit("credit_note.created", note)
    world.emit("invoice.updated", invoice, previous)
    if before_payment and not invoice.amount_due:
        collection.mark_paid(world, invoice)
    return note


def _credits(world: World, invoice: Invoice, params: Json) -> list[PricedLine]:
    """What is credited. A credit for an invoice's line has that line's id; others have none."""
    if bool(params.get("lines")) == (params.get("amount") is not None):
        raise Refusal("Pass either amount or lines.")
    entries = params.get("lines") or [{"type": "custom_line_item", "unit_amount": params["amount"]}]
    billed = {p.line.id: p for p in price_lines(world.quirks, invoice, invoice.lines)}
    credited = [
        (line["invoice_line_item"], line["amount"])
        for note in world.filed("credit_note", invoice.id)
        for line in (note["lines"] if note["status"] == "issued" else ())
    ]
    credits = []
    for entry in entries:
        quantity = entry.get("quantity") or 1
        if entry["type"] == "custom_line_item":
            amount = (entry.get("unit_amount") or 0) * quantity
            line = Line(id="", amount=amount, start=0, end=0, description=entry.get("description"))
            credits.append(PricedLine(line, {}, []))
            continue
        source = billed.get(entry.get("invoice_line_item") or "")
        if source is None:
            raise Refusal("No such invoice line item.", code="resource_missing", param="lines")
        whole = source.line
        amount = entry.get("amount") or nearest(
            whole.amount * quantity / (whole.quantity or Decimal(1))
        )
        left = whole.amount - sum(part for line_id, part in credited if line_id == whole.id)
        if not 0 < amount <= left:
            raise Refusal(f"The credit for {whole.id} must be between 1 and {left}.", param="lines")
        credited.append((whole.id, amount))
        credits.append(_share_of(source, amount))
    return credits


def _share_of(source: PricedLine, amount: int) -> PricedLine:
    def share(whole: int) -> int:
        return nearest(Decimal(whole * amount) / source.line.amount)

    line = copy(source.line)
    line.amount = amount
    return PricedLine(
        line,
        {discount: share(part) for discount, part in source.discounts.items()},
        [
            Tax(t.rate_id, t.inclusive, share(t.amount), share(t.taxable_amount))
            for t in source.taxes
        ],
    )


def _credit_note_fields(
    world: World, invoice: Invoice, credits: list[PricedLine], params: Json
) -> Json:
    taxes = [tax for credit in credits for tax in credit.taxes]
    total = sum(credit.total for credit in credits)
    subtotal = sum(credit.line.amount for credit in credits)
    number = len(world.filed("credit_note", invoice.id)) + 1
    return {
        **{name: params.get(name) for name in ("memo", "out_of_band_amount", "reason")},
        "amount": total,
        "amount_shipping": 0,
        "created": invoice.timeline.now,
        "currency": invoice.currency,
        "customer": invoice.customer.id,
        "customer_balance_transaction": (
            world.new_id("cbtxn") if params.get("credit_amount") else None
        ),
        "discount_amount": sum(sum(credit.discounts.values()) for credit in credits),
        "discount_amounts": [],
        "effective_at": invoice.timeline.now,
        "invoice": invoice.id,
        "lines": [_credit_line_shape(world, credit) for credit in credits],
        "metadata": params.get("metadata") or {},
        "number": f"{invoice.number}-CN-{number:02}",
        "pdf": f"https://invoice.stripe.invalid/credit_notes/{invoice.id}/{number}",
        "shipping_cost": None,
        "status": "issued",
        "subtotal": subtotal,
        "subtotal_excluding_tax": subtotal - sum(tax.amount for tax in taxes if tax.inclusive),
        "total": total,
        "total_excluding_tax": total - sum(tax.amount for tax in taxes),
        "total_taxes": [tax_shape(tax) for tax in taxes],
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
        "tax_rates": [],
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
