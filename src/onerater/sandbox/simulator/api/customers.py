"""Customers and their payment methods."""

from copy import copy

from .. import payments, statuses, tax
from ..balances import balance_of, change_balance
from ..errors import Refusal
from ..records import Customer, Json, Plain, Record
from ..routing import PAGING, Call, Page, listable, page, pick, retrievable, route, set_fields
from ..shapes import deleted_shape
from ..world import World
from .settings import CUSTOM_FIELDS, attached_method, check_display
from .tax_ids import add_tax_id, check_tax_id

PLAIN_FIELDS = (
    *("address", "description", "email", "metadata", "name", "phone", "preferred_locales"),
    "tax_exempt",
)
ADDRESS_FIELDS = "city country line1 line2 postal_code state"
ADDRESS = f"address{{{ADDRESS_FIELDS}}}"
PARAMETERS = f"""{ADDRESS} balance description email metadata name phone preferred_locales[]
    invoice_settings{{{CUSTOM_FIELDS} default_payment_method footer}} tax_exempt"""


@route("POST /v1/customers", f"{PARAMETERS} payment_method tax_id_data[type! value!] test_clock")
def create_customer(call: Call) -> Customer:
    world, params = call.world, call.params
    clock_id, token = params.get("test_clock"), params.get("payment_method")
    default = (params.get("invoice_settings") or {}).get("default_payment_method")
    if clock_id:
        world.plain("test_helpers.test_clock", clock_id)
    if token not in (None, *payments.TEST_METHODS) or default not in (None, token):
        raise Refusal(f"No such payment_method: '{default or token}'", code="resource_missing")
    for tax_id in params.get("tax_id_data") or ():
        check_tax_id(tax_id)
    timeline = world.test_clocks[clock_id] if clock_id else world.timeline
    customer = Customer(id=world.new_id("cus"), created=timeline.now, timeline=timeline)
    _set_details(world, customer, params)
    world.add(customer, clock_id)
    change_balance(world, customer, None, params.get("balance") or 0, "initial")
    for tax_id in params.get("tax_id_data") or ():
        add_tax_id(world, customer, tax_id)
    if token:
        card = payments.attach_method(world, customer, token)
        customer.default_payment_method = card.id if default else None
    world.emit("customer.created", customer)
    return customer


def _set_details(world: World, customer: Customer, params: Json) -> None:
    if shown := params.get("invoice_settings"):
        check_display(world, shown)
        customer.update(invoice_settings=(customer["invoice_settings"] or {}) | shown)
    set_fields(customer, params, PLAIN_FIELDS)
    if params.get("address"):
        customer.update(address=dict.fromkeys(ADDRESS_FIELDS.split()) | params["address"])


@route("GET /v1/customers/{id}")
def retrieve_customer(call: Call) -> Record | Json:
    record = call.world.records.get(call.id)
    if isinstance(record, Customer) and record.deleted:
        return deleted_shape(record)
    return call.world.get(Customer, call.id)


@route("POST /v1/customers/{id}", PARAMETERS)
def update_customer(call: Call) -> Customer:
    world, params = call.world, call.params
    customer = world.get(Customer, call.id)
    previous = copy(customer)
    shown = params.get("invoice_settings") or {}
    method_id = attached_method(world, customer, shown.get("default_payment_method"))
    _set_details(world, customer, params)
    if "default_payment_method" in shown:
        customer.default_payment_method = method_id
    if "balance" in params:
        change = (params["balance"] or 0) - balance_of(customer)
        change_balance(world, customer, None, change, "adjustment")
    tax.update_drafts(world, customer)
    world.emit("customer.updated", customer, previous)
    return customer


@route("DELETE /v1/customers/{id}")
def delete_customer(call: Call) -> Json:
    customer = call.world.get(Customer, call.id)
    remove_customer(call.world, customer)
    return deleted_shape(customer)


def remove_customer(world: World, customer: Customer) -> None:
    for subscription in world.filed("subscription", customer.id):
        if not subscription.ended:
            now = customer.timeline.now
            statuses.close_subscription(world, subscription, now, "cancellation_requested")
    for method in world.filed("payment_method", customer.id):
        method.update(customer=None)
    world.emit("customer.deleted", customer)
    customer.deleted = True


@route("GET /v1/customers", f"{PAGING} created email test_clock")
def list_customers(call: Call) -> Page:
    clock_id, email = call.params.get("test_clock"), call.params.get("email")

    def keep(customer: Customer) -> bool:
        return customer.timeline.test_clock == clock_id and email in (None, customer["email"])

    return page(call, call.world.filed("customer", clock_id), keep)


@route("DELETE /v1/customers/{id}/discount")
def delete_discount(call: Call) -> Json:
    customer = call.world.get(Customer, call.id)
    discount, customer.discount = customer.discount, None
    if discount is None:
        raise Refusal("This customer has no discount.", status=404, code="resource_missing")
    call.world.emit("customer.discount.deleted", discount)
    return deleted_shape(discount)


@route("POST /v1/customers/{id}/balance_transactions", "amount! currency! description metadata")
def adjust_balance(call: Call) -> Plain:
    world, params = call.world, call.params
    customer = world.get(Customer, call.id)
    previous, notes = copy(customer), pick(params, ("description", "metadata"))
    made = change_balance(
        world, customer, params["currency"], params["amount"], "adjustment", **notes
    )
    if made is None:
        raise Refusal("The amount cannot be zero.", param="amount")
    customer.currency = customer.currency or params["currency"]
    world.emit("customer.updated", customer, previous)
    return made


@route("GET /v1/customers/{id}/balance_transactions", f"{PAGING} created invoice")
def list_balance_transactions(call: Call) -> Page:
    customer, invoice_id = call.world.get(Customer, call.id), call.params.get("invoice")
    transactions = call.world.filed("customer_balance_transaction", customer.id)
    return page(call, transactions, lambda each: invoice_id in (None, each["invoice"]))


retrievable("/v1/payment_methods", "payment_method")
listable("/v1/payment_methods", "payment_method", indexed="customer", others="type")


@route("GET /v1/customers/{id}/payment_methods", f"{PAGING} type")
def list_customer_payment_methods(call: Call) -> Page:
    methods = call.world.filed("payment_method", call.world.get(Customer, call.id).id)
    kind = call.params.get("type")
    return page(call, methods, lambda m: kind in (None, m["type"]) and m["customer"] == call.id)


@route("POST /v1/payment_methods/{id}/attach", "customer!")
def attach_payment_method(call: Call) -> Plain:
    customer = call.world.get(Customer, call.params["customer"])
    if call.id in payments.TEST_METHODS:
        return payments.attach_method(call.world, customer, call.id)
    method = call.world.plain("payment_method", call.id)
    if method["customer"] != customer.id:
        raise Refusal("This payment method was attached to another customer, or detached.")
    return method


@route("POST /v1/payment_methods/{id}/detach")
def detach_payment_method(call: Call) -> Plain:
    world = call.world
    method = world.plain("payment_method", call.id)
    if not method["customer"]:
        raise Refusal("This payment method is not attached to a customer.")
    customer = world.get(Customer, method["customer"])
    for payer in (customer, *world.filed("subscription", customer.id)):
        if payer.default_payment_method == method.id:
            payer.default_payment_method = None
    method.update(customer=None)
    world.emit("payment_method.detached", method)
    return method
