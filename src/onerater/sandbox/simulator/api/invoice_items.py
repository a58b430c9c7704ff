"""Invoice items, and an invoice's lines."""

from copy import copy
from decimal import Decimal

from .. import discounts, drafts, pricing, tax
from ..errors import Refusal, missing_parameter
from ..invoice_shapes import all_line_shapes
from ..records import Customer, Invoice, InvoiceItem, Json, Line, Subscription
from ..routing import (
    PAGING,
    Call,
    Page,
    merge_metadata,
    page,
    page_of_lines,
    pick,
    retrievable,
    route,
)
from ..shapes import BASIL_DATE, deleted_shape
from ..totals import line_amount
from ..world import World
from . import settings
from .invoices import require_draft
from .prices import inline_price

LINES_PER_CALL_MAX = 50
AMOUNT_MAX = 99_999_999_999
_PRICE_DATA = "currency! tax_behavior unit_amount unit_amount_decimal"
_SHARED = f"""amount description discountable {discounts.PARAMETER} metadata period{{start! end!}}
    pricing{{price}} quantity quantity_decimal tax_rates[]"""
LINE_PARAMETERS = f"""{_SHARED}
    price_data{{{_PRICE_DATA} product product_data{{name! description metadata tax_code}}}}"""
ITEM_PARAMETERS = f"""{_SHARED} price_data{{{_PRICE_DATA} product!}} tax_behavior tax_code
    unit_amount_decimal"""

retrievable("/v1/invoiceitems", "invoiceitem")


@route("POST /v1/invoiceitems", f"{ITEM_PARAMETERS} customer! currency invoice subscription")
def create_item(call: Call) -> InvoiceItem:
    world, params = call.world, call.params
    customer = world.get(Customer, params["customer"])
    invoice = world.get(Invoice, params["invoice"]) if params.get("invoice") else None
    currency = _currency_of(world, params) or (invoice or customer).currency
    if currency is None:
        raise missing_parameter("currency")
    line = new_line(world, customer, currency, params)
    if params.get("subscription"):
        subscription = world.get(Subscription, params["subscription"])
        if subscription.customer is not customer:
            raise Refusal(f"{subscription.id} belongs to another customer.", param="subscription")
        line.subscription_id = subscription.id
        if invoice is None:
            tax.refuse_incompatible(world, subscription, line)
    if invoice is None:
        return drafts.create_item(world, customer, currency, line)
    coded = world.quirks.not_editable_code_on_items
    require_draft(invoice, "invoice_not_editable" if coded else None)
    _check_fit(world, invoice, customer, currency, line, waiting=0)
    previous = copy(invoice)
    item = drafts.create_item(world, customer, currency, line, invoice)
    world.emit("invoice.updated", invoice, previous)
    return item


def new_line(world: World, customer: Customer, currency: str, params: Json) -> Line:
    if not pick(params, ("amount", "unit_amount_decimal", "pricing", "price_data")):
        raise missing_parameter("amount")
    if world.refuses_line and world.refuses_line(params):
        raise Refusal("This invoice item is not valid.")
    now = customer.timeline.now
    empty = Line(id=world.new_id("il"), amount=0, start=now, end=now)
    line = _changed(world, customer, currency, empty, params)
    if params.get("discountable") is None:
        line.discountable = line.amount >= 0
    return line


def _changed(world: World, customer: Customer, currency: str, old: Line, params: Json) -> Line:
    line = copy(old)
    _set_amount(world, line, currency, params)
    if period := params.get("period"):
        if period["end"] < period["start"]:
            raise Refusal("The period's end must not be before its start.", param="period")
        line.start, line.end = period["start"], period["end"]
    if "tax_rates" in params:
        line.tax_rates = settings.tax_rates(world, params["tax_rates"], line.tax_rates)
    if "discounts" in params:
        line.discounts = discounts.redeem(world, customer, currency, params["discounts"])
    line.tax_code = params.get("tax_code", line.tax_code)
    if "metadata" in params:
        line.metadata = merge_metadata(line.metadata, params["metadata"])
    if behavior := params.get("tax_behavior"):
        if line.tax_behavior not in (None, "unspecified", behavior):
            raise Refusal("tax_behavior cannot be changed once it is chosen.")
        line.tax_behavior = behavior
    if params.get("discountable") is not None:
        line.discountable = params["discountable"]
    line.description = params.get("description", line.description)
    return line


