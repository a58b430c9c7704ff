"""Customers and their payment methods."""

from copy import copy

from .. import collection, payments
from ..errors import Refusal
from ..records import Customer, Json, Plain, Record
from ..routing import PAGING, Call, Page, listable, page, retrievable, route, set_fields
from ..shapes import deleted_shape
from ..world import World
from .settings import attached_method

PLAIN_FIELDS = ("address", "description", "email", "metadata", "name", "phone", "tax_exempt")
PARAMETERS = """address{city country line1 line2 postal_code state} balance description email
    invoice_settings{default_payment_method} metadata name phone tax_exempt"""


@route("POST /v1/customers", f"{PARAMETERS} payment_method tax_id_data[type! value!] test_clock")
def create_customer(call: Call) -> Customer:
    world, params = call.world, call.params
    clock_id, token = params.get("test_clock"), params.get("payment_method")
    default = (params.get("invoice_settings") or {}).get("default_payment_method")
    if clock_id:
        world.plain("test_helpers.test_clock", clock_id)
    if token not in (None, *payments.TEST_CARDS) or default not in (None, token):
        raise Refusal(f"No such payment_method: '{default or token}'", code="resource_missing")
    timeline = world.test_clocks[clock_id] if clock_id else world.timeline
    customer = Customer(id=world.new_id("cus"), created=timeline.now, timeline=timeline)
    customer.balance = params.get("balance") or 0
    set_fields(customer, params, PLAIN_FIELDS)
    world.add(customer, clock_id)
    for tax_id in params.get("tax_id_data") or ():
        world.add_plain("tax_id", "txi", {"customer": customer.id, **tax_id}, customer.id)
    if token:
        card = payments.attach_card(world, customer, token)
        customer.default_payment_method = card.id if default else None
    world.emit("customer.created", customer)
    return customer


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
    if settings := params.get("invoice_settings"):
        method_id = settings["default_payment_method"]
        customer.default_payment_method = attached_method(world, customer, method_id)
    if "balance" in params:
        customer.balance = params["balance"] or 0
    set_fields(customer, params, PLAIN_FIELDS)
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
            collection.close_subscription(world, subscription, now, "cancellation_requested")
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


retrievable("/v1/payment_methods", "payment_method")
listable("/v1/payment_methods", "payment_method", indexed="customer", others="type")


@route("GET /v1/customers/{id}/payment_methods", f"{PAGING} type")
def list_customer_payment_methods(call: Call) -> Page:
    methods = call.world.filed("payment_method", call.world.get(Customer, call.id).id)
    cards_wanted = call.params.get("type") in (None, "card")
    return page(call, methods, lambda method: cards_wanted and method["customer"] == call.id)


@route("POST /v1/payment_methods/{id}/attach", "customer!")
def attach_payment_method(call: Call) -> Plain:
    customer = call.world.get(Customer, call.params["customer"])
    if call.id in payments.TEST_CARDS:
        return payments.attach_card(call.world, customer, call.id)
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