def _set_amount(world: World, line: Line, currency: str, params: Json) -> None:
    quantities = pick(params, ("quantity", "quantity_decimal"))
    unit_amounts = pick(params, ("unit_amount", "unit_amount_decimal"))
    price_id = (params.get("pricing") or {}).get("price")
    if params.get("price_data"):
        price_id = inline_price(world, params["price_data"]).id
    if params.get("amount") is not None:
        if quantities or unit_amounts or price_id:
            raise Refusal("You may only specify one of these parameters: amount, quantity.")
        unit_amounts, quantities = {"amount": params["amount"]}, {"quantity": 1}
    if len(quantities) > 1 or len(unit_amounts) > 1 or min(quantities.values(), default=0) < 0:
        raise Refusal("Pass one unit amount, and one quantity that is not negative.")
    if price_id:
        line.price = world.plain("price", price_id)
        if line.price["recurring"]:
            raise Refusal("An invoice item takes only a one-time price.", param="pricing")
        option, product = (
            pricing.option_of(line.price, currency),
            world.records[line.price["product"]],
        )
        line.tax_behavior, line.tax_code = option["tax_behavior"], product["tax_code"]
        line.description = line.description or product["name"]
        unit_amounts = {"price": option["unit_amount_decimal"]}
    if not quantities and not unit_amounts:
        return
    line.quantity = Decimal(*quantities.values()) if quantities else line.quantity
    line.unit_amount = Decimal(*unit_amounts.values()) if unit_amounts else line.unit_amount
    if line.unit_amount is None:
        raise Refusal("This line has no unit amount, so its quantity cannot be changed.")
    line.amount = line_amount(world.quirks, line.unit_amount * line.quantity)
    if abs(line.amount) > AMOUNT_MAX:
        raise Refusal("The amount is too large.", code="amount_too_large")


def _currency_of(world: World, params: Json) -> str | None:
    currency: str | None = (params.get("price_data") or params).get("currency")
    price_id = (params.get("pricing") or {}).get("price")
    return currency or (world.plain("price", price_id)["currency"] if price_id else None)


def _check_fit(
    world: World, invoice: Invoice, customer: Customer, currency: str, line: Line, waiting: int
) -> None:
    if customer is not invoice.customer:
        raise Refusal(f"{invoice.id} belongs to another customer.", param="invoice")
    if currency != invoice.currency:
        raise Refusal(f"You cannot combine {currency} and {invoice.currency} on one invoice.")
    tax.refuse_incompatible(world, invoice, line)
    item_count = waiting + sum(1 for other in invoice.lines if other.item_id)
    if item_count >= drafts.ITEMS_PER_INVOICE_MAX:
        raise Refusal(f"An invoice can have at most {drafts.ITEMS_PER_INVOICE_MAX} items.")


@route("POST /v1/invoiceitems/{id}", ITEM_PARAMETERS)
def update_item(call: Call) -> InvoiceItem:
    world = call.world
    item = world.get(InvoiceItem, call.id)
    invoice = world.get(Invoice, item.invoice_id) if item.invoice_id else None
    if invoice and set(call.params) - {"metadata"}:
        require_draft(invoice)
    line = _changed(world, item.customer, item.currency, item.line, call.params)
    if invoice:
        _replace_line(world, invoice, line)
    item.line = line
    return item


def _replace_line(world: World, invoice: Invoice, changed: Line) -> None:
    if invoice.status == "draft":
        tax.refuse_incompatible(world, invoice, changed)
    previous = copy(invoice)
    invoice.lines = tuple(changed if line.id == changed.id else line for line in invoice.lines)
    world.emit("invoice.updated", invoice, previous)


@route("DELETE /v1/invoiceitems/{id}")
def delete_item(call: Call) -> Json:
    world = call.world
    item = world.get(InvoiceItem, call.id)
    if item.invoice_id:
        invoice = world.get(Invoice, item.invoice_id)
        require_draft(invoice, code=None)
        previous = copy(invoice)
        drafts.remove_lines(invoice, [item.line.id])
        world.emit("invoice.updated", invoice, previous)
    drafts.delete_item(world, item)
    return deleted_shape(item)


@route("GET /v1/invoiceitems", f"{PAGING} created customer invoice pending")
def list_items(call: Call) -> Page:
    get = call.params.get
    customer_id = get("customer")
    if get("invoice") and not customer_id:
        customer_id = call.world.get(Invoice, call.params["invoice"]).customer.id

    def keep(item: InvoiceItem) -> bool:
        pending = item.invoice_id is None
        return get("invoice") in (None, item.invoice_id) and get("pending") in (None, pending)

    return page(call, call.world.filed("invoiceitem", customer_id), keep)


@route("GET /v1/invoices/{id}/lines", PAGING)
def list_lines(call: Call) -> Page:
    invoice = call.world.previews.get(call.id) or call.world.get(Invoice, call.id)
    return page_of_lines(call, all_line_shapes(call.world, invoice, call.version < BASIL_DATE))


@route(
    "POST /v1/invoices/{id}/add_lines", f"lines![{LINE_PARAMETERS} invoice_item] invoice_metadata"
)
def add_lines(call: Call) -> Invoice:
    world = call.world
    invoice = _draft_for_bulk_change(call)
    previous = copy(invoice)
    additions: list[Line | InvoiceItem] = []
    try:
        for params in call.params["lines"]:
            additions.append(_addition(world, invoice, params, additions))
    except Refusal:
        if world.quirks.refused_add_lines_keeps_earlier:
            _store_additions(world, invoice, additions)
        raise
    _store_additions(world, invoice, additions)
    return _finish_bulk_change(call, invoice, previous)


def _addition(
    world: World, invoice: Invoice, params: Json, earlier: list[Line | InvoiceItem]
) -> Line | InvoiceItem:
    if params.get("invoice_item"):
        item = world.get(InvoiceItem, params["invoice_item"])
        if item.invoice_id or item in earlier:
            raise Refusal(f"{item.id} is already on an invoice.")
        _check_fit(world, invoice, item.customer, item.currency, item.line, len(earlier))
        return item
    currency = (params.get("price_data") or {}).get("currency") or invoice.currency
    line = new_line(world, invoice.customer, currency, params)
    _check_fit(world, invoice, invoice.customer, currency, line, len(earlier))
    return line


def _store_additions(world: World, invoice: Invoice, additions: list[Line | InvoiceItem]) -> None:
    for addition in additions:
        if isinstance(addition, InvoiceItem):
            drafts.attach_item(invoice, addition)
        else:
            drafts.create_item(world, invoice.customer, invoice.currency, addition, invoice)


@route("POST /v1/invoices/{id}/remove_lines", "lines![id! behavior!] invoice_metadata")
def remove_lines(call: Call) -> Invoice:
    world = call.world
    invoice = _draft_for_bulk_change(call)
    previous = copy(invoice)
    removals = {_line_of(invoice, entry["id"]): entry["behavior"] for entry in call.params["lines"]}
    for line, behavior in removals.items():
        drafts.remove_lines(invoice, [line.id])
        item = drafts.own_item(world, invoice, line)
        if item and behavior == "unassign":
            drafts.unassign_item(item)
        elif item:
            drafts.delete_item(world, item)
    return _finish_bulk_change(call, invoice, previous)


def _draft_for_bulk_change(call: Call) -> Invoice:
    invoice = call.world.get(Invoice, call.id)
    require_draft(invoice)
    if len(call.params["lines"]) > LINES_PER_CALL_MAX:
        raise Refusal(f"A call can change at most {LINES_PER_CALL_MAX} lines.", param="lines")
    return invoice


def _finish_bulk_change(call: Call, invoice: Invoice, previous: Invoice) -> Invoice:
    if "invoice_metadata" in call.params:
        metadata = merge_metadata(invoice["metadata"], call.params["invoice_metadata"])
        invoice.update(metadata=metadata)
    call.world.emit("invoice.updated", invoice, previous)
    return invoice


@route("POST /v1/invoices/{id}/lines/{line}", LINE_PARAMETERS)
def update_line(call: Call) -> Json:
    world = call.world
    invoice = world.get(Invoice, call.id)
    require_draft(invoice)
    old = _line_of(invoice, call.line_id)
    line = _changed(world, invoice.customer, invoice.currency, old, call.params)
    _replace_line(world, invoice, line)
    if item := drafts.own_item(world, invoice, line):
        item.line = line
    return all_line_shapes(world, invoice, call.version < BASIL_DATE)[invoice.lines.index(line)]


def _line_of(invoice: Invoice, line_id: str) -> Line:
    for line in invoice.lines:
        if line.id == line_id:
            return line
    raise Refusal(f"No such line item: '{line_id}'", status=404, code="resource_missing")
